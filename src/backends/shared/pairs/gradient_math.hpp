// What the gradient kernels of every back end compute for a pair and for a row.
#pragma once

#include <type_traits>

#include "backends/shared/pairs/row_change.hpp"
#include "backends/shared/pairs/row_summary.hpp"
#include "pairs/gradient/kernels.hpp"

namespace gunwale::detail::scalar {

#include "pairs/metric/slopes.inc"

/// What all features of a pair share.
template <class T>
struct Coefficients {
  T weight;
  /// For `largest` the least gap that counts as the largest, and otherwise 1 / distance.
  T second;
};

/// Whether a distance and its reciprocal both have all their digits.
template <class T>
GUNWALE_FORMULA bool is_ordinary(T distance) {
  return distance >= std::numeric_limits<T>::min() && distance <= 1 / std::numeric_limits<T>::min();
}

/// `distance` matters only if the slope reads_distances. A NaN weight sends the row to repair_row.
template <class T>
GUNWALE_FORMULA Coefficients<T> coefficients_of(Slope slope, bool pairs, T upstream, T distance) {
  if (!reads_distances(slope)) return {upstream, 0};
  if (distance == 0) return {0, 0};
  const T weight = is_ordinary(distance) ? upstream : static_cast<T>(kNaN);
  if (slope != Slope::largest) return {weight, 1 / distance};
  // A modulus may round differently here than it did in the distance.
  return {weight, pairs ? distance * static_cast<T>(1 - 8 * kRoundoff<T>) : distance};
}

/// Where the values of a pass's pairs lie in `upstream` or `distances`.
struct PairIndex {
  int64_t batch_stride;
  int64_t row_stride;
  int64_t column_stride;
  int64_t condensed_rows;

  static PairIndex of(const Tensor& values, int64_t rows) {
    if (values.rank() == 1) return {0, 0, values.stride(0), rows};
    return {values.stride(0), values.stride(1), values.stride(2), 0};
  }

  [[nodiscard]] constexpr bool has(int64_t i, int64_t j) const {
    return condensed_rows == 0 || i != j;
  }
  [[nodiscard]] constexpr int64_t at(int64_t element, int64_t i, int64_t j) const {
    if (condensed_rows == 0) return element * batch_stride + i * row_stride + j * column_stride;
    return (condensed_origin(condensed_rows, i < j ? i : j) + (i < j ? j : i)) * column_stride;
  }
};

/// Returns the length that the row had.
template <class T, class Team>
GUNWALE_FORMULA double normalize_row(const Team& team, T* row, int64_t pitch) {
  const double length = row_length(team, row, pitch);
  const RowConstants constants{pitch};
  normalise(team, row, constants, unit_length_of(team, row, constants, false, false));
  return length;
}

/// A unit row only moves at right angles to itself, and the less the longer the row was.
template <class T, class Team>
GUNWALE_FORMULA void project_row(const Team& team, T* sums, const T* unit, int64_t pitch,
                                 double length) {
  // A row that nothing pulls on stays, even if it has no direction.
  if (team_sum(team, pitch, [&](int64_t k) { return magnitude(sums[k]); }) == 0) return;
  const double along =
      team_sum(team, pitch, [&](int64_t k) { return static_cast<double>(sums[k]) * unit[k]; });
  for (int64_t k = team.lane(); k < pitch; k += team.size()) {
    sums[k] = static_cast<T>((sums[k] - along * unit[k]) / length);
  }
}

}  // namespace gunwale::detail::scalar
