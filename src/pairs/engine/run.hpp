// Runs a search tile by tile, against rows that are read as needed or held by an Index.
#pragma once

#include <optional>

#include "gunwale/neighbors.hpp"
#include "pairs/engine/row_filter.hpp"
#include "pairs/engine/schedule.hpp"
#include "pairs/metric/fitted_metric.hpp"

namespace gunwale::detail {

/// Every buffer of a search beyond its metric's.
struct SearchBuffers {
  SearchBuffers(const Job& job, const DistanceKernels& kernels, Workspace& workspace,
                TileShape tile, const IndexedBase* indexed);

  ExclusionLists exclusions;
  RowFeed queries;
  std::optional<RowFeed> base;
  std::unique_ptr<TileWorker> worker;
  /// Neighbours that are not written in place.
  Mirror distances;
  Mirror indices;
  /// For each query of a tile: a cursor, or a target and two counts.
  Mirror tallies;
  /// A radius search's, on the host.
  Tensor offsets;
};

/// What a search is given. With `indexed`, `base` is undefined.
struct SearchInputs {
  Rows queries;
  Rows base;
  Exclusions exclude;
  const IndexedBase* indexed = nullptr;
  /// Variances and covariances are estimated without the queries.
  bool fits_base_alone = false;
};

class SearchRun {
 public:
  /// The call, the job and the inputs must outlive the run.
  SearchRun(Call& call, const Job& job, TileShape tile, const SearchInputs& inputs);

  /// Checks the exclusions and fits the metric, for a search that meets each pair `passes` times.
  void start(int64_t passes);

  [[nodiscard]] SearchBuffers& buffers() { return buffers_; }

  /// Calls `visit(first, count)` for each tile of queries. With a sink, it starts where the sink
  /// resumes from, and tells it of each tile that is finished.
  void for_each_queries(const std::function<void(int64_t, int64_t)>& visit,
                        Sink* sink = nullptr) const;
  /// Calls `visit` for these queries against each tile of the base, in order.
  void for_each_base(int64_t first, int64_t count,
                     const std::function<void(const SearchTile&)>& visit,
                     bool counts_as_pass = true);

 private:
  [[nodiscard]] const DistanceKernels& kernels() const {
    return metric_ ? metric_->kernels() : *inputs_.indexed->kernels;
  }

  Call& call_;
  const Job& job_;
  TileShape tile_;
  const SearchInputs& inputs_;
  RowStack queries_;
  RowStack base_;
  Workspace workspace_;
  std::unique_ptr<FittedMetric> metric_;
  SearchBuffers buffers_;
  SkippedPairs skipped_;
  int64_t passes_ = 1;
};

/// Allocates a run, or none if there is nothing to compute, after `allocate_result` has succeeded.
std::unique_ptr<SearchRun> allocate_search(Call& call, const Job& job, const SearchInputs& inputs,
                                           const std::function<void()>& allocate_result);

// Each search, for a validated job. With a sink, the returned tensors are undefined.
Neighbors run_knn(const Job& job, const SearchInputs& inputs, NeighborSink* sink);
RadiusNeighbors run_radius(const Job& job, const SearchInputs& inputs, double radius,
                           PairSink* sink);
Ranks run_rank(const Job& job, const SearchInputs& inputs, const Tensor& targets);

/// The targets for each query.
int64_t targets_per_query(const Tensor& targets);

}  // namespace gunwale::detail
