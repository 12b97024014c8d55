// Trees go by gauges: the norms of scaled differences, without their roots.
// docs/internals/accuracy.md has the margins.
#pragma once

#include <numbers>

#include "backends/shared/pairs/search_order.hpp"

namespace gunwale::detail::scalar {

enum class Norm : std::uint8_t { squares, absolute, largest };

/// Turns keys into gauges. Minkowski's distances are bounded by the nearest of the three norms, and
/// an arc goes by its chord.
class Gauge {
 public:
  GUNWALE_FORMULA Gauge(const MetricRecipe& recipe, int64_t width, double given_scale)
      : scale(recipe.formula == Formula::arc ? 1 : given_scale),
        is_exact_(recipe.norm() != Formula::powers),
        is_arc_(recipe.formula == Formula::arc) {
    const bool is_power = !is_exact_;
    if (recipe.norm() == Formula::absolute || (is_power && recipe.p <= 1)) norm = Norm::absolute;
    if (recipe.norm() == Formula::largest || (is_power && recipe.p > 4)) norm = Norm::largest;
    has_root_ = norm == Norm::squares && (recipe.root || is_arc_);
    if (is_power && norm == Norm::squares && recipe.p > 2)
      factor_ = power(static_cast<double>(width), 0.5 - 1 / recipe.p);
  }

  /// No pair with a greater gauge has a key of this or less.
  [[nodiscard]] GUNWALE_FORMULA double above(uint64_t ordinal) const {
    const double key = key_of(ordinal);
    return std::isnan(key) ? kInfinity : of(key + 0x1p-1022) * (1 + 0x1p-30) + 0x1p-1000;
  }
  /// Every pair with a lesser gauge has.
  [[nodiscard]] GUNWALE_FORMULA double below(uint64_t ordinal) const {
    const double key = std::min(key_of(ordinal) - 0x1p-1022, 0x1p1000);
    return is_exact_ && key > 0 ? of(key) * (1 - 0x1p-30) - 0x1p-1000 : -1;
  }
  [[nodiscard]] GUNWALE_FORMULA bool is_exact() const { return is_exact_; }
  /// Chebyshev's distance passes over the gap between equal infinities, so it alone may be finite
  /// for a row that is not.
  [[nodiscard]] GUNWALE_FORMULA bool skips_equal_infinities() const {
    return is_exact_ && norm == Norm::largest;
  }

  Norm norm = Norm::squares;
  double scale;

 private:
  [[nodiscard]] GUNWALE_FORMULA double of(double key) const {
    if (is_arc_) key = key < std::numbers::pi ? 2 * sine(key / 2) : 2;
    const double scaled = key * scale * factor_;
    return has_root_ ? scaled * scaled : (norm == Norm::squares ? scaled * scale : scaled);
  }

  bool is_exact_;
  bool is_arc_;
  bool has_root_ = false;
  double factor_ = 1;
};

}  // namespace gunwale::detail::scalar
