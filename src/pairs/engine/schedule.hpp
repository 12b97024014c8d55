// Fits a job to its limits, before anything is allocated.
#pragma once

#include <functional>

#include "pairs/engine/job.hpp"
#include "plan/result_fit.hpp"

namespace gunwale::detail {

/// A base that an Index has prepared, in segments of one size.
struct IndexedBase {
  const DistanceKernels* kernels = nullptr;
  int64_t segment_rows = 0;
  std::vector<std::unique_ptr<PreparedRows>> segments;
};

/// Whether the machine's free memory joins the caller's limits.
enum class FreeMemory : std::uint8_t { ignored, if_large, counted };

struct Schedule {
  TileShape tile;
  Footprint scratch;
  /// On the device, for the smallest tile.
  int64_t least_scratch = 0;
  /// What one array of the result may take, on its own device and beside the least scratch.
  Limits result_limits;
  bool counted_free_memory = false;
};

ResultCost result_cost(const Job& job);

/// Throws OutOfMemory if not even the smallest tile fits. If the result does not, the tiles are
/// planned as if it were the caller's.
Schedule make_schedule(const Job& job, FreeMemory free_memory,
                       const IndexedBase* indexed = nullptr);

/// Schedules the job, refuses a result that cannot fit, and calls `allocate`. A small call does not
/// ask what is free, so if its allocation fails it is scheduled once more with the answer. If that
/// fails too, memory is going elsewhere, and the scratch is halved until not even the least fits.
void allocate_scheduled(const Job& job, const IndexedBase* indexed,
                        const std::function<void(const Schedule&)>& allocate);

/// Throws InvalidArgument unless a call of `rows` x `columns` could have given `checkpoint`.
void require_inside(const Job& job, const Checkpoint& checkpoint, int64_t rows, int64_t columns);

/// Throws the OutOfMemory for scratch that passes `limits`.
[[noreturn]] void refuse_scratch(std::string_view op, Device device, const Footprint& least,
                                 const Limits& limits, const std::string& purpose);

}  // namespace gunwale::detail
