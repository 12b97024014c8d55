// The Vulkan loader, opened on first use, and the devices that can run our shaders.
#pragma once

#define VK_NO_PROTOTYPES
#include <vulkan/vulkan_core.h>

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/arithmetic.hpp"

namespace gunwale::detail::vulkan {

// clang-format off
#define GUNWALE_VULKAN_FUNCTIONS(X)                                                                \
  X(vkAllocateCommandBuffers) X(vkAllocateDescriptorSets) X(vkAllocateMemory)                      \
  X(vkBeginCommandBuffer) X(vkBindBufferMemory) X(vkCmdBindDescriptorSets) X(vkCmdBindPipeline)    \
  X(vkCmdCopyBuffer) X(vkCmdDispatch) X(vkCmdDispatchIndirect) X(vkCmdFillBuffer)                  \
  X(vkCmdPipelineBarrier) X(vkCmdPushConstants) X(vkCmdUpdateBuffer) X(vkCreateBuffer)             \
  X(vkCreateCommandPool) X(vkCreateComputePipelines) X(vkCreateDescriptorPool)                     \
  X(vkCreateDescriptorSetLayout) X(vkCreateDevice) X(vkCreatePipelineLayout) X(vkCreateSemaphore)  \
  X(vkCreateShaderModule) X(vkDestroyBuffer) X(vkDestroyCommandPool) X(vkDestroyDescriptorPool)    \
  X(vkDestroyDescriptorSetLayout) X(vkDestroyDevice) X(vkDestroyPipeline)                          \
  X(vkDestroyPipelineLayout) X(vkDestroySemaphore) X(vkDestroyShaderModule) X(vkDeviceWaitIdle)    \
  X(vkEndCommandBuffer) X(vkEnumerateDeviceExtensionProperties) X(vkEnumeratePhysicalDevices)      \
  X(vkFreeMemory) X(vkGetBufferDeviceAddress) X(vkGetBufferMemoryRequirements) X(vkGetDeviceQueue) \
  X(vkGetPhysicalDeviceFeatures2) X(vkGetPhysicalDeviceMemoryProperties2)                          \
  X(vkGetPhysicalDeviceProperties) X(vkGetPhysicalDeviceProperties2)                               \
  X(vkGetPhysicalDeviceQueueFamilyProperties) X(vkMapMemory) X(vkQueueSubmit)                      \
  X(vkResetCommandBuffer) X(vkUpdateDescriptorSets) X(vkWaitSemaphores) X(vkCreatePipelineCache)   \
  X(vkDestroyPipelineCache) X(vkGetPipelineCacheData)
// clang-format on

struct Api {
#define GUNWALE_DECLARE(name) PFN_##name name = nullptr;  // NOLINT(bugprone-macro-parentheses)
  GUNWALE_VULKAN_FUNCTIONS(GUNWALE_DECLARE)
#undef GUNWALE_DECLARE
};

/// Filled in by the first call of `adapters`.
Api& api();

/// The features that the shaders use, chained as vkCreateDevice takes them.
struct Features {
  /// With `cooperative`, also those of the shader that has cooperative matrices.
  explicit Features(bool cooperative = false);
  Features(const Features&) = delete;
  Features& operator=(const Features&) = delete;

  [[nodiscard]] std::vector<std::pair<const char*, VkBool32*>> needed();

  VkPhysicalDeviceFeatures2 core{};
  VkPhysicalDeviceVulkan11Features of_1_1{};
  VkPhysicalDeviceVulkan12Features of_1_2{};
  VkPhysicalDeviceSubgroupSizeControlFeaturesEXT subgroups{};
  /// Of VK_KHR_cooperative_matrix, which is newer than the headers of some systems.
  struct {
    int32_t structure_type = 1000506000;
    void* next = nullptr;
    VkBool32 matrices = VK_FALSE;
    VkBool32 robust_access = VK_FALSE;
  } matrices;
};

/// m x k times k x n, in float16 with float32 sums, by one subgroup.
struct MatrixShape {
  int32_t m;
  int32_t n;
  int32_t k;
};

/// A physical device that has all that the shaders need.
struct Adapter {
  VkPhysicalDevice handle = nullptr;
  std::string name;
  std::string driver;
  VkPhysicalDeviceType type{};
  uint32_t queue_family = 0;
  std::vector<const char*> extensions;
  bool reports_budget = false;
  /// Tensors live in memory that the host can read and write in place.
  bool shares_memory = false;
  int64_t max_buffer = 0;
  int64_t max_groups = 0;
  int32_t subgroup_size = 1;
  int64_t shared_bytes = 0;
  std::optional<MatrixShape> matrix_shape;
  /// MoltenVK with fast math off, under which Metal never reorders arithmetic.
  bool is_strict_metal = false;
  /// Names the device and the version of its driver.
  std::string cache_name;
  VkPhysicalDeviceMemoryProperties memory{};

  [[nodiscard]] bool is_hardware() const;
};

/// Discrete GPUs first and software drivers last. Never throws; with none, `reason` says why.
const std::vector<Adapter>& adapters(std::string& reason);

/// True in the child of a process that had opened the loader. The driver's threads are gone there.
bool is_forked();

/// Throws DeviceError for a failure, or for what the validation layer has said since the last
/// check.
void check(VkResult result, std::string_view doing);

/// One of Vulkan's structures, zeroed but for its type.
template <class Structure>
Structure blank(VkStructureType type) {
  Structure structure{};
  structure.sType = type;
  return structure;
}

}  // namespace gunwale::detail::vulkan
