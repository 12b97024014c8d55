// Where memory comes from, and how much of it Gunwale holds.
#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "gunwale/device.hpp"
#include "gunwale/dtype.hpp"
#include "gunwale/stream.hpp"

namespace gunwale {

/// A caller's own source of memory, such as a framework's caching allocator.
class Allocator {
 public:
  virtual ~Allocator() = default;

  /// At least `bytes` on the stream's device, aligned to 64 bytes, or null when there is no room.
  /// The block is released while kernels queued on `stream` may still use it, so it must only be
  /// reused in that stream's order.
  virtual std::shared_ptr<void> allocate(std::int64_t bytes, const Stream& stream) = 0;

  /// The same for an array that the call may return, so that a framework can make it one of its
  /// own. By default it asks `allocate` for its bytes.
  virtual std::shared_ptr<void> allocate_array(const std::vector<std::int64_t>& shape, Dtype dtype,
                                               const Stream& stream);

  /// Bytes that the allocator could hand out although the device does not count them as free.
  virtual std::int64_t cached_bytes(Device /*device*/) { return 0; }
};

struct MemoryStats {
  std::int64_t current_bytes = 0;
  std::int64_t peak_bytes = 0;
};

/// Results and scratch that Gunwale allocated on `device`, from any allocator.
MemoryStats memory_stats(Device device);
void reset_peak_memory(Device device);

/// Gives the driver back the freed GPU memory that is kept for the next call.
void release_cached_memory(Device device);

}  // namespace gunwale
