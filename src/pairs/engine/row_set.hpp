// A base that is fitted and prepared once, for any number of searches at a time.
#pragma once

#include "pairs/engine/fitted_metric.hpp"

namespace gunwale::detail {

class RowSet {
 public:
  /// Keeps `rows`, which are the job's y, and prepares them in consecutive segments of `sizes`.
  RowSet(Call& call, const Job& job, Tensor rows, const std::vector<int64_t>& sizes);

  [[nodiscard]] const Tensor& rows() const { return rows_; }
  [[nodiscard]] const PairProblem& problem() const { return problem_; }

  // These are for a set that has rows.
  [[nodiscard]] const PairKernels& kernels() const { return metric_->kernels(); }
  [[nodiscard]] const auto& segments() const { return segments_; }
  [[nodiscard]] int64_t longest_segment() const { return longest_; }

 private:
  Tensor rows_;
  PairProblem problem_;
  std::unique_ptr<FittedMetric> metric_;
  std::vector<std::unique_ptr<PreparedRows>> segments_;
  int64_t longest_ = 0;
};

}  // namespace gunwale::detail
