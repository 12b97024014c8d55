// Compiled once for each instruction set: foreach_target.h includes this file again.
#include "backends/cpu/pairs/row_loops.hpp"

#include <array>

#include "backends/cpu/pairs/rounded_rows.hpp"
#include "backends/cpu/simd/array_targets.hpp"
#include "backends/shared/pairs/row_summary.hpp"
#include "core/half.hpp"
#include "gunwale/dtype.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/pairs/row_loops.cpp"
// clang-format off
#include <hwy/foreach_target.h>
#include <hwy/highway.h>
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace gunwale::detail::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

#include "backends/cpu/simd/short_floats.inc"

/// Features that are centred at once. A row that is rounded has no more.
constexpr int64_t kStaged = kMostRoundedWidth;
/// The most lanes that sum a length.
constexpr int64_t kLanes = 8;

template <class T, class P>
HWY_INLINE void spread(const T* HWY_RESTRICT values, int64_t count, P* HWY_RESTRICT packed,
                       int64_t step) {
  HWY_UNROLL(4)
  for (int64_t k = 0; k < count; ++k) packed[k * step] = static_cast<P>(values[k]);
}

/// Summed in blocks, as products are. Zeros follow the values, up to a multiple of kLanes.
template <class P>
HWY_INLINE double squared_length(const P* values, int64_t count) {
  const hn::CappedTag<double, kLanes> wide;
  double length = 0;
  for (int64_t begin = 0; begin < count; begin += kSumBlock) {
    auto sums = hn::Zero(wide);
    for (int64_t k = begin; k < std::min(count, begin + kSumBlock); k += hn::MaxLanes(wide)) {
      const auto some = load_as(wide, values + k);
      sums = hn::MulAdd(some, some, sums);
    }
    length += hn::GetLane(hn::SumOfLanes(wide, sums));
  }
  return length;
}

/// Returns the squared length, or NaN if a product with this row could overflow.
template <class T, class P>
HWY_INLINE double pack_centred(const RowPacking packing, const T* working, P* packed,
                               int64_t step) {
  std::array<P, kStaged + kLanes> staged;  // NOLINT(*-member-init): filled as far as it is read
  double length = 0;
  for (int64_t begin = 0; begin < packing.width; begin += kStaged) {
    const int64_t count = std::min(kStaged, packing.width - begin);
    const T* values = working + begin;
    const double* centre = packing.centre + begin;
    for (int64_t k = 0; k < count; ++k) {
      const double weight = packing.weights != nullptr ? packing.weights[begin + k] : 1;
      staged[k] = static_cast<P>((values[k] - centre[k]) * weight * packing.scale);
    }
    std::fill_n(staged.data() + count, kLanes, P{0});
    length += squared_length(staged.data(), count);
    if (!packing.rounded) spread(staged.data(), count, packed + begin * step, step);
  }
  if (!(length < 1 / kSafeSum<P>)) length = kNaN;
  if constexpr (sizeof(P) == 4) {
    if (packing.rounded) {
      std::array<float, kStaged / 2 + 1> words;  // NOLINT(*-member-init): as above
      round_row(staged.data(), packing.width, length, words.data());
      spread(words.data(), rounded_words(packing.width) + 1, packed, step);
    }
  }
  return length;
}

template <class T, class P>
HWY_INLINE PackedRow pack_as(const RowPacking& packing, const void* working, void* packed,
                             int64_t step) {
  const auto* values = static_cast<const T*>(working);
  const double floor = scalar::row_floor(scalar::Solo{}, values, packing.width, packing.recipe);
  if (packing.centre != nullptr) {
    return {floor, pack_centred(packing, values, static_cast<P*>(packed), step)};
  }
  spread(values, packing.width, static_cast<P*>(packed), step);
  return {floor, floor};
}

HWY_FLATTEN PackedRow pack_any(const RowPacking& packing, const void* working, bool wide_working,
                               void* packed, bool wide_packed, int64_t step) {
  if (wide_working) {
    return wide_packed ? pack_as<double, double>(packing, working, packed, step)
                       : pack_as<double, float>(packing, working, packed, step);
  }
  return wide_packed ? pack_as<float, double>(packing, working, packed, step)
                     : pack_as<float, float>(packing, working, packed, step);
}

}  // namespace
}  // namespace gunwale::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace gunwale::detail::cpu {

HWY_EXPORT(pack_any);

template <class T, class P>
PackedRow pack_row(const RowPacking& packing, const T* working, P* packed, int64_t step) {
  const auto pack = HWY_DYNAMIC_DISPATCH(pack_any);
  return pack(packing, working, sizeof(T) == 8, packed, sizeof(P) == 8, step);
}

template PackedRow pack_row(const RowPacking&, const float*, float*, int64_t);
template PackedRow pack_row(const RowPacking&, const float*, double*, int64_t);
template PackedRow pack_row(const RowPacking&, const double*, float*, int64_t);
template PackedRow pack_row(const RowPacking&, const double*, double*, int64_t);

}  // namespace gunwale::detail::cpu
#endif
