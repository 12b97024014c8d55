// The tile loop: brings each tile's rows to a back end's worker, with a reducer's epilogue.
#pragma once

#include "pairs/engine/fitted_metric.hpp"
#include "pairs/engine/schedule.hpp"
#include "pairs/engine/tile_order.hpp"

namespace gunwale::detail {

/// Consecutive queries, no more than a tile holds.
struct Band {
  int64_t first;
  int64_t count;

  /// Its rows of a tensor that has one for every query.
  [[nodiscard]] Tensor of(const Tensor& all) const { return all.slice(0, first, first + count); }
};

class PairRun {
 public:
  /// Plans the job, allocates its scratch and result, loads the filter and sets the metric's
  /// constants. What can still be wrong with the arguments is found here.
  PairRun(Call& call, Reducer& reducer);

  [[nodiscard]] Call& call() const { return call_; }
  [[nodiscard]] TileShape tile() const { return tile_; }
  [[nodiscard]] const FilterLists& lists() const { return scratch_->buffers.lists; }

  /// With a sink, it starts where the sink resumes from, and tells it of each finished band.
  void for_each_band(const std::function<void(Band)>& visit, Sink* sink = nullptr) const;
  /// Runs the band against all of the base, tile by tile and in order.
  void sweep(Band band, const Epilogue& chosen, const std::function<void()>& after_each = {});
  /// Runs one tile of these rows, for a reducer with an order of its own. It counts no progress.
  void visit(const RowStack& x, const RowStack& y, const TilePlace& place, const Epilogue& chosen);

  /// Frees the scratch, lets `allocate` take its room, and plans the tiles anew for what is left.
  void make_room(const std::function<void()>& allocate);

 private:
  struct Scratch {
    Scratch(const Call& call, Reducer& reducer, TileShape tile);

    Workspace workspace;
    FittedMetric metric;
    TileBuffers buffers;
    RowFilter filter;
    std::optional<RowStack> fitted_to;
  };

  void start(bool with_result);
  void release();
  const PreparedRows& base_rows(const RowStack& y, int64_t first, int64_t count);

  Call& call_;
  Reducer& reducer_;
  const Job& job_;
  TileShape tile_;
  /// Null if there are no pairs.
  std::unique_ptr<Scratch> scratch_;
};

}  // namespace gunwale::detail
