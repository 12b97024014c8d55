#include "backends/vulkan/runtime/heap.hpp"

#include <algorithm>
#include <bit>

#include "core/allocation.hpp"
#include "core/platform.hpp"

namespace gunwale::detail::vulkan {
namespace {

/// The first of the allowed memory types that serves best.
uint32_t memory_type(const Adapter& adapter, HostAccess access, uint32_t allowed = ~0U) {
  constexpr VkMemoryPropertyFlags kLocal = VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT;
  constexpr VkMemoryPropertyFlags kMapped =
      VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | VK_MEMORY_PROPERTY_HOST_COHERENT_BIT;
  constexpr VkMemoryPropertyFlags kCached = kMapped | VK_MEMORY_PROPERTY_HOST_CACHED_BIT;
  const VkMemoryPropertyFlags best = (access == HostAccess::writes ? kMapped : kCached) | kLocal;
  for (const VkMemoryPropertyFlags wanted :
       access != HostAccess::none ? std::vector{best, kCached, kMapped} : std::vector{kLocal, 0U}) {
    for (uint32_t type = 0; type < adapter.memory.memoryTypeCount; ++type) {
      const VkMemoryPropertyFlags flags = adapter.memory.memoryTypes[type].propertyFlags;
      if ((allowed >> type & 1) != 0 && (flags & wanted) == wanted) return type;
    }
  }
  throw DeviceError("allocating: the device has no suitable kind of memory");
}

HostAccess tensor_access(const Adapter& adapter) {
  return adapter.shares_memory ? HostAccess::reads_and_writes : HostAccess::none;
}

uint32_t tensor_heap(const Adapter& adapter) {
  return adapter.memory.memoryTypes[memory_type(adapter, tensor_access(adapter))].heapIndex;
}

bool has_room(VkResult result) {
  if (result == VK_ERROR_OUT_OF_DEVICE_MEMORY || result == VK_ERROR_OUT_OF_HOST_MEMORY ||
      result == VK_ERROR_TOO_MANY_OBJECTS) {
    return false;
  }
  check(result, "allocating");
  return true;
}

int64_t block_size(int64_t bytes) {
  if (bytes > kMiB) return round_up(bytes, kMiB);
  return static_cast<int64_t>(std::bit_ceil<uint64_t>(std::max<int64_t>(bytes, 256)));
}

}  // namespace

std::unique_ptr<Buffer> Buffer::create(const Adapter& adapter, VkDevice device, int64_t bytes,
                                       HostAccess access) {
  const Api& vk = api();
  std::unique_ptr<Buffer> buffer(new Buffer(device));
  buffer->bytes = bytes;
  auto info = blank<VkBufferCreateInfo>(VK_STRUCTURE_TYPE_BUFFER_CREATE_INFO);
  info.size = bytes;
  info.usage = VK_BUFFER_USAGE_STORAGE_BUFFER_BIT | VK_BUFFER_USAGE_UNIFORM_BUFFER_BIT |
               VK_BUFFER_USAGE_INDIRECT_BUFFER_BIT | VK_BUFFER_USAGE_TRANSFER_SRC_BIT |
               VK_BUFFER_USAGE_TRANSFER_DST_BIT | VK_BUFFER_USAGE_SHADER_DEVICE_ADDRESS_BIT;
  VkBuffer handle{};
  if (!has_room(vk.vkCreateBuffer(device, &info, nullptr, &handle))) return nullptr;
  buffer->handle = handle;

  VkMemoryRequirements needs{};
  vk.vkGetBufferMemoryRequirements(device, handle, &needs);
  auto flags = blank<VkMemoryAllocateFlagsInfo>(VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_FLAGS_INFO);
  flags.flags = VK_MEMORY_ALLOCATE_DEVICE_ADDRESS_BIT;
  auto request = blank<VkMemoryAllocateInfo>(VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_INFO);
  request.pNext = &flags;
  request.allocationSize = needs.size;
  request.memoryTypeIndex = memory_type(adapter, access, needs.memoryTypeBits);
  VkDeviceMemory memory{};
  if (!has_room(vk.vkAllocateMemory(device, &request, nullptr, &memory))) return nullptr;
  buffer->memory_ = memory;
  if (!has_room(vk.vkBindBufferMemory(device, handle, memory, 0))) return nullptr;

  void* mapped = nullptr;
  if (access != HostAccess::none &&
      !has_room(vk.vkMapMemory(device, memory, 0, VK_WHOLE_SIZE, 0, &mapped))) {
    return nullptr;
  }
  buffer->mapped = static_cast<std::byte*>(mapped);
  auto query = blank<VkBufferDeviceAddressInfo>(VK_STRUCTURE_TYPE_BUFFER_DEVICE_ADDRESS_INFO);
  query.buffer = handle;
  buffer->address = vk.vkGetBufferDeviceAddress(device, &query);
  return buffer;
}

Buffer::~Buffer() {
  api().vkDestroyBuffer(device_, handle, nullptr);
  api().vkFreeMemory(device_, memory_, nullptr);
}

int64_t total_memory(const Adapter& adapter) {
  return static_cast<int64_t>(adapter.memory.memoryHeaps[tensor_heap(adapter)].size);
}

int64_t free_memory(const Adapter& adapter, int64_t held) {
  int64_t free = total_memory(adapter) - held;
  if (adapter.reports_budget) {
    auto budget = blank<VkPhysicalDeviceMemoryBudgetPropertiesEXT>(
        VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_MEMORY_BUDGET_PROPERTIES_EXT);
    auto memory = blank<VkPhysicalDeviceMemoryProperties2>(
        VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_MEMORY_PROPERTIES_2);
    memory.pNext = &budget;
    api().vkGetPhysicalDeviceMemoryProperties2(adapter.handle, &memory);
    const uint32_t heap = tensor_heap(adapter);
    free = std::min(free, static_cast<int64_t>(budget.heapBudget[heap] - budget.heapUsage[heap]));
  }
  if (adapter.shares_memory) free = std::min(free, available_host_memory());
  return std::max<int64_t>(free, 0);
}

std::optional<uint64_t> Heap::reuse(int64_t bytes) {
  const auto list = free_.find(block_size(bytes));
  if (list == free_.end() || list->second.addresses.empty()) return std::nullopt;
  const uint64_t address = list->second.addresses.back();
  list->second.addresses.pop_back();
  ++slab_at(address).in_use;
  return address;
}

std::optional<uint64_t> Heap::grow(int64_t bytes) {
  const int64_t block = block_size(bytes);
  const int64_t size = block > kMiB ? block : std::min(256 * block, 4 * kMiB);
  // Some drivers grant more than they have, and fail when it is touched.
  const int64_t room =
      size > kAskAboveBytes ? free_memory(adapter_, held_) : total_memory(adapter_) - held_;
  if (size > std::min(room, adapter_.max_buffer)) return std::nullopt;
  auto buffer = Buffer::create(adapter_, device_, size, tensor_access(adapter_));
  if (!buffer) return std::nullopt;

  FreeList& list = free_[block];
  list.addresses.reserve(list.blocks + size / block);
  const uint64_t start = buffer->address;
  slabs_.emplace(start, Slab{std::move(buffer), block, 0});
  list.blocks += size / block;
  held_ += size;
  for (int64_t at = size - block; at >= 0; at -= block) list.addresses.push_back(start + at);
  return reuse(bytes);
}

void Heap::release(uint64_t address) {
  Slab& slab = slab_at(address);
  --slab.in_use;
  free_[slab.block_bytes].addresses.push_back(address);
}

void Heap::trim() {
  for (auto& [block, list] : free_) {
    list.blocks -=
        std::erase_if(list.addresses, [&](uint64_t at) { return slab_at(at).in_use == 0; });
  }
  std::erase_if(free_, [](const auto& entry) { return entry.second.blocks == 0; });
  held_ -= idle_bytes();
  std::erase_if(slabs_, [](const auto& entry) { return entry.second.in_use == 0; });
}

std::optional<Place> Heap::find(uint64_t address) const {
  const auto after = slabs_.upper_bound(address);
  if (after == slabs_.begin()) return std::nullopt;
  const Buffer& buffer = *std::prev(after)->second.buffer;
  const uint64_t offset = address - buffer.address;
  if (offset >= static_cast<uint64_t>(buffer.bytes)) return std::nullopt;
  return Place{&buffer, offset};
}

int64_t Heap::idle_bytes() const {
  int64_t bytes = 0;
  for (const auto& [address, slab] : slabs_) bytes += slab.in_use == 0 ? slab.buffer->bytes : 0;
  return bytes;
}

}  // namespace gunwale::detail::vulkan
