// Deals the steps of the output layers to threads.
#include "backends/cpu/runtime/backend.hpp"
#include "backends/shared/loss/head_steps.hpp"
#include "core/parallel.hpp"
#include "pairs/metric/scalar_formulas.hpp"

namespace gunwale::detail::cpu {
namespace {

class Kernels final : public HeadKernels {
 public:
  void run(Call& call, const HeadStep& step, int64_t count, LineShape line) const override {
    // Lines that lie across memory share their cache lines.
    const int64_t group = std::max<int64_t>(line.is_across ? 16 : 1, 16384 / (line.length + 16));
    parallel_for(call, ceil_div(count, group), [&](int64_t task, int /*worker*/) {
      std::visit(
          [&](const auto& chosen) {
            for (int64_t at = task * group; at < std::min(count, (task + 1) * group); ++at) {
              if constexpr (requires { chosen(at); }) {
                chosen(at);
              } else {
                chosen(scalar::Solo{}, at);
              }
            }
          },
          step.chosen);
    });
  }
};

}  // namespace

const HeadKernels& head_kernels() {
  static const Kernels kernels;
  return kernels;
}

}  // namespace gunwale::detail::cpu
