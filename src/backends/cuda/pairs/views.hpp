// What the distance kernels are passed: plain structs of device addresses and sizes.
#pragma once

#include "backends/shared/pairs/row_change.hpp"
#include "backends/shared/pairs/search_order.hpp"

namespace gunwale::detail::cuda {

/// Tensor-core tiles are kTileRows x kPanel pairs, and packed rows come in panels of kPanel.
inline constexpr int kPanel = 128;
inline constexpr int kTileRows = 2 * kPanel;
/// The most centres that a search's rows can be measured from.
inline constexpr int kMaxPivots = 32;
inline constexpr int kPivotSample = 256;

// Where a row lies in its panel. These orders undo the one in which products reach a thread's
// registers: a warp then holds 32 consecutive queries, and a thread 32 consecutive rows of the
// base, which make one word of bits.
constexpr int place_of_query(int row) { return row / 16 % 2 * 64 + row / 32 * 16 + row % 16; }
constexpr int place_for_words(int row) { return row % 32 / 2 * 8 + row / 32 * 2 + row % 2; }

/// The lanes that load a row. That sets the order of its sums, so it depends on the width alone.
constexpr int loading_team(int64_t pitch) { return pitch <= 8 ? 4 : (pitch <= 256 ? 8 : 32); }

enum class Form : std::uint8_t {
  direct,  ///< the formula itself, on the ordinary cores
  flat,    ///< the same in tiles of few rows; for distances, from the caller's rows
  split,   ///< distances from three float16 products, repaired where they miss the bound
  matrix,  ///< the same from one float64 product
  filter,  ///< one float16 product that rules pairs out of a search
};

constexpr bool packs_rows(Form form) { return form != Form::direct && form != Form::flat; }

/// Call-wide statistics, computed on the device so that the host need not wait for them.
struct alignas(16) Fit {
  double scale;
  /// Pivot 0 is the centre.
  int64_t pivots;
  /// Squared distances between pivots, before scaling.
  double between[kMaxPivots][kMaxPivots];
};

struct MetricView {
  MetricRecipe recipe;
  /// Working rows hold doubles, not floats.
  bool wide;
  int64_t pitch;
  scalar::RowConstants row;
  /// For sums in the working type, and for the exact path.
  FormulaConstants fast;
  FormulaConstants exact;
  double direct_margin;
  /// Null where nothing was fitted.
  Fit* fit;
  /// Rows of `pitch` values in the working rows' coordinates.
  double* pivots;
  /// Halves reserved for a packed row.
  int64_t depth;
  /// The filter's rows have FilterMarks.
  bool bounds_both_sides;

  /// Features are packed in chunks of 8, the 16 bytes that tensor cores read at once.
  [[nodiscard]] constexpr int64_t chunks() const { return ceil_div(row.width, 8); }
};

/// The halves of a filter's row that are in use: its features, and two more for each pivot. It
/// reads the device's memory.
constexpr int filter_depth(const MetricView& metric) {
  return static_cast<int>(ceil_div(8 * metric.chunks() + 2 * metric.fit->pivots, 16) * 16);
}

/// A row at this squared distance from its pivot, once scaled, cannot be packed for the filter.
inline constexpr double kMostFilterSquare = 0x1p31;

/// A packed row's part in the split form's epilogue.
struct alignas(16) SplitMarks {
  /// NaN if the row cannot take this form.
  float squared_length;
  /// Undoes the row's own power of two.
  float unscale;
  /// Its share of the error, over the tolerance.
  float error;
};

/// What turns the filter's lower bounds on a row's scaled squares into upper bounds.
struct alignas(16) FilterMarks {
  /// Its scaled distance from its pivot.
  float reach;
  /// Its share of the gap between the bounds: against a row of the same pivot, and for any pivot
  /// without the rounding of the term for that pivot.
  float own_gap;
  float gap;
  int pivot;
};

/// Each batch element takes `slots` rows of every buffer.
struct RowsView {
  Side side;
  int64_t batch;
  int64_t count;
  int64_t first;
  int64_t slots;
  /// In the working type: the changed rows, their floors and, for inner products, their lengths.
  void* working;
  void* floors;
  void* lengths;
  /// Panels of float16: chunk by chunk, and row by row within a chunk. Or the matrix form's blocks.
  void* packed;
  /// SplitMarks, FilterMarks, or a double: the matrix form's squared length, or what the filter
  /// scaled an inner-product query by.
  void* marks;
  /// For a search among floats that are normalised: the rows before that, `pitch` apart, and what
  /// normalises each. The exact path reads these, since the working rows have been rounded.
  float* given;
  scalar::Normaliser* normalisers;
  const int64_t* ids;

  /// What a candidate from this row is called.
  [[nodiscard]] constexpr int64_t name(int64_t row) const {
    return ids != nullptr ? ids[row] : first + row;
  }
};

/// An epilogue::Store, addressed by position in the tile.
struct OutputView {
  void* data;
  Dtype dtype;
  bool upper_only;
  int64_t batch_stride;
  int64_t row_stride;
  int64_t column_stride;
  int64_t condensed_rows;
  int64_t first_row;
  int64_t first_column;

  /// Of column 0, whether or not that is wanted.
  [[nodiscard]] constexpr int64_t row_offset(int64_t element, int64_t row) const {
    if (condensed_rows == 0) return element * batch_stride + row * row_stride;
    return (condensed_origin(condensed_rows, first_row + row) + first_column) * column_stride;
  }
  /// The first wanted column of a row; it may be negative.
  [[nodiscard]] constexpr int64_t first_wanted(int64_t row) const {
    return upper_only ? first_row + row + 1 - first_column : 0;
  }
};

/// One bit for each query and each row of some panels of the base: set unless the pair is ruled
/// out.
struct Proposals {
  /// Visit v of `visits` is to panel (first_visit + v) * step, modulo `panels`.
  int64_t first_visit;
  int64_t visits;
  int64_t step;
  int64_t panels;
  /// queries x visits x 4 words.
  std::uint32_t* bits;
  /// Two numbers for each query. Direct and flat: keys in the working type, below which a pair is
  /// counted in `closer` and above which it is ruled out. Filter: floats, of which the second is
  /// the least product that is proposed.
  void* bounds;
  int64_t* closer;

  [[nodiscard]] constexpr int64_t panel(int64_t visit) const {
    return (first_visit + visit) * step % panels;
  }
};

/// All that the exact path needs for the pairs of a search's tile.
struct SearchView {
  MetricView metric;
  RowsView queries;
  RowsView base;
  scalar::SkipList skipped;
  Proposals proposals;
};

/// The neighbours found so far. A pool holds `capacity` candidates in no order.
struct Pools {
  int64_t k;
  int64_t capacity;
  scalar::Candidate* entries;
  int64_t* counts;
  /// For each query, a candidate that at least k come before, or Candidate::last().
  scalar::Candidate* limits;

  /// How many beyond k a pool may keep when it is cut back.
  [[nodiscard]] constexpr int64_t slack() const { return k / 8; }
  [[nodiscard]] constexpr Pools from(int64_t query) const {
    return {k, capacity, entries + query * capacity, counts + query, limits + query};
  }
};

}  // namespace gunwale::detail::cuda
