// Copies chosen rows of a matrix, as plain bits.
#version 460
#include "backends/vulkan/glsl/common.glsl"

layout(local_size_x = kGroupSize) in;
ARGUMENTS(GatherArguments);

void main() {
  const int64_t item = item_index();
  if (item >= args.count) return;
  const int64_t row = item / args.units;
  const int64_t unit = item - row * args.units;
  const int64_t run = unit / args.run_units;
  const int bytes = int(args.unit);
  const int64_t source = LongAt(args.rows + 8 * row).value * args.row_step + run * args.run_step +
                         (unit - run * args.run_units) * bytes;
  store_bits(args.to + bytes * item, bytes, load_bits(args.from + source, bytes));
}
