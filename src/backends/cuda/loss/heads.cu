// Launches the steps of the output layers.
#include "backends/cuda/loss/loss.hpp"
#include "backends/cuda/loss/row_packs.cuh"
#include "backends/shared/loss/head_steps.hpp"

namespace gunwale::detail::cuda {
namespace {

template <class Chosen>
__global__ void __launch_bounds__(RowTeam::kBlock)
    head_step_kernel(const __grid_constant__ Chosen chosen, int64_t count, int size) {
  const RowTeam team(size);
  for (int64_t at = team.first_row(); at < count; at += team.row_step()) {
    if constexpr (std::is_invocable_v<Chosen, int64_t>) {
      chosen(at);
    } else {
      chosen(team, at);
    }
  }
}

class Kernels final : public HeadKernels {
 public:
  void run(Call& call, const HeadStep& step, int64_t count, LineShape line) const override {
    const Launcher launch(call);
    const int size = line.is_across ? 1 : RowTeam::size_for(line.length);
    std::visit(
        [&]<class Chosen>(const Chosen& chosen) {
          launch(head_step_kernel<Chosen>, RowTeam::grid(count, size), chosen, count, size);
        },
        step.chosen);
  }

  [[nodiscard]] const FusedKernels* fused(Device device) const override {
    return fused_kernels(device);
  }
};

}  // namespace

const HeadKernels& head_kernels() {
  static const Kernels kernels;
  return kernels;
}

}  // namespace gunwale::detail::cuda
