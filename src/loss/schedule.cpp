#include "loss/schedule.hpp"

#include "core/allocation.hpp"
#include "core/fail.hpp"
#include "pairs/engine/schedule.hpp"

namespace gunwale {
namespace detail {
namespace {

/// What the results take if the input's first axis had `rows`.
Footprint results_for(const LossProblem& problem, int64_t rows) {
  Footprint total;
  for (const LossResult& result : problem.results) {
    int64_t elements = product_of(result.shape);
    if (result.follows_rows && rows != problem.leading_rows) {
      elements = multiply_sizes(elements / std::max<int64_t>(1, problem.leading_rows), rows);
    }
    const int64_t bytes = multiply_sizes(elements, item_size(result.dtype));
    total.device_bytes = add_sizes(total.device_bytes, bytes);
    total.largest_buffer = std::max(total.largest_buffer, bytes);
    total.most_elements = std::max(total.most_elements, elements);
  }
  return total;
}

/// The budget does not cover results, and they share the free memory with the least scratch.
Limits result_limits(Limits limits, const Footprint& least) {
  limits.memory = kUnlimited;
  if (limits.available != kUnlimited) limits.available -= least.device_bytes;
  return limits;
}

/// The least side that cuts `whole` into no more parts than `side` does. A short last tile would
/// be slow for its size.
int64_t evened(int64_t side, int64_t whole, int64_t step) {
  return std::min(side, round_up(ceil_div(whole, ceil_div(whole, side)), step));
}

struct Fit {
  Plan plan;
  Limits result_limits;
};

Fit fit_within(const LossJob& job, const LossProblem& problem, bool count_free) {
  Limits limits = within_device(job.context.limits, job.device);
  if (count_free) {
    limits.available = std::min(limits.available, available_memory(job.device, job.context));
  }
  const TilingProblem& tiling = problem.tiling;
  const Footprint least = tiling.cost(tiling.smallest());
  if (limit_passed(least, limits) != Limit::none) {
    refuse_scratch(job.op, job.device, least, limits, "scratch for the smallest tile");
  }
  Fit fit{{}, result_limits(limits, least)};
  Plan& plan = fit.plan;
  const Footprint results = results_for(problem, problem.leading_rows);
  plan.output_bytes = results.device_bytes;
  plan.fits = limit_passed(results, fit.result_limits) == Limit::none;
  if (plan.fits && limits.available != kUnlimited) limits.available -= results.device_bytes;

  TileShape tile = choose_tile(tiling, limits).value_or(tiling.smallest());
  tile.rows = evened(tile.rows, tiling.whole.rows, tiling.preference.row_step);
  plan.scratch_bytes = tiling.cost(tile).device_bytes;
  plan.peak_bytes = add_sizes(plan.scratch_bytes, plan.output_bytes);
  plan.tiles = job.rows > 0 ? count_tiles(tiling.whole, tile, false) : 0;
  plan.tile_rows = tile.rows;
  plan.tile_columns = tile.columns;
  return fit;
}

/// Fills in `max_rows`, which is -1 if not even the results of no rows fit, and its limit.
void find_max_rows(Fit& fit, const LossProblem& problem) {
  const auto passed = [&](int64_t rows) {
    return limit_passed(results_for(problem, rows), fit.result_limits);
  };
  const int64_t most = largest_passing(-1, kUnlimited - 1,
                                       [&](int64_t rows) { return passed(rows) == Limit::none; });
  const bool overflows_first = results_for(problem, most + 1).device_bytes == kUnlimited;
  const bool unbound = fit.plan.fits && (passed(most + 1) == Limit::none || overflows_first);
  fit.plan.max_rows = unbound ? kUnlimited : most;
  fit.plan.binding_limit = unbound ? Limit::none : passed(most + 1);
}

}  // namespace

std::vector<LossResult> forward_results(const LossJob& job) {
  return {{job.loss_shape(), job.loss_dtype, !job.is_reduced()},
          {{job.rows, job.state_width}, job.state_dtype}};
}

Plan plan_loss_problem(const LossJob& job, const LossProblem& problem, bool hypothetical) {
  Fit fit = fit_within(job, problem, !hypothetical);
  find_max_rows(fit, problem);
  fit.plan.max_rows = std::max<int64_t>(0, fit.plan.max_rows);
  return fit.plan;
}

TileShape schedule_loss(const LossJob& job, const LossProblem& problem) {
  Fit fit = fit_within(job, problem, false);
  // A GPU refuses what it cannot give, so it is asked only where a smaller tile would be the
  // answer.
  const int64_t at_stake = job.device.is_cpu() ? fit.plan.peak_bytes : fit.plan.scratch_bytes;
  if (at_stake > 2 * kAskAboveBytes) fit = fit_within(job, problem, true);
  if (fit.plan.fits) return {1, fit.plan.tile_rows, fit.plan.tile_columns};

  find_max_rows(fit, problem);
  const Limit limit = limit_passed(results_for(problem, problem.leading_rows), fit.result_limits);
  const LossResult& largest = *std::ranges::max_element(problem.results, {}, &LossResult::bytes);
  refuse({job.op, job.device, fit.plan.output_bytes,
          message("{} x {} bytes", to_string(largest.shape), item_size(largest.dtype)), limit,
          value_of(limit, fit.result_limits), fit.plan.max_rows,
          job.op == "cross_entropy_backward" ? "use overwrite or linear_cross_entropy" : ""});
}

Tensor phantom(Shape shape, Dtype dtype, Device device) {
  alignas(64) static std::byte never_read;
  return Tensor::wrap(&never_read, std::move(shape), dtype, device);
}

}  // namespace detail

Plan plan_loss(std::string_view op, const PlanRequest& request, const LossOptions& options) {
  if (const auto found = detail::plan_cross_entropy(op, request, options)) return *found;
  if (const auto found = detail::plan_linear_cross_entropy(op, request, options)) return *found;
  detail::fail("plan",
               "unknown loss '{}'; expected cross_entropy or linear_cross_entropy, either with "
               "_backward, or linear_cross_entropy_with_gradients",
               op);
}

}  // namespace gunwale
