// Allocation that is counted, and refused with one kind of message.
#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "core/arithmetic.hpp"
#include "gunwale/context.hpp"
#include "gunwale/error.hpp"

namespace gunwale::detail {

/// Below this many bytes a call allocates without first asking the system what is free.
inline constexpr int64_t kAskAboveBytes = 32 * kMiB;

/// The context's stream if it is on `device`, else that device's default.
Stream stream_on(Device device, const Context& context);

/// Bytes that a call with this context could allocate on `device` now.
int64_t available_memory(Device device, const Context& context);

/// Counts `block` in memory_stats until it is released.
std::shared_ptr<void> counted(std::shared_ptr<void> block, int64_t bytes, Device device);

/// Throws OutOfMemory rather than return null.
std::shared_ptr<void> allocate(std::string_view op, int64_t bytes, Device device,
                               const Context& context);
/// The same for an array that the call may return.
std::shared_ptr<void> allocate_array(std::string_view op, const std::vector<int64_t>& shape,
                                     Dtype dtype, Device device, const Context& context);

/// A request that a limit refuses.
struct Refusal {
  std::string_view op;
  Device device;
  int64_t needed_bytes = 0;
  /// What the bytes are for, such as "100000 x 200000 x 4 bytes".
  std::string purpose;
  Limit limit = Limit::available;
  int64_t limit_value = 0;
  int64_t max_rows = -1;
  std::string advice{};
};

/// The wording "out of memory" and "Invalid buffer size: " is what retry loops written for PyTorch
/// look for.
[[noreturn]] void refuse(const Refusal& refusal);

}  // namespace gunwale::detail
