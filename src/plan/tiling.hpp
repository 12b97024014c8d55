// Chooses the tile of a call from its costs and limits.
#pragma once

#include <functional>
#include <optional>

#include "core/tile_shape.hpp"
#include "core/workspace.hpp"

namespace gunwale::detail {

struct TilingProblem {
  TileShape whole;
  TilePreference preference;
  /// Must not fall as any side of the tile grows.
  std::function<Footprint(TileShape)> cost;
  /// Tiles must cover the result in row-major order: whole rows, or parts of one.
  bool sequential = false;
  /// Only the rows may be cut.
  bool fixed_columns = false;

  [[nodiscard]] TileShape smallest() const { return {1, 1, fixed_columns ? whole.columns : 1}; }
};

/// The first limit that a footprint passes, or `none`.
Limit limit_passed(const Footprint& footprint, const Limits& limits);

/// Nothing if not even the smallest tile fits.
std::optional<TileShape> choose_tile(const TilingProblem& problem, const Limits& limits);

/// With `upper_only`, tiles in which no column comes after a row are not counted.
int64_t count_tiles(TileShape whole, TileShape tile, bool upper_only);

/// The first column of the first tile that holds a pair (row, column > row).
inline int64_t first_upper_column(int64_t row, int64_t tile_columns) {
  return (row + 1) / tile_columns * tile_columns;
}

}  // namespace gunwale::detail
