#include "gunwale/gradient.hpp"

#include "core/fail.hpp"
#include "gunwale/distance.hpp"
#include "op_table/rows.hpp"
#include "pairs/engine/batch_layout.hpp"
#include "pairs/engine/schedule.hpp"
#include "pairs/gradient/kernels.hpp"
#include "pairs/reducers/reducers.hpp"
#include "plan/tiling.hpp"

namespace gunwale {
namespace {

using namespace detail;

/// Cosine is half the squared distance of unit rows.
GradientPass pass_for(const MetricSpec& metric) {
  const MetricRecipe& recipe = metric.recipe;
  GradientPass pass;
  pass.slope = metric.slope.value_or(Slope::squares);
  pass.p = recipe.p;
  pass.pairs = recipe.takes_pairs();
  if (pass.slope == Slope::squares) pass.factor = 2 / recipe.divisor;
  return pass;
}

/// One input in the working type, with its padded rows and the sums of its gradient. Rows that need
/// no change are read where they are, and their sums are the result.
class Input {
 public:
  Input(Workspace& workspace, const Job& job, const GradientKernels& kernels, const Tensor& given,
        bool needed)
      : given_(given),
        complex_(job.metric.recipe.complex),
        count_(product_of(Shape(given.shape().begin(), given.shape().end() - 1))),
        pitch_(round_up(job.problem.pitch(), kernels.pack())) {
    const Dtype working = job.problem.working_dtype();
    const bool angular = job.metric.recipe.is_angular();
    const auto address = reinterpret_cast<std::uintptr_t>(given.raw_data());
    as_given_ = given.dtype() == working && !complex_ && !angular && given.size(-1) == pitch_ &&
                given.is_contiguous() && !given.is_neg() &&
                address % (kernels.pack() * item_size(working)) == 0;
    rows_ = as_given_ ? given : workspace.take(working, {count_, pitch_});
    if (needed && !as_given_) sums_ = workspace.take(working, {count_, pitch_});
    if (needed) flags_ = workspace.take(Dtype::boolean, {count_});
    if (angular) lengths_ = workspace.take(Dtype::float64, {count_});
  }

  [[nodiscard]] int64_t scratch_elements(const GradientKernels& kernels) const {
    return kernels.scratch_elements(count_, pitch_);
  }
  [[nodiscard]] Tensor rows() const { return padded(rows_); }
  [[nodiscard]] Tensor sums() const { return padded(sums_); }
  [[nodiscard]] SpoiledRows spoiled() const { return {sums_.view({count_, pitch_}), flags_}; }

  void load(Call& call, const GradientKernels& kernels) const {
    if (as_given_) return;
    call.queue().clear(rows_);
    features_of(rows_).copy_from(given_, call.context());
    if (lengths_.defined()) kernels.normalize(call, rows_.view({count_, pitch_}), lengths_);
  }

  void start_sums(Call& call) {
    if (as_given_) sums_ = call.allocate(given_.shape(), given_.dtype(), call.device());
    if (sums_.numel() > 0) call.queue().clear(sums_);
  }

  Tensor gradient(Call& call, const GradientKernels& kernels) const {
    if (as_given_) return sums_;
    if (lengths_.defined()) kernels.project(call, sums_, rows_.view({count_, pitch_}), lengths_);
    Tensor result = call.allocate(given_.shape(), given_.dtype(), call.device());
    result.copy_from(features_of(sums_), call.context());
    return result;
  }

 private:
  [[nodiscard]] Tensor padded(const Tensor& buffer, bool as_complex = false) const {
    Shape shape = given_.shape();
    shape.back() = as_complex ? pitch_ / 2 : pitch_;
    if (!as_complex) return buffer.view(shape);
    return front_of(buffer, shape,
                    buffer.dtype() == Dtype::float32 ? Dtype::complex64 : Dtype::complex128);
  }
  [[nodiscard]] Tensor features_of(const Tensor& buffer) const {
    return padded(buffer, complex_).slice(-1, 0, given_.size(-1));
  }

  Tensor given_;
  bool complex_;
  bool as_given_;
  int64_t count_;
  int64_t pitch_;
  Tensor rows_;
  Tensor sums_;
  Tensor flags_;
  Tensor lengths_;
};

struct Buffers {
  Buffers(Workspace& workspace, const Job& job, const GradientKernels& kernels, const Tensor& first,
          const Tensor& second, Needs needs)
      : x(workspace, job, kernels, first, needs.x) {
    if (second.defined()) y.emplace(workspace, job, kernels, second, needs.y);
    scratch = workspace.take(
        job.problem.working_dtype(),
        {std::max(x.scratch_elements(kernels), y ? y->scratch_elements(kernels) : 0)});
  }

  Input x;
  std::optional<Input> y;
  Tensor scratch;
};

/// Calls `run` with the pass of each run of batch elements. Its pairs are `own` against `other`.
void for_each_pass(Call& call, const Job& job, const GradientPass& whole, const Input& own,
                   const Input& other, const std::function<void(const GradientPass&)>& run) {
  const BatchLayout batch(job.batch, {own.rows(), other.rows(), whole.upstream, whole.distances});
  for (int64_t element = 0; element < job.problem.whole.batch; element += batch.run()) {
    GradientPass pass = whole;
    pass.rows = batch.elements(0, own.rows(), element, batch.run());
    pass.sums = batch.elements(0, own.sums(), element, batch.run());
    pass.others = batch.elements(1, other.rows(), element, batch.run());
    if (!job.self) {
      pass.upstream = batch.elements(2, whole.upstream, element, batch.run());
      pass.distances = batch.elements(3, whole.distances, element, batch.run());
    }
    run(pass);
    call.poll();
  }
}

Job describe_backward(std::string_view op, const Tensor& upstream, const Tensor& x, const Tensor& y,
                      const Tensor& distances, const DistanceOptions& options) {
  for (const Tensor& rows : {x, y.defined() ? y : x}) {
    require_support(op, to_string(options.metric), rows.dtype(), rows.device());
  }
  if (options.weights.defined() || options.out.defined())
    fail(op, "it takes no weights and no out");
  Job job = describe(y.defined() ? kCdist : kPdist, {x, y}, Delivery::array, options);
  for (const auto& [name, values] :
       {std::pair{"the upstream gradient", &upstream}, std::pair{"the distances", &distances}}) {
    if (values->shape() != matrix_shape(job) || !is_floating(values->dtype())) {
      fail(op, "{} must be {} of a floating type, got {} of {}", name, to_string(matrix_shape(job)),
           to_string(values->shape()), to_string(values->dtype()));
    }
  }
  for (const Device device : {upstream.device(), distances.device(), job.x.device, job.y.device}) {
    if (device != job.device) {
      fail(op, "every tensor must be on {}, but one is on {}", to_string(job.device),
           to_string(device));
    }
  }
  return job;
}

/// For pdist, `y` is undefined.
CdistGradients backward(std::string_view op, const Tensor& upstream, const Tensor& x,
                        const Tensor& y, const Tensor& distances, Needs needs,
                        const DistanceOptions& options) {
  const Job job = describe_backward(op, upstream, x, y, distances, options);
  Call call(op, job.device, job.context);
  const GradientKernels& kernels = *backend_of(job.device).kernels.gradients;
  GradientPass pass = pass_for(job.metric);
  const Dtype working = job.problem.working_dtype();
  const bool measures_again = reads_distances(pass.slope) && distances.dtype() != working;
  Workspace measuring(job.device, call.threads());
  if (measures_again) measuring.take(working, {distances.numel()});
  const Buffers measured(measuring, job, kernels, x, y, needs);
  if (limit_passed(measuring.footprint(), job.context.limits) != Limit::none) {
    refuse_scratch(
        op, job.device, measuring.footprint(), job.context.limits,
        measures_again ? "copies of the inputs, and unrounded distances" : "copies of the inputs");
  }

  return call.run([&] {
    call.poll();
    pass.upstream = upstream;
    pass.distances = distances;
    if (measures_again) {
      DistanceOptions again = options;
      again.dtype = working;
      if (job.context.limits.memory != kUnlimited)
        again.memory = job.context.limits.memory - distances.numel() * item_size(working);
      again.context.progress = nullptr;
      pass.distances = y.defined() ? cdist(x, y, again) : pdist(x, again);
    }

    Workspace workspace(call);
    Buffers buffers(workspace, job, kernels, x, y, needs);
    buffers.x.load(call, kernels);
    if (buffers.y) buffers.y->load(call, kernels);
    // With p = 0, minkowski counts mismatches and has no slope.
    const bool has_slope = upstream.numel() > 0 && job.metric.slope;
    const auto gradient = [&](Input& own, const Input& other) {
      own.start_sums(call);
      if (!has_slope) return own.gradient(call, kernels);
      for_each_pass(call, job, pass, own, other,
                    [&](const GradientPass& part) { kernels.add(call, part, buffers.scratch); });
      const SpoiledRows spoiled = own.spoiled();
      kernels.find_spoiled(call, spoiled);
      for_each_pass(call, job, pass, own, other,
                    [&](const GradientPass& part) { kernels.repair(call, part, spoiled); });
      return own.gradient(call, kernels);
    };
    CdistGradients result;
    if (needs.x) result.x = gradient(buffers.x, buffers.y ? *buffers.y : buffers.x);
    if (needs.y && buffers.y) {
      pass.upstream = pass.upstream.transpose(-1, -2);
      pass.distances = pass.distances.transpose(-1, -2);
      result.y = gradient(*buffers.y, buffers.x);
    }
    call.finish();
    return result;
  });
}

}  // namespace

CdistGradients cdist_backward(const Tensor& upstream, const Tensor& x, const Tensor& y,
                              const Tensor& distances, Needs needs,
                              const DistanceOptions& options) {
  if (!y.defined()) fail("cdist_backward", "y is missing; for one input use pdist_backward");
  return backward("cdist_backward", upstream, x, y, distances, needs, options);
}

Tensor pdist_backward(const Tensor& upstream, const Tensor& x, const Tensor& distances,
                      const DistanceOptions& options) {
  return backward("pdist_backward", upstream, x, {}, distances, {}, options).x;
}

void detail::declare_gradients(std::vector<OpSupport>& table) {
  for (const char* op : {"cdist_backward", "pdist_backward"}) {
    for (const Metric metric : all_metrics()) {
      const MetricRow row = row_of(metric);
      const auto takes = [](Dtype dtype) { return is_floating(real_dtype(dtype)); };
      if (row.slope) add_rows(table, op, row.name, takes, {row.recipe, *row.slope});
    }
  }
}

}  // namespace gunwale
