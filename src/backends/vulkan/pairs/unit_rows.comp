// Gives a row unit length, or turns a gradient by the unit row into one by the row: a row a group.
#version 460
#include "backends/vulkan/glsl/common.glsl"
#include "backends/vulkan/glsl/wide.glsl"

layout(local_size_x = kGroupSize) in;
ARGUMENTS(UnitRowArguments);

shared Wide sums[kGroupSize];

void main() {
  const uint own = gl_LocalInvocationIndex;
  const bool projects = args.sums != 0;
  const uint64_t row = args.rows + 4 * group_index() * args.pitch;
  const uint64_t target = projects ? args.sums + 4 * group_index() * args.pitch : row;
  BitsAt length = BitsAt(args.lengths + 8 * group_index());

  Wide along = kWideZero;
  [[dont_unroll]] for (uint k = own; k < args.pitch; k += kGroupSize) {
    const Wide value = from_single(WordAt(target + 4 * k).value);
    if (value.kind != 0) along = add(along, multiply(from_single(WordAt(row + 4 * k).value), value));
  }
  [[dont_unroll]] for (uint step = 1; step < kGroupSize; step *= 2) {
    sums[own] = along;
    barrier();
    along = add(along, sums[own ^ step]);
    barrier();
  }

  // A row that nothing pulls on stays, even if it has no direction: any pull on it would be NaN.
  if (projects && along.kind == 0 && from_double(length.value).kind != 1) return;
  const Wide size = projects ? from_double(length.value) : square_root(along);
  if (!projects && own == 0) length.value = to_double(size);
  Wide inverse = divide(kWideOne, size);
  if (size.kind != 1) inverse.kind = NAN;
  // A unit row only moves at right angles to itself.
  along = choose(projects, along, kWideZero);
  [[dont_unroll]] for (uint k = own; k < args.pitch; k += kGroupSize) {
    const Wide value = subtract(from_single(WordAt(target + 4 * k).value),
                                multiply(along, from_single(WordAt(row + 4 * k).value)));
    WordAt(target + 4 * k).value = to_single(multiply(value, inverse));
  }
}
