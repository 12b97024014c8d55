// Keeps the pairs of a radius search while they are counted, so that it needs no second sweep if
// they fit. A set against itself is swept over half of its pairs.
#pragma once

#include "pairs/engine/run.hpp"

namespace gunwale::detail {

class CollectedPairs {
 public:
  /// The most pairs that are worth keeping for this job; perhaps none.
  static int64_t capacity_for(const Job& job);

  CollectedPairs(const Job& job, int64_t capacity, double radius)
      : job_(job), most_(capacity), radius_(radius) {}

  /// Also drops what has been kept.
  void take_buffers(Workspace& workspace, TileShape tile);

  /// Starts anew, for all the queries of an array or one band of a sink's.
  void begin(const Call& call, int64_t first_query);
  /// Takes the next queries, and fills the host tensor `counts` for them.
  void sweep(PairRun& run, Band band, const Tensor& counts);
  /// Puts the pairs in order, if all fitted. In the whole result they are those from `first` to
  /// `end`.
  void finish(Call& call, int64_t first, int64_t end);

  [[nodiscard]] bool has_all() const { return indices_.defined(); }
  /// Fills two tensors on any device, from pair `first` of the whole result on.
  void copy(int64_t first, const Tensor& indices, const Tensor& distances) const;

 private:
  const Job& job_;
  int64_t most_;
  double radius_;
  Tensor counts_;
  Tensor cursor_;
  SortBuffers pairs_;
  int64_t first_query_ = 0;
  /// Once the pairs are in order.
  int64_t first_pair_ = 0;
  Tensor indices_;
  Tensor distances_;
};

}  // namespace gunwale::detail
