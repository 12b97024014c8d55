// Compiled once for each instruction set: foreach_target.h includes this file again.
#include "backends/cpu/pairs/row_loops.hpp"

#include <functional>

#include "backends/cpu/simd/array_targets.hpp"
#include "backends/shared/pairs/row_summary.hpp"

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

}  // namespace gunwale::detail::cpu
#endif
