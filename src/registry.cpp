// The back ends of this build.
#include "backends/cpu/runtime/backend.hpp"
#include "core/backend.hpp"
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

}  // namespace gunwale::detail
