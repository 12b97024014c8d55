// What seuclidean and mahalanobis learn from the data, on the host and in float64.
#pragma once

#include <vector>

#include "pairs/engine/job.hpp"
#include "pairs/engine/row_feed.hpp"

namespace gunwale::detail {

class Statistics {
 public:
  Statistics(const Job& job, Workspace& workspace);

  /// Takes the metric's given statistics, or else those of all rows of `inputs`.
  void learn(Call& call, const MetricSpec& metric, const std::vector<Rows>& inputs) const;
  /// The lines of Moments. Either of the next two uses them up.
  [[nodiscard]] const Tensor& moments() const { return moments_; }

  /// One over each feature's sample standard deviation.
  [[nodiscard]] std::vector<double> inverse_deviations(const Call& call) const;
  /// Fills `origin` and the upper triangular `whitening` of MetricConstants, from the given inverse
  /// covariance unless that is undefined.
  void whiten(Call& call, const Tensor& inverse_covariance, double* origin,
              double* whitening) const;

 private:
  /// Up to chunk_rows_ rows, as rows x width doubles that the caller may change.
  double* read(const Call& call, const RowStack& rows, Dtype dtype, int64_t first, int64_t count,
               int64_t at = 0) const;
  /// Reads the rows in chunks whose size depends on the width alone.
  void measure(Call& call, const std::vector<Rows>& inputs) const;
  void choose_origin(const Call& call, const Rows& rows, double* origin) const;

  int64_t features_;
  int64_t width_;
  bool complex_;
  int64_t chunk_rows_;
  Tensor raw_;
  Tensor chunk_;
  Tensor moments_;
};

}  // namespace gunwale::detail
