// Part of arguments.inc: matrix products, and what becomes of their sums.

// The epilogues. The first writes the product itself.
const int32_t kScaled = 0;
/// The terms are the rows' squared lengths. A distance that might miss its bound is written as NaN.
const int32_t kDistances = 1;
/// A pair takes a slot if its sum and its column's term reach its row's.
const int32_t kFilter = 2;

// How a factor lies: with k in aligned runs of 16 bytes or of four values; with k as its faster
// axis; with its lines as that; or with its lines in such runs.
const int32_t kRunsAlong = 0;
const int32_t kAlong = 1;
const int32_t kAcross = 2;
const int32_t kRunsAcross = 3;

struct ProductArguments {
  /// batch x m x k and batch x n x k, from the first k of this pass.
  View left;
  View right;
  View result;
  uint64_t late_factor;
  /// A float for each row and each column.
  uint64_t row_terms;
  uint64_t column_terms;
  /// The float by which the rows have been scaled.
  uint64_t scale;
  /// A word for each band of rows, set where some pair is left to the direct form.
  uint64_t unsettled;
  /// For each row, how many pairs have asked for one of its slots, and the columns in those.
  uint64_t slot_counts;
  uint64_t slot_columns;
  int64_t m;
  int64_t n;
  int32_t k;
  int32_t accumulate;
  int32_t band_rows;
  int32_t slots;
  int32_t root;
  /// The tiles that a group of a cooperative filter takes, one after another.
  int32_t tiles_across;
  int32_t unused;
  float factor;
  /// A square is trusted from this share of the two squared lengths, plus `least_square`.
  float least_share;
  float least_square;
};
