// Deals the blocks of a matrix product to threads.
#include <algorithm>

#include "array/matrix_kernels.hpp"
#include "backends/cpu/array/matrix_block.hpp"
#include "backends/cpu/runtime/backend.hpp"
#include "core/parallel.hpp"

namespace gunwale::detail::cpu {
namespace {

constexpr int64_t kThreadScratch = (kMatrixRows + kMatrixColumns) * kMatrixDepthBytes;
/// A task has at most this many steps along the summed axis and about this many products, so that a
/// call can be cancelled between two.
constexpr int64_t kTaskDepth = 8192;
constexpr int64_t kTaskProducts = int64_t{1} << 31;

/// Lines along `line_axis` of one batch element, from step `k` of the other axis.
MatrixLines lines_of(const Tensor& factor, int line_axis, int64_t element, int64_t first,
                     int64_t most, int64_t k) {
  const int64_t line_stride = factor.stride(line_axis);
  const int64_t depth_stride = factor.stride(3 - line_axis);
  Run run = Run::along(factor, element * factor.stride(0) + first * line_stride + k * depth_stride);
  run.stride = depth_stride;
  return {run, std::min(most, factor.size(line_axis) - first), line_stride};
}

class CpuMatrices final : public MatrixKernels {
 public:
  [[nodiscard]] int64_t scratch_bytes(Dtype /*dtype*/, int64_t /*m*/, int64_t /*n*/, int64_t /*k*/,
                                      int threads) const override {
    return threads * kThreadScratch;
  }

  void multiply(Call& call, const MatrixProduct& product, const Tensor& scratch) const override {
    const Tensor& result = product.result;
    const int64_t depth = product.left.size(2);
    const int64_t down = ceil_div(result.size(1), kMatrixRows);
    // Wide blocks pack the left factor less often, while every thread still has several.
    const int64_t wanted =
        call.threads() > 1 ? ceil_div(8 * call.threads(), result.size(0) * down) : 1;
    const int64_t width =
        round_up(std::min(ceil_div(result.size(2), wanted),
                          kTaskProducts / kMatrixRows / std::min(depth, kTaskDepth)),
                 kMatrixColumns);
    const int64_t across = ceil_div(result.size(2), width);
    const double factor =
        product.late_factor.defined() ? *address_of<float>(product.late_factor) : product.factor;
    for (int64_t k = 0; k < depth; k += kTaskDepth) {
      parallel_for(call, result.size(0) * across * down, [&](int64_t task, int worker) {
        const int64_t row = task % down * kMatrixRows;
        const int64_t column = task / down % across * width;
        const int64_t element = task / down / across;
        const int64_t offset = element * result.stride(0) + row * result.stride(1) + column;
        multiply_block({lines_of(product.left, 1, element, row, kMatrixRows, k),
                        lines_of(product.right, 2, element, column, width, k),
                        std::min(kTaskDepth, depth - k), Run::along(result, offset).data,
                        result.stride(1), factor, product.accumulate || k > 0,
                        address_of<std::byte>(scratch) + worker * kThreadScratch});
      });
    }
  }
};

}  // namespace

const MatrixKernels& matrix_kernels() {
  static const CpuMatrices kernels;
  return kernels;
}

}  // namespace gunwale::detail::cpu
