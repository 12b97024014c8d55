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

/// Two sets of rows that are to meet, if they are not the job's own inputs.
struct Meeting {
  RowStack queries;
  RowStack base;
  /// By position in those.
  SelfRule self = SelfRule::none;
  /// See RowFilter.
  Tensor lengths{};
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
  void sweep(const Meeting& rows, Band band, const Epilogue& chosen,
             const std::function<void()>& after_each = {});
  /// Runs any number of the queries in that way, with an epilogue that names them.
  void sweep_all(const Meeting& rows, Band band, const PairRule& rule);
  /// Runs one tile of these rows, for a reducer with an order of its own. It counts no progress.
  void visit(const RowStack& x, const RowStack& y, const TilePlace& place, const Epilogue& chosen);

  /// Fits the kernels to PairProblem::fitted_rows, for all that follows.
  void fit(const RowStack& rows);
  /// For when the values of the base have changed.
  void forget_base() { scratch_->buffers.base.forget(); }
  /// A band of x on the device, until the next is asked for. The device must have finished with it
  /// by then.
  Tensor queries(Band band);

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
    bool keeps_fit = false;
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
