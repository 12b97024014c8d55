// What a fused product is asked to do, and how its blocks divide the work and their memory.
#pragma once

#include <cuda.h>

#include "backends/cuda/loss/row_packs.cuh"
#include "backends/cuda/runtime/hopper.cuh"
#include "backends/shared/loss/head_math.hpp"

namespace gunwale::detail::cuda::fused {

/// A block's tile of logits. The two blocks of a cluster take the same columns, and each loads half
/// of their weights for both.
inline constexpr int kRows = 128;
inline constexpr int kColumns = 256;
inline constexpr int kUnitRows = 2 * kRows;
/// The features of a stage, and the columns of a stored box: 128 bytes.
inline constexpr int kBoxWidth = 64;
inline constexpr int kStages = 4;
/// Each has 16 rows of the tile. One more warpgroup loads the stages.
inline constexpr int kWarps = 8;
inline constexpr int kThreads = 32 * kWarps + 128;

// Places in shared memory.
inline constexpr int kBoxBytes = kRows * 128;
inline constexpr int kStageBytes = 3 * kBoxBytes;
inline constexpr int kWarpRoom = 4096;
inline constexpr int kWarpRooms = kStages * kStageBytes;
inline constexpr int kColumnValues = kWarpRooms + kWarps * kWarpRoom;
inline constexpr int kBarriers = kColumnValues + kColumns * sizeof(float2);
inline constexpr int kSharedBytes = kBarriers + 2 * kStages * 8;

enum class Mode : std::uint8_t { sums, sums_both_ways, shares, slopes, slopes_both_ways };

/// A TokenSummary of one tile, without the target. Shares are summed from the row's pull.
struct alignas(16) Part {
  float max;
  float sum;
  float moment;
  float before;
};

struct Job {
  CUtensorMap hidden;
  CUtensorMap weight;
  CUtensorMap out;
  int rows;
  int columns;
  int steps;
  /// In units. A band of rows stays in the L2 cache while the weight passes by.
  int down;
  int across;
  int band;
  /// Factors that give falls in powers of 2. `cap` is 0 for none.
  float scale;
  float cap;
  Strided bias;
  Aims aims;
  int64_t first_class;
  const RowPull* row_pulls;
  const RowPull* column_pulls;
  /// Takes the targets' logits.
  TokenSummary* summaries;
  /// rows x `across`, and `summed_columns` x 2 `down`.
  Part* row_parts;
  Part* column_parts;
  int summed_columns;
  /// Null, or which units of rows to compute, and then whether there is any.
  const int* chosen;

  /// Calls `visit(first row, first column)` for this block's tiles.
  template <class Visit>
  __device__ __forceinline__ void for_tiles(Visit visit) const {
    const int64_t in_band = int64_t{band} * across;
    for (int64_t unit = blockIdx.x / 2; unit < int64_t{down} * across; unit += gridDim.x / 2) {
      const Division place(unit, in_band);
      const auto top = static_cast<int>(place.quotient) * band;
      const Division inside(place.remainder, min(band, down - top));
      const int row = top + static_cast<int>(inside.remainder);
      if (chosen != nullptr && chosen[row] == 0) continue;
      visit(row * kUnitRows + blockIdx.x % 2 * kRows, static_cast<int>(inside.quotient) * kColumns);
    }
  }
};

}  // namespace gunwale::detail::cuda::fused
