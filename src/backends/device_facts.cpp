#include "core/device_facts.hpp"

#ifdef GUNWALE_HAS_VULKAN
#include "backends/vulkan/runtime/backend.hpp"
#endif

namespace gunwale::detail {

#ifdef GUNWALE_HAS_VULKAN
bool has_vulkan_gpu() { return vulkan::has_hardware(); }

Limits within_device(const Limits& limits, Device device) {
  if (device.type != DeviceType::vulkan) return limits;
  return limits.tightened(vulkan::fixed_limits(device.index));
}
#else
bool has_vulkan_gpu() { return false; }
Limits within_device(const Limits& limits, Device /*device*/) { return limits; }
#endif

}  // namespace gunwale::detail
