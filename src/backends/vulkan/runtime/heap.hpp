// A device's memory. Tensors hold device addresses, so no descriptor's range limits their size.
#pragma once

#include <cstddef>
#include <map>
#include <memory>
#include <optional>

#include "backends/vulkan/runtime/driver.hpp"

namespace gunwale::detail::vulkan {

/// What the host only writes goes in the device's own memory, where the host can reach that.
enum class HostAccess : std::uint8_t { none, writes, reads_and_writes };

/// A VkBuffer with an allocation of its own.
class Buffer {
 public:
  /// Null when there is no room.
  static std::unique_ptr<Buffer> create(const Adapter& adapter, VkDevice device, int64_t bytes,
                                        HostAccess access);
  ~Buffer();
  Buffer(const Buffer&) = delete;
  Buffer& operator=(const Buffer&) = delete;

  VkBuffer handle{};
  int64_t bytes = 0;
  uint64_t address = 0;
  /// Null unless it was made for the host.
  std::byte* mapped = nullptr;

 private:
  explicit Buffer(VkDevice device) : device_(device) {}

  VkDevice device_;
  VkDeviceMemory memory_{};
};

/// Where an address lies.
struct Place {
  const Buffer* buffer;
  VkDeviceSize offset;
};

/// Bytes in the heap that tensors are taken from.
int64_t total_memory(const Adapter& adapter);
/// What is left of it for a process whose buffers take `held`.
int64_t free_memory(const Adapter& adapter, int64_t held);

/// Hands out blocks, and keeps freed ones for the next call. All work on a device runs in one
/// order, so a block may be handed out again while work on it is still queued. Not thread-safe.
class Heap {
 public:
  Heap(const Adapter& adapter, VkDevice device) : adapter_(adapter), device_(device) {}

  /// Both give nothing when they cannot: `reuse` takes a freed block, and `grow` asks the driver.
  std::optional<uint64_t> reuse(int64_t bytes);
  std::optional<uint64_t> grow(int64_t bytes);
  void release(uint64_t address);
  /// Frees the buffers with no block in use. The device must be idle.
  void trim();

  [[nodiscard]] std::optional<Place> find(uint64_t address) const;
  [[nodiscard]] int64_t held_bytes() const { return held_; }
  /// What `trim` would free.
  [[nodiscard]] int64_t idle_bytes() const;

 private:
  /// A buffer cut into equal blocks. Drivers allow as few as 4,096 allocations.
  struct Slab {
    std::unique_ptr<Buffer> buffer;
    int64_t block_bytes;
    int64_t in_use;
  };

  Slab& slab_at(uint64_t address) { return std::prev(slabs_.upper_bound(address))->second; }

  const Adapter& adapter_;
  VkDevice device_;
  std::map<uint64_t, Slab> slabs_;
  /// Addresses by block size, with room reserved for all, so that `release` cannot fail.
  struct FreeList {
    std::vector<uint64_t> addresses;
    std::size_t blocks = 0;
  };
  std::map<int64_t, FreeList> free_;
  int64_t held_ = 0;
};

}  // namespace gunwale::detail::vulkan
