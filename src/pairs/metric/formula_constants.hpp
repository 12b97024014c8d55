// The numbers that go with a formula: its parameters, and how far a fast sum can be trusted.
// docs/internals/accuracy.md derives the margins.
#pragma once

#include <algorithm>
#include <cmath>
#include <limits>

#include "core/arithmetic.hpp"
#include "pairs/metric/recipe.hpp"

namespace gunwale::detail {

/// Features summed one after another before the partial sum joins the total. With 4,096 features
/// no term then passes through more than 128 roundings.
inline constexpr int kSumBlock = 64;

template <class T>
inline constexpr double kRoundoff = sizeof(T) == 4 ? 0x1p-24 : 0x1p-53;
/// Underflow in its terms cannot matter to a sum this large.
template <class T>
inline constexpr double kSafeSum = sizeof(T) == 4 ? 0x1p-100 : 0x1p-400;

inline constexpr double kInfinity = std::numeric_limits<double>::infinity();
inline constexpr double kNaN = std::numeric_limits<double>::quiet_NaN();

/// How a pair is rescaled when even a float64 sum overflows or underflows.
enum class Rescue : std::uint8_t { none, scale_differences, scale_each_row, scale_both_rows };

/// What a feature costs. A heavy formula also needs many registers, so kernels hold fewer pairs.
enum class Cost : std::uint8_t { plain, divides, heavy };

struct FormulaConstants {
  double p;
  double divisor;
  /// Sums outside this range are not trusted.
  double lowest;
  double highest;
  bool root;
  bool split_integers;
  Coefficient coefficient;
};

/// For sums held in T.
template <class T>
FormulaConstants formula_constants(const MetricRecipe& recipe, int64_t width) {
  FormulaConstants constants{recipe.p,
                             recipe.divisor,
                             0,
                             std::numeric_limits<T>::max(),
                             recipe.root,
                             recipe.split_integers,
                             recipe.coefficient};
  // A small weight can make a difference underflow however coarse the rows are.
  if (recipe.formula == Formula::weighted_squares) constants.lowest = kSafeSum<T>;
  if (recipe.norm() == Formula::powers) {
    // The terms that matter must have bases within 2^±reach, and the result must be in range.
    const double reach = sizeof(T) == 4 ? 16 : 200;
    const double most = 1 / kSafeSum<T>;
    constants.lowest = std::max(kSafeSum<T>, std::exp2(-reach * recipe.p));
    constants.highest = std::min(
        {most, std::pow(most, recipe.p), std::exp2(reach * recipe.p) * static_cast<double>(width)});
  }
  return constants;
}

/// A weight that T would round badly becomes NaN, which sends every pair to the exact path.
template <class T>
GUNWALE_HOST_DEVICE T fast_weight(double weight) {
  const bool fits = sizeof(T) == 8 || weight == 0 || (weight > 0x1p-120 && weight < 0x1p120);
  return static_cast<T>(fits ? weight : kNaN);
}

/// The most roundings that a term of a blocked sum passes through.
inline double summation_steps(int64_t width) {
  return static_cast<double>(std::min<int64_t>(width, kSumBlock) + ceil_div(width, kSumBlock));
}

/// How far a trusted value from sums in T can be from the exact path's: relative to that value, or
/// for inner products to the product of the norms.
template <class T>
double direct_margin(const MetricRecipe& recipe, int64_t width) {
  const double term_steps = sizeof(T) == 4 ? 256 : 4096;  // covers the fast power and logarithm
  const double margin = (2 * summation_steps(width) + term_steps) * kRoundoff<T> +
                        2 * static_cast<double>(width) * kRoundoff<double>;
  // Yule's coefficient is a ratio of products of sums.
  if (recipe.formula == Formula::contingency) return 2 * margin;
  return recipe.norm() == Formula::powers ? margin / std::min(recipe.p, 1.0) : margin;
}

/// How far the key of two normalised rows can move when they are rounded to float32. Each moves by
/// at most a roundoff, in a distance that obeys the triangle inequality.
GUNWALE_HOST_DEVICE inline double rounded_rows_margin(const MetricRecipe& recipe, double key) {
  constexpr double kMove = 2.1 * kRoundoff<float>;
  if (!recipe.is_angular()) return kMove;
  return kMove * (std::sqrt(key > 0 ? 2 * key : 0) + kMove);
}

/// The relative error that a squared distance from the matrix form may have, a twentieth short of
/// the bound to leave room for the last roundings.
inline double squared_tolerance(const MetricRecipe& recipe, bool single_precision) {
  return 0.95 * (single_precision ? 1e-5 : 1e-12) * (recipe.root ? 2 : 1);
}

}  // namespace gunwale::detail
