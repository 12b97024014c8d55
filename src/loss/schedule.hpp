// Fits a loss to its limits, before anything is allocated.
#pragma once

#include <vector>

#include "gunwale/plan.hpp"
#include "loss/job.hpp"
#include "plan/tiling.hpp"

namespace gunwale::detail {

struct LossResult {
  Shape shape;
  Dtype dtype;
  /// Its size is in proportion to the input's first axis, so fewer rows would shrink it.
  bool follows_rows = true;

  [[nodiscard]] int64_t bytes() const {
    return multiply_sizes(product_of(shape), item_size(dtype));
  }
};

/// A call's tiles of rows x classes, and the arrays that it returns.
struct LossProblem {
  TilingProblem tiling;
  std::vector<LossResult> results;
  /// The size of the input's first axis.
  int64_t leading_rows = 1;
};

/// The loss and its state.
std::vector<LossResult> forward_results(const LossJob& job);

/// Throws OutOfMemory if not even the smallest tile fits.
Plan plan_loss_problem(const LossJob& job, const LossProblem& problem, bool hypothetical);

/// The tile of a call that is about to run. Throws OutOfMemory if its results do not fit either.
TileShape schedule_loss(const LossJob& job, const LossProblem& problem);

// Each family's part of plan_loss; nothing for another op.
std::optional<Plan> plan_cross_entropy(std::string_view op, const PlanRequest& request,
                                       const LossOptions& options);
std::optional<Plan> plan_linear_cross_entropy(std::string_view op, const PlanRequest& request,
                                              const LossOptions& options);

/// A contiguous tensor with no memory behind it, for a plan to describe.
Tensor phantom(Shape shape, Dtype dtype, Device device);

}  // namespace gunwale::detail
