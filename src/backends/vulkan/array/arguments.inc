// Part of arguments.inc: the array ops.

// What elements are computed as.
const int32_t kIntegerWork = 0;
const int32_t kRealWork = 1;
const int32_t kComplexWork = 2;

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
  /// An output has so many partial results. A team of neighbouring invocations gives one, or
  /// finishes an output.
  int32_t parts;
  int32_t team;
  int32_t fold;
  int32_t continues;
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
