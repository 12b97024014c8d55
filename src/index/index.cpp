#include <map>
#include <mutex>

#include "core/allocation.hpp"
#include "core/fail.hpp"
#include "pairs/engine/row_set.hpp"
#include "pairs/engine/schedule.hpp"
#include "pairs/reducers/reducers.hpp"
#include "plan/tiling.hpp"

namespace gunwale {

using namespace detail;

struct Index::State {
  State(const Rows& rows, const DistanceOptions& given);
  ~State();
  State(const State&) = delete;
  State& operator=(const State&) = delete;

  /// Runs `search(inputs, options)`, and notes where its stream will be done with the index's
  /// memory.
  template <class Search>
  auto run(const Rows& queries, const SearchOptions& given, Search search) const {
    DistanceOptions all = options;
    if (given.dtype) all.dtype = given.dtype;
    all.exclude = given.exclude;
    all.max_pairs = given.max_pairs;
    all.memory = given.memory;
    all.context = given.context;
    try {
      auto result = search(PairInputs{queries, {}, base.get()}, all);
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
  /// The metric, for queries that the prepared rows cannot serve.
  DistanceOptions options;
  std::unique_ptr<RowSet> base;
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

/// The rows of each segment: its buffers keep to the array limits, and what carries it to the
/// device keeps to the budget. The segments themselves are the result, which must fit as a whole.
std::vector<int64_t> choose_segments(const Job& job) {
  if (job.columns() == 0) return {};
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
  int64_t rows = largest_passing(
      1, job.columns(), [&](int64_t n) { return limit_passed(scratch(n), limits) == Limit::none; });
  // A cut at the kernels' step wastes no padding.
  const int64_t step = metric.kernels().preference(epilogue::Keep{}, fixed.threads()).column_step;
  if (rows < job.columns() && rows > step) rows = rows / step * step;
  std::vector<int64_t> sizes(job.columns() / rows, rows);
  if (job.columns() % rows > 0) sizes.push_back(job.columns() % rows);
  return sizes;
}

}  // namespace

Index::State::State(const Rows& rows, const DistanceOptions& given) {
  if (given.exclude.offsets.defined() || given.exclude.indices.defined()) {
    fail(kOp, "exclude belongs to each search, not to the index");
  }
  Job job = describe(kKnn, {rows}, Delivery::sink, given);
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
  job.y.device = home_of(job, rows);
  job.y.streamed = job.y.dtype != rows.dtype();
  job.problem.is_resident = is_resident(job.y, device);
  job.problem.is_indexed = true;

  Call call(kOp, device, job.context);
  call.run([&] {
    const std::vector<int64_t> sizes = choose_segments(job);
    base = std::make_unique<RowSet>(call, job, copy_of(call, rows, job.y.device), sizes);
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

std::int64_t Index::size() const { return state_->base->rows().size(0); }
std::int64_t Index::features() const { return state_->base->rows().size(1); }
Metric Index::metric() const { return state_->options.metric; }
Device Index::device() const { return state_->device; }

Tensor Index::rows() const {
  Tensor copy = Tensor::empty(state_->base->rows().shape(), state_->base->rows().dtype());
  copy.copy_from(state_->base->rows());
  return copy;
}

Neighbors Index::knn(const Rows& queries, std::int64_t k, const SearchOptions& options) const {
  return state_->run(queries, options, [&](const auto& inputs, const auto& all) {
    return find_nearest(inputs, k, all);
  });
}

RadiusNeighbors Index::radius_neighbors(const Rows& queries, double radius,
                                        const SearchOptions& options) const {
  return state_->run(queries, options, [&](const auto& inputs, const auto& all) {
    return find_within(inputs, radius, all);
  });
}

Ranks Index::rank(const Rows& queries, const Tensor& targets, const SearchOptions& options) const {
  return state_->run(queries, options, [&](const auto& inputs, const auto& all) {
    return find_ranks(inputs, targets, all);
  });
}

}  // namespace gunwale
