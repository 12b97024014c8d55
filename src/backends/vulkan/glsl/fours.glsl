// Four neighbouring floats at once, as the bits of float32 values; see take_fours.

POINTER(TwoWordsAt, uvec2, 8);
POINTER(FourWordsAt, uvec4, 16);

/// From the first two words, or all four for float32.
vec4 decode_four(uvec4 words, int dtype) {
  if (dtype == Dtype_float32) return uintBitsToFloat(words);
  if (dtype == Dtype_bfloat16) return uintBitsToFloat(words.xxyy << uvec4(16, 0, 16, 0) & 0xffff0000u);
  return vec4(from_float16(words.x), from_float16(words.x >> 16), from_float16(words.y),
              from_float16(words.y >> 16));
}

uvec4 load_words(uint64_t address, int dtype) {
  if (dtype == Dtype_float32) return FourWordsAt(address).value;
  return TwoWordsAt(address).value.xyxy;
}

vec4 load_four(uint64_t address, int dtype) { return decode_four(load_words(address, dtype), dtype); }

uint narrowed_pair(uvec2 bits, int dtype) {
  if (dtype == Dtype_bfloat16) return to_bfloat16(bits.x) | to_bfloat16(bits.y) << 16;
  return to_float16(bits.x) | to_float16(bits.y) << 16;
}

void store_four(uint64_t address, int dtype, uvec4 bits) {
  if (dtype == Dtype_float32) {
    FourWordsAt(address).value = bits;
  } else {
    TwoWordsAt(address).value = uvec2(narrowed_pair(bits.xy, dtype), narrowed_pair(bits.zw, dtype));
  }
}

/// An operand of a walk, which may repeat one value.
#define LOAD_FOUR(walk, which, address)                                   \
  (walk.operands[which].strides[walk.rank - 1] == 0                       \
       ? vec4(load_float(address, walk.operands[which].element))          \
       : load_four(address, walk.operands[which].element.dtype))
