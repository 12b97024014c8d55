// Compiled once for each instruction set: foreach_target.h includes this file again. The compiler
// vectorises the shared element functions; exp and log, which it cannot, come from Highway.
#include "backends/cpu/array/array_loops.hpp"

#include <algorithm>
#include <limits>

#include "backends/cpu/simd/array_targets.hpp"
#include "backends/shared/array/element_math.hpp"
#include "backends/shared/array/sequence_math.hpp"
#include "core/half.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/array/array_loops.cpp"
// clang-format off
#include <hwy/foreach_target.h>
#include <hwy/highway.h>
#include <hwy/contrib/math/math-inl.h>
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace gunwale::detail::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;
using element::Complex;
using element::kIsComplex;

#include "backends/cpu/simd/short_floats.inc"

constexpr bool kHasVectors = HWY_TARGET != HWY_SCALAR && HWY_TARGET != HWY_EMU128;

/// Highway's exp and log, with the arguments outside their ranges put right.
template <MapOp kOp, class D>
HWY_INLINE hn::Vec<D> transcendental(D d, hn::Vec<D> x) {
  using T = hn::TFromD<D>;
  const auto infinity = hn::Set(d, std::numeric_limits<T>::infinity());
  if constexpr (kOp == MapOp::exp) {
    const auto overflowing = hn::Set(d, sizeof(T) == 4 ? 90 : 712);
    return hn::IfThenElse(hn::Eq(x, x), hn::Exp(d, hn::Min(x, overflowing)), x);
  } else {
    const auto zero = hn::Zero(d);
    const auto nan = hn::Set(d, std::numeric_limits<T>::quiet_NaN());
    const auto low = hn::IfThenElse(hn::Eq(x, zero), hn::Neg(infinity), nan);
    const auto high = hn::IfThenElse(hn::Lt(x, infinity), hn::Log(d, x), x);
    return hn::IfThenElse(hn::Gt(x, zero), high, low);
  }
}

template <MapOp kOp, class T>
HWY_NOINLINE void transcendental_loop(T* out, const T* values, int64_t count) {
  const hn::ScalableTag<T> d;
  constexpr int64_t kLanes = hn::MaxLanes(d);
  int64_t i = 0;
  for (; i + kLanes <= count; i += kLanes) {
    hn::StoreU(transcendental<kOp>(d, hn::LoadU(d, values + i)), d, out + i);
  }
  if (i == count) return;
  T tail[kLanes] = {};
  std::copy(values + i, values + count, tail);
  transcendental_loop<kOp>(tail, tail, kLanes);
  std::copy_n(tail, count - i, out + i);
}

/// Vectors serve the arguments for which Highway's exp, sine and cosine are accurate.
template <class T>
void complex_exp_loop(Complex<T>* out, const Complex<T>* values, int64_t count) {
  const hn::ScalableTag<T> d;
  constexpr int64_t kLength = 64;
  for (int64_t start = 0; start < count; start += kLength) {
    const int64_t length = std::min(kLength, count - start);
    T x[kLength] = {};
    T y[kLength] = {};
    T real[kLength];
    T imag[kLength];
    for (int64_t i = 0; i < length; ++i) {
      x[i] = values[start + i].real;
      y[i] = values[start + i].imag;
    }
    transcendental_loop<MapOp::exp>(real, x, kLength);
    for (int64_t i = 0; i < kLength; i += hn::Lanes(d)) {
      const auto radius = hn::LoadU(d, real + i);
      const auto angle = hn::LoadU(d, y + i);
      hn::StoreU(hn::Mul(radius, hn::Cos(d, angle)), d, real + i);
      hn::StoreU(hn::Mul(radius, hn::Sin(d, angle)), d, imag + i);
    }
    for (int64_t i = 0; i < length; ++i) {
      const bool ordinary = x[i] < 88 && std::fabs(y[i]) < 1000;
      out[start + i] = ordinary ? Complex<T>{real[i], imag[i]}
                                : element::with_parts<T>(element::complex_exp({x[i], y[i]}));
    }
  }
}

template <MapOp kOp, class T>
void apply_loop(void* out, const void* a, const void* b, const Number& alpha, int64_t count) {
  const auto factor = element::from_number<T>(alpha);
  auto* results = static_cast<decltype(element::apply<kOp>(factor, factor, factor))*>(out);
  const T* left = static_cast<const T*>(a);
  const T* right = is_binary(kOp) ? static_cast<const T*>(b) : left;
  if constexpr (kHasVectors && !kIsComplex<T> && (kOp == MapOp::exp || kOp == MapOp::log)) {
    transcendental_loop<kOp>(results, left, count);
  } else if constexpr (kHasVectors && kOp == MapOp::exp) {
    complex_exp_loop(results, left, count);
  } else {
    if constexpr (kOp == MapOp::add && std::is_integral_v<T>) {
      // Few instruction sets multiply vectors of 8 or 64 bits.
      if (factor == 1) {
        GUNWALE_INDEPENDENT
        for (int64_t i = 0; i < count; ++i)
          results[i] = element::apply<kOp>(left[i], right[i], T{1});
        return;
      }
    }
    GUNWALE_INDEPENDENT
    for (int64_t i = 0; i < count; ++i) {
      if constexpr (kIsComplex<T>) {
        // Part by part, since a copy of a whole struct is not vectorised.
        const auto result = element::apply<kOp>(T{left[i].real, left[i].imag},
                                                T{right[i].real, right[i].imag}, factor);
        if constexpr (std::is_same_v<decltype(result), const T>) {
          results[i].real = result.real;
          results[i].imag = result.imag;
        } else {
          results[i] = result;
        }
      } else {
        results[i] = element::apply<kOp>(left[i], right[i], factor);
      }
    }
  }
}

void find_map_loop(MapOp op, Dtype work, MapLoop& found) {
  element::visit_work(work, [&]<class T>(T) {
    element::visit_op<T>(op, [&](auto known) { found = apply_loop<known(), T>; });
  });
}

/// add, mul or div on arrays of a 16-bit float, with no trip through chunks of float32.
template <MapOp kOp, class T, class Right>
void short_loop(void* out, const void* a, const void* b, const Number& alpha, int64_t count) {
  const hn::ScalableTag<float> d;
  constexpr int64_t kLanes = hn::MaxLanes(d);
  const auto factor = hn::Set(d, static_cast<float>(alpha.real));
  for (int64_t i = 0; i < count; i += kLanes) {
    const auto x = load_as(d, static_cast<const T*>(a) + i);
    const auto y = load_as(d, static_cast<const Right*>(b) + (std::is_same_v<Right, T> ? i : 0));
    const auto product = kOp == MapOp::mul ? hn::Mul(x, y) : hn::Div(x, y);
    store_short(d, kOp == MapOp::add ? hn::Add(x, hn::Mul(factor, y)) : product,
                static_cast<T*>(out) + i);
  }
}

template <class T>
MapLoop short_loop_of(MapOp op, bool by_number) {
  if constexpr (kLoadsShortFloats && sizeof(T) == 2) {
    using enum MapOp;
    if (op == add) return by_number ? short_loop<add, T, float> : short_loop<add, T, T>;
    if (op == mul) return by_number ? short_loop<mul, T, float> : short_loop<mul, T, T>;
    if (op == div) return by_number ? short_loop<div, T, float> : short_loop<div, T, T>;
  }
  return nullptr;
}

void find_short_loop(MapOp op, Dtype dtype, bool by_number, MapLoop& found) {
  if (dtype == Dtype::float16) found = short_loop_of<Float16>(op, by_number);
  if (dtype == Dtype::bfloat16) found = short_loop_of<BFloat16>(op, by_number);
}

template <Sequence::Kind kKind>
void draw_loop(const Sequence sequence, int64_t first, int64_t count, double* HWY_RESTRICT out) {
  for (int64_t i = 0; i < count; ++i) {
    const Complex<double> pair = element::random_pair<kKind>(sequence, first + i);
    out[2 * i] = pair.real;
    out[2 * i + 1] = pair.imag;
  }
}

void draw_any(const Sequence& sequence, int64_t first, int64_t count, double* out) {
  using enum Sequence::Kind;
  if (sequence.kind == uniform) return draw_loop<uniform>(sequence, first, count, out);
  if (sequence.kind == normal) return draw_loop<normal>(sequence, first, count, out);
  draw_loop<bernoulli>(sequence, first, count, out);
}

}  // namespace
}  // namespace gunwale::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace gunwale::detail::cpu {

HWY_EXPORT(find_map_loop);
HWY_EXPORT(find_short_loop);
HWY_EXPORT(draw_any);

MapLoop map_loop(MapOp op, Dtype work) {
  MapLoop found = nullptr;
  HWY_DYNAMIC_DISPATCH(find_map_loop)(op, work, found);
  return found;
}

MapLoop short_float_loop(MapOp op, Dtype dtype, bool by_number) {
  MapLoop found = nullptr;
  HWY_DYNAMIC_DISPATCH(find_short_loop)(op, dtype, by_number, found);
  return found;
}

void draw_pairs(const Sequence& sequence, int64_t first, int64_t count, double* out) {
  HWY_DYNAMIC_DISPATCH(draw_any)(sequence, first, count, out);
}

}  // namespace gunwale::detail::cpu
#endif
