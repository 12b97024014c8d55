// Copies elements between any dtypes, strides and flags.
#version 460
#include "backends/vulkan/glsl/common.glsl"
#include "backends/vulkan/glsl/wide.glsl"
#include "backends/vulkan/glsl/walk.glsl"
#include "backends/vulkan/glsl/fours.glsl"

layout(local_size_x = kGroupSize) in;
layout(constant_id = 0) const int kSameBytes = 0;
layout(constant_id = 1) const int kMode = 0;
ARGUMENTS(Walk);

uint64_t converted(uint64_t bits, Element to, Element from, bool negates) {
  if (to.dtype <= Dtype_int64 && from.dtype <= Dtype_int64) {
    const int64_t value = integer_of(bits, from);
    if (to.dtype == Dtype_boolean) return value != 0 ? 1ul : 0ul;
    return uint64_t(negates ? -value : value);
  }
  const Wide value = wide_of(bits, from);
  return bits_of(choose(negates, negated(value), value), to);
}

void main() {
  if (item_index() >= args.count) return;
  uint64_t at[3] = ORIGINS(args);
  ADVANCE(at, args, uint(item_index()));
  const Element to = args.operands[0].element;
  const Element from = args.operands[1].element;
  if (kMode == kFours) {
    store_four(at[0], to.dtype, floatBitsToUint(LOAD_FOUR(args, 1, at[1])));
    return;
  }
  if (kMode == kFloats) {
    store_float(at[0], to, load_float(at[1], from));
    return;
  }
  [[dont_unroll]] for (int part = 0; part < to.parts; ++part) {
    uint64_t bits = 0;
    if (part < from.parts) bits = load_bits(at[1] + part * from.bytes, from.bytes);
    if (kSameBytes == 0) {
      const int negated_parts = to.negated ^ (part < from.parts ? from.negated : 0);
      bits = converted(bits, to, from, (negated_parts >> part & 1) != 0);
    }
    if (to.dtype == Dtype_boolean && from.parts == 2) {
      bits |= converted(load_bits(at[1] + from.bytes, from.bytes), to, from, false);
    }
    store_bits(at[0] + part * to.bytes, to.bytes, bits);
  }
}
