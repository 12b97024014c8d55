// Shares --memory between the op and the command's own file buffers.
#pragma once

#include <cstdint>

#include "gunwale/options.hpp"

namespace gunwale::cli {

/// Covers the buffers of two inputs and a result. A small budget is left whole to the op: the
/// buffers then count among what the process may hold beyond it.
inline std::int64_t file_buffer_bytes(const DistanceOptions& options) {
  constexpr std::int64_t kFileBuffers = std::int64_t{4} << 20;
  return options.memory.value_or(kUnlimited) >= 8 * kFileBuffers ? kFileBuffers : 0;
}

inline DistanceOptions without_file_buffers(DistanceOptions options) {
  if (options.memory) *options.memory -= file_buffer_bytes(options);
  return options;
}

}  // namespace gunwale::cli
