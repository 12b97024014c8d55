#include "pairs/engine/row_filter.hpp"

#include <algorithm>

#include "core/fail.hpp"

namespace gunwale::detail {

void require_integers(std::string_view op, std::string_view name, const Tensor& tensor) {
  const Dtype dtype = tensor.dtype();
  if (tensor.numel() > 0 && (dtype == Dtype::boolean || is_floating(real_dtype(dtype)))) {
    fail(op, "{} must be integers, got {}", name, to_string(dtype));
  }
}

FilterLists::FilterLists(const Job& job, Workspace& workspace) {
  if (!job.exclude.offsets.defined()) return;
  offsets_ = Mirror(workspace, Dtype::int64, {job.rows() + 1});
  indices_ = Mirror(workspace, Dtype::int64, {job.exclude.indices.numel()});
}

int64_t FilterLists::listed(int64_t query) const {
  const auto* offsets = address_of<int64_t>(offsets_.host());
  return offsets != nullptr ? offsets[query + 1] - offsets[query] : 0;
}

RowFilter FilterLists::load(const Call& call, const Job& job) const {
  const Exclusions& exclude = job.exclude;
  if (!exclude.offsets.defined()) return {job.self_rule};
  const std::string_view op = job.name();
  require_integers(op, "the offsets of exclude", exclude.offsets);
  require_integers(op, "the indices of exclude", exclude.indices);
  offsets_.host().copy_from(exclude.offsets, call.context());
  indices_.host().copy_from(exclude.indices, call.context());
  auto* offsets = offsets_.host().data<int64_t>();
  auto* indices = indices_.host().data<int64_t>();
  if (offsets[0] != 0 || offsets[job.rows()] != exclude.indices.numel() ||
      !std::is_sorted(offsets, offsets + job.rows() + 1)) {
    fail(op, "the offsets of exclude must rise from 0 to {}, the number of its indices",
         exclude.indices.numel());
  }

  // Each list is sorted and freed of repeats in place, moving up as earlier ones shrink.
  int64_t kept = 0;
  for (int64_t query = 0, begin = 0; query < job.rows(); ++query) {
    const int64_t end = offsets[query + 1];
    std::sort(indices + begin, indices + end);
    for (int64_t at = begin; at < end; ++at) {
      const int64_t row = indices[at];
      if (row < 0 || row >= job.columns()) {
        fail<OutOfRange>(op, "excluded row {} of query {} is outside [0, {})", row, query,
                         job.columns());
      }
      const bool repeated = kept > offsets[query] && indices[kept - 1] == row;
      if (!repeated && !(job.self && row == query)) indices[kept++] = row;
    }
    offsets[query + 1] = kept;
    begin = end;
  }
  return {job.self_rule, offsets_.upload(call, {job.rows() + 1}), indices_.upload(call, {kept})};
}

}  // namespace gunwale::detail
