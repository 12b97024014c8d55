#include "plan/tiling.hpp"

#include <algorithm>

namespace gunwale::detail {
namespace {

/// Rounds a cut side down to the kernels' step.
int64_t stepped(int64_t side, int64_t whole, int64_t step) {
  return side < whole && side > step ? side / step * step : side;
}

std::optional<TileShape> largest_tile(const TilingProblem& problem, const Limits& limits) {
  const TileShape whole = problem.whole;
  const TilePreference& preference = problem.preference;
  const bool keeps_rows_whole = problem.sequential || problem.fixed_columns;
  const int64_t max_pairs = std::max(preference.max_pairs, keeps_rows_whole ? whole.columns : 1);
  const auto fits = [&](TileShape tile) {
    return tile.pairs() <= max_pairs && limit_passed(problem.cost(tile), limits) == Limit::none;
  };
  const auto most_rows = [&](int64_t columns) {
    const int64_t rows = largest_passing(1, whole.rows, [&](int64_t count) {
      return fits({1, count, columns});
    });
    return stepped(rows, whole.rows, preference.row_step);
  };
  const auto most_columns = [&](int64_t rows) {
    const int64_t columns = largest_passing(1, whole.columns, [&](int64_t count) {
      return fits({1, rows, count});
    });
    return stepped(columns, whole.columns, preference.column_step);
  };

  if (fits(whole)) return whole;
  if (!fits(problem.smallest())) return std::nullopt;
  if (fits({1, whole.rows, whole.columns})) {
    const auto batch_fits = [&](int64_t batch) { return fits({batch, whole.rows, whole.columns}); };
    return TileShape{largest_passing(1, whole.batch, batch_fits), whole.rows, whole.columns};
  }
  // If all of y fits, it is prepared once and x passes by.
  const int64_t useful_rows = keeps_rows_whole ? 1 : std::min(whole.rows, preference.row_step);
  if (fits({1, useful_rows, whole.columns})) {
    return TileShape{1, most_rows(whole.columns), whole.columns};
  }
  if (problem.sequential) return TileShape{1, 1, most_columns(1)};

  // Otherwise y is read again for each tile of x, and a square tile keeps that cost low.
  const auto square = [&](int64_t side) {
    return TileShape{1, std::min(side, whole.rows), std::min(side, whole.columns)};
  };
  const int64_t side = largest_passing(1, std::max(whole.rows, whole.columns),
                                       [&](int64_t length) { return fits(square(length)); });
  const int64_t columns = most_columns(stepped(square(side).rows, whole.rows, preference.row_step));
  return TileShape{1, most_rows(columns), columns};
}

}  // namespace

Limit limit_passed(const Footprint& footprint, const Limits& limits) {
  const int64_t held = std::max(footprint.device_bytes, footprint.host_bytes);
  if (held > limits.memory) return Limit::memory;
  if (footprint.most_elements > limits.max_elements) return Limit::max_elements;
  if (footprint.largest_buffer > limits.max_buffer) return Limit::max_buffer;
  if (footprint.device_bytes > limits.available || held == kUnlimited) return Limit::available;
  return Limit::none;
}

std::optional<TileShape> choose_tile(const TilingProblem& problem, const Limits& limits) {
  // Larger tiles than the kernels ask for gain nothing, and other programs need memory too.
  Limits modest = limits;
  modest.available = limits.available / 4 * 3;
  const Footprint fixed = problem.cost(problem.smallest());
  if (limits.memory == kUnlimited) {
    const int64_t usual = problem.preference.scratch;
    modest.memory =
        std::max(usual, add_sizes(std::max(fixed.device_bytes, fixed.host_bytes), usual / 2));
  }
  if (fixed.device_bytes <= modest.available / 2) {
    if (const auto tile = largest_tile(problem, modest)) return tile;
  }
  return largest_tile(problem, limits);
}

int64_t count_tiles(TileShape whole, TileShape tile, bool upper_only) {
  const int64_t across = ceil_div(whole.columns, tile.columns);
  const int64_t down = ceil_div(upper_only ? whole.rows - 1 : whole.rows, tile.rows);
  if (!upper_only || across == 1) {
    return multiply_sizes(ceil_div(whole.batch, tile.batch), multiply_sizes(down, across));
  }
  // Summed over the tile columns: the one that ends at column c is met by rows before c - 1.
  constexpr int64_t kMostSummed = int64_t{1} << 22;
  if (across > kMostSummed) return multiply_sizes(down, across / 2);
  int64_t tiles = 0;
  for (int64_t column = 1; column <= across; ++column) {
    const int64_t end = std::min(whole.columns, multiply_sizes(column, tile.columns));
    tiles = add_sizes(tiles, ceil_div(end - 1, tile.rows));
  }
  return tiles;
}

}  // namespace gunwale::detail
