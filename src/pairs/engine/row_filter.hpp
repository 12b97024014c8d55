// The caller's lists of row numbers, checked and put on the device.
#pragma once

#include "pairs/engine/job.hpp"
#include "pairs/engine/mirror.hpp"

namespace gunwale::detail {

/// Throws InvalidArgument unless `tensor` is empty or holds integers.
void require_integers(std::string_view op, std::string_view name, const Tensor& tensor);

class ExclusionLists {
 public:
  ExclusionLists(const Job& job, Workspace& workspace);

  /// Checks the lists, and for knn that each query keeps k rows.
  SkippedPairs load(const Call& call, const Job& job, const Exclusions& exclude) const;

 private:
  Mirror offsets_;
  Mirror indices_;
};

}  // namespace gunwale::detail
