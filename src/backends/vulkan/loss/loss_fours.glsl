// Plain rows, read and written as aligned groups of four classes. Four i of a share starts at
// column 4 i - lead, so the first and the last may reach outside it, though not outside its block.

/// The logits' dtype if they are contiguous, with no soft mass and no cap; otherwise 0.
layout(constant_id = 2) const int kPlain = 0;
const int kFourBytes = kPlain == Dtype_float32 ? 16 : 8;
/// Fours that an invocation loads before it computes.
const int kDepth = 8;

POINTER(TwoWordsAt, uvec2, 8);
POINTER(FourWordsAt, uvec4, 16);

int lead_of(Share share) { return int(uint(share.logits) % kFourBytes) / (kFourBytes / 4); }
int fours_of(Share share, int columns) {
  return columns == 0 ? 0 : (lead_of(share) + columns + 3) / 4;
}

uint64_t four_at(uint64_t row, int four) {
  return (row & ~uint64_t(kFourBytes - 1)) + uint(four * kFourBytes);
}

uvec4 load_four(Share share, int four) {
  if (kPlain == Dtype_float32) return FourWordsAt(four_at(share.logits, four)).value;
  return TwoWordsAt(four_at(share.logits, four)).value.xyxy;
}

vec4 decoded(uvec4 words) {
  if (kPlain == Dtype_float32) return uintBitsToFloat(words);
  if (kPlain == Dtype_bfloat16) return uintBitsToFloat(words.xxyy << uvec4(16, 0, 16, 0) & 0xffff0000u);
  return vec4(from_float16(words.x), from_float16(words.x >> 16), from_float16(words.y),
              from_float16(words.y >> 16));
}

uint narrowed_pair(vec2 values) {
  const uvec2 bits = floatBitsToUint(values);
  if (kPlain == Dtype_bfloat16) return to_bfloat16(bits.x) | to_bfloat16(bits.y) << 16;
  return to_float16(bits.x) | to_float16(bits.y) << 16;
}

void store_four(Share share, int four, vec4 values) {
  const uint64_t address = four_at(share.result, four);
  if (kPlain == Dtype_float32) {
    FourAt(address).value = values;
  } else {
    TwoWordsAt(address).value = uvec2(narrowed_pair(values.xy), narrowed_pair(values.zw));
  }
}

/// exp(-drop). Vulkan's own exponential loses digits that only half-precision results can spare.
vec4 shares_of(vec4 logits, float top) {
  precise vec4 falls = (logits - top) * args.scale;
  if (kPlain != Dtype_float32) return mix(exp(max(falls, -200.0)), falls, isnan(falls));
  return vec4(exponential(falls.x), exponential(falls.y), exponential(falls.z),
              exponential(falls.w));
}
