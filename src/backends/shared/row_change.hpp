// What a metric does to each row on its own, in place and in float64.
#pragma once

#include "backends/shared/scalar_formulas.hpp"

namespace gunwale::detail::scalar {

/// MetricConstants as addresses; null where there is none.
struct RowConstants {
  int64_t width = 0;
  const double* weights = nullptr;
  const double* factors = nullptr;
  const double* origin = nullptr;
  const double* whitening = nullptr;

  [[nodiscard]] GUNWALE_FORMULA double factor(int64_t k) const {
    return factors != nullptr ? factors[k] : 1.0;
  }
};

/// A row of zeros, or with `centred` a constant one, becomes NaN.
template <class T, class Team>
GUNWALE_FORMULA void to_unit_length(const Team& team, T* row, const RowConstants& constants,
                                    bool centred, bool complex) {
  const int64_t width = constants.width;
  const double scale =
      unit_scale(team_max(team, width, [&](int64_t k) { return magnitude(row[k]); }));
  // The mean is taken of the differences from the first feature, which are exactly 0 in a constant
  // row and lose nothing to a large offset. Real and imaginary parts have a mean each.
  const int step = complex ? 2 : 1;
  const auto centre_of = [&](int part, double& first, double& mean) {
    const auto weight = [&](int64_t i) {
      return constants.factor(i * step) * constants.factor(i * step);
    };
    first = row[part] * scale;
    mean = team_sum(team, width / step,
                    [&](int64_t i) { return (row[i * step + part] * scale - first) * weight(i); }) /
           team_sum(team, width / step, weight);
  };
  double first = 0;
  double mean = 0;
  if (centred) centre_of(0, first, mean);
  double odd_first = first;
  double odd_mean = mean;
  if (centred && complex) centre_of(1, odd_first, odd_mean);

  const auto value = [&](int64_t k) {
    const bool odd = (k & 1) != 0;
    return (row[k] * scale - (odd ? odd_first : first) - (odd ? odd_mean : mean)) *
           constants.factor(k);
  };
  const double length =
      std::sqrt(team_sum(team, width, [&](int64_t k) { return value(k) * value(k); }));
  const double inverse = length > 0 && length < kInfinity ? 1 / length : kNaN;
  team.sync();
  for (int64_t k = team.lane(); k < width; k += team.size()) {
    row[k] = static_cast<T>(value(k) * inverse);
  }
}

/// A row with a negative entry, or with nothing to divide by, becomes infinite.
template <class T, class Team>
GUNWALE_FORMULA void to_unit_sum(const Team& team, T* row, int64_t width) {
  const double scale = unit_scale(team_max(team, width, [&](int64_t k) { return row[k]; }));
  const bool negative = team_max(team, width, [&](int64_t k) { return -row[k]; }) > 0;
  const double total = team_sum(team, width, [&](int64_t k) { return row[k] * scale; });
  const bool improper = !std::isnan(total) && (negative || total == 0);
  for (int64_t k = team.lane(); k < width; k += team.size()) {
    row[k] = static_cast<T>(improper ? kInfinity : row[k] * scale / total);
  }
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

template <class T, class Team>
GUNWALE_FORMULA void change_row(const Team& team, T* row, const MetricRecipe& recipe,
                                const RowConstants& constants) {
  if (recipe.is_angular()) {
    const bool centred = recipe.change == RowChange::centred_unit_length;
    to_unit_length(team, row, constants, centred, recipe.complex);
  } else if (recipe.change == RowChange::unit_sum) {
    to_unit_sum(team, row, constants.width);
  } else if (recipe.change == RowChange::whiten) {
    whiten(team, row, constants);
  } else if (constants.factors != nullptr) {
    for (int64_t k = team.lane(); k < constants.width; k += team.size()) {
      row[k] = static_cast<T>(row[k] * constants.factors[k]);
    }
  }
  team.sync();
}

}  // namespace gunwale::detail::scalar
