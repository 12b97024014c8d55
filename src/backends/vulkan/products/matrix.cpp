#include "array/matrix_kernels.hpp"
#include "backends/vulkan/products/product.hpp"
#include "backends/vulkan/runtime/backend.hpp"

namespace gunwale::detail::vulkan {
namespace {

class VulkanMatrices final : public MatrixKernels {
 public:
  [[nodiscard]] int64_t scratch_bytes(Dtype /*dtype*/, int64_t /*m*/, int64_t /*n*/, int64_t /*k*/,
                                      int /*threads*/) const override {
    return 0;
  }

  void multiply(Call& call, const MatrixProduct& product,
                const Tensor& /*scratch*/) const override {
    const Launcher launch(call);
    ProductArguments args{};
    args.result = launch.view(product.result);
    args.late_factor = launch.address(product.late_factor);
    args.m = product.result.size(1);
    args.n = product.result.size(2);
    args.factor = static_cast<float>(product.factor);
    const int64_t k = product.left.size(2);
    for (int64_t first = 0; first < k; first += kPassFeatures) {
      const int64_t end = std::min(k, first + kPassFeatures);
      args.left = launch.view(product.left.slice(2, first, end));
      args.right = launch.view(product.right.slice(1, first, end).transpose(1, 2));
      args.k = static_cast<int32_t>(end - first);
      args.accumulate = product.accumulate || first > 0 ? 1 : 0;
      run_product(launch, kScaled, args, product.result.size(0));
    }
  }
};

}  // namespace

const MatrixKernels& matrix_kernels() {
  static const VulkanMatrices kernels;
  return kernels;
}

}  // namespace gunwale::detail::vulkan
