// What a metric does to each row on its own, in place and in float64.
#pragma once

#include "pairs/kernels.hpp"
#include "pairs/metric/scalar_formulas.hpp"

namespace gunwale::detail::scalar {

/// MetricConstants as addresses; null where there is none.
struct RowConstants {
  int64_t width = 0;
  const double* weights = nullptr;
  const double* factors = nullptr;
  const double* origin = nullptr;
  const double* whitening = nullptr;

  static RowConstants of(const MetricConstants& constants, int64_t width) {
    return {width, address_of<double>(constants.weights), address_of<double>(constants.factors),
            address_of<double>(constants.origin), address_of<double>(constants.whitening)};
  }

  [[nodiscard]] GUNWALE_FORMULA double factor(int64_t k) const {
    return factors != nullptr ? factors[k] : 1.0;
  }
};

/// Rounds as `value / divisor` does. A GPU takes three operations, where its division takes many.
GUNWALE_FORMULA double quotient(double value, double divisor, [[maybe_unused]] double reciprocal) {
#ifdef __CUDACC__
  const double rough = value * reciprocal;
  return fma(fma(-rough, divisor, value), reciprocal, rough);
#else
  return value / divisor;
#endif
}

/// What takes a row to unit length or to unit sum. It divides by one of the row's own values, or by
/// their sum, so that rows which are multiples of each other get the same bits and tie.
struct Normaliser {
  /// A power of two that keeps differences and sums in range.
  double scale = 1;
  /// Subtracted from even and from odd features, as are the means.
  double origins[2] = {};
  double divisor = 1;
  double reciprocal = 1;
  double means[2] = {};
  /// NaN for a row that has no direction, and infinity for one that is no distribution.
  double inverse_length = 1;

  [[nodiscard]] GUNWALE_FORMULA double shifted(double value, int64_t k) const {
    return value * scale - ((k & 1) != 0 ? origins[1] : origins[0]);
  }
  [[nodiscard]] GUNWALE_FORMULA double operator()(double value, int64_t k, double factor) const {
    if (inverse_length == kInfinity) return kInfinity;
    const double share = quotient(factor != 0 ? shifted(value, k) : value * 0, divisor, reciprocal);
    return (share - ((k & 1) != 0 ? means[1] : means[0])) * factor * inverse_length;
  }
  /// The same for floats that have neither a mean nor factors.
  [[nodiscard]] GUNWALE_FORMULA double plain(float value) const {
    return quotient(value, divisor, reciprocal) * inverse_length;
  }
};

/// A row of zeros, or with `centred` a constant one, becomes NaN.
template <class Row, class Team>
GUNWALE_FORMULA Normaliser unit_length_of(const Team& team, const Row& row,
                                          const RowConstants& constants, bool centred,
                                          bool complex) {
  const int64_t width = constants.width;
  const auto largest = [&](auto value) {
    return team_max(team, width,
                    [&](int64_t k) { return constants.factor(k) != 0 ? magnitude(value(k)) : 0; });
  };
  Normaliser to;
  const double size = largest([&](int64_t k) { return static_cast<double>(row[k]); });
  if (sizeof(row[0]) == 8) to.scale = unit_scale(size);
  to.divisor = size * to.scale;
  if (centred && width > 0) {
    // Differences from a feature that counts are exactly 0 in a constant row, and lose nothing to a
    // large offset. Real and imaginary parts have an origin and a mean each.
    int64_t first = 0;
    while (first < width - 1 && constants.factor(first) == 0) ++first;
    to.origins[0] = row[complex ? first & ~int64_t{1} : first] * to.scale;
    to.origins[1] = row[complex ? first | 1 : first] * to.scale;
    to.divisor = largest([&](int64_t k) { return to.shifted(row[k], k); });
  }
  to.reciprocal = 1 / to.divisor;
  if (centred) {
    const int step = complex ? 2 : 1;
    const auto mean_of = [&](int part) {
      const auto factor = [&](int64_t i) { return constants.factor(i * step); };
      const auto term = [&](int64_t i) {
        return to(row[i * step + part], i * step + part, factor(i)) * factor(i);
      };
      return team_sum(team, width / step, term) /
             team_sum(team, width / step, [&](int64_t i) { return factor(i) * factor(i); });
    };
    const double even = mean_of(0);
    to.means[1] = complex ? mean_of(1) : even;
    to.means[0] = even;
  }
  const double length = std::sqrt(team_sum(team, width, [&](int64_t k) {
    const double value = to(row[k], k, constants.factor(k));
    return value * value;
  }));
  to.inverse_length = length > 0 && length < kInfinity ? 1 / length : kNaN;
  return to;
}

/// A row with a negative entry, or with nothing to divide by, becomes infinite.
template <class T, class Team>
GUNWALE_FORMULA Normaliser unit_sum_of(const Team& team, const T* row, int64_t width) {
  Normaliser to;
  to.scale = unit_scale(team_max(team, width, [&](int64_t k) { return row[k]; }));
  const bool negative = team_max(team, width, [&](int64_t k) { return -row[k]; }) > 0;
  to.divisor = team_sum(team, width, [&](int64_t k) { return row[k] * to.scale; });
  to.reciprocal = 1 / to.divisor;
  if (!std::isnan(to.divisor) && (negative || to.divisor == 0)) to.inverse_length = kInfinity;
  return to;
}

template <class T, class Team>
GUNWALE_FORMULA void normalise(const Team& team, T* row, const RowConstants& constants,
                               const Normaliser to) {
  team.sync();
  for (int64_t k = team.lane(); k < constants.width; k += team.size()) {
    row[k] = static_cast<T>(to(row[k], k, constants.factor(k)));
  }
}

/// A feature of weight 0 counts as 0 even if it is infinite, but a NaN still marks its row.
template <class T>
GUNWALE_FORMULA T masked(T value, double factor) {
  return factor != 0 || std::isnan(value) ? value : 0;
}

/// Feature j depends on features j and later alone, so rising order can overwrite them.
template <class T, class Team>
GUNWALE_FORMULA void whiten(const Team& team, T* row, const RowConstants& constants) {
  const int64_t width = constants.width;
  for (int64_t j = 0; j < width; ++j) {
    const double* line = constants.whitening + j * width;
    const double value = team_sum(team, width - j, [&](int64_t i) {
      return line[j + i] * (row[j + i] - constants.origin[j + i]);
    });
    team.sync();
    if (team.lane() == 0) row[j] = static_cast<T>(value);
  }
}

/// From a latitude and a longitude to a unit vector.
template <class T>
GUNWALE_FORMULA void put_on_sphere(T* row) {
  const double latitude = row[0];
  const double longitude = row[1];
  const double radius = cosine(latitude);
  row[0] = static_cast<T>(radius * cosine(longitude));
  row[1] = static_cast<T>(radius * sine(longitude));
  row[2] = static_cast<T>(sine(latitude));
}

/// A row that is normalised leaves its Normaliser in `kept`, unless that is null.
template <class T, class Team>
GUNWALE_FORMULA void change_row(const Team& team, T* row, const MetricRecipe& recipe,
                                const RowConstants& constants, Normaliser* kept = nullptr) {
  if (recipe.normalises()) {
    const bool centred = recipe.change == RowChange::centred_unit_length;
    const Normaliser to = recipe.is_angular()
                              ? unit_length_of(team, row, constants, centred, recipe.complex)
                              : unit_sum_of(team, row, constants.width);
    normalise(team, row, constants, to);
    if (kept != nullptr && team.lane() == 0) *kept = to;
  } else if (recipe.change == RowChange::whiten) {
    whiten(team, row, constants);
  } else if (sizeof(T) == 8 && recipe.change == RowChange::onto_sphere) {
    if (team.lane() == 0) put_on_sphere(row);
  } else if (sizeof(T) == 8 && recipe.change == RowChange::into_box) {
    for (int64_t k = team.lane(); k < constants.width; k += team.size()) {
      const double half = constants.weights[k];
      if (half < kInfinity && magnitude(row[k]) > half)
        row[k] = static_cast<T>(nearest_image(row[k], 2 * half));
    }
  } else if (constants.factors != nullptr) {
    for (int64_t k = team.lane(); k < constants.width; k += team.size()) {
      row[k] = masked(row[k], constants.factors[k]);
    }
  }
  team.sync();
}

}  // namespace gunwale::detail::scalar
