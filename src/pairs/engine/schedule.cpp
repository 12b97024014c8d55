#include "pairs/engine/schedule.hpp"

#include "core/allocation.hpp"
#include "core/fail.hpp"
#include "pairs/engine/fitted_metric.hpp"
#include "plan/tiling.hpp"

namespace gunwale::detail {
namespace {

/// Asking a GPU what is free takes longer than many calls do. One that refuses what it cannot give
/// is asked only where a smaller tile would be the answer.
bool is_large(const Reducer& reducer, const Footprint& scratch) {
  const Job& job = reducer.job;
  const int64_t result = job.allocates_result() ? reducer.outline.cost.bytes(job.rows()) : 0;
  const bool counts_result =
      job.writes_in_place() && built_backend(job.device.type).may_overcommit();
  const int64_t on_device = add_sizes(scratch.device_bytes, counts_result ? result : 0);
  return on_device > (job.device.is_cpu() ? kAskAboveBytes : 2 * kGiB) ||
         (!job.writes_in_place() && result > kAskAboveBytes);
}

/// The tiles that the job allows, without their cost.
TilingProblem tiling_of(const Reducer& reducer, const PairKernels& kernels, int threads) {
  const Job& job = reducer.job;
  TilingProblem tiling{
      job.problem.whole, kernels.preference(reducer.outline.epilogue, threads), {}};
  TilePreference& preference = tiling.preference;
  preference.max_pairs = std::min(preference.max_pairs, reducer.outline.most_pairs_in_a_tile);
  // Queries that all fit in one tile are prepared once.
  if (job.problem.assigns) preference.scratch = multiply_sizes(preference.scratch, 8);
  tiling.sequential = job.delivery == Delivery::sequential_sink;
  if (!kernels.takes_batches() || (job.problem.search && !preference.screens_batches))
    tiling.whole.batch = 1;
  if (job.delivery == Delivery::array) {
    tiling.whole.columns = std::min(job.columns(), preference.max_columns);
  }
  if (job.delivery != Delivery::sink) preference.rows_between_checkpoints = kUnlimited;
  // A base that does not fit is read again for each band of queries, which takes taller bands.
  tiling.whole.rows = std::min(job.rows(), multiply_sizes(preference.rows_between_checkpoints, 4));
  return tiling;
}

Schedule schedule_within(Reducer& reducer, bool count_free, int64_t most_scratch = kUnlimited) {
  const Job& job = reducer.job;
  Limits limits = within_device(job.context.limits, job.device);
  if (count_free) {
    limits.available = std::min(limits.available, available_memory(job.device, job.context));
  }
  Schedule schedule{{}, {}, 0, limits};
  Limits& result_limits = schedule.result_limits;
  if (job.result_device != job.device) {
    result_limits = within_device(job.context.limits, job.result_device);
    result_limits.available = count_free ? available_memory(job.result_device, {}) : kUnlimited;
  }
  if (reducer.has_no_pairs()) return schedule;

  Workspace fixed(job.device, threads_for(job.context));
  const FittedMetric metric(job, fixed);
  const PairKernels& kernels = metric.kernels();
  TilingProblem tiling = tiling_of(reducer, kernels, fixed.threads());
  tiling.cost = [&](TileShape tile) {
    Workspace workspace = fixed;
    const TileBuffers measured(reducer, kernels, workspace, tile);
    return workspace.footprint();
  };

  const Footprint least = tiling.cost(tiling.smallest());
  if (limit_passed(least, limits) != Limit::none) {
    refuse_scratch(job.name(), job.device, least, limits, "scratch for the smallest tile");
  }
  if (job.result_device == job.device && limits.available != kUnlimited) {
    result_limits.available -= least.device_bytes;
    const ResultCost& result = reducer.outline.cost;
    if (job.allocates_result() && limit_passed(result, job.rows(), result_limits) == Limit::none) {
      limits.available -= result.bytes(job.rows());
    }
  }
  limits.available = std::min(limits.available, most_scratch);
  schedule.tile = choose_tile(tiling, limits).value_or(tiling.smallest());
  if (schedule.tile.columns == job.columns()) {
    schedule.tile.rows = std::min(schedule.tile.rows, tiling.preference.rows_between_checkpoints);
  }
  schedule.least_scratch = least.device_bytes;
  schedule.scratch = tiling.cost(schedule.tile);
  return schedule;
}

void require_result_fits(const Reducer& reducer, Limits limits) {
  const Job& job = reducer.job;
  const ResultCost& cost = reducer.outline.cost;
  limits.available = std::min(limits.available, kUnlimited - 1);
  if (!job.allocates_result() || limit_passed(cost, job.rows(), limits) == Limit::none) return;
  const ResultFit fit = fit_result(cost, limits);
  refuse({job.name(), job.result_device, cost.bytes(job.rows()),
          message("{} x {} bytes", to_string(reducer.outline.shape), cost.all_items), fit.limit,
          value_of(fit.limit, limits), fit.max_rows, std::string(job.op->advice)});
}

}  // namespace

TileBuffers::TileBuffers(Reducer& reducer, const PairKernels& kernels, Workspace& workspace,
                         TileShape tile)
    : lists(reducer.job, workspace),
      queries(workspace, kernels, {reducer.job.x, nullptr, reducer.job.picks_rows}, Side::queries,
              tile.batch, tile.rows),
      base(workspace, kernels,
           {reducer.job.y, reducer.job.inputs.held.get(), reducer.job.picks_rows}, Side::base,
           tile.batch, tile.columns),
      worker(kernels.make_worker(workspace, tile, reducer.outline.epilogue)) {
  reducer.take_buffers(workspace, tile);
}

Schedule make_schedule(Reducer& reducer, FreeMemory free_memory) {
  const Schedule schedule = schedule_within(reducer, free_memory == FreeMemory::counted);
  const bool again = free_memory == FreeMemory::if_large && is_large(reducer, schedule.scratch);
  return again ? schedule_within(reducer, true) : schedule;
}

bool can_be_scheduled(Reducer& reducer) {
  try {
    make_schedule(reducer, FreeMemory::ignored);
    return true;
  } catch (const OutOfMemory&) {
    return false;
  }
}

void allocate_scheduled(Reducer& reducer, const std::function<void(TileShape)>& allocate) {
  Schedule schedule = make_schedule(reducer, FreeMemory::if_large);
  for (bool first = true;; first = false) {
    require_result_fits(reducer, schedule.result_limits);
    const int64_t spare = schedule.scratch.device_bytes - schedule.least_scratch;
    try {
      return allocate(schedule.tile);
    } catch (const OutOfMemory&) {
      if (!first && spare <= 0) throw;
    }
    schedule =
        schedule_within(reducer, true, first ? kUnlimited : schedule.least_scratch + spare / 2);
  }
}

void refuse_scratch(std::string_view op, Device device, const Footprint& least,
                    const Limits& limits, const std::string& purpose) {
  const Limit limit = limit_passed(least, limits);
  const bool one_buffer = limit == Limit::max_buffer || limit == Limit::max_elements;
  refuse({op, device,
          one_buffer ? least.largest_buffer : std::max(least.device_bytes, least.host_bytes),
          purpose, limit, value_of(limit, limits)});
}

}  // namespace gunwale::detail
