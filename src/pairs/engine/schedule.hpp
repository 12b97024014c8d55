// Fits a job to its limits, before anything is allocated.
#pragma once

#include <functional>

#include "pairs/engine/reducer.hpp"
#include "pairs/engine/row_feed.hpp"
#include "pairs/engine/row_filter.hpp"

namespace gunwale::detail {

/// Every buffer of a run beyond its metric's. The reducer's own are taken too.
struct TileBuffers {
  TileBuffers(Reducer& reducer, const PairKernels& kernels, Workspace& workspace, TileShape tile);

  FilterLists lists;
  RowFeed queries;
  RowFeed base;
  std::unique_ptr<PairWorker> worker;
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
};

/// Throws OutOfMemory if not even the smallest tile fits. If the result does not, the tiles are
/// planned as if it were the caller's.
Schedule make_schedule(Reducer& reducer, FreeMemory free_memory);

/// Whether the smallest tile is within the caller's limits.
bool can_be_scheduled(Reducer& reducer);

/// Schedules the job, refuses a result that cannot fit, and calls `allocate`. A small call does not
/// ask what is free, so if its allocation fails it is scheduled once more with the answer. If that
/// fails too, memory is going elsewhere, and the scratch is halved until not even the least fits.
void allocate_scheduled(Reducer& reducer, const std::function<void(TileShape)>& allocate);

/// Throws the OutOfMemory for scratch that passes `limits`.
[[noreturn]] void refuse_scratch(std::string_view op, Device device, const Footprint& least,
                                 const Limits& limits, const std::string& purpose);

}  // namespace gunwale::detail
