#include "gunwale/plan.hpp"

#include "core/fail.hpp"
#include "pairs/engine/schedule.hpp"
#include "plan/tiling.hpp"

namespace gunwale {
namespace {

using namespace detail;

Op parse_op(std::string_view name) {
  for (const Op op : {Op::cdist, Op::pdist, Op::knn, Op::radius_neighbors, Op::rank}) {
    if (name == name_of(op)) return op;
  }
  fail("plan", "unknown op '{}'; expected cdist, pdist, knn, radius_neighbors or rank", name);
}

}  // namespace

Plan plan(std::string_view op, const PlanRequest& request, const DistanceOptions& options) {
  const Job job = describe(parse_op(op), request, options);
  const Schedule schedule =
      make_schedule(job, request.hypothetical ? FreeMemory::ignored : FreeMemory::counted);
  const ResultCost cost = result_cost(job);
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
  if (!job.has_no_pairs()) {
    result.tiles = count_tiles(job.problem.whole, schedule.tile, job.op == Op::pdist);
    result.tile_rows = schedule.tile.rows;
    result.tile_columns = schedule.tile.columns;
  }
  return result;
}

}  // namespace gunwale
