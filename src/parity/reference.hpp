// Plain loops that every kernel is judged against.
#pragma once

#include <complex>
#include <cstdint>
#include <limits>
#include <span>
#include <vector>

#include "gunwale/options.hpp"

namespace gunwale::parity {

using Real = long double;
/// Whether products of any float64 values neither overflow nor underflow. On some processors a long
/// double is only a double.
inline constexpr bool kRealIsExtended =
    std::numeric_limits<Real>::max_exponent10 > 1300 && std::numeric_limits<Real>::digits >= 64;

/// The rows from which seuclidean and mahalanobis estimate what the caller leaves out.
enum class Sample : std::uint8_t { both_inputs, second_input };

/// The distances between the rows of two matrices, a pair at a time. Of the options it reads the
/// metric, `p`, `weights`, `variances`, `inverse_covariance` and `period`.
class Reference {
 public:
  Reference(const Tensor& x, const Tensor& y, const DistanceOptions& options,
            Sample sample = Sample::both_inputs);

  [[nodiscard]] std::int64_t rows() const { return rows_; }
  [[nodiscard]] std::int64_t columns() const { return columns_; }
  [[nodiscard]] Metric metric() const { return metric_; }

  [[nodiscard]] Real distance(std::int64_t row, std::int64_t column) const;

  /// The error that the documented bound allows in `distance`, the answer for this pair, when it
  /// is computed in `precision`: float32 or float64.
  [[nodiscard]] Real error_bound(std::int64_t row, std::int64_t column, Real distance,
                                 Dtype precision) const;

  /// Whether a row of x equals a row of y, and whether two rows of y are equal.
  [[nodiscard]] bool identical(std::int64_t row, std::int64_t column) const;
  [[nodiscard]] bool identical_columns(std::int64_t first, std::int64_t second) const;

 private:
  using Complex = std::complex<Real>;

  // T is Real or Complex. Rows are numbered through x and then on through y.
  template <class T>
  void prepare(std::vector<T>& values, const DistanceOptions& options, Sample sample);
  template <class T>
  [[nodiscard]] Real measure(std::span<const T> u, std::span<const T> v) const;
  template <class T>
  [[nodiscard]] std::span<const T> row_of(const std::vector<T>& values, std::int64_t row) const;
  [[nodiscard]] bool same_values(std::int64_t first, std::int64_t second) const;

  std::int64_t rows_;
  std::int64_t columns_;
  std::int64_t features_;
  Metric metric_;
  double p_;
  // One of the two is filled. Cosine, correlation and jensenshannon keep normalised rows.
  std::vector<Real> real_;
  std::vector<Complex> complex_;
  // The rows as given, with real and imaginary parts in turn if they are complex.
  std::vector<double> originals_;
  std::vector<bool> has_nan_;
  // The caller's weights, or ones; for seuclidean, the inverse variances.
  std::vector<Real> weights_;
  std::vector<Real> inverse_covariance_;
  std::vector<Real> periods_;
  // Per row: its norm for inner_product, its whitened distance from the mean for mahalanobis.
  std::vector<Real> magnitudes_;
};

}  // namespace gunwale::parity
