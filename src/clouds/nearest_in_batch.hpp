// knn of a batch, and ball_query. A back end that can takes many clouds in a tile. Any other gets
// them one by one, cut to their lengths.
#pragma once

#include "pairs/engine/batch_layout.hpp"
#include "pairs/engine/run.hpp"
#include "pairs/reducers/reducers.hpp"

namespace gunwale::detail {

class NearestInBatch final : public Reducer {
 public:
  NearestInBatch(Job described, int64_t k, const DistanceOptions& options,
                 std::optional<double> within = {});

  void take_buffers(Workspace& workspace, TileShape tile) override;
  void allocate_result(const Call& call) override;
  void reduce(PairRun& run) override;

  Neighbors result;

 private:
  void read_lengths(const Call& call) const;
  /// `count` elements from `element` on, of which `band` is all or, for one element, a part.
  void search(PairRun& run, const Meeting& rows, int64_t element, Band band) const;
  void search_one(PairRun& run, const RowStack& x, const RowStack& y, int64_t element) const;
  /// Fills those rows of the whole result, from a column on.
  void pad(const Call& call, Band rows, int64_t column) const;
  [[nodiscard]] Neighbors rows_of_result(Band rows) const;

  epilogue::Keep keep_;
  /// See RowFilter.
  Mirror lengths_;
  /// For neighbours that are not written in place.
  Mirror distances_;
  Mirror indices_;
};

}  // namespace gunwale::detail
