// Compiled once for each instruction set: foreach_target.h includes this file again. The compiler
// vectorises the shared element functions; exp and log, which it cannot, come from Highway.
#include "backends/cpu/array_loops.hpp"

#include <algorithm>
#include <limits>

#include "backends/cpu/array_targets.hpp"
#include "backends/shared/element_math.hpp"
#include "backends/shared/sequence_math.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/array_loops.cpp"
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

/// The loops of a fold over elements of kParts real numbers each.
template <Fold kFold, class T, int kParts>
struct Folder {
  static constexpr bool kWhole = std::is_integral_v<T>;
  using Total = std::conditional_t<kWhole, int64_t, double>;

  template <class U>
  static HWY_INLINE U fold(U total, U value) {
    if constexpr (kFold == Fold::max) return element::maximum(total, value);
    if constexpr (kWhole) return static_cast<U>(static_cast<uint64_t>(total) + value);
    return total + value;
  }

  static void start(void* totals, int64_t count) {
    constexpr auto kLowest =
        kWhole ? std::numeric_limits<Total>::lowest() : -std::numeric_limits<Total>::infinity();
    std::fill_n(static_cast<Total*>(totals), count * kParts, kFold == Fold::max ? kLowest : 0);
  }

  static void each(void* totals, const void* values, int64_t count) {
    auto* to = static_cast<Total*>(totals);
    const T* from = static_cast<const T*>(values);
    GUNWALE_INDEPENDENT
    for (int64_t i = 0; i < count * kParts; ++i) to[i] = fold<Total>(to[i], from[i]);
  }

  static void all(void* total, const void* values, int64_t count) {
    auto* to = static_cast<Total*>(total);
    const T* from = static_cast<const T*>(values);
    if constexpr (kWhole) {
      // A chunk of short integers cannot overflow 32 bits.
      using Sum = std::conditional_t<sizeof(T) < 4, std::int32_t, int64_t>;
      std::conditional_t<kFold == Fold::max, T, Sum> folded = kFold == Fold::max ? from[0] : 0;
      for (int64_t i = 0; i < count; ++i) folded = fold<decltype(folded)>(folded, from[i]);
      *to = fold<Total>(*to, folded);
    } else {
      const int64_t done = kFold == Fold::max ? max_of_vectors(to, from, count)
                                              : sum_of_vectors(to, from, count * kParts);
      for (int64_t i = done; i < count * kParts; ++i) {
        to[i % kParts] = fold<Total>(to[i % kParts], from[i]);
      }
    }
  }

  /// These two fold the whole vectors at the front, and return how many numbers those held.
  static HWY_INLINE int64_t sum_of_vectors(double* total, const T* from, int64_t count) {
    const hn::ScalableTag<double> d;
    constexpr int64_t kLanes = hn::MaxLanes(d);
    if (count < 4 * kLanes) return 0;
    hn::Vec<decltype(d)> sums[4] = {hn::Zero(d), hn::Zero(d), hn::Zero(d), hn::Zero(d)};
    int64_t i = 0;
    for (; i + 4 * kLanes <= count; i += 4 * kLanes) {
      for (int k = 0; k < 4; ++k) {
        const auto next = hn::LoadU(hn::Rebind<T, decltype(d)>(), from + i + k * kLanes);
        if constexpr (sizeof(T) == 4) {
          sums[k] = hn::Add(sums[k], hn::PromoteTo(d, next));
        } else {
          sums[k] = hn::Add(sums[k], next);
        }
      }
    }
    double lanes[2 * kLanes];
    hn::StoreU(hn::Add(sums[0], sums[2]), d, lanes);
    hn::StoreU(hn::Add(sums[1], sums[3]), d, lanes + kLanes);
    for (int64_t half = kLanes; half >= kParts; half /= 2) {
      for (int64_t lane = 0; lane < half; ++lane) lanes[lane] += lanes[half + lane];
    }
    for (int part = 0; part < kParts; ++part) total[part] += lanes[part];
    return i;
  }

  static HWY_INLINE int64_t max_of_vectors(double* total, const T* from, int64_t count) {
    const hn::ScalableTag<T> d;
    constexpr int64_t kLanes = hn::MaxLanes(d);
    auto even = hn::Set(d, from[0]);
    auto odd = even;
    auto numbers = hn::Eq(even, even);
    int64_t i = 0;
    for (; i + 2 * kLanes <= count; i += 2 * kLanes) {
      const auto first = hn::LoadU(d, from + i);
      const auto second = hn::LoadU(d, from + i + kLanes);
      even = hn::Max(even, first);
      odd = hn::Max(odd, second);
      numbers = hn::And(numbers, hn::And(hn::Eq(first, first), hn::Eq(second, second)));
    }
    const T largest = hn::GetLane(hn::MaxOfLanes(d, hn::Max(even, odd)));
    *total = fold<double>(*total, hn::AllTrue(d, numbers) ? largest : NAN);
    return i;
  }

  static FoldLoops loops() { return {all, each, start}; }
};

void find_fold_loops(Fold fold, Dtype work, FoldLoops& found) {
  element::visit_work(work, [&]<class T>(T) {
    if constexpr (kIsComplex<T>) {
      found = Folder<Fold::sum, decltype(T::real), 2>::loops();
    } else {
      found =
          fold == Fold::sum ? Folder<Fold::sum, T, 1>::loops() : Folder<Fold::max, T, 1>::loops();
    }
  });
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
HWY_EXPORT(find_fold_loops);
HWY_EXPORT(draw_any);

MapLoop map_loop(MapOp op, Dtype work) {
  MapLoop found = nullptr;
  HWY_DYNAMIC_DISPATCH(find_map_loop)(op, work, found);
  return found;
}

FoldLoops fold_loops(Fold fold, Dtype work) {
  FoldLoops found{};
  HWY_DYNAMIC_DISPATCH(find_fold_loops)(fold, work, found);
  return found;
}

void draw_pairs(const Sequence& sequence, int64_t first, int64_t count, double* out) {
  HWY_DYNAMIC_DISPATCH(draw_any)(sequence, first, count, out);
}

}  // namespace gunwale::detail::cpu
#endif
