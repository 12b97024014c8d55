// The sums from which a variance or a covariance follows, in a form that parts can be merged in.
#pragma once

#include <Eigen/Core>

#include "gunwale/tensor.hpp"
#include "pairs/metric/scalar_formulas.hpp"

namespace gunwale::detail {

using RowMatrix =
    Eigen::Map<Eigen::Matrix<double, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>>;

/// A view of a float64 matrix with a column for each real number of a row. Each column is measured
/// in its own power of two, which keeps its squares in range.
class Moments {
 public:
  /// The lines before the scatter.
  static constexpr int64_t kHead = 5;

  explicit Moments(const Tensor& lines)
      : lines_(lines.data<double>(), lines.size(0), lines.size(1)) {}

  double& count() { return lines_(0, 0); }
  /// Not scaled: the largest magnitudes, and the point that whitening measures from.
  auto sizes() { return lines_.row(1); }
  auto origin() { return lines_.row(2); }
  /// The first row, and the mean of the differences from it. Those lose nothing to a large offset,
  /// and are 0 in a constant feature.
  auto first() { return lines_.row(3); }
  auto mean() { return lines_.row(4); }
  /// The summed products of the deviations from the mean: their lower triangle, or the squares in
  /// one line.
  RowMatrix scatter() {
    return {lines_.data() + kHead * lines_.cols(), lines_.rows() - kHead, lines_.cols()};
  }

  Eigen::RowVectorXd scales() {
    return sizes().unaryExpr(
        [](double size) { return scalar::unit_scale(std::max(size, 0x1p-1000)); });
  }

  /// Adds deviations, a row each, to the scatter.
  void add_products(const RowMatrix& deviations) {
    RowMatrix sums = scatter();
    if (sums.rows() == 1) {
      sums += deviations.colwise().squaredNorm();
    } else {
      sums.selfadjointView<Eigen::Lower>().rankUpdate(deviations.transpose());
    }
  }

 private:
  RowMatrix lines_;
};

}  // namespace gunwale::detail
