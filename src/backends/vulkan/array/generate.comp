// The values of a Sequence, as in sequence_math.hpp.
#version 460
#include "backends/vulkan/glsl/common.glsl"
#include "backends/vulkan/glsl/wide.glsl"
#include "backends/vulkan/array/complex.glsl"
#include "backends/vulkan/array/elements.glsl"
#include "backends/vulkan/glsl/walk.glsl"

layout(local_size_x = kGroupSize) in;
layout(constant_id = 0) const int kKind = 0;
ARGUMENTS(SequenceArguments);

/// Philox4x32-10, as two halves.
u64vec2 philox(uint64_t counter) {
  uvec4 words = uvec4(uint(counter), uint(counter >> 32), 0, 0);
  [[dont_unroll]] for (uint round = 0; round < 10; ++round) {
    const uint64_t left = 0xD2511F53ul * words.x;
    const uint64_t right = 0xCD9E8D57ul * words.z;
    words = uvec4(
        uint(right >> 32) ^ words.y ^ (uint(args.seed) + round * 0x9E3779B9u), uint(right),
        uint(left >> 32) ^ words.w ^ (uint(args.seed >> 32) + round * 0xBB67AE85u), uint(left));
  }
  return u64vec2(packUint2x32(words.xy), packUint2x32(words.zw));
}

/// The top 52 bits as a fraction in [0, 1).
Wide fraction(uint64_t bits) { return normalised(bits >> 12, 9, 1.0); }

Complex random_pair(int64_t pair) {
  const u64vec2 bits = philox(uint64_t(pair));
  if (kKind == Kind_uniform) {
    const uint64_t kept = ~0ul << (64 - args.digits);
    return Complex(fraction(bits.x & kept), fraction(bits.y & kept));
  }
  const Wide parameter = from_double(args.parameter);
  if (kKind == Kind_bernoulli) {
    return Complex(choose(is_less(fraction(bits.x), parameter), kWideOne, kWideZero),
                   choose(is_less(fraction(bits.y), parameter), kWideOne, kWideZero));
  }
  const Wide logarithm = magnitude(log_e(subtract(kWideOne, fraction(bits.x))));
  const Wide radius = multiply(parameter, square_root(doubled(logarithm, 1)));
  const Wide angle = multiply(subtract(fraction(bits.y), doubled(kWideOne, -1)), doubled(kPi, -1));
  const uint low = unpackUint2x32(bits.y).x;
  const Complex direction = near_axis(angle, ((low & 1) != 0 ? 2 : 0) + ((low & 2) != 0 ? 1 : 0));
  return Complex(multiply(radius, direction.real), multiply(radius, direction.imag));
}

Wide as_double(Wide value) { return from_double(to_double(value)); }

/// Rounded as float64 would be, so that an integer dtype truncates as it does on other devices.
Wide evenly_spaced(int part, int64_t index) {
  const bool early = index < args.steps / 2 || index == 0;
  const Wide end = from_double(early ? args.start[part] : args.end[part]);
  const int64_t gaps = early ? index : index + 1 - args.steps;
  const Wide shift = as_double(multiply(from_double(args.step[part]), from_integer(gaps)));
  return choose(gaps == 0, end, as_double(add(end, shift)));
}

/// By squaring, so that a whole power does not fall just short.
Wide whole_power(Wide base, int64_t exponent) {
  Wide result = kWideOne;
  [[dont_unroll]] for (int64_t rest = abs(exponent); rest != 0; rest >>= 1) {
    if ((rest & 1) != 0) result = multiply(result, base);
    base = multiply(base, base);
  }
  return choose(exponent < 0, divide(kWideOne, result), result);
}

Complex power_of_base(Complex z, bool complex) {
  const Wide base = from_double(args.parameter);
  const bool turns = complex && (z.imag.kind != 0 || base.kind < 0);
  const bool whole = is_finite(z.real.kind) && subtract(z.real, truncated(z.real)).kind == 0;
  if (!turns && whole && z.real.exponent < 16) {
    return Complex(as_double(whole_power(base, aligned(z.real, 61))), kWideZero);
  }
  const Complex rate = Complex(log_e(magnitude(base)), choose(base.kind < 0, kPi, kWideZero));
  Complex exponent = product(z, rate);
  if (!turns) exponent.imag = kWideZero;
  Complex result = complex_exp(exponent);
  if (!turns && base.kind < 0) {
    const bool odd = z.real.exponent < 62 && (aligned(z.real, 61) & 1) != 0;
    result.real.kind = !whole ? NAN : odd ? -result.real.kind : result.real.kind;
  }
  return result;
}

void main() {
  const int64_t index = item_index();
  if (index >= args.count) return;
  const bool paired = args.result.element.parts == 2 && kKind != Kind_bernoulli;
  Complex value;
  switch (kKind) {
    CASE(Kind, uniform) CASE(Kind, normal) CASE(Kind, bernoulli)
      value = random_pair(paired ? index : index >> 1);
      if (!paired) value = Complex(choose((index & 1) == 0, value.real, value.imag), kWideZero);
      break;
    CASE(Kind, linear) CASE(Kind, power)
      value = Complex(evenly_spaced(0, index), evenly_spaced(1, index));
      if (kKind == Kind_power) value = power_of_base(value, paired);
      break;
    COVERS(EVERY_Kind)
  }
  store_number(address_in(args.result, 0, 0, index), args.result.element, value);
}
