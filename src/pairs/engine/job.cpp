#include "pairs/engine/job.hpp"

#include <array>

#include "core/fail.hpp"
#include "core/layout.hpp"
#include "gunwale/op_table.hpp"
#include "pairs/metric/wide_integers.hpp"

namespace gunwale::detail {
namespace {

bool is_search(Op op) { return op != Op::cdist && op != Op::pdist; }

/// The floating type that distances between rows of `dtype` have by default.
Dtype distance_dtype(Dtype dtype) {
  if (is_floating(real_dtype(dtype))) return real_dtype(dtype);
  return item_size(dtype) <= 2 ? Dtype::float32 : Dtype::float64;
}

void settle_shapes(Job& job) {
  const std::string_view op = job.name();
  const char* x_name = is_search(job.op) ? "the queries" : "x";
  const char* y_name = is_search(job.op) ? "the base" : "y";
  const bool batches = job.op == Op::cdist && job.delivery == Delivery::array;
  for (const auto& [name, operand] : {std::pair{x_name, &job.x}, std::pair{y_name, &job.y}}) {
    require_valid_shape(op, operand->shape);
    if (operand->shape.size() < 2 || (operand->shape.size() > 2 && !batches)) {
      fail(op, "{} must have {}2 axes (rows x features), got shape {}", name,
           batches ? "at least " : "", to_string(operand->shape));
    }
  }
  const Shape& x = job.x.shape;
  const Shape& y = job.y.shape;
  if (x.back() != y.back()) {
    fail(op, "{} {} {} features but {} has {}", x_name, is_search(job.op) ? "have" : "has",
         x.back(), y_name, y.back());
  }
  const Shape x_batch(x.begin(), x.end() - 2);
  const Shape y_batch(y.begin(), y.end() - 2);
  const auto batch = broadcast_shapes(x_batch, y_batch);
  if (!batch) {
    fail(op, "the batch axes of x ({}) and y ({}) do not broadcast", to_string(x_batch),
         to_string(y_batch));
  }
  job.batch = *batch;
  job.features = x.back();
  job.problem.whole = {product_of(job.batch), x[x.size() - 2], y[y.size() - 2]};
}

void settle_devices(Job& job, const DistanceOptions& options) {
  const Device x = job.x.device;
  const Device y = job.y.device;
  if (!x.is_cpu() && !y.is_cpu() && x != y) {
    fail(job.name(), "the inputs are on two devices, {} and {}", to_string(x), to_string(y));
  }
  const Device inputs = x.is_cpu() ? y : x;
  job.has_out = options.out.defined();
  job.result_device = job.has_out ? options.out.device() : inputs;
  job.device = options.device.value_or(inputs.is_cpu() ? job.result_device : inputs);
  if (job.delivery == Delivery::sink || job.delivery == Delivery::sequential_sink) {
    job.result_device = Device::cpu();
  }
  // A whole result can be copied to any device, but tiles are handed over where they are staged.
  if (job.delivery == Delivery::tiles && !job.result_device.is_cpu() &&
      job.result_device != job.device) {
    fail(job.name(), "the inputs are on {} but the tiles are computed on {}; move them first",
         to_string(job.result_device), to_string(job.device));
  }
  if (find_backend(job.device.type) == nullptr) {
    fail<DeviceError>(job.name(), "this build of Gunwale has no {} back end",
                      to_string(job.device.type));
  }
  job.context = options.context;
  job.context.limits.memory =
      std::min(options.context.limits.memory, options.memory.value_or(kUnlimited));
  require_valid_context(job.name(), job.device, job.context);
}

void settle_dtypes(Job& job, const DistanceOptions& options) {
  for (const Dtype dtype : {job.x.dtype, job.y.dtype}) {
    require_support(job.name(), to_string(options.metric), dtype, job.device);
  }
  const Dtype x = distance_dtype(job.x.dtype);
  const Dtype y = distance_dtype(job.y.dtype);
  const Dtype natural = x == y ? x : precision_of(x, y);
  job.result_dtype = options.dtype.value_or(job.has_out ? options.out.dtype() : natural);
  if (!is_floating(job.result_dtype)) {
    fail(job.name(), "distances are float16, bfloat16, float32 or float64, not {}",
         to_string(job.result_dtype));
  }
  job.problem.precision = precision_of(natural, job.result_dtype);
  require_support(job.name(), to_string(options.metric), job.problem.precision, job.device);
}

void check_out(const Job& job, const Tensor& out) {
  if (is_search(job.op) || job.delivery != Delivery::array) {
    fail(job.name(), "out is only for a cdist or pdist that returns an array");
  }
  if (out.shape() != job.result_shape() || out.dtype() != job.result_dtype) {
    fail(job.name(), "out must be {} of {}, got {} of {}", to_string(job.result_shape()),
         to_string(job.result_dtype), to_string(out.shape()), to_string(out.dtype()));
  }
  if (out.is_neg()) fail(job.name(), "out cannot be a negated view");
  if (may_overlap_itself(out)) {
    fail(job.name(), "elements of out share memory (strides {})", to_string(out.strides()));
  }
}

void settle_search(Job& job, const DistanceOptions& options) {
  const std::string_view op = job.name();
  const Exclusions& exclude = options.exclude;
  if (exclude.offsets.defined() || exclude.indices.defined()) {
    if (!is_search(job.op)) fail(op, "exclude is only for knn, radius_neighbors and rank");
    if (exclude.offsets.shape() != Shape{add_sizes(job.rows(), 1)} || exclude.indices.rank() != 1) {
      fail(op, "exclude needs {} offsets for {} queries and one axis of indices, got {} and {}",
           add_sizes(job.rows(), 1), job.rows(), to_string(exclude.offsets.shape()),
           to_string(exclude.indices.shape()));
    }
    job.excluded = exclude.indices.numel();
  }
  if ((options.max_pairs || options.each_pair_once) && job.op != Op::radius_neighbors) {
    fail(op, "max_pairs and each_pair_once are only for radius_neighbors");
  }
  job.max_pairs = options.max_pairs;
  if (const int64_t most = job.max_pairs.value_or(0); most < 0) {
    fail(op, "max_pairs cannot be negative, got {}", most);
  }
  if (options.each_pair_once && !job.self) fail(op, "each_pair_once is for a search with no base");
  if (job.self && is_search(job.op)) {
    job.self_rule = options.each_pair_once ? SelfRule::skip_up_to_same : SelfRule::skip_same;
  }
  if (job.k < 0) fail(op, "k cannot be negative, got {}", job.k);
  if (job.op != Op::knn) return;
  if (job.self && job.rows() > 0 && job.k >= job.rows()) {
    fail(op, "k is {} but each query has only {} other rows", job.k, job.rows() - 1);
  }
  if (!job.self && job.k > job.columns()) {
    fail(op, "k is {} but the base has only {} rows", job.k, job.columns());
  }
}

}  // namespace

Dtype precision_of(Dtype a, Dtype b) {
  const bool is_wide = distance_dtype(a) == Dtype::float64 || distance_dtype(b) == Dtype::float64;
  return is_wide ? Dtype::float64 : Dtype::float32;
}

std::string_view name_of(Op op) {
  static constexpr std::array kNames = {"cdist", "pdist", "knn", "radius_neighbors", "rank"};
  return kNames[static_cast<std::size_t>(op)];
}

Task Job::task() const {
  if (!is_search(op)) return Task::distances;
  if (op == Op::knn) return Task::nearest;
  return op == Op::rank ? Task::ranks : Task::within;
}

bool Job::has_no_pairs() const {
  return problem.whole.pairs() == 0 || product_of(result_shape()) == 0;
}

Shape Job::result_shape() const {
  if (op == Op::pdist) return {pair_count(rows())};
  if (op == Op::radius_neighbors) return {add_sizes(rows(), 1)};
  Shape shape = batch;
  shape.insert(shape.end(), {rows(), op == Op::cdist ? columns() : k});
  return shape;
}

Job describe(Op op, const PlanRequest& request, const DistanceOptions& options,
             bool splits_integers, const PreparedBase* prepared) {
  Job job;
  job.op = op;
  if (op == Op::cdist && !request.y) fail(job.name(), "y is missing; for one input use pdist");
  if (op == Op::pdist && request.y) fail(job.name(), "it takes one input; for two use cdist");
  if ((request.delivery == Delivery::tiles && op != Op::cdist) ||
      (request.delivery != Delivery::array && op == Op::rank)) {
    fail(job.name(), "its result cannot be delivered that way");
  }
  job.self = !request.y;
  job.x = request.x;
  job.y = request.y.value_or(request.x);
  job.k = op == Op::knn || op == Op::rank ? request.k : 0;
  job.delivery = request.delivery;
  job.problem.search = is_search(op);
  settle_shapes(job);
  settle_devices(job, options);
  settle_dtypes(job, options);
  if (job.has_out) check_out(job, options.out);
  settle_search(job, options);

  Numbers numbers = Numbers::real;
  if (is_complex(job.x.dtype) || is_complex(job.y.dtype)) numbers = Numbers::complex;
  if (splits_integers) {
    if (numbers == Numbers::complex) {
      fail<Unsupported>(job.name(), "complex rows cannot be compared with integers beyond 2^53");
    }
    numbers = Numbers::split_integers;
    for (Operand* operand : {&job.x, &job.y}) {
      if (operand->dtype == Dtype::int64)
        *operand = {operand->shape, Dtype::complex128, operand->device, true};
    }
  }
  if (prepared != nullptr) {
    job.metric = prepared->metric;
    job.problem.precision = prepared->problem.precision;
  } else {
    job.metric = specify_metric(job.name(), options, job.features, numbers);
  }
  job.problem.is_resident = is_resident(job.x, job.device) && is_resident(job.y, job.device);
  job.problem.recipe = job.metric.recipe;
  job.problem.width = multiply_sizes(job.features, job.metric.recipe.complex ? 2 : 1);
  // Beyond this, positions and byte counts inside a tile could pass 64 bits.
  constexpr int64_t kLongestAxis = int64_t{1} << 48;
  if (std::max({job.rows(), job.columns(), job.problem.width}) > kLongestAxis) {
    fail(job.name(), "rows and features are limited to 2^48 each, got {} and {}",
         to_string(job.x.shape), to_string(job.y.shape));
  }
  return job;
}

bool needs_splitting(const Rows& rows, const DistanceOptions& options) {
  return needs_every_digit(options.metric) && has_wide_integers(rows, options.context);
}

Job describe(Op op, const Rows& x, const Rows& y, int64_t k, Delivery delivery,
             const DistanceOptions& options) {
  if (!x.defined()) fail(name_of(op), "the first input is undefined");
  PlanRequest request{Operand::of(x), std::nullopt, k, delivery};
  if (y.defined()) request.y = Operand::of(y);
  Job job = describe(op, request, options);
  if (needs_splitting(x, options) || needs_splitting(y, options)) {
    job = describe(op, request, options, true);
  }
  if (may_overlap(options.out, x.tensor()) || may_overlap(options.out, y.tensor())) {
    fail(job.name(), "out shares memory with an input");
  }
  return job;
}

}  // namespace gunwale::detail
