// A few of the best values of a long row, by a whole work group. Each invocation has the best that is
// left of its own columns. When that one is taken, all of them look for its next.
#version 460
#include "backends/vulkan/glsl/common.glsl"
#include "backends/vulkan/glsl/wide.glsl"
#include "backends/vulkan/glsl/walk.glsl"

layout(local_size_x = kGroupSize) in;
ARGUMENTS(SelectArguments);

#include "backends/vulkan/array/rank_key.glsl"

/// An entry is a key of up to 32 bits above its column.
const uint64_t kNone = ~0ul;

shared uint least_key;
shared uint least_column;

uint64_t least_of_group(uint64_t own) {
  if (gl_LocalInvocationIndex == 0) least_key = least_column = ~0u;
  barrier();
  if (own != kNone) atomicMin(least_key, uint(own >> 32));
  barrier();
  if (uint(own >> 32) == least_key) atomicMin(least_column, uint(own));
  barrier();
  const uint64_t least = uint64_t(least_key) << 32 | least_column;
  barrier();
  return least;
}

/// Of every `step`th column from `first` on, the least entry that is not below `floor`.
uint64_t scan(uint64_t row, uint first, uint step, uint64_t floor) {
  const Element element = args.rows.operands[0].element;
  const uint columns = uint(args.columns);
  uint64_t best = kNone;
  [[dont_unroll]] for (uint start = first; start < columns; start += 4 * step) {
    [[unroll]] for (uint d = 0; d < 4; ++d) {
      const uint column = start + d * step < columns ? start + d * step : start;
      const uint64_t entry = key_of(load_narrow(row + column * args.stride, element.bytes), element) << 32 | column;
      if (entry >= floor) best = min(best, entry);
    }
  }
  return best;
}

void main() {
  const uint lane = gl_LocalInvocationIndex;
  uint64_t at[3] = ORIGINS(args.rows);
  ADVANCE(at, args.rows, uint(group_index()));
  const int bytes = args.rows.operands[0].element.bytes;
  uint64_t own = scan(at[2], lane, kGroupSize, 0ul);
  [[dont_unroll]] for (int place = 0; place < args.k; ++place) {
    const uint64_t best = least_of_group(own);
    const uint column = uint(best);
    const uint owner = column % kGroupSize;
    const uint64_t next = least_of_group(scan(at[2], owner + lane * kGroupSize, kGroupSize * kGroupSize, best + 1));
    if (lane != owner) continue;
    own = next;
    LongAt(at[1] + 8 * place).value = column;
    store_bits(at[0] + place * bytes, bytes, load_bits(at[2] + column * args.stride, bytes));
  }
}
