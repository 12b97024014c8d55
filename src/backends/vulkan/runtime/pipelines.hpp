// A device's compiled shaders, which a cache on disk carries from one process to the next.
#pragma once

#include <array>
#include <filesystem>
#include <map>
#include <mutex>
#include <span>
#include <tuple>

#include "backends/vulkan/runtime/driver.hpp"

namespace gunwale::detail::vulkan {

/// A compiled shader, and the values of its specialisation constants from 0 on.
struct Kernel {
  const std::span<const uint32_t>* code;
  std::array<int32_t, 13> constants{};
  bool needs_full_subgroups = false;

  bool operator<(const Kernel& other) const {
    return std::tie(code, constants) < std::tie(other.code, other.constants);
  }
};

/// The same SPIR-V with no operation marked NoContraction, which is GLSL's `precise`.
std::vector<uint32_t> without_precise(std::span<const uint32_t> code);

class Pipelines {
 public:
  Pipelines(const Adapter& adapter, VkDevice device, VkPipelineLayout layout);
  ~Pipelines();
  Pipelines(const Pipelines&) = delete;
  Pipelines& operator=(const Pipelines&) = delete;

  /// Compiles it on first use. It stays null if that fails.
  VkResult find(const Kernel& kernel, VkPipeline& found);
  /// Writes the cache if it has grown. It only saves time, so a failure is not reported.
  void save();

 private:
  VkResult build(const Kernel& kernel, VkPipeline& built) const;

  const Adapter& adapter_;
  VkDevice device_;
  VkPipelineLayout layout_;
  /// Empty for none.
  std::filesystem::path file_;
  std::size_t saved_bytes_ = 0;
  VkPipelineCache cache_{};
  std::mutex mutex_;
  std::map<Kernel, VkPipeline> built_;
};

}  // namespace gunwale::detail::vulkan
