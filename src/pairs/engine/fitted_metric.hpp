// A job's kernels with all that is fixed before tiling: weights, estimates, centre and scale.
#pragma once

#include <optional>

#include "pairs/engine/job.hpp"
#include "pairs/engine/mirror.hpp"
#include "pairs/engine/row_feed.hpp"
#include "pairs/metric/statistics.hpp"

namespace gunwale::detail {

class FittedMetric {
 public:
  FittedMetric(const Job& job, Workspace& workspace);

  [[nodiscard]] const PairKernels& kernels() const { return *kernels_; }
  [[nodiscard]] const MetricConstants& constants() const { return constants_; }

  /// Sets the metric's constants, estimating from `inputs` what was not given.
  void set_constants(Call& call, const MetricSpec& metric, const std::vector<Rows>& inputs);
  /// Then fits the kernels to the first element of `base`.
  void fit(Call& call, const RowStack& base);

 private:
  int64_t features_;
  int64_t pitch_;
  const RowSet* held_;
  std::unique_ptr<PairKernels> kernels_;
  std::optional<Statistics> statistics_;
  /// The weights, the factors or the origin: no metric has two of them.
  Mirror per_feature_;
  Mirror whitening_;
  /// For a base that is not on the device.
  std::optional<Mirror> sample_;
  MetricConstants constants_;
};

}  // namespace gunwale::detail
