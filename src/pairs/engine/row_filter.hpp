// Makes a job's RowFilter: checks the caller's lists of rows, and puts them on the device.
#pragma once

#include "pairs/engine/job.hpp"
#include "pairs/engine/mirror.hpp"

namespace gunwale::detail {

/// Throws InvalidArgument unless `tensor` is empty or holds integers.
void require_integers(std::string_view op, std::string_view name, const Tensor& tensor);

class FilterLists {
 public:
  FilterLists(const Job& job, Workspace& workspace);

  [[nodiscard]] RowFilter load(const Call& call, const Job& job) const;
  /// Once they are loaded: the base rows that a query's list leaves out.
  [[nodiscard]] int64_t listed(int64_t query) const;

 private:
  Mirror offsets_;
  Mirror indices_;
};

}  // namespace gunwale::detail
