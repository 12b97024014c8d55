// Compiled once for each instruction set: foreach_target.h includes this file again.
#include "backends/cpu/pairs/pack_loops.hpp"

#include <array>

#include "backends/cpu/pairs/block_kernel.hpp"
#include "backends/cpu/pairs/rounded_rows.hpp"
#include "backends/cpu/simd/array_targets.hpp"
#include "core/half.hpp"
#include "gunwale/dtype.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/pairs/pack_loops.cpp"
// clang-format off
#include <hwy/foreach_target.h>
#include <hwy/highway.h>
#include <hwy/contrib/math/math-inl.h>
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace gunwale::detail::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

#include "backends/cpu/simd/short_floats.inc"

#undef GUNWALE_FORMULA
#define GUNWALE_FORMULA HWY_INLINE
// clang-format off
#include "backends/cpu/simd/lanes.inc"
#include "backends/shared/pairs/robust_mean.inc"
// clang-format on

/// Features that are packed at once, so that their part of a panel stays in the first-level cache.
/// A row that is rounded is packed whole.
constexpr int64_t kStaged = 4 * kSumBlock;
/// Rows that are staged together, since one store writes a feature of them all.
constexpr int64_t kTogether = 4;
/// The most lanes that sum a length.
constexpr int64_t kLanes = 8;

template <class P>
using Lines = std::array<std::array<P, kMostRoundedWidth + kLanes>, kTogether>;

template <int64_t kRows, class P>
HWY_INLINE void interleave(const Lines<P>& lines, int64_t first, int64_t count,
                           P* HWY_RESTRICT packed, int64_t step) {
  int64_t k = 0;
#if HWY_TARGET != HWY_SCALAR
  if constexpr (kRows == 4 && sizeof(P) == 4) {
    const hn::CappedTag<float, 4> d;
    for (; k + 4 <= count; k += 4) {
      const auto line = [&](int r) HWY_ATTR { return hn::LoadU(d, lines[r].data() + k); };
      const auto store_two = [&](int64_t at, hn::Vec<decltype(d)> even,
                                 hn::Vec<decltype(d)> odd) HWY_ATTR {
        hn::StoreU(hn::InterleaveLower(d, even, odd), d, packed + at * step);
        hn::StoreU(hn::InterleaveUpper(d, even, odd), d, packed + (at + 1) * step);
      };
      store_two(k, hn::InterleaveLower(d, line(0), line(2)),
                hn::InterleaveLower(d, line(1), line(3)));
      store_two(k + 2, hn::InterleaveUpper(d, line(0), line(2)),
                hn::InterleaveUpper(d, line(1), line(3)));
    }
  }
#endif
  for (; k < count; ++k) {
    for (int64_t r = 0; r < kRows; ++r) packed[k * step + first + r] = lines[first + r][k];
  }
}

template <class P>
HWY_INLINE void interleave(const Lines<P>& lines, int64_t rows, int64_t count, P* packed,
                           int64_t step) {
  if (rows == kTogether) return interleave<kTogether>(lines, 0, count, packed, step);
  for (int64_t r = 0; r < rows; ++r) interleave<1>(lines, r, count, packed, step);
}

/// Doubles are summed in blocks, as products are. Zeros follow the values, up to a multiple of
/// kLanes.
template <class P>
HWY_INLINE double squared_length(const P* values, int64_t count) {
  const hn::CappedTag<double, kLanes / 2> wide;
  constexpr int64_t kCount = hn::MaxLanes(wide);
  const int64_t block = sizeof(P) == 8 ? kSumBlock : count;
  double length = 0;
  for (int64_t begin = 0; begin < count; begin += block) {
    auto even = hn::Zero(wide);
    auto odd = even;
    for (int64_t k = begin; k < std::min(count, begin + block); k += 2 * kCount) {
      const auto first = load_as(wide, values + k);
      const auto second = load_as(wide, values + k + kCount);
      even = hn::MulAdd(first, first, even);
      odd = hn::MulAdd(second, second, odd);
    }
    length += hn::GetLane(hn::SumOfLanes(wide, hn::Add(even, odd)));
  }
  return length;
}

/// Writes `count` features of a row, from `begin` on, as they are packed. Returns their squared
/// length if they are centred.
template <class T, class P>
HWY_INLINE double stage(const RowPacking<T>& packing, const T* row, int64_t begin, int64_t count,
                        P* HWY_RESTRICT line) {
  const T* values = row + begin;
  if (packing.centre == nullptr) {
    for (int64_t k = 0; k < count; ++k) line[k] = static_cast<P>(values[k]);
    return 0;
  }
  const T* centre = packing.centre + begin;
  if (packing.weights == nullptr && packing.scale < 0x1p120 && packing.scale > 0x1p-120) {
    // The scale is a power of two, so floats round once here too.
    using Wider = std::common_type_t<T, P>;
    const auto scale = static_cast<Wider>(packing.scale);
    for (int64_t k = 0; k < count; ++k)
      line[k] = static_cast<P>((Wider{values[k]} - centre[k]) * scale);
  } else {
    for (int64_t k = 0; k < count; ++k) {
      const double weight = packing.weights != nullptr ? packing.weights[begin + k] : 1;
      line[k] = static_cast<P>((double{values[k]} - centre[k]) * weight * packing.scale);
    }
  }
  std::fill_n(line + count, kLanes, P{0});
  return squared_length(line, count);
}

template <class T, class P>
HWY_INLINE void pack_as(const RowPacking<T> packing, const Panel<T, P> panel) {
  for (int64_t row = 0; row < panel.count; ++row) {
    panel.floors[row] = scalar::row_floor(scalar::Solo{}, panel.working + row * packing.pitch,
                                          packing.width, packing.recipe);
  }
  // NaN once a product with the row could overflow.
  std::array<double, kColumnGroup> lengths;  // NOLINT(*-member-init): filled as far as it is read
  std::fill_n(lengths.data(), panel.step, 0.0);
  Lines<P> lines;      // NOLINT(*-member-init): as above
  Lines<float> words;  // NOLINT(*-member-init): as above
  const int64_t run = packing.rounded ? packing.width : kStaged;
  for (int64_t begin = 0; begin < packing.width; begin += run) {
    const int64_t count = std::min(run, packing.width - begin);
    for (int64_t first = 0; first < panel.step; first += kTogether) {
      const int64_t rows = std::min(kTogether, panel.step - first);
      for (int64_t r = 0, row = first; r < rows; ++r, ++row) {
        if (row >= panel.count) {
          std::fill_n(lines[r].data(), count, P{0});
          continue;
        }
        lengths[row] +=
            stage(packing, panel.working + row * packing.pitch, begin, count, lines[r].data());
        if (!(lengths[row] < 1 / kSafeSum<P>)) lengths[row] = kNaN;
      }
      P* packed = panel.packed + begin * panel.step + first;
      if (!packing.rounded) {
        interleave(lines, rows, count, packed, panel.step);
      } else if constexpr (sizeof(P) == 4) {
        for (int64_t r = 0; r < rows; ++r)
          round_row(lines[r].data(), count, lengths[first + r], words[r].data());
        interleave(words, rows, rounded_words(count) + 1, packed, panel.step);
      }
    }
  }
  for (int64_t row = 0; row < panel.step; ++row) {
    const bool is_floor = packing.centre == nullptr && row < panel.count;
    panel.marks[row] = static_cast<P>(is_floor ? panel.floors[row] : lengths[row]);
  }
}

/// The arguments are a RowPacking and a Panel of those types.
HWY_FLATTEN void pack_any(const void* packing, const void* panel, bool wide_working,
                          bool wide_packed) {
  const auto pack = [&]<class T, class P>(T, P) HWY_ATTR {
    pack_as(*static_cast<const RowPacking<T>*>(packing), *static_cast<const Panel<T, P>*>(panel));
  };
  if (wide_working) return wide_packed ? pack(0.0, 0.0) : pack(0.0, 0.0F);
  return wide_packed ? pack(0.0F, 0.0) : pack(0.0F, 0.0F);
}

/// The pitch is a multiple of 4, so a vector stays within its row.
template <class T>
HWY_INLINE void summarise_as(const T* sample, int64_t rows, int64_t pitch, int64_t width,
                             scalar::FeatureSummary* summaries) {
  const hn::CappedTag<double, 4> wide;
  using V = Lanes<hn::CappedTag<double, 4>>;
  for (int64_t k = 0; k < width; k += V::kCount) {
    const auto value = [&](int64_t row)
                           HWY_ATTR { return V(load_as(wide, sample + row * pitch + k)); };
    const V centre = robust_mean(rows, value);
    std::array<std::array<double, V::kCount>, 2> found{};
    centre.store(found[0].data());
    robust_spread(rows, value, centre).store(found[1].data());
    for (int64_t i = 0; i < std::min(V::kCount, width - k); ++i)
      summaries[k + i] = scalar::rounded_summary(found[0][i], found[1][i]);
  }
}

HWY_FLATTEN void summarise_any(const void* sample, bool is_wide, int64_t rows, int64_t pitch,
                               int64_t width, scalar::FeatureSummary* summaries) {
  if (is_wide)
    return summarise_as(static_cast<const double*>(sample), rows, pitch, width, summaries);
  summarise_as(static_cast<const float*>(sample), rows, pitch, width, summaries);
}

}  // namespace
}  // namespace gunwale::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace gunwale::detail::cpu {

HWY_EXPORT(pack_any);
HWY_EXPORT(summarise_any);

template <class T, class P>
void pack_panel(const RowPacking<T>& packing, const Panel<T, P>& panel) {
  HWY_DYNAMIC_DISPATCH(pack_any)(&packing, &panel, sizeof(T) == 8, sizeof(P) == 8);
}

template void pack_panel(const RowPacking<float>&, const Panel<float, float>&);
template void pack_panel(const RowPacking<float>&, const Panel<float, double>&);
template void pack_panel(const RowPacking<double>&, const Panel<double, float>&);
template void pack_panel(const RowPacking<double>&, const Panel<double, double>&);

template <class T>
void summarise_features(const T* sample, int64_t rows, int64_t pitch, int64_t width,
                        scalar::FeatureSummary* summaries) {
  HWY_DYNAMIC_DISPATCH(summarise_any)(sample, sizeof(T) == 8, rows, pitch, width, summaries);
}

template void summarise_features(const float*, int64_t, int64_t, int64_t, scalar::FeatureSummary*);
template void summarise_features(const double*, int64_t, int64_t, int64_t, scalar::FeatureSummary*);

}  // namespace gunwale::detail::cpu
#endif
