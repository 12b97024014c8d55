// The size limits that a call keeps to.
#pragma once

#include <cstdint>
#include <limits>
#include <string>
#include <string_view>

namespace gunwale {

inline constexpr std::int64_t kUnlimited = std::numeric_limits<std::int64_t>::max();

/// A call obeys the tighter of the caller's limits and the device's own, field by field.
struct Limits {
  /// Bytes that a call may hold beyond the caller's arrays and its result, on the host and on the
  /// device separately.
  std::int64_t memory = kUnlimited;
  /// Free bytes on the device; the result and the scratch must fit together.
  std::int64_t available = kUnlimited;
  /// Bytes in one allocation.
  std::int64_t max_buffer = kUnlimited;
  /// Elements in one array.
  std::int64_t max_elements = kUnlimited;
  /// Thread blocks in one kernel launch.
  std::int64_t max_grid = kUnlimited;

  /// "mps": under 2^32 elements an array and 20.25 GiB a buffer, as seen on one Mac.
  static Limits profile(std::string_view name);

  [[nodiscard]] Limits tightened(const Limits& other) const;
  bool operator==(const Limits&) const = default;
};

/// Reads "512MiB", "20.25 GiB", "2GB" or a plain count of bytes.
std::int64_t parse_bytes(std::string_view text);
/// Writes "74.51 GiB" or "12 B".
std::string format_bytes(std::int64_t bytes);

}  // namespace gunwale
