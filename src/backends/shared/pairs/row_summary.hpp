// What the fast kernels need to know about rows before they can vouch for a sum.
#pragma once

#include <cstring>
#include <type_traits>

#include "pairs/metric/scalar_formulas.hpp"

namespace gunwale::detail::scalar {

/// A row's floor: a sum in T is trusted only if it reaches its two rows' floors together.
///   0         no difference or product with such a row underflows, so even a sum of 0 is right
///   kSafeSum  it has values so small that one might
///   infinity  it has values that may overflow unseen, so no fast sum is trusted
///   NaN       it has a NaN, and so have its distances
/// `for_each(visit)` visits this member's share of the row's values.
template <class T, class Team, class ForEach>
GUNWALE_FORMULA T floor_of(const Team& team, int64_t width, const MetricRecipe& recipe,
                           ForEach for_each) {
  if (width == 0 && recipe.is_angular()) return static_cast<T>(kNaN);
  // Magnitudes order like their bits, with NaN on top. Taking 1 away sends zero to the top too.
  using Bits = std::conditional_t<sizeof(T) == 4, std::uint32_t, uint64_t>;
  const auto bits_of = [](T value) {
    Bits bits = 0;
    memcpy(&bits, &value, sizeof(T));
    return static_cast<Bits>(bits & (~Bits{0} >> 1));
  };
  const auto higher = [](Bits a, Bits b) { return a > b ? a : b; };
  const auto lower = [](Bits a, Bits b) { return a < b ? a : b; };
  Bits top = 0;
  Bits bottom = ~Bits{0};
  for_each([&](T value) {
    top = higher(top, bits_of(value));
    bottom = lower(bottom, bits_of(value) - 1);
  });
  top = team.reduce(top, higher);
  const bool fine = team.reduce(bottom, lower) < bits_of(sizeof(T) == 4 ? 0x1p-26 : 0x1p-148);
  if (top > bits_of(static_cast<T>(kInfinity))) return static_cast<T>(kNaN);
  const bool huge = top > bits_of(static_cast<T>(sizeof(T) == 4 ? 0x1p112 : 0x1p500));
  if (huge || (fine && recipe.takes_pairs())) return static_cast<T>(kInfinity);
  return static_cast<T>(fine ? kSafeSum<T> : 0);
}

template <class T, class Team>
GUNWALE_FORMULA T row_floor(const Team& team, const T* row, int64_t width,
                            const MetricRecipe& recipe) {
  return floor_of<T>(team, width, recipe, [&](auto visit) {
    for (int64_t k = team.lane(); k < width; k += team.size()) visit(row[k]);
  });
}

/// The Euclidean length, at any magnitude.
template <class T, class Team>
GUNWALE_FORMULA double row_length(const Team& team, const T* row, int64_t width) {
  const double scale = sizeof(T) == 4 ? 1 : unit_scale(team_max(team, width, [&](int64_t k) {
    return magnitude(row[k]);
  }));
  const auto square = [&](int64_t k) { return (row[k] * scale) * (row[k] * scale); };
  return std::sqrt(team_sum(team, width, square)) / scale;
}

struct FeatureSummary {
  double centre;
  double spread;
};

#include "backends/shared/pairs/robust_mean.inc"

/// The centre is rounded to a few bits of the spread, so that whole numbers stay whole when it is
/// subtracted and their distances are exact.
GUNWALE_FORMULA FeatureSummary rounded_summary(double centre, double spread) {
  const double scale = 8 * unit_scale(spread);
  const bool roundable = spread > 0 && magnitude(centre * scale) < kInfinity;
  return {roundable ? std::rint(centre * scale) / scale : centre, spread};
}

/// The call-wide power of two that takes the largest spread to near 1. `single` keeps it and its
/// inverse within float32.
GUNWALE_FORMULA double call_scale(double spread, bool single) {
  const double scale = unit_scale(spread);
  const double most = single ? 0x1p100 : 0x1p1000;
  return scale > most ? most : larger(scale, 1 / most);
}

}  // namespace gunwale::detail::scalar
