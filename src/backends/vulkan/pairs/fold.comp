// Adds a stored tile's rows up by the group of each column, from left to right: one row an invocation.
#version 460
#include "backends/vulkan/glsl/common.glsl"
#include "backends/vulkan/glsl/wide.glsl"

layout(local_size_x = kGroupSize) in;
ARGUMENTS(FoldArguments);

void main() {
  const int64_t row = item_index();
  if (row >= args.rows) return;
  [[dont_unroll]] for (int64_t column = args.first; column < args.end; ++column) {
    BitsAt sum = BitsAt(address_in(args.sums, 0, row, LongAt(args.groups + 8 * column).value));
    const Wide value = from_single(WordAt(address_in(args.values, 0, row, column)).value);
    sum.value = to_double(add(from_double(sum.value), value));
  }
}
