// The exact path: one pair in float64, right at any magnitude. Searches rank by it, and the fast
// kernels fall back on it for every pair that they cannot vouch for.
#pragma once

#include "pairs/metric/scalar_formulas.hpp"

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

/// That of a Gap that is 0, infinite or NaN, and below all others.
inline constexpr int kNoExponent = -5000;

/// fraction * 2^exponent, which neither overflows nor underflows.
struct Gap {
  double fraction;
  int exponent;
};

/// (a - b) * factor. As in SciPy, a factor of 0 times an infinite feature is NaN.
GUNWALE_OUT_OF_LINE Gap gap_of(double a, double b, double factor) {
  const bool halves = std::isinf(a - b);
  int own = 0;
  int more = 0;
  const double fraction =
      std::frexp(halves ? a / 2 - b / 2 : a - b, &own) * std::frexp(factor, &more);
  const bool has_size = fraction != 0 && magnitude(fraction) < kInfinity;
  return {fraction, has_size ? own + more + (halves ? 1 : 0) : kNoExponent};
}

/// A weight as two factors, of which the first goes into the Gap. A power's weight stays outside.
struct WeightParts {
  double inner;
  double outer;

  GUNWALE_FORMULA static WeightParts of(double weight, bool is_power) {
    if (!is_power) return {weight, 1};
    return {weight != 0 ? 1.0 : 0.0, weight};
  }
};

/// Values are multiplied by `a` and `b` before the formula sees them. Or, with `by_gaps`, it sees
/// zero and their Gap over divisor * 2^exponent, under a weight over 2^weight_exponent.
struct Rescaling {
  double a = 1;
  double b = 1;
  bool by_gaps = false;
  int exponent = 0;
  double divisor = 1;
  int weight_exponent = 0;
};

template <class F, class T, class Row, class Team>
GUNWALE_FORMULA SumsOf<F, double> sum_pair(const Team& team, const RowPair<T, Row>& pair,
                                           Rescaling scaling,
                                           const Parameters<double>& parameters) {
  SumsOf<F, double> sums{};
  GUNWALE_ROLLED
  for (int64_t k = team.lane() * F::kStep; k < pair.width; k += team.size() * F::kStep) {
    double a[F::kStep];
    double b[F::kStep];
    for (int part = 0; part < F::kStep; ++part) {
      a[part] = pair.a[k + part] * scaling.a;
      b[part] = pair.b[k + part] * scaling.b;
    }
    double weight = pair.weight(k);
    if (F::kRescue == Rescue::scale_differences && scaling.by_gaps) {
      const WeightParts parts = WeightParts::of(weight, std::is_base_of_v<Powers, F>);
      for (int part = 0; part < F::kStep; ++part) {
        const Gap gap = gap_of(a[part], b[part], parts.inner);
        a[part] = doubled(gap.fraction, gap.exponent - scaling.exponent) / scaling.divisor;
        b[part] = 0;
      }
      weight = doubled(parts.outer, -scaling.weight_exponent);
    }
    add_feature<F>(sums, a, b, weight, parameters);
  }
  const auto merge = [](double x, double y) { return F::merge(x, y); };
  sums.first = team.reduce(sums.first, merge);
  if constexpr (F::kSums > 1) sums.second = team.reduce(sums.second, merge);
  if constexpr (F::kSums > 2) {
    sums.third = team.reduce(sums.third, merge);
    sums.fourth = team.reduce(sums.fourth, merge);
  }
  return sums;
}

template <class T, class Row, class Team>
GUNWALE_OUT_OF_LINE Rescaling choose_rescaling(const Team team, const RowPair<T, Row> pair,
                                               const MetricRecipe& recipe, Rescue rescue) {
  if (rescue == Rescue::scale_differences) {
    const bool is_power = recipe.formula == Formula::powers;
    const auto gap = [&](int64_t k) {
      return gap_of(pair.a[k], pair.b[k], WeightParts::of(pair.weight(k), is_power).inner);
    };
    const double above =
        team_max(team, pair.width, [&](int64_t k) { return gap(k).exponent - kNoExponent; });
    // The largest gap becomes 1 or more. A power of two keeps equal distances equal.
    Rescaling scaling{1, 1, true, above > 0 ? static_cast<int>(above) + kNoExponent - 2 : 0};
    if (!is_power || above == 0) return scaling;
    if (recipe.p > 256) {
      scaling.divisor = team_max(team, pair.width, [&](int64_t k) {
        return magnitude(doubled(gap(k).fraction, gap(k).exponent - scaling.exponent));
      });
    }
    const double heaviest = team_max(team, pair.width, [&](int64_t k) {
      return gap(k).exponent != kNoExponent ? pair.weight(k) : 0;
    });
    if (pair.weights != nullptr && heaviest < kInfinity)
      scaling.weight_exponent = std::ilogb(heaviest);
    return scaling;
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
  SumsOf<F, double> sums{};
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
    return doubled(value, -std::ilogb(scaling.a) - std::ilogb(scaling.b));
  }
  if (!scaling.by_gaps) return value;
  const bool squared = !recipe.root && (recipe.is_euclidean() || recipe.formula == Formula::powers);
  if (squared) return doubled(value, 2 * scaling.exponent + scaling.weight_exponent);
  if (scaling.weight_exponent == 0) return doubled(value * scaling.divisor, scaling.exponent);
  // The root of the sum alone, or of the weights' scale alone, may be out of range.
  return std::exp2((std::log2(sums.first) + scaling.weight_exponent) / recipe.p +
                   scaling.exponent) *
         scaling.divisor;
}

/// The gaps between two rows of a periodic box, or with no rows, zeros.
struct WrappedGaps {
  const RowPair<double>* pair = nullptr;

  GUNWALE_FORMULA double operator[](int64_t k) const {
    return pair != nullptr ? wrapped_gap(pair->a[k], pair->b[k], pair->weights[k]) : 0;
  }
};

template <class F, class Team>
requires requires { typename F::Norm; }
GUNWALE_FORMULA double exact_distance_by(const Team& team, const RowPair<double>& pair,
                                         MetricRecipe recipe, const FormulaConstants& constants) {
  recipe.formula = recipe.wrapped;
  const RowPair<double, WrappedGaps> gaps{{&pair}, {}, nullptr, pair.width, pair.floors};
  return exact_distance_by<typename F::Norm>(team, gaps, recipe, constants);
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
