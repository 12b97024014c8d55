// Each row's k nearest others, with each pair computed once.
//
// A search in a sample gives each row a limit. The rows are then ordered by falling limit, and each
// meets those after it. A query's own limit thus covers both rows of its pairs, and screens them.
#pragma once

#include "pairs/engine/run.hpp"

namespace gunwale::detail {

class NeighborGraph {
 public:
  /// For a job of one input with more than k rows, whose flags it sets.
  NeighborGraph(Job& job, int64_t k);

  [[nodiscard]] Epilogue epilogue() const { return epilogue::Keep{k_ + 1}; }
  [[nodiscard]] int64_t pairs() const {
    return multiply_sizes(job_.rows(), job_.rows() + sample_rows_);
  }
  /// Whether this is faster than a search that computes each pair twice. The sample, and the pairs
  /// that its limits let through, each cost its share of such a search.
  [[nodiscard]] bool pays() const {
    return !job_.problem.by_tree && 6 * sample_rows_ <= job_.rows();
  }

  void take_buffers(Workspace& workspace, TileShape tile);
  /// Returns rows x k x 2 at the device's home: for each row, a max-heap of Candidates.
  Tensor build(PairRun& run);

 private:
  void find_limits(PairRun& run);
  /// Through a tree, plain searches are faster.
  void search_each(PairRun& run) const;

  const Job& job_;
  int64_t k_;
  int64_t sample_rows_ = 0;
  Tensor entries_;
  Mirror limits_;
  Tensor reaches_;
  Tensor locks_;
  SortBuffers order_;
  /// For a band's search in the sample.
  Tensor distances_;
  Tensor indices_;
  Mirror farthest_;
};

}  // namespace gunwale::detail
