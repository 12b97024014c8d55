// Complex numbers and angles in Wide arithmetic. Special values follow complex_math.hpp.

const Wide kPi = Wide(0x3243f6a8885a308dul, 1, 1.0);
const Wide kLog2E = Wide(0x2e2a8eca5705fc2ful, 0, 1.0);

struct Complex {
  Wide real;
  Wide imag;
};

Wide with_sign(Wide value, bool negative) {
  return choose(negative, negated(magnitude(value)), magnitude(value));
}

Wide exp_e(Wide x) { return exp_2(multiply(x, kLog2E)); }
Wide log_e(Wide x) { return multiply(log_2(x), kLn2); }

/// Towards zero.
Wide truncated(Wide value) {
  if (!is_finite(value.kind) || value.exponent >= 61) return value;
  if (value.exponent < 0)
    return Wide(0ul, kZeroExponent, with_sign_bit(0.0, floatBitsToUint(value.kind)));
  return Wide(value.digits & ~0ul << (61 - value.exponent), value.exponent, value.kind);
}

Complex product(Complex a, Complex b) {
  return Complex(subtract(multiply(a.real, b.real), multiply(a.imag, b.imag)),
                 add(multiply(a.real, b.imag), multiply(a.imag, b.real)));
}

Wide squared_modulus(Complex z) {
  Wide size = add(multiply(z.real, z.real), multiply(z.imag, z.imag));
  if (isinf(z.real.kind) || isinf(z.imag.kind)) size.kind = INFINITY;
  return size;
}

/// Smith's method, which gives 0 for an infinite divisor.
Complex quotient(Complex top, Complex bottom) {
  if (is_less(magnitude(bottom.real), magnitude(bottom.imag))) {
    top = Complex(top.imag, negated(top.real));
    bottom = Complex(bottom.imag, negated(bottom.real));
  }
  Wide divisor = kWideZero;
  if (bottom.real.kind != 0 || bottom.imag.kind != 0) {
    const Wide ratio = divide(bottom.imag, bottom.real);
    divisor = add(bottom.real, multiply(bottom.imag, ratio));
    top = Complex(add(top.real, multiply(top.imag, ratio)),
                  subtract(top.imag, multiply(top.real, ratio)));
  }
  return Complex(divide(top.real, divisor), divide(top.imag, divisor));
}

Complex complex_root(Complex z) {
  const Wide sum = add(magnitude(z.real), square_root(squared_modulus(z)));
  Wide major = square_root(doubled(sum, -1));
  Wide minor = divide(magnitude(z.imag), choose(major.kind == 0, kWideOne, doubled(major, 1)));
  if (isinf(z.imag.kind)) major.kind = minor.kind = INFINITY;
  return Complex(choose(z.real.kind < 0, minor, major),
                 with_sign(choose(z.real.kind < 0, major, minor), is_negative(z.imag)));
}

/// The point at an angle within an eighth of a turn of 0, then turned by so many quarters.
Complex near_axis(Wide angle, uint quarters) {
  const uint64_t square = uint64_t(aligned(multiply(angle, angle), 0));
  uint64_t cosine = kOne;
  uint64_t sine = kOne;
  [[dont_unroll]] for (uint k = 18; k > 0; k -= 2) {
    cosine = kOne - fixed_product(square, cosine) / (k * (k - 1));
    sine = kOne - fixed_product(square, sine) / (k * (k + 1));
  }
  const Wide along = normalised(cosine, 0, 1.0);
  const Wide across = multiply(angle, normalised(sine, 0, 1.0));
  const Wide real = choose(quarters % 2 == 1, negated(across), along);
  const Wide imag = choose(quarters % 2 == 1, along, across);
  const bool opposite = quarters % 4 >= 2;
  return Complex(choose(opposite, negated(real), real), choose(opposite, negated(imag), imag));
}

/// floor(2^shift / 2 pi), modulo 2^64.
uint64_t turn_bits(int shift) {
  const uint64_t words[5] = uint64_t[](0ul, 0x28be60db9391054aul, 0x7f09d5f47d4d3770ul,
                                       0x36d8a5664f10e410ul, 0x7f9458eaf7aef158ul);
  return words[shift / 64] << shift % 64 | words[shift / 64 + 1] >> 1 >> (63 - shift % 64);
}

/// Only the bits of 1 / 2 pi that reach behind the point are multiplied, so any float32 is exact.
Complex on_unit_circle(Wide angle) {
  const int shift = clamp(angle.exponent, -1, 180) + 67;
  const uint64_t turns = angle.digits * turn_bits(shift - 64) +
                         (fixed_product(angle.digits, turn_bits(shift) >> 2) >> 1);
  const bool small = angle.exponent < -1;
  const uint quarters = small ? 0 : uint(turns + (1ul << 61) >> 62);
  const Wide rest =
      multiply(from_integer(int64_t(turns - (uint64_t(quarters) << 62))), doubled(kPi, -63));
  Complex z = near_axis(choose(small, magnitude(angle), rest), quarters);
  if (is_negative(angle)) z.imag = negated(z.imag);
  if (!is_finite(angle.kind) || angle.exponent > 180) z.real.kind = z.imag.kind = NAN;
  return z;
}

/// atan2, from Euler's series in t^2 / (1 + t^2) for the ratio t of the smaller part to the larger.
Wide angle_of(Complex z) {
  const bool steep = is_less(magnitude(z.real), magnitude(z.imag));
  Wide t = magnitude(divide(choose(steep, z.real, z.imag), choose(steep, z.imag, z.real)));
  if (isnan(t.kind)) t = choose(isinf(z.real.kind), kWideOne, kWideZero);
  const Wide first = divide(t, add(kWideOne, multiply(t, t)));
  const uint64_t ratio = uint64_t(aligned(multiply(first, t), 0));
  uint64_t series = kOne;
  [[dont_unroll]] for (uint n = 48; n > 0; --n) {
    const uint64_t term = fixed_product(ratio, series);
    series = kOne + term - term / (2 * n + 1);
  }
  Wide angle = multiply(first, normalised(series, 0, 1.0));
  if (steep) angle = subtract(doubled(kPi, -1), angle);
  if (is_negative(z.real)) angle = subtract(kPi, angle);
  if (isnan(z.real.kind) || isnan(z.imag.kind)) angle.kind = NAN;
  return with_sign(angle, is_negative(z.imag));
}

Complex complex_exp(Complex z) {
  if (isinf(z.real.kind) && !is_finite(z.imag.kind)) {
    if (z.real.kind < 0) return Complex(kWideZero, kWideZero);
    return Complex(z.real, Wide(0ul, 0, NAN));
  }
  const Wide size = exp_e(z.real);
  const Complex direction = on_unit_circle(z.imag);
  return Complex(multiply(size, direction.real),
                 choose(z.imag.kind == 0, z.imag, multiply(size, direction.imag)));
}
