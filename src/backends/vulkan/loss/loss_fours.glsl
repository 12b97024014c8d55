// Plain rows, read and written as aligned groups of four classes. Four i of a share starts at
// column 4 i - lead, so the first and the last may reach outside it, though not outside its block.

/// The logits' dtype if they are contiguous, with no soft mass and no cap; otherwise 0.
layout(constant_id = 2) const int kPlain = 0;
const int kFourBytes = kPlain == Dtype_float32 ? 16 : 8;
/// Fours that an invocation loads before it computes.
const int kDepth = 8;

#include "backends/vulkan/glsl/fours.glsl"

int lead_of(Share share) { return int(uint(share.logits) % kFourBytes) / (kFourBytes / 4); }
int fours_of(Share share, int columns) {
  return columns == 0 ? 0 : (lead_of(share) + columns + 3) / 4;
}

uint64_t four_at(uint64_t row, int four) {
  return (row & ~uint64_t(kFourBytes - 1)) + uint(four * kFourBytes);
}

uvec4 load_four(Share share, int four) { return load_words(four_at(share.logits, four), kPlain); }
vec4 decoded(uvec4 words) { return decode_four(words, kPlain); }

void store_four(Share share, int four, vec4 values) {
  store_four(four_at(share.result, four), kPlain, floatBitsToUint(values));
}

/// exp(-drop). Vulkan's own exponential loses digits that only half-precision results can spare.
vec4 shares_of(vec4 logits, float top) {
  precise vec4 falls = (logits - top) * args.scale;
  if (kPlain != Dtype_float32) return mix(exp(max(falls, -200.0)), falls, isnan(falls));
  return vec4(exponential(falls.x), exponential(falls.y), exponential(falls.z),
              exponential(falls.w));
}
