// Compiled once for each instruction set: foreach_target.h includes this file again.
#include "backends/cpu/pairs/row_loops.hpp"

#include <array>
#include <functional>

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

HWY_FLATTEN double floor_of_any(const void* working, bool is_wide, int64_t width,
                                const MetricRecipe& recipe) {
  const scalar::Solo team;
  return is_wide ? scalar::row_floor(team, static_cast<const double*>(working), width, recipe)
                 : scalar::row_floor(team, static_cast<const float*>(working), width, recipe);
}

double cosine_of(const double* unit, const double* row, int64_t width) {
  const hn::ScalableTag<double> d;
  constexpr int64_t kStep = hn::MaxLanes(d);
  hn::Vec<decltype(d)> products[2] = {hn::Zero(d), hn::Zero(d)};
  hn::Vec<decltype(d)> squares[2] = {hn::Zero(d), hn::Zero(d)};
  int64_t k = 0;
  for (; k + 2 * kStep <= width; k += 2 * kStep) {
    for (int i = 0; i < 2; ++i) {
      const auto values = hn::LoadU(d, row + k + i * kStep);
      products[i] = hn::MulAdd(values, hn::LoadU(d, unit + k + i * kStep), products[i]);
      squares[i] = hn::MulAdd(values, values, squares[i]);
    }
  }
  double product = hn::GetLane(hn::SumOfLanes(d, hn::Add(products[0], products[1])));
  double square = hn::GetLane(hn::SumOfLanes(d, hn::Add(squares[0], squares[1])));
  for (; k < width; ++k) {
    product += row[k] * unit[k];
    square += row[k] * row[k];
  }
  return square > 0x1p-900 && square < 0x1p900 ? 1 - product / std::sqrt(square) : kNaN;
}

/// The set bits of `combine(a, b)`.
template <class Combine>
HWY_INLINE int64_t count_set(const std::uint8_t* a, const std::uint8_t* b, int64_t bytes,
                             Combine combine) {
  const auto word_at = [](const std::uint8_t* from) {
    uint64_t word = 0;
    std::memcpy(&word, from, sizeof(word));
    return word;
  };
  int64_t count = 0;
  int64_t at = 0;
  for (; at + 32 <= bytes; at += 32) {
    for (int i = 0; i < 32; i += 8) {
      count += std::popcount(combine(word_at(a + at + i), word_at(b + at + i)));
    }
  }
  for (; at + 8 <= bytes; at += 8)
    count += std::popcount(combine(word_at(a + at), word_at(b + at)));
  for (; at < bytes; ++at) count += std::popcount(combine(a[at], b[at]));
  return count;
}

HWY_FLATTEN void distances_of_bits(const MetricRecipe& recipe, const std::uint8_t* query,
                                   const std::uint8_t* rows, int64_t bytes, int64_t count,
                                   double* distances) {
  const bool is_jaccard = recipe.formula == Formula::bit_jaccard;
  const double bits = recipe.divisor;
  for (int64_t i = 0; i < count; ++i, rows += bytes) {
    const int64_t in_one = count_set(query, rows, bytes, std::bit_xor<uint64_t>());
    const int64_t in_either =
        is_jaccard ? count_set(query, rows, bytes, std::bit_or<uint64_t>()) : 0;
    distances[i] = static_cast<double>(in_one) /
                   (is_jaccard ? static_cast<double>(std::max<int64_t>(in_either, 1)) : bits);
  }
}

}  // namespace
}  // namespace gunwale::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace gunwale::detail::cpu {

HWY_EXPORT(pack_any);
HWY_EXPORT(floor_of_any);
HWY_EXPORT(cosine_of);
HWY_EXPORT(distances_of_bits);

double row_floor(const void* working, bool is_wide, int64_t width, const MetricRecipe& recipe) {
  return HWY_DYNAMIC_DISPATCH(floor_of_any)(working, is_wide, width, recipe);
}

double estimate_cosine(const double* unit, const double* row, int64_t width) {
  return HWY_DYNAMIC_DISPATCH(cosine_of)(unit, row, width);
}

void bit_distances(const MetricRecipe& recipe, const std::uint8_t* query, const std::uint8_t* rows,
                   int64_t bytes, int64_t count, double* distances) {
  HWY_DYNAMIC_DISPATCH(distances_of_bits)(recipe, query, rows, bytes, count, distances);
}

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
