#include <map>
#include <mutex>

#include "core/allocation.hpp"
#include "core/device_facts.hpp"
#include "core/fail.hpp"
#include "gunwale/neighbors.hpp"
#include "pairs/engine/run.hpp"
#include "plan/tiling.hpp"

namespace gunwale {

using namespace detail;

struct Index::State {
  State(const Rows& base, const DistanceOptions& given);
  ~State();
  State(const State&) = delete;
  State& operator=(const State&) = delete;

  /// Whether the prepared rows can meet these queries with nothing rounded.
  [[nodiscard]] bool serves(const Rows& queries, bool splits) const {
    const MetricRecipe& recipe = prepared.metric.recipe;
    return precision_of(queries.dtype(), prepared.problem.precision) ==
               prepared.problem.precision &&
           splits == recipe.split_integers && (recipe.complex || !is_complex(queries.dtype()));
  }

  /// Runs `search(job, inputs)`, and notes where its stream will be done with the index's memory.
  template <class Search>
  auto run(Op op, const Rows& queries, int64_t k, const SearchOptions& given, Search search) const {
    if (!queries.defined()) fail(name_of(op), "the queries are undefined");
    DistanceOptions all = options;
    if (given.dtype) all.dtype = given.dtype;
    all.exclude = given.exclude;
    all.max_pairs = given.max_pairs;
    all.memory = given.memory;
    all.context = given.context;
    const bool splits = prepared.metric.recipe.split_integers || needs_splitting(queries, all);
    const bool is_served = serves(queries, splits);
    // Described as on the host, so that results are made where the queries are.
    Job job = describe(op, {Operand::of(queries), Operand{rows.shape(), rows.dtype()}, k}, all,
                       splits, is_served ? &prepared : nullptr);
    job.y.device = rows.device();
    try {
      auto result = search(job, SearchInputs{queries, is_served ? Rows() : rows, given.exclude,
                                             is_served ? &indexed : nullptr, true});
      note_use(given.context);
      return result;
    } catch (...) {
      // A cancelled search leaves kernels queued too.
      note_use(given.context);
      throw;
    }
  }

  void note_use(const Context& context) const {
    if (device.is_cpu()) return;
    const Stream stream = stream_on(device, context);
    const std::lock_guard lock(mutex);
    last_uses[stream.native_handle()] = stream.device_queue()->record();
  }

  Device device;
  /// The base as it was given, and its metric, for queries that the prepared rows cannot serve.
  Tensor rows;
  DistanceOptions options;
  PreparedBase prepared;
  std::unique_ptr<FittedMetric> fitted;
  IndexedBase indexed;
  mutable std::mutex mutex;
  mutable std::map<void*, std::shared_ptr<Event>> last_uses;
};

namespace {

constexpr std::string_view kOp = "Index";

/// Where the copy of the base is kept: on the device, unless one array there cannot hold it.
Device home_of(const Job& job, const Rows& base) {
  const Limits limits = within_device(job.context.limits, job.device);
  const int64_t elements = product_of(base.shape());
  const bool fits = elements <= limits.max_elements &&
                    multiply_sizes(elements, item_size(base.dtype())) <= limits.max_buffer;
  return fits ? job.device : Device::cpu();
}

Tensor copy_of(Call& call, const Rows& base, Device home) {
  Tensor copy = call.allocate(base.shape(), base.dtype(), home);
  if (copy.numel() == 0) return copy;
  // In parts, so that neither a source nor a change of device needs much room on the way.
  const bool at_once = base.source() == nullptr && base.device() == home && !home.is_cpu();
  const int64_t step = at_once ? copy.size(0) : ceil_div(4 * kMiB, copy.nbytes() / copy.size(0));
  for (int64_t first = 0; first < copy.size(0); first += step) {
    const Tensor part = copy.slice(0, first, std::min(copy.size(0), first + step));
    Tensor from = base.tensor();
    if (base.source() != nullptr) {
      from = home.is_cpu() ? part : Tensor::empty(part.shape(), part.dtype());
      base.source()->read(first, from);
      if (home.is_cpu()) continue;
    } else {
      from = from.slice(0, first, first + part.size(0));
    }
    part.copy_from(from, call.context());
    call.poll();
  }
  return copy;
}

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
  const int64_t row_bytes =
      job.y.device == job.device ? multiply_sizes(job.features, item_size(job.y.dtype)) : 0;
  const auto held = [&](int64_t rows) {
    return add_sizes(add_sizes(segment(rows).device_bytes, multiply_sizes(rows, row_bytes)),
                     least.device_bytes);
  };
  if (held(job.columns()) > limits.available) {
    refuse(
        {kOp, job.device, held(job.columns()), to_string(job.y.shape) + " rows, prepared",
         Limit::available, limits.available,
         largest_passing(0, job.columns(), [&](int64_t n) { return held(n) <= limits.available; }),
         "use knn, which reads the base in tiles"});
  }
  limits.available -= held(job.columns()) - least.device_bytes;
  limits.memory = std::min(limits.memory, least.device_bytes + least.host_bytes + 512 * kMiB);
  const int64_t rows = largest_passing(
      1, job.columns(), [&](int64_t n) { return limit_passed(scratch(n), limits) == Limit::none; });
  // A cut at the kernels' step wastes no padding.
  const int64_t step = metric.kernels().preference(Task::nearest).column_step;
  return rows < job.columns() && rows > step ? rows / step * step : rows;
}

}  // namespace

Index::State::State(const Rows& base, const DistanceOptions& given) {
  if (given.exclude.offsets.defined() || given.exclude.indices.defined()) {
    fail(kOp, "exclude belongs to each search, not to the index");
  }
  Job job = describe(Op::knn, base, {}, 0, Delivery::sink, given);
  device = job.device;
  const auto kept = [&](const Tensor& tensor) {
    if (!tensor.defined()) return tensor;
    Tensor copy = Tensor::empty(tensor.shape(), tensor.dtype());
    copy.copy_from(tensor, {.stream = given.context.stream});
    return copy;
  };
  options = {.metric = given.metric,
             .p = given.p,
             .weights = kept(given.weights),
             .variances = kept(given.variances),
             .inverse_covariance = kept(given.inverse_covariance),
             .statistics = kept(given.statistics),
             .dtype = given.dtype,
             .device = device};
  job.y.device = home_of(job, base);
  job.y.streamed = job.y.dtype != base.dtype();
  job.problem.is_resident = is_resident(job.y, device);
  job.problem.is_indexed = true;
  prepared = {job.metric, job.problem};
  prepared.metric.inverse_covariance = {};

  Call call(kOp, device, job.context);
  call.run([&] {
    if (job.columns() > 0) indexed.segment_rows = choose_segment_rows(job);
    rows = copy_of(call, base, job.y.device);
    if (job.columns() == 0) return;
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

Index::Index(const Rows& base, const DistanceOptions& options)
    : state_(std::make_shared<State>(base, options)) {}

std::int64_t Index::size() const { return state_->rows.size(0); }
std::int64_t Index::features() const { return state_->rows.size(1); }
Metric Index::metric() const { return state_->options.metric; }
Device Index::device() const { return state_->device; }

Tensor Index::rows() const {
  Tensor copy = Tensor::empty(state_->rows.shape(), state_->rows.dtype());
  copy.copy_from(state_->rows);
  return copy;
}

Neighbors Index::knn(const Rows& queries, std::int64_t k, const SearchOptions& options) const {
  return state_->run(Op::knn, queries, k, options, [&](const Job& job, const SearchInputs& inputs) {
    return run_knn(job, inputs, nullptr);
  });
}

RadiusNeighbors Index::radius_neighbors(const Rows& queries, double radius,
                                        const SearchOptions& options) const {
  return state_->run(Op::radius_neighbors, queries, 0, options,
                     [&](const Job& job, const SearchInputs& inputs) {
                       return run_radius(job, inputs, radius, nullptr);
                     });
}

Ranks Index::rank(const Rows& queries, const Tensor& targets, const SearchOptions& options) const {
  return state_->run(
      Op::rank, queries, targets_per_query(targets), options,
      [&](const Job& job, const SearchInputs& inputs) { return run_rank(job, inputs, targets); });
}

}  // namespace gunwale
