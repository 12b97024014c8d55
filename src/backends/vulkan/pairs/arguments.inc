// Part of arguments.inc: the distances and their gradients.

/// The features that one dispatch covers. Debian's lavapipe silently ends an invocation's loops
/// after 65,535 iterations in all, so longer rows carry their sums from pass to pass.
const int32_t kPassFeatures = 4096;

/// Underflow in its terms cannot matter to a sum this large: 2^-70.
const float kLeastSafeSum = 8.470329472543003e-22f;

// The steps of prepare_rows.comp.
const int32_t kFindMeans = 0;
const int32_t kFindSize = 1;
const int32_t kChangeRows = 2;
const int32_t kMarkRows = 3;
const int32_t kWhiten = 4;

struct RowMark {
  /// A float32 sum is trusted only if it reaches its two rows' floors together.
  float floor;
  float squared_length;
};

struct RowSums {
  /// Of the differences from the first feature: real parts, then imaginary.
  Wide weighted[2];
  Wide weight;
  /// The squared length or the sum. After the last pass, what the row is multiplied by.
  Wide size;
  uint32_t origin[2];
};

struct RowArguments {
  uint64_t rows;
  uint64_t marks;
  uint64_t sums;
  uint64_t unrounded;
  uint64_t factors;
  uint64_t origin;
  uint64_t whitening;
  int64_t count;
  int64_t width;
  int64_t pitch;
  /// The first feature of this pass.
  int64_t first;
  int32_t parts;
  int32_t takes_pairs;
  int32_t change;
  int32_t unused;
};

// What is done with the pairs: see pairs/epilogue.hpp.
const int32_t kStore = 0;
const int32_t kKeep = 1;
const int32_t kSortKept = 2;
const int32_t kList = 3;
const int32_t kMeasure = 4;
const int32_t kCount = 5;
const int32_t kVisit = 6;

/// A list starts with a VkDispatchIndirectCommand that covers it, and its length.
const int32_t kListHeader = 4;

struct WideSums {
  Wide first;
  Wide second;
};

struct Query {
  /// The candidates in its heap, and the largest of their keys, rounded.
  int64_t size;
  float limit;
  /// Rows of this block that are surely closer than its limit.
  uint32_t closer;
};

struct RowsView {
  uint64_t working;
  uint64_t marks;
  /// If not 0, the exact shader reads these float64 rows.
  uint64_t unrounded;
  /// If not 0, these name the rows in place of their positions.
  uint64_t ids;
  int64_t count;
  int64_t first;
};

struct PairArguments {
  RowsView x;
  RowsView y;
  View values;
  /// The listed pairs, by their row-major number within the block.
  uint64_t list;
  /// A pair's sums between passes.
  uint64_t carried;
  /// A key for each pair of the block, and a bit that says whether it was measured. For kVisit, a
  /// key for each listed pair.
  uint64_t keys;
  uint64_t measured;
  uint64_t slot_counts;
  uint64_t slot_columns;
  uint64_t queries;
  /// For each query, a max-heap of k keys with their indices.
  uint64_t heaps;
  uint64_t weights;
  uint64_t skip_offsets;
  uint64_t skip_indices;
  uint64_t indices;
  /// A key and an index for each query. Keys are ordinals, as in search_order.hpp.
  uint64_t limits;
  /// The cursors of a list, or the counts of closer rows.
  uint64_t counts;
  uint64_t ties;
  /// The key of a list's limit.
  uint64_t limit;
  /// float64.
  uint64_t p;
  uint64_t divisor;
  int64_t pitch;
  int64_t k;
  int64_t capacity;
  int64_t condensed_rows;
  /// Where the blocks of a run of columns end.
  int64_t end_row;
  /// Where the block and the pass start, and below, their sizes.
  int64_t element;
  int64_t row;
  int64_t column;
  int64_t feature;
  int32_t elements;
  int32_t rows;
  int32_t columns;
  int32_t features;
  int32_t epilogue;
  int32_t self_rule;
  int32_t root;
  int32_t change;
  int32_t coefficient;
  /// Only the results that are NaN are to be computed.
  int32_t repairs;
  /// If not 0, a block's columns stand for each row's slots; see ProductArguments.
  int32_t slots;
  int32_t unused;
  float sign;
  float margin;
  float lowest;
  float rounded_limit;
  float power[2];
  float inverse_power[2];
};

// The steps of matrix_form.comp.
const int32_t kFitSample = 0;
const int32_t kPackRows = 1;
const int32_t kBoundQueries = 2;
const int32_t kListSlots = 3;

// What rows are packed as. In two halves, each 16 values become their 16 high parts in float16 and
// then their 16 low parts.
const int32_t kInFloat32 = 0;
const int32_t kInFloat16 = 1;
const int32_t kInTwoHalves = 2;

/// A search packs and visits the base in blocks of so many rows.
const int32_t kBlockRows = 1024;

struct FormArguments {
  RowsView rows;
  /// The scale, three spare floats, and the centre.
  uint64_t fit;
  uint64_t packed;
  /// For each packed row: its squared length, or NaN if it has no place in a product; or a term.
  uint64_t lengths;
  uint64_t terms;
  uint64_t queries;
  uint64_t list;
  uint64_t unsettled;
  uint64_t slot_counts;
  uint64_t slot_columns;
  int64_t k;
  /// Block i of the packed base is block i * `block_step` of its whole blocks, modulo their count.
  int64_t block_step;
  int64_t blocks;
  /// Of the packed base, where a product began.
  int64_t first_column;
  int32_t pitch;
  int32_t band_rows;
  int32_t slots;
  /// A search of inner products.
  int32_t by_products;
  int32_t root;
  int32_t has_unit_rows;
  /// A product is off by less than half of `margin` times the squared lengths, and half of `least`.
  float margin;
  float least;
  /// A list's limit, and what the sample's largest value is scaled to.
  float limit;
  float largest;
};

struct FoldArguments {
  View values;
  View sums;
  uint64_t groups;
  int64_t rows;
  /// The columns of this dispatch.
  int64_t first;
  int64_t end;
};

struct PullArguments {
  View rows;
  View others;
  View sums;
  View upstream;
  View distances;
  int64_t count;
  int64_t pitch;
  int64_t condensed_rows;
  /// The first batch element of this dispatch, and the other rows that it covers.
  int64_t element;
  int64_t first_other;
  int32_t other_count;
  float factor;
  float power[2];
};

struct UnitRowArguments {
  uint64_t rows;
  uint64_t lengths;
  /// 0 to normalise the rows.
  uint64_t sums;
  int64_t pitch;
};

// The steps of neighbor_pulls.comp.
const int32_t kMeasureNeighbors = 0;
const int32_t kPullQueries = 1;
const int32_t kPullBase = 2;

/// See NeighborPass.
struct NeighborArguments {
  uint64_t queries;
  uint64_t base;
  uint64_t upstream;
  uint64_t distances;
  uint64_t rows;
  uint64_t order;
  uint64_t sums;
  int64_t k;
  /// The pairs, or places in their order, that this dispatch covers.
  int64_t first;
  int32_t count;
  int32_t pitch;
  /// The invocations that measure a pair: a power of two.
  int32_t lanes;
  float factor;
  /// The exponents p - 1, p and 1 / p.
  float power[2];
  float whole_power[2];
  float inverse_power[2];
};
