#include "pairs/engine/schedule.hpp"

#include "core/allocation.hpp"
#include "core/device_facts.hpp"
#include "core/fail.hpp"
#include "pairs/engine/dense_run.hpp"
#include "pairs/engine/run.hpp"
#include "pairs/metric/fitted_metric.hpp"
#include "plan/tiling.hpp"

namespace gunwale::detail {
namespace {

/// Results that pass through a buffer do so in tiles of at most this size: large enough to hide
/// each hand-over, small enough to overlap the next tile.
constexpr int64_t kStagedTileBytes = 64 * kMiB;

bool allocates_result(const Job& job) { return job.delivery == Delivery::array && !job.has_out; }

/// Asking a GPU what is free takes longer than many calls do. CUDA refuses what it cannot give, so
/// it is asked only where a smaller tile would be the answer. Other devices may overcommit.
bool is_large(const Job& job, const Footprint& scratch) {
  const int64_t result = allocates_result(job) ? result_cost(job).bytes(job.rows()) : 0;
  const bool counts_result = job.writes_in_place() && job.device.type != DeviceType::cuda;
  const int64_t on_device = add_sizes(scratch.device_bytes, counts_result ? result : 0);
  return on_device > (job.device.is_cpu() ? kAskAboveBytes : 2 * kGiB) ||
         (!job.writes_in_place() && result > kAskAboveBytes);
}

/// A search is saved after each tile of queries, and a CPU would otherwise take them all at once.
/// This many are a fraction of a second's work, or else the fewest, `steps` to a thread, that keep
/// the threads efficient.
int64_t queries_between_checkpoints(const Job& job, int64_t row_step, int64_t steps) {
  constexpr int64_t kWorkOfAThread = int64_t{1} << 32;
  const int64_t brief = kWorkOfAThread / multiply_sizes(job.columns(), add_sizes(job.features, 32));
  return std::max(steps, brief / row_step) * row_step * threads_for(job.context);
}

/// With few queries a CPU's time goes to preparing the base, which is then best done in tiles that
/// stay in the cache. The other searches pass over the base twice, and would prepare it twice.
int64_t most_columns(const Job& job, const TilePreference& preference) {
  constexpr int64_t kValuesOfAThread = int64_t{1} << 18;
  if (!job.device.is_cpu() || job.delivery != Delivery::array || job.problem.whole.batch > 1 ||
      (job.op != Op::cdist && job.op != Op::knn) || job.rows() > preference.row_step) {
    return job.columns();
  }
  // Each tile costs a search up to k measurements.
  const int64_t each =
      std::max(kValuesOfAThread / add_sizes(job.features, 8), multiply_sizes(job.k, 64));
  const int64_t steps = multiply_sizes(each / preference.column_step + 1, threads_for(job.context));
  return std::min(job.columns(), multiply_sizes(steps, preference.column_step));
}

Schedule schedule_within(const Job& job, bool count_free, const IndexedBase* indexed,
                         int64_t most_scratch = kUnlimited) {
  Limits limits = within_device(job.context.limits, job.device);
  if (count_free) {
    limits.available = std::min(limits.available, available_memory(job.device, job.context));
  }
  Schedule schedule{{}, {}, 0, limits, count_free};
  Limits& result_limits = schedule.result_limits;
  if (job.result_device != job.device) {
    result_limits = within_device(job.context.limits, job.result_device);
    result_limits.available = count_free ? available_memory(job.result_device, {}) : kUnlimited;
  }
  if (job.has_no_pairs()) return schedule;

  Workspace fixed(job.device, threads_for(job.context));
  std::optional<FittedMetric> metric;
  const DistanceKernels& kernels =
      indexed != nullptr ? *indexed->kernels : metric.emplace(job, fixed).kernels();
  TilingProblem tiling{job.problem.whole, kernels.preference(job.task()), [&](TileShape tile) {
                         Workspace workspace = fixed;
                         if (job.problem.search) {
                           const SearchBuffers buffers(job, kernels, workspace, tile, indexed);
                         } else {
                           const DenseBuffers buffers(job, kernels, workspace, tile);
                         }
                         return workspace.footprint();
                       }};
  if (!kernels.takes_batches()) tiling.whole.batch = 1;
  tiling.whole.columns =
      indexed != nullptr ? indexed->segment_rows : most_columns(job, tiling.preference);
  tiling.fixed_columns = indexed != nullptr;
  if (!job.problem.search && !job.writes_in_place()) {
    tiling.sequential = job.delivery == Delivery::sequential_sink;
    const bool stays_on_gpu = job.result_device == job.device && !job.device.is_cpu();
    const int64_t bytes = stays_on_gpu ? 8 * kStagedTileBytes : kStagedTileBytes;
    tiling.preference.max_pairs =
        std::min(tiling.preference.max_pairs, bytes / item_size(job.result_dtype));
  }

  const bool saves_queries =
      job.problem.search && job.delivery == Delivery::sink && job.device.is_cpu();
  const auto cut_queries = [&](int64_t rows, int64_t steps) {
    if (!saves_queries) return rows;
    return std::min(rows, queries_between_checkpoints(job, tiling.preference.row_step, steps));
  };
  // A base that does not fit is read again for each tile of queries, which takes taller tiles.
  tiling.whole.rows = cut_queries(tiling.whole.rows, 64);

  const Footprint least = tiling.cost(tiling.smallest());
  if (limit_passed(least, limits) != Limit::none) {
    refuse_scratch(job.name(), job.device, least, limits, "scratch for the smallest tile");
  }
  if (job.result_device == job.device && limits.available != kUnlimited) {
    result_limits.available -= least.device_bytes;
    const ResultCost result = result_cost(job);
    if (allocates_result(job) && limit_passed(result, job.rows(), result_limits) == Limit::none) {
      limits.available -= result.bytes(job.rows());
    }
  }
  limits.available = std::min(limits.available, most_scratch);
  schedule.tile = choose_tile(tiling, limits).value_or(tiling.smallest());
  if (schedule.tile.columns == job.columns())
    schedule.tile.rows = cut_queries(schedule.tile.rows, 16);
  schedule.least_scratch = least.device_bytes;
  schedule.scratch = tiling.cost(schedule.tile);
  return schedule;
}

void require_result_fits(const Job& job, const Schedule& schedule) {
  if (!allocates_result(job)) return;
  const ResultCost cost = result_cost(job);
  Limits limits = schedule.result_limits;
  limits.available = std::min(limits.available, kUnlimited - 1);
  if (limit_passed(cost, job.rows(), limits) == Limit::none) return;
  const ResultFit fit = fit_result(cost, limits);
  const char* advice = "stream the result to a sink";
  if (job.op == Op::cdist) advice = "use out=, cdist_tiles or knn";
  if (job.op == Op::pdist) advice = "use out=, cdist_tiles or radius_neighbors";
  if (job.op == Op::rank) advice = "pass the queries in parts";
  refuse({job.name(), job.result_device, cost.bytes(job.rows()),
          message("{} x {} bytes", to_string(job.result_shape()), cost.all_items), fit.limit,
          value_of(fit.limit, limits), fit.max_rows, advice});
}

}  // namespace

ResultCost result_cost(const Job& job) {
  const int64_t item = item_size(job.result_dtype);
  const auto times = [](int64_t factor) {
    return [factor](int64_t rows) { return multiply_sizes(rows, factor); };
  };
  switch (job.op) {
    case Op::cdist:
      return {times(multiply_sizes(job.problem.whole.batch, job.columns())), item, item};
    case Op::pdist:
      return {pair_count, item, item};
    case Op::knn:
      return {times(job.k), 8, 8 + item};
    case Op::rank:
      return {times(job.k), 8, 16};
    default:
      return {[](int64_t rows) { return add_sizes(rows, 1); }, 8, 8};
  }
}

Schedule make_schedule(const Job& job, FreeMemory free_memory, const IndexedBase* indexed) {
  Schedule schedule = schedule_within(job, free_memory == FreeMemory::counted, indexed);
  const bool again = free_memory == FreeMemory::if_large && is_large(job, schedule.scratch);
  return again ? schedule_within(job, true, indexed) : schedule;
}

void allocate_scheduled(const Job& job, const IndexedBase* indexed,
                        const std::function<void(const Schedule&)>& allocate) {
  Schedule schedule = make_schedule(job, FreeMemory::if_large, indexed);
  for (bool first = true;; first = false) {
    require_result_fits(job, schedule);
    const int64_t spare = schedule.scratch.device_bytes - schedule.least_scratch;
    try {
      return allocate(schedule);
    } catch (const OutOfMemory&) {
      if (!first && spare <= 0) throw;
    }
    schedule = schedule_within(job, true, indexed,
                               first ? kUnlimited : schedule.least_scratch + spare / 2);
  }
}

void require_inside(const Job& job, const Checkpoint& checkpoint, int64_t rows, int64_t columns) {
  const auto [finished, band_rows, band_columns] = checkpoint;
  if (std::min({finished, band_rows, band_columns}) < 0 || finished >= rows ||
      band_rows > rows - finished || band_columns >= columns ||
      (band_rows == 0) != (band_columns == 0)) {
    fail(job.name(),
         "cannot resume after {} rows and {} x {} more: this call has no such checkpoint", finished,
         band_rows, band_columns);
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
