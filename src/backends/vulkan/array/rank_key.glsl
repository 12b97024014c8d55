// The order in which topk takes values.

/// RankKey of element_math.hpp.
uint64_t key_of(uint64_t bits, Element element) {
  const uint64_t sign_bit = 1ul << (8 * element.bytes - 1);
  const uint64_t flip = args.largest != 0 ? 2 * sign_bit - 1 : 0ul;
  if (element.dtype <= Dtype_int64) return (element.dtype == Dtype_uint8 ? bits : bits ^ sign_bit) ^ flip;
  const int fraction_bits = fraction_bits_of(element.dtype);
  const uint64_t size = bits & (sign_bit - 1);
  const uint64_t ordered = (bits & sign_bit) != 0 ? sign_bit - size : sign_bit + size;
  return (size > sign_bit - 1 >> fraction_bits << fraction_bits ? 2 * sign_bit - 1 : ordered) ^
         flip;
}
