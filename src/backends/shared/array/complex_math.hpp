// Complex functions in float64 that overflow only when the answer does. Infinities and signed zeros
// follow C99.
#pragma once

#include <cmath>

#include "core/arithmetic.hpp"

#ifdef __CUDACC__
#define GUNWALE_ELEMENT __device__ __forceinline__
#define GUNWALE_LONG_ELEMENT inline __device__ __noinline__
#else
#define GUNWALE_ELEMENT [[gnu::always_inline]] inline
#define GUNWALE_LONG_ELEMENT [[gnu::noinline]] inline
#endif

namespace gunwale::detail::element {

/// Laid out as std::complex, and free of its library calls.
template <class T>
struct Complex {
  T real;
  T imag;
};

template <class T>
GUNWALE_ELEMENT bool is_infinite(T x) {
  return std::fabs(x) == static_cast<T>(HUGE_VAL);
}

template <class T>
GUNWALE_ELEMENT bool is_finite(T x) {
  return std::fabs(x) < static_cast<T>(HUGE_VAL);
}

GUNWALE_ELEMENT double larger_part(Complex<double> z) {
  const double x = std::fabs(z.real);
  const double y = std::fabs(z.imag);
  return x < y ? y : x;
}

/// A power of four that brings z to where its parts can be squared. With kNarrow the parts came
/// from floats, and always can be.
template <bool kNarrow>
GUNWALE_ELEMENT double squaring_scale(Complex<double> z) {
  if constexpr (kNarrow) return 1;
  const double size = larger_part(z);
  return size > 0x1p500 ? 0x1p-600 : (size < 0x1p-500 ? 0x1p600 : 1);
}

/// |z| * scale.
GUNWALE_ELEMENT double scaled_modulus(Complex<double> z, double scale) {
  const double x = z.real * scale;
  const double y = z.imag * scale;
  const double root = std::sqrt(x * x + y * y);
  return is_infinite(x) ? HUGE_VAL : (is_infinite(y) ? HUGE_VAL : root);
}

template <bool kNarrow>
GUNWALE_ELEMENT double complex_abs(Complex<double> z) {
  const double scale = squaring_scale<kNarrow>(z);
  return scaled_modulus(z, scale) / scale;
}

template <bool kNarrow>
GUNWALE_ELEMENT Complex<double> complex_sgn(Complex<double> z) {
  const double scale = squaring_scale<kNarrow>(z);
  const double modulus = scaled_modulus(z, scale);
  const double divisor = modulus == 0 ? 1 : modulus;
  return {z.real * scale / divisor, z.imag * scale / divisor};
}

/// A power of two that keeps a sum of z's parts finite, and their products with a ratio normal.
template <bool kNarrow>
GUNWALE_ELEMENT double dividing_scale(Complex<double> z) {
  if constexpr (kNarrow) return 1;
  const double size = larger_part(z);
  return size > 0x1p1022 ? 0.5 : (size < 0x1p-960 ? 0x1p110 : 1);
}

/// Smith's method. Division by zero divides each part by zero.
template <bool kNarrow>
GUNWALE_ELEMENT Complex<double> complex_div(Complex<double> top, Complex<double> bottom) {
  const double top_scale = dividing_scale<kNarrow>(top);
  const double bottom_scale = dividing_scale<kNarrow>(bottom);
  // Multiplying both by -i brings the divisor's larger part first.
  const bool turn = std::fabs(bottom.real) < std::fabs(bottom.imag);
  const double a = (turn ? top.imag : top.real) * top_scale;
  const double b = (turn ? -top.real : top.imag) * top_scale;
  const double c = (turn ? bottom.imag : bottom.real) * bottom_scale;
  const double d = (turn ? -bottom.real : bottom.imag) * bottom_scale;
  const double ratio = d / c;
  const bool by_zero = std::fabs(c) + std::fabs(d) == 0;
  const double divisor = by_zero ? 0 : c + d * ratio;
  const double real = by_zero ? a : a + b * ratio;
  const double imag = by_zero ? b : b - a * ratio;
  const double unscale = bottom_scale / top_scale;
  return {real / divisor * unscale, imag / divisor * unscale};
}

template <bool kNarrow>
GUNWALE_ELEMENT Complex<double> complex_sqrt(Complex<double> z) {
  const double scale = squaring_scale<kNarrow>(z);
  const double root_of_scale = scale > 1 ? 0x1p300 : (scale < 1 ? 0x1p-300 : 1);
  const double sum = std::fabs(z.real) * scale + scaled_modulus(z, scale);
  const double major = is_infinite(z.imag) ? HUGE_VAL : std::sqrt(sum * 0.5) / root_of_scale;
  const double ratio = std::fabs(z.imag) / (major == 0 ? 1 : 2 * major);
  const double minor = is_infinite(z.imag) ? HUGE_VAL : ratio;
  return {z.real < 0 ? minor : major, std::copysign(z.real < 0 ? major : minor, z.imag)};
}

GUNWALE_LONG_ELEMENT Complex<double> complex_log(Complex<double> z) {
  const double angle = std::atan2(z.imag, z.real);
  const double major = larger_part(z);
  if (major > 0.5 && major < 2) {
    // Near the unit circle |z|^2 - 1 cancels, so the rounding errors of the squares are kept.
    const double minor = std::fabs(z.real) < std::fabs(z.imag) ? z.real : z.imag;
    const double high = major * major;
    const double low = minor * minor;
    const double errors = std::fma(major, major, -high) + std::fma(minor, minor, -low);
    return {0.5 * std::log1p(high - 1 + low + errors), angle};
  }
  const double scale = squaring_scale<false>(z);
  constexpr double kLogOfScale = 600 * 0.693147180559945309417;
  const double shift = scale > 1 ? -kLogOfScale : (scale < 1 ? kLogOfScale : 0);
  return {std::log(scaled_modulus(z, scale)) + shift, angle};
}

GUNWALE_LONG_ELEMENT Complex<double> complex_exp(Complex<double> z) {
  if (is_infinite(z.real) && !is_finite(z.imag)) {
    return z.real < 0 ? Complex<double>{0, 0} : Complex<double>{z.real, z.imag * 0};
  }
  // e^x may overflow where its product with the sine or the cosine does not.
  const bool halve = z.real > 700;
  const double first = std::exp(halve ? z.real / 2 : z.real);
  const double second = halve ? first : 1;
  if (z.imag == 0) return {first * second, z.imag};
  return {first * std::cos(z.imag) * second, first * std::sin(z.imag) * second};
}

// For floats far from overflow and underflow, float32's own functions are accurate enough.

GUNWALE_ELEMENT Complex<float> single_log(Complex<float> z) {
  const double major = larger_part({z.real, z.imag});
  const double minor = std::fabs(z.real) < std::fabs(z.imag) ? z.real : z.imag;
  if (major > 0x1p-60 && major < 0x1p60) {
    // The squares of floats are exact doubles, so nothing is lost near the unit circle.
    const bool near = major > 0.5;
    const auto sum = static_cast<float>((major * major - (near ? 1 : 0)) + minor * minor);
    return {0.5F * (near ? std::log1p(sum) : std::log(sum)), std::atan2(z.imag, z.real)};
  }
  const Complex<double> wide = complex_log({z.real, z.imag});
  return {static_cast<float>(wide.real), static_cast<float>(wide.imag)};
}

GUNWALE_ELEMENT Complex<float> single_exp(Complex<float> z) {
  if (std::fabs(z.real) < 80 && std::fabs(z.imag) < 1e4F) {
    const float size = std::exp(z.real);
    return {size * std::cos(z.imag), size * std::sin(z.imag)};
  }
  const Complex<double> wide = complex_exp({z.real, z.imag});
  return {static_cast<float>(wide.real), static_cast<float>(wide.imag)};
}

}  // namespace gunwale::detail::element
