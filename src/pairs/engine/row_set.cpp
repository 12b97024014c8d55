#include "pairs/engine/row_set.hpp"

#include <algorithm>

namespace gunwale::detail {

RowSet::RowSet(Call& call, const Job& job, Tensor rows, const std::vector<int64_t>& sizes)
    : rows_(std::move(rows)), problem_(job.problem) {
  if (sizes.empty()) return;
  longest_ = std::ranges::max(sizes);
  Workspace workspace(call);
  metric_ = std::make_unique<FittedMetric>(job, workspace);
  RowTransport transport(workspace, job.y, 1, longest_);
  const RowStack stack(rows_);
  call.expect(job.columns());
  metric_->set_constants(call, job.metric, {rows_});
  metric_->fit(call, stack);
  int64_t first = 0;
  for (const int64_t count : sizes) {
    segments_.push_back(kernels().make_rows(workspace, Side::base, 1, count));
    transport.load(call, kernels(), stack, first, count, *segments_.back());
    call.finish_tile(count);
    first += count;
  }
  // Searches may come on any stream.
  call.queue().synchronize();
}

}  // namespace gunwale::detail
