// A metric as the kernels see it: a change to each row, then a formula over pairs of features.
#pragma once

#include <cstdint>

namespace gunwale::detail {

/// One for each struct in formulas.inc.
enum class Formula : std::uint8_t {
  squares,
  weighted_squares,
  products,
  absolute,
  largest,
  powers,
  mismatches,
  jaccard,
  canberra,
  braycurtis,
  jensenshannon,
  bit_mismatches,
  bit_jaccard,
};

enum class RowChange : std::uint8_t { none, unit_length, centred_unit_length, unit_sum, whiten };

/// How a pair's distance moves with a feature of its first row; one for each case in slopes.inc.
/// Those from `absolute` on measure a complex feature by its modulus.
enum class Slope : std::uint8_t { euclidean, squares, products, absolute, largest, powers };

struct MetricRecipe {
  Formula formula = Formula::squares;
  RowChange change = RowChange::none;
  /// Rows hold real and imaginary parts in turn.
  bool complex = false;
  /// The parts are instead an int64's nearest float64, and what that lacks.
  bool split_integers = false;
  /// Sums of squares or of powers end in the matching root.
  bool root = false;
  /// What a sum of squares with no root, or a count of mismatches, is divided by.
  double divisor = 1;
  double p = 2;

  [[nodiscard]] constexpr bool is_euclidean() const {
    return formula == Formula::squares || formula == Formula::weighted_squares;
  }
  /// Cosine and correlation: half the squared distance of unit rows, with an absolute bound.
  [[nodiscard]] constexpr bool is_angular() const {
    return change == RowChange::unit_length || change == RowChange::centred_unit_length;
  }
  [[nodiscard]] constexpr bool counts_bits() const {
    return formula == Formula::bit_mismatches || formula == Formula::bit_jaccard;
  }
  /// Squares and products of complex numbers are sums over their parts; the rest need the modulus.
  [[nodiscard]] constexpr bool takes_pairs() const {
    return complex && !is_euclidean() && formula != Formula::products;
  }
  /// Whether a row is normalised, which rounds it unless it is held in float64.
  [[nodiscard]] constexpr bool normalises() const {
    return is_angular() || change == RowChange::unit_sum;
  }
  /// Searches order rows by sign() * distance, the key.
  [[nodiscard]] constexpr double sign() const { return formula == Formula::products ? -1 : 1; }
};

}  // namespace gunwale::detail
