// Runs a cdist or pdist tile by tile.
#pragma once

#include <array>
#include <optional>

#include "pairs/engine/batch_layout.hpp"
#include "pairs/metric/fitted_metric.hpp"

namespace gunwale::detail {

/// Every buffer whose size follows the tile.
struct DenseBuffers {
  DenseBuffers(const Job& job, const DistanceKernels& kernels, Workspace& workspace,
               TileShape tile);

  RowFeed x;
  RowFeed y;
  std::unique_ptr<TileWorker> worker;
  /// For a result that kernels do not write in place. A GPU that sends it to the host has two of
  /// each, and computes one tile while the last is on its way.
  std::array<Tensor, 2> device_tiles;
  std::array<Tensor, 2> host_tiles;
  CopyLane lane;
};

/// Where a tile lies. `element` counts along the run's own order of the batch.
struct TilePlace {
  int64_t element = 0;
  int64_t row = 0;
  int64_t column = 0;
  TileShape size;
  /// What is finished once this tile and all before it are, if a Checkpoint can say that.
  std::optional<Checkpoint> completes;
};

struct StagedTile {
  TilePlace place;
  /// batch x rows x columns on the result's device, valid until the next tile is asked for.
  Tensor values;
};

class DenseRun {
 public:
  /// `result` is the whole array, if there is one. The call and the job must outlive the run.
  DenseRun(Call& call, const Job& job, TileShape tile, Rows x, Rows y, Tensor result);

  /// Fixes the metric's constants. What can still be wrong with the arguments is found here.
  void start();
  /// Leaves out what `finished` covers of a matrix. It must come before the first tile.
  void skip(const Checkpoint& finished);
  /// Computes all of the result.
  void fill();
  /// For a job that does not write in place. In pdist's tiles, pairs with column <= row are unset.
  std::optional<StagedTile> next();

 private:
  struct Pending {
    StagedTile tile;
    std::shared_ptr<Event> arrived;
  };

  std::optional<TilePlace> next_place();
  [[nodiscard]] Tensor result_at(const TilePlace& place) const;
  void compute(const TilePlace& place, const OutputTile& out);
  std::optional<Pending> launch();

  Call& call_;
  const Job& job_;
  TileShape tile_;
  Rows x_;
  Rows y_;
  Tensor result_;
  /// Of x, y and the result.
  BatchLayout batch_;
  Workspace workspace_;
  FittedMetric metric_;
  DenseBuffers buffers_;
  TilePlace upcoming_;
  /// The rows that are being crossed from left to right. They are one tile high, unless an earlier
  /// call with taller tiles began them.
  int64_t band_begin_ = 0;
  int64_t band_end_ = 0;
  std::optional<RowStack> fitted_to_;
  std::optional<Pending> ahead_;
  std::size_t launched_ = 0;
};

/// Calls `write(position, values)` for each run of a matrix's staged tile that is consecutive in
/// the result.
void for_each_run(const Job& job, const StagedTile& tile,
                  const std::function<void(int64_t, const Tensor&)>& write);

}  // namespace gunwale::detail
