// The best k values of each row: one row an invocation, and a run of its steps a dispatch. A row
// takes a step for each of its values, then one for each of the best.
#version 460
#include "backends/vulkan/glsl/common.glsl"
#include "backends/vulkan/glsl/wide.glsl"
#include "backends/vulkan/glsl/candidates.glsl"
#include "backends/vulkan/glsl/walk.glsl"

layout(local_size_x = kGroupSize) in;
ARGUMENTS(SelectArguments);

#include "backends/vulkan/array/rank_key.glsl"

void main() {
  if (item_index() >= args.rows.count) return;
  uint64_t at[3] = ORIGINS(args.rows);
  ADVANCE(at, args.rows, uint(item_index()));
  const Element element = args.rows.operands[0].element;
  Heap heap = Heap(args.heaps + 16 * item_index() * args.k,
                   min(args.first_step, args.k) - max(args.first_step - args.columns, 0l));
  for (int64_t step = args.first_step; step < args.end_step; ++step) {
    if (step < args.columns) {
      const uint64_t bits = load_bits(at[2] + step * args.stride, element.bytes);
      offer(heap, args.k, Candidate(key_of(bits, element), step));
    } else {
      const int64_t index = pop(heap).index;
      LongAt(at[1] + 8 * heap.size).value = index;
      store_bits(at[0] + heap.size * element.bytes, element.bytes,
                 load_bits(at[2] + index * args.stride, element.bytes));
    }
  }
}
