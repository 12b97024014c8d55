// What seuclidean and mahalanobis learn from the data, on the host and in float64.
#pragma once

#include <functional>
#include <vector>

#include "ops/job.hpp"
#include "ops/row_feed.hpp"

namespace gunwale::detail {

class Statistics {
 public:
  Statistics(const Job& job, Workspace& workspace);

  /// One over each feature's sample variance, over all rows of `inputs`.
  std::vector<double> inverse_variances(Call& call, const std::vector<Rows>& inputs) const;

  /// Fills `origin` and the upper triangular `whitening` of MetricConstants, from the given inverse
  /// covariance or, if that is undefined, from all rows of `inputs`.
  void whiten(Call& call, const std::vector<Rows>& inputs, const Tensor& inverse_covariance,
              double* origin, double* whitening) const;

 private:
  /// Up to chunk_rows_ rows, as rows x width doubles that the caller may change.
  double* read(const Call& call, const RowStack& rows, Dtype dtype, int64_t first, int64_t count,
               int64_t at = 0) const;
  /// Visits every row minus the mean of all, in chunks whose size depends on the width alone.
  /// Returns the number of rows.
  int64_t for_each_deviation(Call& call, const std::vector<Rows>& inputs,
                             const std::function<void(double*, int64_t)>& visit) const;
  void choose_origin(const Call& call, const Rows& rows, double* origin) const;

  int64_t features_;
  int64_t width_;
  bool complex_;
  int64_t chunk_rows_;
  Tensor raw_;
  Tensor chunk_;
  Tensor covariance_;
};

}  // namespace gunwale::detail
