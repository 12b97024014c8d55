// Opens and closes a device, and builds its pipelines.
#include <cstdlib>

#include "backends/vulkan/runtime/gpu.hpp"
#include "gunwale/error.hpp"

namespace gunwale::detail::vulkan {
namespace {

struct OpenDevices {
  std::mutex mutex;
  std::map<int, std::shared_ptr<Gpu>> gpus;
  uint64_t openings = 0;
};

OpenDevices& open_devices() {
  static auto* const devices = new OpenDevices;
  return *devices;
}

/// A software driver that is still computing would outlive its own libraries.
void finish_at_exit() {
  if (is_forked()) return;
  const std::lock_guard lock(open_devices().mutex);
  for (const auto& [index, gpu] : open_devices().gpus) {
    try {
      gpu->wait_for(gpu->last_command());
      gpu->save_pipelines();
    } catch (const std::exception&) {
      // Nobody is left to read the results.
    }
  }
}

}  // namespace

std::shared_ptr<Gpu> Gpu::if_open(int index) {
  OpenDevices& devices = open_devices();
  const std::lock_guard lock(devices.mutex);
  const auto found = devices.gpus.find(index);
  return found != devices.gpus.end() && !found->second->lost_ ? found->second : nullptr;
}

std::shared_ptr<Gpu> Gpu::at(int index) {
  std::string reason = "no such Vulkan device";
  const std::vector<Adapter>& all = adapters(reason);
  if (index < 0 || index >= std::ssize(all)) throw DeviceError(reason);
  OpenDevices& devices = open_devices();
  const std::lock_guard lock(devices.mutex);
  if (const auto found = devices.gpus.find(index); found != devices.gpus.end()) {
    if (!found->second->lost_) return found->second;
    devices.gpus.erase(found);
  }
  std::shared_ptr<Gpu> gpu(new Gpu(all[index], devices.openings));
  gpu->open();
  if (devices.openings++ == 0) std::atexit(finish_at_exit);
  return devices.gpus[index] = gpu;
}

void Gpu::open() {
  const Api& vk = api();
  constexpr std::string_view kDoing = "opening the device";
  const float priority = 1;
  auto queue = blank<VkDeviceQueueCreateInfo>(VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO);
  queue.queueFamilyIndex = adapter_.queue_family;
  queue.queueCount = 1;
  queue.pQueuePriorities = &priority;
  Features features(adapter_.matrix_shape.has_value());
  for (const auto& [name, enabled] : features.needed()) *enabled = VK_TRUE;
  auto device = blank<VkDeviceCreateInfo>(VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO);
  device.pNext = &features.core;
  device.queueCreateInfoCount = 1;
  device.pQueueCreateInfos = &queue;
  device.enabledExtensionCount = adapter_.extensions.size();
  device.ppEnabledExtensionNames = adapter_.extensions.data();
  VkDevice opened = nullptr;
  check(vk.vkCreateDevice(adapter_.handle, &device, nullptr, &opened), kDoing);
  device_ = opened;
  vk.vkGetDeviceQueue(device_, adapter_.queue_family, 0, &queue_);
  heap_.emplace(adapter_, device_);

  auto counting = blank<VkSemaphoreTypeCreateInfo>(VK_STRUCTURE_TYPE_SEMAPHORE_TYPE_CREATE_INFO);
  counting.semaphoreType = VK_SEMAPHORE_TYPE_TIMELINE;
  auto semaphore = blank<VkSemaphoreCreateInfo>(VK_STRUCTURE_TYPE_SEMAPHORE_CREATE_INFO);
  semaphore.pNext = &counting;
  check(vk.vkCreateSemaphore(device_, &semaphore, nullptr, &timeline_), kDoing);

  auto pool = blank<VkCommandPoolCreateInfo>(VK_STRUCTURE_TYPE_COMMAND_POOL_CREATE_INFO);
  pool.flags = VK_COMMAND_POOL_CREATE_RESET_COMMAND_BUFFER_BIT;
  pool.queueFamilyIndex = adapter_.queue_family;
  check(vk.vkCreateCommandPool(device_, &pool, nullptr, &command_pool_), kDoing);
  auto buffers = blank<VkCommandBufferAllocateInfo>(VK_STRUCTURE_TYPE_COMMAND_BUFFER_ALLOCATE_INFO);
  buffers.commandPool = command_pool_;
  buffers.commandBufferCount = kSlots;
  check(vk.vkAllocateCommandBuffers(device_, &buffers, commands_.data()), kDoing);
  create_argument_set();
  pipelines_.emplace(adapter_, device_, layout_);
}

// A shader's arguments are a uniform buffer, since only 128 bytes of push constants are promised.
void Gpu::create_argument_set() {
  const Api& vk = api();
  constexpr std::string_view kDoing = "opening the device";
  constexpr VkDescriptorType kType = VK_DESCRIPTOR_TYPE_UNIFORM_BUFFER_DYNAMIC;
  arguments_ = Buffer::create(adapter_, device_, int64_t{kSlots} * kBatch * kMostArgumentBytes,
                              HostAccess::writes);
  if (!arguments_) check(VK_ERROR_OUT_OF_DEVICE_MEMORY, kDoing);

  const VkDescriptorSetLayoutBinding binding{0, kType, 1, VK_SHADER_STAGE_COMPUTE_BIT, nullptr};
  auto bindings =
      blank<VkDescriptorSetLayoutCreateInfo>(VK_STRUCTURE_TYPE_DESCRIPTOR_SET_LAYOUT_CREATE_INFO);
  bindings.bindingCount = 1;
  bindings.pBindings = &binding;
  check(vk.vkCreateDescriptorSetLayout(device_, &bindings, nullptr, &set_layout_), kDoing);

  const VkDescriptorPoolSize size{kType, 1};
  auto pool = blank<VkDescriptorPoolCreateInfo>(VK_STRUCTURE_TYPE_DESCRIPTOR_POOL_CREATE_INFO);
  pool.maxSets = 1;
  pool.poolSizeCount = 1;
  pool.pPoolSizes = &size;
  check(vk.vkCreateDescriptorPool(device_, &pool, nullptr, &descriptor_pool_), kDoing);
  auto set = blank<VkDescriptorSetAllocateInfo>(VK_STRUCTURE_TYPE_DESCRIPTOR_SET_ALLOCATE_INFO);
  set.descriptorPool = descriptor_pool_;
  set.descriptorSetCount = 1;
  set.pSetLayouts = &set_layout_;
  check(vk.vkAllocateDescriptorSets(device_, &set, &argument_set_), kDoing);

  const VkDescriptorBufferInfo range{arguments_->handle, 0, kMostArgumentBytes};
  auto update = blank<VkWriteDescriptorSet>(VK_STRUCTURE_TYPE_WRITE_DESCRIPTOR_SET);
  update.dstSet = argument_set_;
  update.descriptorCount = 1;
  update.descriptorType = kType;
  update.pBufferInfo = &range;
  vk.vkUpdateDescriptorSets(device_, 1, &update, 0, nullptr);

  const VkPushConstantRange first_group{VK_SHADER_STAGE_COMPUTE_BIT, 0, sizeof(int64_t)};
  auto layout = blank<VkPipelineLayoutCreateInfo>(VK_STRUCTURE_TYPE_PIPELINE_LAYOUT_CREATE_INFO);
  layout.setLayoutCount = 1;
  layout.pSetLayouts = &set_layout_;
  layout.pushConstantRangeCount = 1;
  layout.pPushConstantRanges = &first_group;
  check(vk.vkCreatePipelineLayout(device_, &layout, nullptr, &layout_), kDoing);
}

VkPipeline Gpu::pipeline(const Kernel& kernel) {
  VkPipeline found{};
  check_alive(pipelines_->find(kernel, found), "compiling a shader");
  return found;
}

Gpu::~Gpu() {
  if (device_ == nullptr) return;
  const Api& vk = api();
  vk.vkDeviceWaitIdle(device_);
  heap_.reset();
  arguments_.reset();
  staging_.reset();
  pipelines_.reset();
  vk.vkDestroyPipelineLayout(device_, layout_, nullptr);
  vk.vkDestroyDescriptorPool(device_, descriptor_pool_, nullptr);
  vk.vkDestroyDescriptorSetLayout(device_, set_layout_, nullptr);
  vk.vkDestroyCommandPool(device_, command_pool_, nullptr);
  vk.vkDestroySemaphore(device_, timeline_, nullptr);
  vk.vkDestroyDevice(device_, nullptr);
}

}  // namespace gunwale::detail::vulkan
