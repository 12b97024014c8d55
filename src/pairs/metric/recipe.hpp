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
  contingency,
  arc,
  periodic,
};

enum class RowChange : std::uint8_t {
  none,
  unit_length,
  centred_unit_length,
  unit_sum,
  whiten,
  onto_sphere,
  into_box,
};

/// What Formula::contingency makes of its four counts.
enum class Coefficient : std::uint8_t { dice, rogerstanimoto, russellrao, sokalsneath, yule };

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
  /// What a sum of squares with no root, or a count of mismatches, is divided by. For a contingency
  /// table it is the number of features, or -1 if they have weights.
  double divisor = 1;
  double p = 2;
  Coefficient coefficient = Coefficient::dice;
  /// What Formula::periodic applies to the gaps. Its weights are the half periods.
  Formula wrapped = Formula::squares;

  [[nodiscard]] constexpr Formula norm() const {
    return formula == Formula::periodic ? wrapped : formula;
  }
  /// A member of Minkowski's family or its square, over rows as they are.
  [[nodiscard]] constexpr bool is_norm() const {
    return change == RowChange::none &&
           (formula == Formula::squares || formula == Formula::absolute ||
            formula == Formula::largest || formula == Formula::powers);
  }
  /// Under a smaller exponent, the exact distance itself is rounded by more than a tree allows.
  [[nodiscard]] constexpr bool suits_tree() const {
    return (is_norm() || formula == Formula::arc || formula == Formula::periodic) && p >= 0.001;
  }
  /// Of a row's working numbers, how many are read from the input.
  [[nodiscard]] constexpr std::int64_t given_width(std::int64_t width) const {
    return change == RowChange::onto_sphere ? 2 : width;
  }
  /// These changes would lose the digits of a small distance if their result were rounded.
  [[nodiscard]] constexpr bool changes_in_float64() const {
    return change == RowChange::whiten || change == RowChange::onto_sphere ||
           change == RowChange::into_box;
  }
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
