// What one call runs with.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>

#include "gunwale/limits.hpp"
#include "gunwale/memory.hpp"
#include "gunwale/stream.hpp"

namespace gunwale {

/// Both callbacks run on the calling thread alone, and what they throw reaches the caller.
struct Context {
  /// Must be on the device that computes. It also holds the call's deferred errors.
  std::optional<Stream> stream{};
  /// Serves the result and the scratch on the device that computes.
  std::shared_ptr<Allocator> allocator{};
  Limits limits{};
  /// The most CPU threads to use; 0 means `default_threads()`.
  int threads = 0;
  /// Polled many times a second; true ends the call with `Cancelled`.
  std::function<bool()> cancelled{};
  /// Work done and work in all, in pairs of rows. `done` never falls, and ends at `total`.
  std::function<void(std::int64_t done, std::int64_t total)> progress{};
};

/// The threads of a call that names none: OMP_NUM_THREADS as it was at the first call, or else
/// every core that the process may run on.
int default_threads();
/// Sets that number for the whole process. 0 or less restores it.
void set_default_threads(int threads);

}  // namespace gunwale
