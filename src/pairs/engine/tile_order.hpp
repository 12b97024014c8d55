// Walks the tiles of a whole matrix, or of its upper triangle, in an order that can be resumed.
#pragma once

#include <optional>

#include "pairs/engine/job.hpp"

namespace gunwale::detail {

/// Where a tile lies. `element` counts along the walk's own order of the batch.
struct TilePlace {
  int64_t element = 0;
  int64_t row = 0;
  int64_t column = 0;
  TileShape size{};
  /// What is finished once this tile and all before it are, if a Checkpoint can say that.
  std::optional<Checkpoint> completes{};
};

/// Throws InvalidArgument unless a call of `rows` x `columns` could have given `checkpoint`.
void require_inside(const Job& job, const Checkpoint& checkpoint, int64_t rows, int64_t columns);

class TileOrder {
 public:
  /// No tile crosses a multiple of `batch_run` elements. The job must outlive the order.
  TileOrder(const Job& job, TileShape tile, bool upper_only, int64_t batch_run)
      : job_(job), tile_(tile), upper_(upper_only), batch_run_(batch_run) {}

  /// Leaves out what `finished` covers, and returns its pairs. It must come before the first tile.
  int64_t skip(const Checkpoint& finished);
  std::optional<TilePlace> next();
  [[nodiscard]] int64_t wanted_pairs(const TilePlace& place) const;

 private:
  /// A triangle's last row has no later one.
  [[nodiscard]] int64_t rows() const { return upper_ ? job_.rows() - 1 : job_.rows(); }

  const Job& job_;
  TileShape tile_;
  bool upper_;
  int64_t batch_run_;
  TilePlace upcoming_;
  /// The rows that are being crossed from left to right. They are one tile high, unless an earlier
  /// call with taller tiles began them.
  int64_t band_begin_ = 0;
  int64_t band_end_ = 0;
};

}  // namespace gunwale::detail
