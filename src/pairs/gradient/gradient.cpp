#include "gunwale/gradient.hpp"

#include "core/fail.hpp"
#include "gunwale/distance.hpp"
#include "op_table/rows.hpp"
#include "pairs/engine/batch_layout.hpp"
#include "pairs/engine/schedule.hpp"
#include "pairs/gradient/input.hpp"
#include "pairs/reducers/reducers.hpp"
#include "plan/tiling.hpp"

namespace gunwale {
namespace {

using namespace detail;

struct Buffers {
  Buffers(Workspace& workspace, const Job& job, const GradientKernels& kernels, const Tensor& first,
          const Tensor& second, Needs needs)
      : x(workspace, job, kernels, first, needs.x) {
    if (second.defined()) y.emplace(workspace, job, kernels, second, needs.y);
    scratch = workspace.take(
        job.problem.working_dtype(),
        {std::max(x.scratch_elements(kernels), y ? y->scratch_elements(kernels) : 0)});
  }

  GradientInput x;
  std::optional<GradientInput> y;
  Tensor scratch;
};

/// Calls `run` with the pass of each run of batch elements. Its pairs are `own` against `other`.
void for_each_pass(Call& call, const Job& job, const GradientPass& whole, const GradientInput& own,
                   const GradientInput& other,
                   const std::function<void(const GradientPass&)>& run) {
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
  if (options.weights.defined() || options.period.defined() || options.out.defined())
    fail(op, "it takes no weights, no period and no out");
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
    const auto gradient = [&](GradientInput& own, const GradientInput& other) {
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
