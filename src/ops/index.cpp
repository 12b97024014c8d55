#include <map>
#include <mutex>

#include "core/allocation.hpp"
#include "core/device_facts.hpp"
#include "core/fail.hpp"
#include "gunwale/neighbors.hpp"
#include "ops/search_run.hpp"
#include "plan/tiling.hpp"

namespace gunwale {

using namespace detail;

struct Index::State {
  State(const Rows& rows, const DistanceOptions& options);
  ~State();
  State(const State&) = delete;
  State& operator=(const State&) = delete;

  [[nodiscard]] Job search_job(Op op, const Rows& queries, int64_t k,
                               const SearchOptions& options) const;

  /// Runs `search`, and notes where its stream will be done with the index's memory.
  template <class Search>
  auto run(const Rows& queries, const SearchOptions& options, Search search) const {
    try {
      auto result = search(SearchInputs{queries, {}, options.exclude, &indexed});
      note_use(options.context);
      return result;
    } catch (...) {
      // A cancelled search leaves kernels queued too.
      note_use(options.context);
      throw;
    }
  }

  void note_use(const Context& context) const {
    if (device.is_cpu()) return;
    const Stream stream = stream_on(device, context);
    const std::lock_guard lock(mutex);
    last_uses[stream.native_handle()] = stream.device_queue()->record();
  }

  Metric metric;
  Device device;
  /// As a host operand, so that results are made where the queries are.
  Operand base;
  std::optional<Dtype> dtype;
  PreparedBase prepared;
  std::unique_ptr<FittedMetric> fitted;
  IndexedBase indexed;
  mutable std::mutex mutex;
  mutable std::map<void*, std::shared_ptr<Event>> last_uses;
};

namespace {

constexpr std::string_view kOp = "Index";

/// The rows of a segment: each of its buffers keeps to the array limits, and what carries it to the
/// device keeps to the budget. The segments themselves are the result, which must fit as a whole.
int64_t choose_segment_rows(const Job& job) {
  Workspace fixed(job.device, threads_for(job.context));
  const FittedMetric metric(job, fixed);
  const auto segment = [&](int64_t rows) {
    Workspace workspace(job.device, fixed.threads());
    const auto measured = metric.kernels().make_rows(workspace, Side::base, 1, rows);
    return workspace.footprint();
  };
  const auto scratch = [&](int64_t rows) {
    Workspace workspace = fixed;
    const RowTransport measured(workspace, job.y, 1, rows);
    Footprint footprint = workspace.footprint();
    footprint.largest_buffer = std::max(footprint.largest_buffer, segment(rows).largest_buffer);
    footprint.most_elements = std::max(footprint.most_elements, segment(rows).most_elements);
    return footprint;
  };

  Limits limits = within_device(job.context.limits, job.device);
  limits.available = std::min(limits.available, available_memory(job.device, job.context));
  const Footprint least = scratch(1);
  if (limit_passed(least, limits) != Limit::none) {
    refuse_scratch(kOp, job.device, least, limits, "scratch for one row");
  }
  const auto held = [&](int64_t rows) {
    return add_sizes(segment(rows).device_bytes, least.device_bytes);
  };
  if (held(job.columns()) > limits.available) {
    refuse(
        {kOp, job.device, held(job.columns()), to_string(job.y.shape) + " rows, prepared",
         Limit::available, limits.available,
         largest_passing(0, job.columns(), [&](int64_t n) { return held(n) <= limits.available; }),
         "use knn, which reads the base in tiles"});
  }
  limits.available -= segment(job.columns()).device_bytes;
  limits.memory = std::min(limits.memory, least.device_bytes + least.host_bytes + 512 * kMiB);
  const int64_t rows = largest_passing(
      1, job.columns(), [&](int64_t n) { return limit_passed(scratch(n), limits) == Limit::none; });
  // A cut at the kernels' step wastes no padding.
  const int64_t step = metric.kernels().preference(Task::nearest).column_step;
  return rows < job.columns() && rows > step ? rows / step * step : rows;
}

}  // namespace

Index::State::State(const Rows& rows, const DistanceOptions& options)
    : metric(options.metric), dtype(options.dtype) {
  if (options.exclude.offsets.defined() || options.exclude.indices.defined()) {
    fail(kOp, "exclude belongs to each search, not to the index");
  }
  Job job = describe(Op::knn, rows, {}, 0, Delivery::sink, options);
  job.problem.is_indexed = true;
  device = job.device;
  base = {job.y.shape, job.y.dtype};
  prepared = {job.metric, job.problem};
  prepared.metric.inverse_covariance = {};

  Call call(kOp, device, job.context);
  if (job.columns() == 0) return;
  call.run([&] {
    indexed.segment_rows = choose_segment_rows(job);
    Workspace workspace(call);
    fitted = std::make_unique<FittedMetric>(job, workspace);
    indexed.kernels = &fitted->kernels();
    RowTransport transport(workspace, job.y, 1, indexed.segment_rows);
    const RowStack stack(rows);
    call.expect(job.columns());
    fitted->set_constants(call, job.metric, {rows});
    fitted->fit(call, stack);
    for (int64_t first = 0; first < job.columns(); first += indexed.segment_rows) {
      const int64_t count = std::min(indexed.segment_rows, job.columns() - first);
      indexed.segments.push_back(indexed.kernels->make_rows(workspace, Side::base, 1, count));
      transport.load(call, *indexed.kernels, stack, first, count, *indexed.segments.back());
      call.finish_tile(count);
    }
    // Searches may come on any stream.
    call.queue().synchronize();
    call.finish();
  });
}

Index::State::~State() {
  try {
    for (const auto& [stream, event] : last_uses) event->synchronize();
  } catch (const Error&) {
    // A failed device runs nothing more, and fails the caller's next wait too.
  }
}

Job Index::State::search_job(Op op, const Rows& queries, int64_t k,
                             const SearchOptions& options) const {
  if (!queries.defined()) fail(name_of(op), "the queries are undefined");
  const DistanceOptions all{.metric = metric,
                            .dtype = options.dtype ? options.dtype : dtype,
                            .exclude = options.exclude,
                            .max_pairs = options.max_pairs,
                            .device = device,
                            .memory = options.memory,
                            .context = options.context};
  return describe(op, {Operand::of(queries), base, k}, all, &prepared);
}

Index::Index(const Rows& base, const DistanceOptions& options)
    : state_(std::make_shared<State>(base, options)) {}

std::int64_t Index::size() const { return state_->base.shape[0]; }
std::int64_t Index::features() const { return state_->base.shape[1]; }
Metric Index::metric() const { return state_->metric; }
Device Index::device() const { return state_->device; }

Neighbors Index::knn(const Rows& queries, std::int64_t k, const SearchOptions& options) const {
  const Job job = state_->search_job(Op::knn, queries, k, options);
  return state_->run(queries, options,
                     [&](const SearchInputs& inputs) { return run_knn(job, inputs, nullptr); });
}

RadiusNeighbors Index::radius_neighbors(const Rows& queries, double radius,
                                        const SearchOptions& options) const {
  const Job job = state_->search_job(Op::radius_neighbors, queries, 0, options);
  return state_->run(queries, options, [&](const SearchInputs& inputs) {
    return run_radius(job, inputs, radius, nullptr);
  });
}

Ranks Index::rank(const Rows& queries, const Tensor& targets, const SearchOptions& options) const {
  const Job job = state_->search_job(Op::rank, queries, targets_per_query(targets), options);
  return state_->run(queries, options,
                     [&](const SearchInputs& inputs) { return run_rank(job, inputs, targets); });
}

}  // namespace gunwale
