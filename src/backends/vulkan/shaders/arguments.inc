// What the host and the shaders must agree on, in the part of C++ that is also GLSL. Both lay these
// structs out alike, since every size is a multiple of 8. Addresses are uint64_t, 0 where there is
// nothing, and strides count bytes.

/// Invocations in a work group, unless a shader works on tiles of 16 x 16.
const int32_t kGroupSize = 128;

// Dtype's numbers.
const int32_t kBool = 0;
const int32_t kUint8 = 1;
const int32_t kInt64 = 5;
const int32_t kFloat16 = 6;
const int32_t kBFloat16 = 7;
const int32_t kFloat32 = 8;
const int32_t kFloat64 = 9;

/// See wide.glsl.
struct Wide {
  uint64_t digits;
  int32_t exponent;
  float kind;
};

struct Element {
  /// The dtype and the bytes of each part; a complex number has two parts.
  int32_t dtype;
  int32_t bytes;
  int32_t parts;
  /// A bit for each part that is stored negated.
  int32_t negated;
};

struct View {
  uint64_t address;
  int64_t strides[3];
  Element element;
};

const int32_t kWalkAxes = 6;

struct Operand {
  uint64_t address;
  int64_t strides[kWalkAxes];
  Element element;
};

/// Tensors of one shape, with an invocation for each of `count` elements. The first is written.
struct Walk {
  Operand operands[3];
  uint32_t shape[kWalkAxes];
  int32_t rank;
  int32_t count;
};

const int32_t kExpand = 0;
const int32_t kCondense = 1;
const int32_t kFindRow = 2;
const int32_t kFindColumn = 3;

struct SquareformArguments {
  View matrix;
  uint64_t other;
  int64_t n;
  int32_t step;
  int32_t unused;
};

// Distances.

/// The features that one dispatch covers. Debian's lavapipe silently ends an invocation's loops
/// after 65,535 iterations in all, so longer rows carry their sums from pass to pass.
const int32_t kPassFeatures = 4096;

// RowChange's numbers.
const int32_t kUnitLength = 1;
const int32_t kCentredUnitLength = 2;
const int32_t kUnitSum = 3;

// The steps of prepare_rows.comp.
const int32_t kFindMeans = 0;
const int32_t kFindSize = 1;
const int32_t kChangeRows = 2;
const int32_t kMarkRows = 3;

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
  uint64_t factors;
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

// Formula's numbers, and a compensated sum of squares for unit rows.
const int32_t kSquares = 0;
const int32_t kWeightedSquares = 1;
const int32_t kProducts = 2;
const int32_t kAbsolute = 3;
const int32_t kLargest = 4;
const int32_t kPowers = 5;
const int32_t kMismatches = 6;
const int32_t kJaccard = 7;
const int32_t kCanberra = 8;
const int32_t kBrayCurtis = 9;
const int32_t kJensenShannon = 10;
const int32_t kUnitSquares = 11;

// What is done with the pairs.
const int32_t kDistances = 0;
const int32_t kNearest = 1;
const int32_t kSortNearest = 2;
const int32_t kWithin = 3;
const int32_t kTargets = 4;
const int32_t kRanks = 5;

const int32_t kSkipUpToSame = 2;

/// A list starts with a VkDispatchIndirectCommand that covers it, and its length.
const int32_t kListHeader = 4;

struct WideSums {
  Wide first;
  Wide second;
};

/// Keys are ordinals, as in shared/search_order.hpp.
struct Query {
  /// The key of the target, for ranks.
  uint64_t key;
  /// The candidates in its heap.
  int64_t size;
  /// The target's key or the largest in the heap, rounded.
  float limit;
  /// Rows of this block that are surely closer than the target.
  uint32_t closer;
};

struct RowsView {
  uint64_t working;
  uint64_t marks;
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
  /// A key for each pair of the block, and a bit that says whether it was measured.
  uint64_t keys;
  uint64_t measured;
  uint64_t queries;
  /// For each query, a max-heap of k keys with their indices.
  uint64_t heaps;
  uint64_t weights;
  uint64_t skip_offsets;
  uint64_t skip_indices;
  uint64_t indices;
  uint64_t targets;
  /// The cursors of a radius search, or the counts of closer rows.
  uint64_t counts;
  uint64_t ties;
  uint64_t radius;
  /// float64.
  uint64_t p;
  uint64_t divisor;
  int64_t pitch;
  int64_t k;
  int64_t capacity;
  int64_t condensed_rows;
  /// Where the block and the pass start, and below, their sizes.
  int64_t element;
  int64_t row;
  int64_t column;
  int64_t feature;
  int32_t elements;
  int32_t rows;
  int32_t columns;
  int32_t features;
  int32_t task;
  int32_t self_rule;
  int32_t root;
  float sign;
  float margin;
  float rounded_radius;
  float power[2];
  float inverse_power[2];
};

// Distance gradients.

// Slope's numbers.
const int32_t kEuclideanSlope = 0;
const int32_t kSquaresSlope = 1;
const int32_t kProductsSlope = 2;
const int32_t kLargestSlope = 4;
const int32_t kPowersSlope = 5;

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

// Matrix products.

struct ProductArguments {
  /// batch x m x k and batch x n x k, from the first k of this pass.
  View left;
  View right;
  View result;
  uint64_t late_factor;
  int64_t m;
  int64_t n;
  int32_t k;
  int32_t accumulate;
  float factor;
  int32_t unused;
};

// Losses.

/// Kept where the ops make room for a RowSummary, whose fields these are.
struct ClassSums {
  float max;
  float ties;
  float below;
  float mass;
  float half_gap;
  float target;
};
const int32_t kSummaryBytes = 48;

struct Tally {
  Wide sum;
  /// The first row whose target is out of range, or the largest int64.
  int64_t bad_row;
};

const int32_t kTallyGroups = 64;
/// The rows of one invocation in one dispatch.
const int32_t kTallyRows = 64;

/// Kept where the ops make room for a LossTotals, and starting as that does.
struct Totals {
  float late_factor[4];
  int64_t bad_row;
  int64_t bad_target;
  float gradient_scale;
  float denominator;
  float class_weight;
  float unused;
};

// What loss_tally.comp adds up. After the Totals come a Tally for each, then one for each group.
const int32_t kShares = 0;
const int32_t kClassWeights = 1;
const int32_t kLosses = 2;
const int32_t kLargestGradient = 3;
const int32_t kTallyKinds = 4;
/// For loss_totals.comp alone.
const int32_t kConclude = 4;

// The steps of loss_sums.comp.
const int32_t kSummarise = 0;
const int32_t kSumUpstream = 1;
const int32_t kSumProducts = 2;

// The steps of loss_classes.comp.
const int32_t kGradient = 0;
const int32_t kNllGradient = 1;
const int32_t kSoftmax = 2;
const int32_t kLogSoftmax = 3;
const int32_t kSoftmaxBackward = 4;
const int32_t kLogSoftmaxBackward = 5;

struct LossArguments {
  /// outer x inner x classes. For a softmax's backward pass, its output and the upstream gradient.
  View logits;
  View probabilities;
  View result;
  View upstream;
  View weights;
  uint64_t indices;
  uint64_t summaries;
  uint64_t state;
  uint64_t totals;
  /// float64: the scale, the cap, and twice their ratio over ln 2.
  uint64_t wide_scale;
  uint64_t wide_cap;
  uint64_t wide_bend;
  int64_t all_classes;
  int64_t ignore_index;
  /// The class of the logits' first column.
  int64_t first_class;
  int64_t inner;
  /// The rows and columns that this dispatch covers.
  int64_t row;
  int64_t rows;
  int64_t column;
  int32_t columns;
  /// The invocations that share a row: a power of two.
  int32_t lanes;
  int32_t step;
  int32_t groups;
  int32_t normalises;
  int32_t averages;
  float keep;
  float floor;
  float scale;
  float cap;
  float bend;
  float z_loss;
};

// Array ops.

// What elements are computed as.
const int32_t kIntegerWork = 0;
const int32_t kRealWork = 1;
const int32_t kComplexWork = 2;

// MapOp's numbers.
const int32_t kAdd = 0;
const int32_t kMul = 1;
const int32_t kDiv = 2;
const int32_t kDivTrunc = 3;
const int32_t kDivFloor = 4;
const int32_t kNeg = 5;
const int32_t kAbs = 6;
const int32_t kSgn = 7;
const int32_t kExp = 8;
const int32_t kLog = 9;
const int32_t kSqrt = 10;
const int32_t kIsFinite = 11;
const int32_t kIsInf = 12;

/// A Number, with the bits of its parts in float32.
struct Constant {
  int64_t integer;
  uint32_t real;
  uint32_t imag;
};

struct MapArguments {
  Walk walk;
  /// Alpha, then what stands in for each operand that has no address.
  Constant numbers[3];
  int32_t op;
  int32_t unused;
};

// Sequence::Kind's numbers.
const int32_t kPower = 1;
const int32_t kUniform = 2;
const int32_t kBernoulli = 4;

struct SequenceArguments {
  View result;
  /// float64: both parts of the ends and of the gap, and the base, spread or chance.
  uint64_t start[2];
  uint64_t end[2];
  uint64_t step[2];
  uint64_t parameter;
  uint64_t seed;
  int64_t steps;
  int64_t count;
  int32_t digits;
  int32_t unused;
};

struct ReduceArguments {
  /// The outputs, and the first value and factor of each.
  Walk outputs;
  /// Some of an output's terms, by their offsets from its first.
  Walk terms;
  uint64_t partials;
  /// float64.
  uint64_t divisor;
  /// The invocations that share an output.
  int32_t splits;
  int32_t takes_max;
  int32_t continues;
  int32_t unused;
};

struct SelectArguments {
  /// The first of each row's best values, of their indices, and of its own values.
  Walk rows;
  uint64_t heaps;
  int64_t stride;
  int64_t columns;
  int64_t k;
  int64_t first_step;
  int64_t end_step;
  int32_t largest;
  int32_t unused;
};
