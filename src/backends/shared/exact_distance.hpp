// The exact path: one pair in float64, right at any magnitude. Searches rank by it, and the fast
// kernels fall back on it for every pair that they cannot vouch for.
#pragma once

#include "backends/shared/scalar_formulas.hpp"

namespace gunwale::detail::scalar {

/// Two working rows, or anything that gives their values by index.
template <class T, class Row = const T*>
struct RowPair {
  Row a;
  Row b;
  /// Null for all ones.
  const double* weights;
  int64_t width;
  /// The sum of the rows' floors.
  double floors;

  [[nodiscard]] GUNWALE_FORMULA double weight(int64_t k) const {
    return weights != nullptr ? weights[k] : 1.0;
  }
  /// No sum over finite floats underflows in float64, so only the rows' marks are kept.
  [[nodiscard]] GUNWALE_FORMULA double exact_floors() const {
    return sizeof(T) == 4 && floors < 1 ? 0 : floors;
  }
};

/// Values are multiplied by these before the formula sees them. If `differences` is not 0, it
/// divides a - b, and the formula sees that against zero.
struct Rescaling {
  double a = 1;
  double b = 1;
  double differences = 0;
};

template <class F, class T, class Row, class Team>
GUNWALE_FORMULA Sums<double> sum_pair(const Team& team, const RowPair<T, Row>& pair,
                                      Rescaling scaling, const Parameters<double>& parameters) {
  Sums<double> sums{0, 0};
  GUNWALE_ROLLED
  for (int64_t k = team.lane() * F::kStep; k < pair.width; k += team.size() * F::kStep) {
    double a[F::kStep];
    double b[F::kStep];
    for (int part = 0; part < F::kStep; ++part) {
      a[part] = pair.a[k + part] * scaling.a;
      b[part] = pair.b[k + part] * scaling.b;
      if (scaling.differences != 0) {
        a[part] = pair.weight(k) == 0 ? 0 : (a[part] - b[part]) / scaling.differences;
        b[part] = 0;
      }
    }
    add_feature<F>(sums, a, b, pair.weight(k), parameters);
  }
  const auto merge = [](double x, double y) { return F::merge(x, y); };
  return {team.reduce(sums.first, merge), F::kSums == 2 ? team.reduce(sums.second, merge) : 0};
}

template <class T, class Row, class Team>
GUNWALE_OUT_OF_LINE Rescaling choose_rescaling(const Team team, const RowPair<T, Row> pair,
                                               const MetricRecipe& recipe, Rescue rescue) {
  if (rescue == Rescue::scale_differences) {
    const double largest = team_max(team, pair.width, [&](int64_t k) {
      const double difference = magnitude(static_cast<double>(pair.a[k]) - pair.b[k]);
      const bool weighted = recipe.formula == Formula::weighted_squares || pair.weight(k) == 0;
      return weighted ? difference * pair.weight(k) : difference;
    });
    if (!(largest > 0 && largest < kInfinity)) return {};
    // A power of two keeps equal distances equal, but 2^p overflows for a large p.
    return {1, 1, recipe.p > 256 ? largest : 1 / unit_scale(largest)};
  }
  const double a = team_max(team, pair.width, [&](int64_t k) { return magnitude(pair.a[k]); });
  const double b = team_max(team, pair.width, [&](int64_t k) { return magnitude(pair.b[k]); });
  if (rescue == Rescue::scale_each_row) return {unit_scale(a), unit_scale(b)};
  const double shared = larger(a, b) > 0x1p960 ? 0x1p-60 : 1;
  return {shared, shared};
}

/// `constants` are formula_constants<double>.
template <class F, class T, class Row, class Team>
GUNWALE_FORMULA double exact_distance_by(const Team& team, const RowPair<T, Row>& pair,
                                         const MetricRecipe& recipe,
                                         const FormulaConstants& constants) {
  if (std::isnan(pair.floors)) return kNaN;
  // A row that is no distribution is infinitely far from all, as in SciPy.
  if (recipe.change == RowChange::unit_sum && pair.floors == kInfinity) return kInfinity;
  const auto parameters = Parameters<double>::from(constants, 1);
  Rescaling scaling;
  Sums<double> sums{0, 0};
  // A loop, so that the sum is compiled once.
  GUNWALE_ROLLED
  for (bool rescued = false;; rescued = true) {
    sums = sum_pair<F>(team, pair, scaling, parameters);
    if (rescued || F::kRescue == Rescue::none) break;
    if (is_trusted<F>(sums, pair.exact_floors(), parameters)) break;
    scaling = choose_rescaling(team, pair, recipe, F::kRescue);
  }
  const double value = F::finish(sums, parameters);
  if (F::kRescue == Rescue::scale_each_row) {
    return std::ldexp(value, -std::ilogb(scaling.a) - std::ilogb(scaling.b));
  }
  if (scaling.differences == 0) return value;
  const bool squared = recipe.is_euclidean() && !recipe.root;
  return (squared ? value * scaling.differences : value) * scaling.differences;
}

template <class T, class Team>
GUNWALE_FORMULA double exact_distance(const Team& team, const RowPair<T>& pair,
                                      const MetricRecipe& recipe,
                                      const FormulaConstants& constants) {
  return visit_formula<sizeof(T) == 8>(recipe, [&](auto formula) {
    return exact_distance_by<decltype(formula)>(team, pair, recipe, constants);
  });
}

}  // namespace gunwale::detail::scalar
