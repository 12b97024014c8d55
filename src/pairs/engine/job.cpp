#include "pairs/engine/job.hpp"

#include "core/fail.hpp"
#include "core/layout.hpp"
#include "gunwale/op_table.hpp"
#include "pairs/engine/row_set.hpp"
#include "pairs/metric/latitudes.hpp"
#include "pairs/metric/wide_integers.hpp"
#include "tree/choice.hpp"

namespace gunwale::detail {
namespace {

/// The floating type that distances between rows of `dtype` have by default.
Dtype distance_dtype(Dtype dtype) {
  if (is_floating(real_dtype(dtype))) return real_dtype(dtype);
  return item_size(dtype) <= 2 ? Dtype::float32 : Dtype::float64;
}

void refuse_unused(const PairOp& op, Delivery delivery, const DistanceOptions& options) {
  const Takes& takes = op.takes;
  if (delivery != Delivery::array && !(delivery == Delivery::tiles ? takes.tiles : takes.sinks)) {
    fail(op.name, "its result cannot be delivered that way");
  }
  if (options.out.defined() && (!takes.out || delivery != Delivery::array)) {
    fail(op.name, "it takes no out{}", takes.out ? " unless it returns an array" : "");
  }
  const Exclusions& exclude = options.exclude;
  if ((exclude.offsets.defined() || exclude.indices.defined()) && !takes.exclusions) {
    fail(op.name, "it takes no exclude, which is for searches");
  }
  if ((options.max_pairs || options.each_pair_once) && !takes.pair_options) {
    fail(op.name, "it takes no max_pairs or each_pair_once, which are for lists of pairs");
  }
  if (options.lengths.defined() && (!takes.lengths || delivery != Delivery::array)) {
    fail(op.name, "it takes no lengths, which are for batches of knn and ball_query");
  }
  if (takes.only_means && options.period.defined())
    fail<Unsupported>(op.name, "it takes no period, since a periodic box has no means");
  if (takes.only_trees && !takes.metric(options.metric)) {
    fail<Unsupported>(op.name, "it takes haversine and the Minkowski metrics, not {}",
                      to_string(options.metric));
  }
  if (takes.only_means && (!takes.metric(options.metric) || options.weights.defined())) {
    fail<Unsupported>(op.name,
                      "a mean is the best centre only under euclidean and cosine, with no weights "
                      "for the features; got {}{}",
                      to_string(options.metric), options.weights.defined() ? " with w" : "");
  }
  if (!takes.metric(options.metric)) {
    fail<Unsupported>(op.name, "it needs a distance, and {} is a similarity",
                      to_string(options.metric));
  }
}

void settle_shapes(Job& job) {
  const std::string_view op = job.name();
  const bool searches = job.op->takes.exclusions || job.op->takes.lengths;
  const char* x_name = searches ? "the queries" : "x";
  const char* y_name = searches ? "the base" : "y";
  const bool batches =
      job.op->takes.batches && job.delivery == Delivery::array && job.inputs.held == nullptr;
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
    fail(op, "{} {} {} features but {} has {}", x_name, searches ? "have" : "has", x.back(), y_name,
         y.back());
  }
  const Shape x_batch(x.begin(), x.end() - 2);
  const Shape y_batch(y.begin(), y.end() - 2);
  const auto batch = broadcast_shapes(x_batch, y_batch);
  if (!batch) {
    fail(op, "the batch axes of {} ({}) and {} ({}) do not broadcast", x_name, to_string(x_batch),
         y_name, to_string(y_batch));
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
    if (options.packed && dtype != Dtype::uint8) {
      fail(job.name(), "packed bits are rows of uint8, as numpy.packbits makes them; got {}",
           to_string(dtype));
    }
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

void settle_filter(Job& job, const DistanceOptions& options) {
  const Exclusions& exclude = job.exclude = options.exclude;
  if ((exclude.offsets.defined() || exclude.indices.defined()) &&
      (exclude.offsets.shape() != Shape{add_sizes(job.rows(), 1)} || exclude.indices.rank() != 1)) {
    fail(job.name(),
         "exclude needs {} offsets for {} queries and one axis of indices, got {} and {}",
         add_sizes(job.rows(), 1), job.rows(), to_string(exclude.offsets.shape()),
         to_string(exclude.indices.shape()));
  }
  job.lengths = options.lengths;
  if (exclude.offsets.defined() && (!job.batch.empty() || job.lengths.defined()))
    fail(job.name(), "exclude is for one set of queries, and not for a batch or with lengths");
  if (options.each_pair_once && !job.self) {
    fail(job.name(), "each_pair_once is for a search with no base");
  }
  if (job.self && job.problem.search) {
    job.self_rule = options.each_pair_once ? SelfRule::skip_up_to_same : SelfRule::skip_same;
  }
}

/// With `splits`, int64 rows pass through the host, and reach the kernels in two parts.
void settle_metric(Job& job, const DistanceOptions& options, bool splits, int64_t neighbors) {
  const bool has_complex = is_complex(job.x.dtype) || is_complex(job.y.dtype);
  if (splits && has_complex) {
    fail<Unsupported>(job.name(), "complex rows cannot be compared with integers beyond 2^53");
  }
  for (Operand* operand : {&job.x, &job.y}) {
    if (splits && operand->dtype == Dtype::int64) {
      *operand = {operand->shape, Dtype::complex128, Device::cpu(), true};
    }
  }
  const Numbers numbers = has_complex ? Numbers::complex : Numbers::real;
  job.metric =
      specify_metric(job.name(), options, job.features, splits ? Numbers::split_integers : numbers);
  job.problem.is_resident = is_resident(job.x, job.device) && is_resident(job.y, job.device);
  job.problem.recipe = job.metric.recipe;
  job.problem.width = multiply_sizes(job.features, job.metric.recipe.complex ? 2 : 1);
  if (options.metric == Metric::haversine) job.problem.width = 3;
  if (options.period.defined() && !supports(job.device.type, job.metric.recipe, Dtype::float32)) {
    fail<Unsupported>(job.name(), "a period needs float64, which {} lacks", to_string(job.device));
  }
  // Beyond this, positions and byte counts inside a tile could pass 64 bits.
  constexpr int64_t kLongestAxis = int64_t{1} << 48;
  if (std::max({job.rows(), job.columns(), job.problem.width}) > kLongestAxis) {
    fail(job.name(), "rows and features are limited to 2^48 each, got {} and {}",
         to_string(job.x.shape), to_string(job.y.shape));
  }
  job.problem.by_tree = chooses_tree(job, options.algorithm, neighbors);
}

/// Rows that lie as one tensor are read as one. Otherwise they are gathered tile by tile, on the
/// device itself if all of them are there.
void settle_held(Job& job) {
  const std::shared_ptr<RowSet>& held = job.inputs.held;
  const Tensor whole = held->in_place(job.device, 0, held->rows());
  job.inputs.y = whole.defined() ? Rows(whole) : Rows(held);
  job.y.streamed = !whole.defined();
  if (held->is_on(job.device)) job.y.device = job.device;
  job.problem.precision = precision_of(job.x.dtype, held->kind().precision);
}

Job without_metric(const PairOp& op, const PlanRequest& request, const DistanceOptions& options,
                   const PairInputs& inputs = {}) {
  refuse_unused(op, request.delivery, options);
  Job job;
  job.inputs = inputs;
  job.op = &op;
  job.self = !request.y;
  job.x = request.x;
  job.y = request.y.value_or(request.x);
  job.delivery = request.delivery;
  job.problem.search = op.epilogue == Family::screen;
  settle_shapes(job);
  settle_devices(job, options);
  settle_dtypes(job, options);
  settle_filter(job, options);
  return job;
}

}  // namespace

Dtype precision_of(Dtype a, Dtype b) {
  const bool is_wide = distance_dtype(a) == Dtype::float64 || distance_dtype(b) == Dtype::float64;
  return is_wide ? Dtype::float64 : Dtype::float32;
}

Job describe(const PairOp& op, const PlanRequest& request, const DistanceOptions& options) {
  Job job = without_metric(op, request, options);
  settle_metric(job, options, false, op.takes.lengths ? request.k : 0);
  return job;
}

Job describe(const PairOp& op, const PairInputs& inputs, Delivery delivery,
             const DistanceOptions& options, int64_t neighbors) {
  const auto& [x, y, held] = inputs;
  if (!x.defined()) fail(op.name, "the first input is undefined");
  PlanRequest request{Operand::of(x), std::nullopt, 0, delivery};
  if (y.defined()) request.y = Operand::of(y);
  // A held base counts as on the host, so that results are made where the queries are.
  if (held != nullptr) request.y = Operand{{held->rows(), held->features()}, held->dtype()};
  Job job = without_metric(op, request, options, inputs);
  if (held != nullptr) settle_held(job);
  const bool splits =
      needs_every_digit(options.metric) &&
      ((held != nullptr ? held->kind().has_wide_integers : has_wide_integers(y, options.context)) ||
       has_wide_integers(x, options.context));
  settle_metric(job, options, splits, neighbors);
  if (options.metric == Metric::haversine) {
    for (const Rows& rows : {x, y}) require_latitudes(op.name, rows, job.context);
  }
  return job;
}

}  // namespace gunwale::detail
