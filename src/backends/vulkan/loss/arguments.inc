// Part of arguments.inc: the losses.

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

// The steps of head_lines.comp.
const int32_t kSummariseLines = 0;
const int32_t kWriteSlopes = 1;
const int32_t kWriteTargets = 2;
const int32_t kDiverge = 3;

/// What a dispatch finds in a line: the fields of a TokenSummary, or a divergence's two sums.
struct LineSums {
  float max;
  float sum;
  float moment;
  float target;
  float before;
  /// Whether `target` was among these classes, and whether the line is ignored.
  int32_t has_target;
  int32_t is_ignored;
  int32_t unused;
};

struct HeadArguments {
  /// Float32 lines x classes, from this dispatch's first of each on.
  View logits;
  View teacher;
  View slopes;
  /// For each line: its LineSums, its RowPull, and a divergence's state.
  uint64_t sums;
  uint64_t row_pulls;
  uint64_t state;
  uint64_t column_pulls;
  uint64_t totals;
  // See Aims.
  uint64_t indices;
  int64_t ignore_index;
  int64_t first_row;
  int64_t first_class;
  int32_t has_targets;
  int32_t lines;
  int32_t columns;
  /// The invocations that share a line: a power of two. Across, neighbours take neighbouring lines.
  int32_t lanes;
  int32_t is_across;
  /// See Falls.
  float cap;
  float factor;
  float beta;
};
