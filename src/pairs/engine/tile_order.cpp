#include "pairs/engine/tile_order.hpp"

#include <algorithm>

#include "core/fail.hpp"
#include "plan/tiling.hpp"

namespace gunwale::detail {

void require_inside(const Job& job, const Checkpoint& checkpoint, int64_t rows, int64_t columns) {
  const auto [finished, band_rows, band_columns] = checkpoint;
  if (std::min({finished, band_rows, band_columns}) < 0 || finished >= rows ||
      band_rows > rows - finished || band_columns >= columns ||
      (band_rows == 0) != (band_columns == 0)) {
    fail(job.name(),
         "cannot resume after {} rows and {} x {} more: this call has no such checkpoint", finished,
         band_rows, band_columns);
  }
}

int64_t TileOrder::wanted_pairs(const TilePlace& place) const {
  if (!upper_) return place.size.pairs();
  // Pairs (i, j) with row <= i < j < end.
  const auto corner = [](int64_t row, int64_t end) { return pair_count(end - row); };
  const int64_t below = place.row + place.size.rows;
  const int64_t end = place.column + place.size.columns;
  return (corner(place.row, end) - corner(below, end)) -
         (corner(place.row, place.column) - corner(below, place.column));
}

int64_t TileOrder::skip(const Checkpoint& finished) {
  require_inside(job_, finished, rows(), job_.columns());
  band_begin_ = finished.rows;
  band_end_ = finished.rows + finished.band_rows;
  upcoming_ = {0, band_begin_, finished.band_columns};
  return wanted_pairs({0, 0, 0, {1, finished.rows, job_.columns()}}) +
         wanted_pairs({0, band_begin_, 0, {1, finished.band_rows, finished.band_columns}});
}

std::optional<TilePlace> TileOrder::next() {
  TilePlace place = upcoming_;
  if (place.element >= job_.problem.whole.batch) return std::nullopt;
  if (band_begin_ == band_end_) band_end_ = std::min(rows(), band_begin_ + tile_.rows);
  if (upper_) place.column = std::max(place.column, first_upper_column(band_begin_, tile_.columns));
  place.size = {std::min(tile_.batch, batch_run_ - place.element % batch_run_),
                std::min(tile_.rows, band_end_ - place.row),
                std::min(tile_.columns, job_.columns() - place.column)};

  const int64_t below = place.row + place.size.rows;
  const int64_t right = place.column + place.size.columns;
  if (below < band_end_ && (!upper_ || below + 1 < right)) {
    upcoming_ = {place.element, below, place.column};
  } else if (right < job_.columns()) {
    upcoming_ = {place.element, band_begin_, right};
    place.completes = {band_begin_, band_end_ - band_begin_, right};
  } else if (band_end_ < rows()) {
    band_begin_ = band_end_;
    upcoming_ = {place.element, band_begin_};
    place.completes = {band_begin_, 0, 0};
  } else {
    band_begin_ = band_end_ = 0;
    upcoming_ = {place.element + place.size.batch};
  }
  return place;
}

}  // namespace gunwale::detail
