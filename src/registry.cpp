// The one place that lists the back ends and the families of ops.
#include "backends/cpu/runtime/backend.hpp"
#include "backends/shared/supports.hpp"
#include "backends/vulkan/runtime/supports.hpp"
#include "core/backend.hpp"
#include "op_table/rows.hpp"
#ifdef GUNWALE_HAS_CUDA
#include "backends/cuda/runtime/backend.hpp"
#endif
#ifdef GUNWALE_HAS_VULKAN
#include "backends/vulkan/runtime/backend.hpp"
#endif

namespace gunwale::detail {

Backend* find_backend(DeviceType type) {
  if (type == DeviceType::cpu) return &cpu::backend();
#ifdef GUNWALE_HAS_CUDA
  if (type == DeviceType::cuda) return &cuda::backend();
#endif
#ifdef GUNWALE_HAS_VULKAN
  if (type == DeviceType::vulkan) return &vulkan::backend();
#endif
  return nullptr;
}

bool supports(DeviceType device, const Need& need, Dtype dtype) {
  const auto ask = [&](const auto& kernel) {
    switch (device) {
      case DeviceType::cpu:
      case DeviceType::cuda: return shared::supports(kernel, dtype);
      case DeviceType::vulkan: return vulkan::supports(kernel, dtype);
    }
    return false;
  };
  return std::visit(ask, need);
}

std::vector<OpSupport> declare_all_ops() {
  std::vector<OpSupport> table;
  for (const auto declare :
       {declare_pair_ops, declare_gradients, declare_knn_gradient, declare_farthest_points,
        declare_squareform, declare_losses, declare_array_ops, declare_modules}) {
    declare(table);
  }
  return table;
}

}  // namespace gunwale::detail
