// Where tensors live and kernels run.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "gunwale/limits.hpp"

namespace gunwale {

enum class DeviceType : std::uint8_t { cpu, cuda, vulkan };

struct Device {
  DeviceType type = DeviceType::cpu;
  int index = 0;

  static constexpr Device cpu() { return {}; }
  static constexpr Device cuda(int index = 0) { return {DeviceType::cuda, index}; }
  [[nodiscard]] constexpr bool is_cpu() const { return type == DeviceType::cpu; }
  bool operator==(const Device&) const = default;
};

struct DeviceInfo {
  Device device;
  std::string name;
  /// The kernels in use, such as "AVX2" or "sm_90".
  std::string architecture;
  /// Threads on a CPU, multiprocessors on a GPU.
  int processors = 0;
  std::int64_t total_memory = 0;
  /// `available` is as read during this call.
  Limits limits;
};

std::string to_string(DeviceType type);
/// "cpu" or "cuda:0".
std::string to_string(Device device);
/// Reads "cpu", "cuda", "cuda:1", "vulkan[:N]" or "auto". Only "auto" looks at the machine.
Device parse_device(std::string_view text);

/// The CPU, then every GPU that works here. A missing driver is not an error.
std::vector<DeviceInfo> devices();
/// Throws DeviceError, with the reason, for a device that is not there.
DeviceInfo device_info(Device device);
/// The first CUDA device that works, or else a Vulkan GPU, or else the CPU.
Device best_device();

}  // namespace gunwale
