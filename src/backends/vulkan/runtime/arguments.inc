// What the host and the shaders must agree on, in the part of C++ that is also GLSL. Both lay these
// structs out alike, since every size is a multiple of 8. Addresses are uint64_t, 0 where there is
// nothing, and strides count bytes.

/// Invocations in a work group, unless a shader works on tiles of 16 x 16.
const int32_t kGroupSize = 128;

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

// What a walk's elements are: any, those that load_float reads, or fours of those.
const int32_t kAnyElements = 0;
const int32_t kFloats = 1;
const int32_t kFours = 2;

struct GatherArguments {
  uint64_t to;
  uint64_t from;
  uint64_t rows;
  /// The bytes that an invocation copies, and how many such units a row and the result have.
  int64_t unit;
  int64_t units;
  int64_t count;
  /// Of `from`, in bytes. Its rows come in runs of so many units.
  int64_t row_step;
  int64_t run_step;
  int64_t run_units;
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

#include "backends/vulkan/array/arguments.inc"
#include "backends/vulkan/products/arguments.inc"
#include "backends/vulkan/pairs/arguments.inc"
#include "backends/vulkan/index/arguments.inc"
#include "backends/vulkan/loss/arguments.inc"
