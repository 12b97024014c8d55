// The formulas on plain floats and doubles, for the host and for GPU threads.
#pragma once

#include <bit>
#include <cmath>
#include <cstring>
#include <type_traits>

#include "pairs/metric/formula_constants.hpp"

namespace gunwale::detail::scalar {

// Long functions stay out of line and cold loops stay rolled, since the GPU's compiler otherwise
// spends minutes on copies of them.
#ifdef __CUDACC__
#define GUNWALE_FORMULA __device__ __forceinline__
#define GUNWALE_OUT_OF_LINE inline __device__ __noinline__
#define GUNWALE_ROLLED _Pragma("unroll 1")
#else
#define GUNWALE_FORMULA inline
#define GUNWALE_OUT_OF_LINE inline
#define GUNWALE_ROLLED
#endif

template <class V>
using Scalar = V;

// clang-format off
GUNWALE_FORMULA float mul_add(float a, float b, float c) { return std::fma(a, b, c); }
GUNWALE_FORMULA float magnitude(float a) { return std::fabs(a); }
GUNWALE_FORMULA double magnitude(double a) { return std::fabs(a); }
GUNWALE_FORMULA bool both(bool a, bool b) { return a && b; }
template <class V> GUNWALE_FORMULA V choose(bool which, V a, V b) { return which ? a : b; }
template <class V> GUNWALE_FORMULA V unless(bool zeroed, V a) { return zeroed ? V(0) : a; }
template <class V> GUNWALE_FORMULA V square_root(V a) { return std::sqrt(a); }
GUNWALE_FORMULA float logarithm(float a) { return std::log(a); }
GUNWALE_OUT_OF_LINE double logarithm(double a) { return std::log(a); }
GUNWALE_OUT_OF_LINE double arctangent(double a) { return std::atan(a); }
GUNWALE_OUT_OF_LINE double sine(double a) { return std::sin(a); }
GUNWALE_OUT_OF_LINE double cosine(double a) { return std::cos(a); }
GUNWALE_OUT_OF_LINE double nearest_image(double a, double period) { return std::remainder(a, period); }
GUNWALE_OUT_OF_LINE double doubled(double a, int times) { return std::ldexp(a, times); }
GUNWALE_OUT_OF_LINE double power(double base, double p) { return std::pow(base, p); }

#ifdef __CUDACC__
GUNWALE_FORMULA double mul_add(double a, double b, double c) { return fma(a, b, c); }
GUNWALE_FORMULA float larger(float a, float b) { return fmaxf(a, b); }
GUNWALE_FORMULA double larger(double a, double b) { return fmax(a, b); }
GUNWALE_FORMULA float power(float base, float p) { return exp2f(p * __log2f(base)); }
template <class V> GUNWALE_FORMULA V differing_bits(V a, V b) { return __popc(static_cast<int>(a) ^ static_cast<int>(b)); }
#else
// Without the instruction, which this code is not compiled for, std::fma is a slow call.
GUNWALE_FORMULA double mul_add(double a, double b, double c) { return a * b + c; }
template <class V> GUNWALE_FORMULA V larger(V a, V b) { return b > a ? b : a; }
GUNWALE_FORMULA double larger(double a, double b) { return b > a ? b : a; }
GUNWALE_FORMULA double differing_bits(double a, double b) { return std::popcount(static_cast<unsigned>(a) ^ static_cast<unsigned>(b)); }
#endif
// clang-format on

GUNWALE_OUT_OF_LINE double modulus(double real, double imag) {
  const double square = mul_add(real, real, imag * imag);
  return square > 0x1p-900 && square < 0x1p900 ? std::sqrt(square) : std::hypot(real, imag);
}

#include "pairs/metric/formulas.inc"

constexpr Cost cost_of(const MetricRecipe& recipe) {
  return visit_formula<true>(recipe, []<class F>(F) { return F::kCost; });
}

/// Threads that share the work on one row or pair: this one takes elements lane(), lane() + size()
/// and so on, and `reduce` gives all of them the combination of their values. This team is of one.
struct Solo {
  GUNWALE_FORMULA static int lane() { return 0; }
  GUNWALE_FORMULA static int size() { return 1; }
  GUNWALE_FORMULA static void sync() {}
  template <class T, class Combine>
  GUNWALE_FORMULA static T reduce(T value, Combine /*combine*/) {
    return value;
  }
};

/// The sum of `term(k)` for k below `count`.
template <class Team, class Term>
GUNWALE_FORMULA double team_sum(const Team& team, int64_t count, Term term) {
  double sum = 0;
  for (int64_t k = team.lane(); k < count; k += team.size()) sum += term(k);
  return team.reduce(sum, [](double a, double b) { return a + b; });
}

/// The largest `term(k)`, passing over NaN, and at least 0.
template <class Team, class Term>
GUNWALE_FORMULA double team_max(const Team& team, int64_t count, Term term) {
  double most = 0;
  for (int64_t k = team.lane(); k < count; k += team.size()) most = larger(most, term(k));
  return team.reduce(most, [](double a, double b) { return larger(a, b); });
}

/// The power of two that takes `size` into [1, 2), within 2^±1000; 1 for zero, infinity and NaN.
GUNWALE_FORMULA double unit_scale(double size) {
  if (!(size > 0 && size < kInfinity)) return 1;
  uint64_t bits = 0;
  memcpy(&bits, &size, sizeof(bits));
  const auto biased = static_cast<int>(bits >> 52);
  bits = static_cast<uint64_t>(2046 - (biased < 23 ? 23 : (biased > 2023 ? 2023 : biased))) << 52;
  memcpy(&size, &bits, sizeof(bits));
  return size;
}

}  // namespace gunwale::detail::scalar
