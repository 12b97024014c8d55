// Host memory for results and scratch.
#pragma once

#include <memory>

#include "core/arithmetic.hpp"

namespace gunwale::detail {

/// Aligned to 64 bytes; null when there is no room.
std::shared_ptr<void> allocate_host(int64_t bytes);

/// Frees the large blocks that are kept for a next call of the same size.
void release_kept_host_memory();

}  // namespace gunwale::detail
