// Compiled once for each instruction set: foreach_target.h includes this file again.
#include "backends/cpu/array/fold_loops.hpp"

#include <algorithm>
#include <limits>

#include "backends/cpu/simd/array_targets.hpp"
#include "backends/shared/array/element_math.hpp"
#include "core/half.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/array/fold_loops.cpp"
// clang-format off
#include <hwy/foreach_target.h>
#include <hwy/highway.h>
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace gunwale::detail::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

#include "backends/cpu/simd/short_floats.inc"

/// The numbers that a step of sum_streams takes from each stream.
template <class T>
constexpr int64_t kStrideOf = hn::MaxLanes(hn::ScalableTag<double>()) * (sizeof(T) == 2 ? 8 : 2);

/// Sums `length` numbers, a multiple of the stride, of each stream into its own parts. With
/// kMultiplies, `factors` holds the factors of one stream after those of another.
template <bool kMultiplies, class T, int kParts, bool kInFloats = sizeof(T) == 2 && !kMultiplies>
HWY_NOINLINE void sum_streams(double (*totals)[kParts], const T* const* streams, const T* factors,
                              int64_t length) {
  const hn::ScalableTag<double> d;
  constexpr int64_t kLanes = hn::MaxLanes(d);
  hn::Vec<decltype(d)> sums[kStreams][2];
  for (auto& pair : sums) pair[0] = pair[1] = hn::Zero(d);
  for (int64_t i = 0; i < length; i += kInFloats ? kStrideOf<T> : 2 * kLanes) {
    HWY_UNROLL(4)
    for (int k = 0; k < kStreams; ++k) {
      const T* from = streams[k] + i;
      if constexpr (kInFloats) {
#if HWY_TARGET != HWY_SCALAR
        // Widening is the slow step, so four 16-bit floats are first added as float32.
        const hn::ScalableTag<float> f;
        const auto four =
            hn::Add(hn::Add(load_as(f, from), load_as(f, from + 2 * kLanes)),
                    hn::Add(load_as(f, from + 4 * kLanes), load_as(f, from + 6 * kLanes)));
        const hn::Half<decltype(f)> half;
        sums[k][0] = hn::Add(sums[k][0], hn::PromoteTo(d, hn::LowerHalf(half, four)));
        sums[k][1] = hn::Add(sums[k][1], hn::PromoteTo(d, hn::UpperHalf(half, four)));
#endif
      } else {
        for (int n = 0; n < 2; ++n) {
          auto term = load_as(d, from + n * kLanes);
          if constexpr (kMultiplies)
            term = hn::Mul(term, load_as(d, factors + k * length + i + n * kLanes));
          sums[k][n] = hn::Add(sums[k][n], term);
        }
      }
    }
  }
  bool finite = true;
  HWY_UNROLL(4)
  for (int k = 0; k < kStreams; ++k) {
    double lanes[2 * kLanes];
    hn::StoreU(sums[k][0], d, lanes);
    hn::StoreU(sums[k][1], d, lanes + kLanes);
    for (int64_t half = kLanes; half >= kParts; half /= 2) {
      for (int64_t lane = 0; lane < half; ++lane) lanes[lane] += lanes[half + lane];
    }
    std::copy_n(lanes, kParts, totals[k]);
    finite &= element::is_finite(lanes[0]);
  }
  if constexpr (kInFloats && std::is_same_v<T, BFloat16>) {
    // Four of these can overflow float32 although the whole sum does not.
    if (!finite) sum_streams<false, T, kParts, false>(totals, streams, factors, length);
  }
}

/// The loops of a fold over elements of kParts real numbers each.
template <Fold kFold, class T, int kParts = 1>
struct Folder {
  static constexpr bool kWhole = std::is_integral_v<T>;
  using Total = std::conditional_t<kWhole, int64_t, double>;

  static constexpr int64_t kStride = kStrideOf<T>;

  template <class U>
  static HWY_INLINE U fold(U total, U value) {
    if constexpr (kFold == Fold::max) return element::maximum(total, value);
    if constexpr (kWhole) return static_cast<U>(static_cast<uint64_t>(total) + value);
    return total + value;
  }

  static void start(void* totals, int64_t count) {
    using Range = std::numeric_limits<Total>;
    constexpr Total kLowest = kWhole ? Range::lowest() : -Range::infinity();
    std::fill_n(static_cast<Total*>(totals), count * kParts, kFold == Fold::max ? kLowest : 0);
  }

  template <int kArrays>
  static void each_of(void* totals, const void* const* values, int64_t count) {
    auto* to = static_cast<Total*>(totals);
    const T* from[kArrays];
    for (int k = 0; k < kArrays; ++k) from[k] = static_cast<const T*>(values[k]);
    int64_t i = 0;
    if constexpr (!kWhole) {
      const hn::ScalableTag<double> d;
      for (; i + static_cast<int64_t>(hn::Lanes(d)) <= count * kParts; i += hn::Lanes(d)) {
        auto total = hn::LoadU(d, to + i);
        for (const T* array : from) {
          const auto next = load_as(d, array + i);
          const auto larger = hn::IfThenElse(hn::Gt(next, total), next, total);
          total = kFold == Fold::sum ? hn::Add(total, next)
                                     : hn::IfThenElse(hn::Eq(next, next), larger, next);
        }
        hn::StoreU(total, d, to + i);
      }
      // Fewer than a vector are left, which the bound tells the compiler.
      for (const int64_t end = std::min<int64_t>(count * kParts, i + hn::Lanes(d)); i < end; ++i) {
        for (const T* array : from) to[i] = fold<Total>(to[i], value_of(array[i]));
      }
    } else if constexpr (kArrays > 1) {
      for (const T* array : from) each(totals, array, count);
    } else {
      GUNWALE_INDEPENDENT
      for (; i < count; ++i) to[i] = fold<Total>(to[i], from[0][i]);
    }
  }

  static HWY_NOINLINE void each(void* totals, const void* values, int64_t count) {
    each_of<1>(totals, &values, count);
  }

  static void all(void* total, const void* values, int64_t count) {
    auto* to = static_cast<Total*>(total);
    const T* from = static_cast<const T*>(values);
    int64_t done = 0;
    if constexpr (kWhole) {
      done = fold_integers(to, from, count);
    } else if constexpr (kFold == Fold::max) {
      done = max_of_vectors(to, from, count);
    } else {
      done = sum_of_vectors<false>(to, from, from, count * kParts);
    }
    for (int64_t i = done; i < count * kParts; ++i) {
      to[i % kParts] = fold<Total>(to[i % kParts], value_of(from[i]));
    }
  }

  static void all_of_several(void* const* totals, const void* const* values, int64_t count) {
    const T* streams[kStreams];
    double sums[kStreams][kParts];
    for (int k = 0; k < kStreams; ++k) streams[k] = static_cast<const T*>(values[k]);
    const int64_t done = count * kParts / kStride * kStride;
    sum_streams<false, T, kParts>(sums, streams, nullptr, done);
    for (int k = 0; k < kStreams; ++k) {
      for (int64_t i = done; i < count * kParts; ++i)
        sums[k][i % kParts] += value_of(streams[k][i]);
      std::copy_n(sums[k], kParts, static_cast<double*>(totals[k]));
    }
  }

  static void products(void* total, const void* a, const void* b, int64_t count) {
    auto* to = static_cast<double*>(total);
    const T* left = static_cast<const T*>(a);
    const T* right = static_cast<const T*>(b);
    for (int64_t i = sum_of_vectors<true>(to, left, right, count); i < count; ++i) {
      *to += double{value_of(left[i])} * value_of(right[i]);
    }
  }

  // These three fold kStreams equal stretches at the front, and return how many numbers those held.

  static HWY_INLINE int64_t fold_integers(int64_t* total, const T* from, int64_t count) {
    // kLongestFold short integers cannot overflow 32 bits.
    using Sum = std::conditional_t<sizeof(T) < 4, std::int32_t, int64_t>;
    using Folded = std::conditional_t<kFold == Fold::max, T, Sum>;
    const int64_t stretch = count / kStreams;
    Folded folded = kFold == Fold::max ? from[0] : 0;
    for (int64_t i = 0; i < stretch; ++i) {
      for (int k = 0; k < kStreams; ++k) folded = fold<Folded>(folded, from[k * stretch + i]);
    }
    *total = fold<Total>(*total, folded);
    return kStreams * stretch;
  }

  template <bool kMultiplies>
  static HWY_INLINE int64_t sum_of_vectors(double* total, const T* a, const T* b, int64_t count) {
    const int64_t stretch = count / (kStride * kStreams) * kStride;
    if (stretch == 0) return 0;
    const T* streams[kStreams];
    double sums[kStreams][kParts];
    for (int k = 0; k < kStreams; ++k) streams[k] = a + k * stretch;
    sum_streams<kMultiplies, T, kParts>(sums, streams, b, stretch);
    for (const auto& sum : sums) {
      for (int part = 0; part < kParts; ++part) total[part] += sum[part];
    }
    return kStreams * stretch;
  }

  static HWY_INLINE int64_t max_of_vectors(double* total, const T* from, int64_t count) {
    const hn::ScalableTag<decltype(value_of(*from))> d;
    constexpr int64_t kLanes = hn::MaxLanes(d);
    const int64_t stretch = count / (kLanes * kStreams) * kLanes;
    auto largest = hn::Set(d, value_of(*from));
    auto numbers = hn::Eq(largest, largest);
    for (int64_t i = 0; i < stretch; i += kLanes) {
      auto best = load_as(d, from + i);
      for (int k = 0; k < kStreams; ++k) {
        const auto next = load_as(d, from + k * stretch + i);
        best = hn::Max(best, next);
        numbers = hn::And(numbers, hn::Eq(next, next));
      }
      largest = hn::Max(largest, best);
    }
    const double found = hn::GetLane(hn::MaxOfLanes(d, largest));
    *total = fold<double>(*total, hn::AllTrue(d, numbers) ? found : NAN);
    return kStreams * stretch;
  }

  static FoldLoops loops(Dtype dtype) {
    FoldLoops found{dtype, start, all, each, each_of<kStreams>, nullptr, nullptr};
    if constexpr (kFold == Fold::sum && !kWhole) found.all_of_several = all_of_several;
    if constexpr (kFold == Fold::sum && !kWhole && kParts == 1) found.products = products;
    return found;
  }
};

template <class T>
FoldLoops loops_for(Fold fold, Dtype dtype) {
  if constexpr (element::kIsComplex<T>) {
    return Folder<Fold::sum, decltype(T::real), 2>::loops(dtype);
  } else {
    return fold == Fold::sum ? Folder<Fold::sum, T>::loops(dtype)
                             : Folder<Fold::max, T>::loops(dtype);
  }
}

void find_fold_loops(Fold fold, Dtype dtype, FoldLoops& found) {
  element::visit_work(dtype, [&]<class T>(T) {
    found = loops_for<T>(fold, work_dtype(dtype));
    if constexpr (kLoadsShortFloats && std::is_same_v<T, float>) {
      if (dtype == Dtype::float16) found = loops_for<Float16>(fold, dtype);
      if (dtype == Dtype::bfloat16) found = loops_for<BFloat16>(fold, dtype);
    }
  });
}

}  // namespace
}  // namespace gunwale::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace gunwale::detail::cpu {

HWY_EXPORT(find_fold_loops);

FoldLoops fold_loops(Fold fold, Dtype dtype) {
  FoldLoops found{};
  HWY_DYNAMIC_DISPATCH(find_fold_loops)(fold, dtype, found);
  return found;
}

}  // namespace gunwale::detail::cpu
#endif
