#include "gunwale/device.hpp"

#include <charconv>

#include "core/backend.hpp"
#include "core/fail.hpp"

namespace gunwale {
namespace {

/// The first `most` devices of a type that work.
std::vector<Device> working(DeviceType type, std::size_t most = SIZE_MAX) {
  std::vector<Device> found;
  std::string reason;
  detail::Backend* backend = detail::find_backend(type);
  const int count = backend != nullptr ? backend->device_count(reason) : 0;
  for (int index = 0; index < count && found.size() < most; ++index) {
    if (backend->defect(index).empty()) found.push_back({type, index});
  }
  return found;
}

}  // namespace

detail::Backend& detail::built_backend(DeviceType type) {
  Backend* backend = find_backend(type);
  if (backend == nullptr) {
    fail<DeviceError>(to_string(type), "this build of Gunwale has no such back end");
  }
  return *backend;
}

detail::Backend& detail::backend_of(Device device) {
  Backend& backend = built_backend(device.type);
  std::string reason;
  const int count = backend.device_count(reason);
  if (device.index < 0 || device.index >= count) {
    fail<DeviceError>(to_string(device), "no such device: {}",
                      count == 0 ? reason : message("this machine has {}", count));
  }
  const std::string_view defect = backend.defect(device.index);
  if (!defect.empty()) fail<DeviceError>(to_string(device), "{}", defect);
  return backend;
}

Limits detail::within_device(const Limits& limits, Device device) {
  Backend* backend = find_backend(device.type);
  return backend != nullptr ? limits.tightened(backend->fixed_limits(device.index)) : limits;
}

std::string to_string(DeviceType type) {
  switch (type) {
    case DeviceType::cpu: return "cpu";
    case DeviceType::cuda: return "cuda";
    case DeviceType::vulkan: return "vulkan";
  }
  detail::fail("device", "{} is not a kind of device", static_cast<int>(type));
}

std::string to_string(Device device) {
  if (device == Device::cpu()) return "cpu";
  return to_string(device.type) + ":" + std::to_string(device.index);
}

Device parse_device(std::string_view text) {
  if (text == "auto") return best_device();
  const std::size_t colon = text.find(':');
  int index = 0;
  bool valid = true;
  if (colon != std::string_view::npos) {
    const char* end = text.data() + text.size();
    const auto parsed = std::from_chars(text.data() + colon + 1, end, index);
    valid = parsed.ec == std::errc{} && parsed.ptr == end && index >= 0;
  }
  for (const DeviceType type : detail::kDeviceTypes) {
    if (valid && text.substr(0, colon) == to_string(type)) return {type, index};
  }
  detail::fail("device", "unknown device '{}'; expected auto, cpu, cuda[:N] or vulkan[:N]", text);
}

std::vector<DeviceInfo> devices() {
  std::vector<DeviceInfo> found;
  for (const DeviceType type : detail::kDeviceTypes) {
    for (const Device device : working(type)) found.push_back(device_info(device));
  }
  return found;
}

DeviceInfo device_info(Device device) { return detail::backend_of(device).info(device.index); }

Device best_device() {
  for (const DeviceType type : detail::kDeviceTypes) {
    detail::Backend* backend = detail::find_backend(type);
    if (backend == nullptr || !backend->is_accelerator()) continue;
    if (const auto gpus = working(type, 1); !gpus.empty()) return gpus.front();
  }
  return Device::cpu();
}

}  // namespace gunwale
