#include "backends/vulkan/runtime/launcher.hpp"
#include "pairs/kernels.hpp"

namespace gunwale::detail::vulkan {
namespace {

/// `other` is the condensed form, or the row and column of the first asymmetry.
void run_squareform(const Call& call, int32_t step, const Tensor& matrix, const Tensor& other) {
  const Launcher launch(call);
  const int64_t n = matrix.size(0);
  launch.run({&shaders::squareform},
             SquareformArguments{launch.view(matrix), launch.address(other), n, step, 0},
             n * ceil_div(n, kGroupSize), 1 << 20);
}

class Kernels final : public SquareformKernels {
 public:
  void expand(Call& call, const Tensor& matrix, const Tensor& condensed) const override {
    run_squareform(call, kExpand, matrix, condensed);
  }

  void condense(Call& call, const Tensor& condensed, const Tensor& matrix) const override {
    run_squareform(call, kCondense, matrix, condensed);
  }

  // With 32-bit atomics alone, the first row is found before its first column.
  int64_t find_asymmetry(Call& call, const Tensor& matrix) const override {
    const Tensor place = call.allocate({2}, Dtype::int32, call.device());
    const Context context{.stream = call.context().stream};
    place.copy_from(Tensor::from_values<int32_t>({INT32_MAX, INT32_MAX}, {2}), context);
    run_squareform(call, kFindRow, matrix, place);
    if (place.to_vector<int32_t>(context)[0] == INT32_MAX) return kUnlimited;
    run_squareform(call, kFindColumn, matrix, place);
    const std::vector<int32_t> found = place.to_vector<int32_t>(context);
    return found[0] * matrix.size(0) + found[1];
  }
};

}  // namespace

const SquareformKernels& squareform_kernels() {
  static const Kernels kernels;
  return kernels;
}

}  // namespace gunwale::detail::vulkan
