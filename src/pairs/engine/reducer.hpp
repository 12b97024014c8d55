// The seam between an op and the engine. A reducer is host code that owns an op's options, result
// and buffers, and says which epilogue to sweep over which queries.
#pragma once

#include "pairs/engine/job.hpp"
#include "plan/result_fit.hpp"

namespace gunwale::detail {

class PairRun;

/// What the planner needs to know before anything is allocated.
struct Outline {
  /// Of one of the result's arrays.
  Shape shape{};
  ResultCost cost{};
  /// Of the kind and sizes that will be run; its tensors are not read.
  Epilogue epilogue{};
  /// What progress counts up to.
  int64_t pairs = 0;
  int64_t most_pairs_in_a_tile = kUnlimited;
};

class Reducer {
 public:
  /// A derived constructor checks the op's own arguments, and fills in the outline.
  explicit Reducer(Job described) : job(std::move(described)) {}
  virtual ~Reducer() = default;

  /// Replaces all buffers whose size follows the tile. The planner calls it with workspaces that
  /// only measure, so it must do nothing else.
  virtual void take_buffers(Workspace& workspace, TileShape tile) = 0;
  /// Called unless the result goes to a sink or to `out`. If it throws, it may be called again.
  virtual void allocate_result(const Call& call) = 0;
  /// Called even if there are no pairs.
  virtual void reduce(PairRun& run) = 0;

  [[nodiscard]] bool has_no_pairs() const {
    return job.problem.whole.pairs() == 0 || product_of(outline.shape) == 0;
  }

  Job job;
  Outline outline;
};

/// For PairOp::for_plan.
template <class Op>
std::unique_ptr<Reducer> make_reducer(Job job, int64_t k, const DistanceOptions& options) {
  return std::make_unique<Op>(std::move(job), k, options);
}

/// A result with so many elements for each row of x. See ResultCost for the bytes.
inline ResultCost cost_by_rows(int64_t each, int64_t widest_item, int64_t all_items) {
  return {[each](int64_t rows) { return multiply_sizes(rows, each); }, widest_item, all_items};
}

/// Plans, allocates and runs a whole call.
void reduce_pairs(Reducer& reducer);

}  // namespace gunwale::detail
