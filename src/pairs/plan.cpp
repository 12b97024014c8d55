// What is known of the ops over pairs before they run: their cells and their cost.
#include "gunwale/plan.hpp"

#include <algorithm>

#include "clouds/farthest_points.hpp"
#include "core/fail.hpp"
#include "op_table/rows.hpp"
#include "pairs/engine/schedule.hpp"
#include "pairs/reducers/reducers.hpp"
#include "plan/tiling.hpp"

namespace gunwale {

using namespace detail;

void detail::declare_pair_ops(std::vector<OpSupport>& table) {
  for (const PairOp* op : kPairOps) {
    for (const Metric metric : all_metrics()) {
      const MetricRow row = row_of(metric);
      if (!op->takes.metric(metric)) continue;
      const auto is_real = +[](Dtype dtype) { return !is_complex(dtype); };
      const auto takes =
          row.takes_complex && !op->takes.only_means ? +[](Dtype) { return true; } : is_real;
      if (op->takes.only_trees) {
        add_rows(table, op->name, row.name, is_real, {Family::clouds, row.recipe});
      } else {
        add_rows(table, op->name, row.name, takes, {op->epilogue, row.recipe});
      }
    }
  }
}

Plan plan(std::string_view op, const PlanRequest& request, const DistanceOptions& options) {
  if (op == "farthest_points") return plan_farthest_points(request, options);
  const auto* const found = std::ranges::find(kPairOps, op, &PairOp::name);
  if (found == kPairOps.end()) {
    std::string names;
    for (const PairOp* known : kPairOps)
      names += message("{}{}", names.empty() ? "" : ", ", known->name);
    fail("plan", "unknown op '{}'; expected one of {}, farthest_points", op, names);
  }
  const auto reducer = (*found)->for_plan(describe(**found, request, options), request.k, options);
  const Job& job = reducer->job;
  const Schedule schedule =
      make_schedule(*reducer, request.hypothetical ? FreeMemory::ignored : FreeMemory::counted);
  const ResultCost& cost = reducer->outline.cost;
  const ResultFit fit = fit_result(cost, schedule.result_limits);

  Plan result;
  result.output_bytes = cost.bytes(job.rows());
  result.scratch_bytes = schedule.scratch.device_bytes;
  result.host_scratch_bytes = schedule.scratch.host_bytes;
  result.peak_bytes = add_sizes(result.scratch_bytes,
                                job.writes_in_place() && !job.has_out ? result.output_bytes : 0);
  result.max_rows = fit.max_rows;
  result.binding_limit = fit.limit;
  result.fits = job.rows() <= fit.max_rows && result.output_bytes < kUnlimited;
  if (!reducer->has_no_pairs()) {
    const auto* store = std::get_if<epilogue::Store>(&reducer->outline.epilogue);
    result.tiles =
        count_tiles(job.problem.whole, schedule.tile, store != nullptr && store->upper_only);
    result.tile_rows = schedule.tile.rows;
    result.tile_columns = schedule.tile.columns;
  }
  return result;
}

}  // namespace gunwale
