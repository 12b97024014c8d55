// Floating point with 62 bits and no overflow, in integer arithmetic. It stands in for float64,
// which Apple's GPUs lack, and gives the same bits under any compiler's idea of float32.
//
// A Wide's size is digits * 2^(exponent - 61), with the digits in [2^61, 2^62) or 0. Its kind is
// its sign as -1, 0 or 1, or else the infinity or NaN that it is, so that the same operation on
// the kinds gives IEEE's special cases. Results are truncated. No loop here passes 62 iterations.

const uint64_t kOne = 1ul << 61;
const int kZeroExponent = -(1 << 29);
const Wide kWideZero = Wide(0ul, kZeroExponent, 0.0);
const Wide kWideOne = Wide(kOne, 0, 1.0);
const Wide kLn2 = Wide(0x2c5c85fdf473de6bul, -1, 1.0);

int top_bit(uint64_t value) {
  const uint high = uint(value >> 32);
  return high != 0 ? 32 + findMSB(high) : findMSB(uint(value));
}

bool is_negative(Wide value) { return floatBitsToInt(value.kind) < 0; }

/// Signs are set in the bits, since compilers lose those of zeros whatever they are told.
float with_sign_bit(float size, uint bits) {
  return uintBitsToFloat(floatBitsToUint(size) | bits & 0x80000000u);
}

/// size * 2^(exponent - 61), for a size below 2^63. `kind` is that of the result unless it is 0.
Wide normalised(uint64_t size, int exponent, float kind) {
  const int top = top_bit(size);
  return Wide(size << (62 - top) >> 1, size == 0 ? kZeroExponent : exponent + top - 61,
              size == 0 && is_finite(kind) ? with_sign_bit(0.0, floatBitsToUint(kind)) : kind);
}

Wide negated(Wide value) {
  return Wide(value.digits, value.exponent,
              uintBitsToFloat(floatBitsToUint(value.kind) ^ 0x80000000u));
}

Wide magnitude(Wide value) { return Wide(value.digits, value.exponent, abs(value.kind)); }

Wide choose(bool first, Wide a, Wide b) {
  return Wide(first ? a.digits : b.digits, first ? a.exponent : b.exponent,
              first ? a.kind : b.kind);
}

Wide doubled(Wide value, int times) {
  return Wide(value.digits, value.exponent + (value.kind == 0 ? 0 : times), value.kind);
}

/// The two lowest bits of a huge integer leave a trace, so that it rounds as it should.
Wide from_integer(int64_t value) {
  const uint64_t size = uint64_t(abs(value));
  const bool huge = size >> 62 != 0;
  return normalised(huge ? size >> 2 | min(size & 3, 1ul) : size, huge ? 63 : 61,
                    with_sign_bit(1.0, uint(value >> 32)));
}

/// Reads an IEEE number with so many bits of fraction and exponent.
Wide decode(uint64_t bits, int fraction_bits, int exponent_bits) {
  const int most = (1 << exponent_bits) - 1;
  const int biased = int(bits >> fraction_bits) & most;
  const uint64_t fraction = bits & ((1ul << fraction_bits) - 1);
  const float size = biased != most ? 1.0 : fraction == 0 ? INFINITY : NAN;
  return normalised(fraction | uint64_t(min(biased, 1)) << fraction_bits,
                    max(biased, 1) - (most >> 1) + 61 - fraction_bits,
                    with_sign_bit(size, uint(bits >> (fraction_bits + exponent_bits)) << 31));
}

/// Rounds to nearest even.
uint64_t encode(Wide value, int fraction_bits, int exponent_bits) {
  const int most = (1 << exponent_bits) - 1;
  const int biased = clamp(value.exponent + (most >> 1), -64, most);
  const int shift = min(61 - fraction_bits + max(0, 1 - biased), 63);
  const uint64_t kept =
      (value.digits + (1ul << (shift - 1)) - 1 + (value.digits >> shift & 1)) >> shift;
  const uint64_t infinity = uint64_t(most) << fraction_bits;
  const uint64_t size = min((uint64_t(max(biased, 1) - 1) << fraction_bits) + kept, infinity);
  if (isnan(value.kind)) return infinity | 1ul << (fraction_bits - 1);
  return (is_finite(value.kind) ? size : infinity) | uint64_t(is_negative(value) ? 1 : 0)
                                                         << (fraction_bits + exponent_bits);
}

Wide from_single(uint bits) { return decode(bits, 23, 8); }
Wide from_double(uint64_t bits) { return decode(bits, 52, 11); }
Wide widened(float value) { return from_single(floatBitsToUint(value)); }
uint to_single(Wide value) { return uint(encode(value, 23, 8)); }
uint64_t to_double(Wide value) { return encode(value, 52, 11); }
float narrowed(Wide value) { return uintBitsToFloat(to_single(value)); }

int64_t aligned(Wide value, int exponent) {
  const int64_t size = int64_t(value.digits >> clamp(exponent - value.exponent, 0, 63));
  return is_negative(value) ? -size : size;
}

Wide add(Wide a, Wide b) {
  const int exponent = max(a.exponent, b.exponent);
  const int64_t sum = aligned(a, exponent) + aligned(b, exponent);
  const float kind = a.kind + b.kind;
  const bool negative = sum < 0 || (is_negative(a) && is_negative(b));
  return normalised(uint64_t(abs(sum)), exponent, !is_finite(kind) ? kind : negative ? -1.0 : 1.0);
}

Wide subtract(Wide a, Wide b) { return add(a, negated(b)); }

/// a * b / 2^61, for factors below 2^62.
uint64_t fixed_product(uint64_t a, uint64_t b) {
  const uint64_t a_high = uint(a >> 31), a_low = uint(a) & 0x7fffffffu;
  const uint64_t b_high = uint(b >> 31), b_low = uint(b) & 0x7fffffffu;
  return (a_high * b_high << 1) + (a_high * b_low + a_low * b_high >> 30);
}

Wide multiply(Wide a, Wide b) {
  const uint64_t product = fixed_product(a.digits, b.digits);
  const int carry = int(product >> 62);
  return Wide(product >> carry, product == 0 ? kZeroExponent : a.exponent + b.exponent + carry,
              a.kind * b.kind);
}

/// Long division, so that equal fractions give equal quotients.
Wide divide(Wide a, Wide b) {
  const int lift = a.digits < b.digits ? 1 : 0;
  uint64_t rest = a.digits << lift;
  uint64_t quotient = 0;
  [[dont_unroll]] for (int bit = 0; bit < 62; ++bit) {
    const bool fits = rest >= b.digits;
    quotient = quotient << 1 | (fits ? 1ul : 0ul);
    rest = (fits ? rest - b.digits : rest) << 1;
  }
  const float inverse = with_sign_bit(b.kind == 0     ? INFINITY
                                      : isinf(b.kind) ? 0.0
                                                      : abs(b.kind),
                                      floatBitsToUint(b.kind));
  const float kind = a.kind * inverse;
  return choose(kind == 0, Wide(0ul, kZeroExponent, kind),
                Wide(quotient, a.exponent - b.exponent - lift, kind));
}

Wide square_root(Wide value) {
  uint64_t unread = value.digits << (1 + (value.exponent & 1));
  uint64_t rest = 0;
  uint64_t root = 0;
  [[dont_unroll]] for (int bit = 0; bit < 60; ++bit) {
    rest = rest << 2 | unread >> 62;
    unread <<= 2;
    const uint64_t trial = root << 2 | 1;
    root = root << 1 | (rest >= trial ? 1ul : 0ul);
    rest -= rest >= trial ? trial : 0ul;
  }
  return Wide(root << 2, root == 0 ? kZeroExponent : value.exponent >> 1,
              value.kind < 0 ? NAN : value.kind);
}

/// Squaring a number in [1, 2) moves the next bit of its logarithm in front of the point.
Wide log_2(Wide value) {
  uint64_t size = value.digits;
  uint64_t fraction = 0;
  [[dont_unroll]] for (int bit = 0; bit < 60; ++bit) {
    size = fixed_product(size, size);
    fraction = fraction << 1 | size >> 62;
    size >>= size >> 62;
  }
  Wide result = add(from_integer(value.exponent), normalised(fraction, 1, 1.0));
  if (value.kind != 1)
    result.kind = value.kind == 0 ? -INFINITY : value.kind < 0 ? NAN : value.kind;
  return result;
}

/// Powers beyond 2^20 either way give infinity or 0.
Wide exp_2(Wide power) {
  if (isnan(power.kind)) return power;
  if (isinf(power.kind) || power.exponent >= 20) {
    return choose(power.kind < 0, kWideZero, Wide(kOne, 0, INFINITY));
  }
  const int whole = int(aligned(power, 21) >> 40);
  const uint64_t fraction = uint64_t(max(aligned(subtract(power, from_integer(whole)), 0), 0l));
  const uint64_t x = fixed_product(fraction, kLn2.digits) >> 1;
  uint64_t sum = kOne;
  [[dont_unroll]] for (uint term = 18; term > 0; --term) {
    sum = kOne + fixed_product(x, sum) / term;
  }
  return normalised(sum, whole, 1.0);
}

/// False if either is NaN.
bool is_less(Wide a, Wide b) { return subtract(a, b).kind < 0; }

/// `a` if either is NaN.
Wide larger(Wide a, Wide b) { return choose(is_less(a, b), b, a); }

Wide flag(bool value) { return choose(value, kWideOne, kWideZero); }

int fraction_bits_of(int dtype) {
  return dtype == Dtype_float16 ? 10 : dtype == Dtype_bfloat16 ? 7 : dtype == Dtype_float32 ? 23 : 52;
}

int64_t integer_of(uint64_t bits, Element element) {
  const int unused = 64 - 8 * element.bytes;
  if (element.dtype == Dtype_boolean) return bits != 0 ? 1l : 0l;
  return element.dtype == Dtype_uint8 ? int64_t(bits) : int64_t(bits << unused) >> unused;
}

/// The value of one part of an element, as it is stored.
Wide wide_of(uint64_t bits, Element element) {
  if (element.dtype <= Dtype_int64) return from_integer(integer_of(bits, element));
  const int fraction_bits = fraction_bits_of(element.dtype);
  return decode(bits, fraction_bits, 8 * element.bytes - 1 - fraction_bits);
}

/// Floats round to nearest even. Integers are truncated and saturate, and NaN becomes 0.
uint64_t bits_of(Wide value, Element element) {
  if (element.dtype > Dtype_int64) {
    const int fraction_bits = fraction_bits_of(element.dtype);
    return encode(value, fraction_bits, 8 * element.bytes - 1 - fraction_bits);
  }
  if (element.dtype == Dtype_boolean) return value.kind == 0 ? 0ul : 1ul;
  if (isnan(value.kind)) return 0ul;
  const int64_t most = element.dtype == Dtype_uint8 ? 255l : int64_t(~0ul >> (65 - 8 * element.bytes));
  const int64_t least = element.dtype == Dtype_uint8 ? 0l : -most - 1;
  if (isinf(value.kind) || value.exponent > 62) return uint64_t(value.kind < 0 ? least : most);
  const int64_t whole = aligned(value, 61) * (value.exponent == 62 ? 2 : 1);
  return uint64_t(clamp(whole, least, most));
}
