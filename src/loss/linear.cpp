// Checks and schedules the cross-entropy of logits that are a product.
#include "array/array_call.hpp"
#include "core/fail.hpp"
#include "loss/linear_run.hpp"
#include "loss/schedule.hpp"

namespace gunwale {
namespace {

using namespace detail;

std::string_view name_of(LinearPass pass) {
  if (pass == LinearPass::forward) return "linear_cross_entropy";
  return pass == LinearPass::backward ? "linear_cross_entropy_backward"
                                      : "linear_cross_entropy_with_gradients";
}

LinearJob describe_linear(LinearPass pass, const LinearLogits& logits, const Tensor& target,
                          LinearNeeds needs, const LossOptions& options) {
  const std::string_view op = name_of(pass);
  const auto& [hidden, weight, bias] = logits;
  require_defined(op, "hidden", hidden);
  require_on(op, hidden.device(), "the weight", weight);
  if (hidden.rank() == 0 || weight.rank() != 2 || hidden.size(-1) != weight.size(1)) {
    fail(op, "hidden must be (..., features) and the weight classes x features, got {} and {}",
         to_string(hidden.shape()), to_string(weight.shape()));
  }
  Shape shape = hidden.shape();
  shape.back() = weight.size(0);
  LinearJob job{describe_loss(op, {shape, hidden.rank() - 1, hidden.dtype(), hidden.device()},
                              target, options),
                logits, pass, needs};
  if (weight.dtype() != hidden.dtype()) {
    fail(op, "hidden is {} but the weight is {}", to_string(hidden.dtype()),
         to_string(weight.dtype()));
  }
  if (bias.defined()) {
    require_on(op, hidden.device(), "the bias", bias);
    if (bias.shape() != Shape{weight.size(0)} || !is_floating(bias.dtype())) {
      fail(op, "the bias must be {} floating numbers, got {} of {}", weight.size(0),
           to_string(bias.shape()), to_string(bias.dtype()));
    }
  }
  if (options.overwrite) fail(op, "it cannot overwrite its input");
  if (pass == LinearPass::both && !job.loss.is_reduced()) {
    fail(op, "it needs a sum or a mean; for a loss of each row use linear_cross_entropy_backward");
  }
  job.needs.bias = needs.bias && bias.defined();
  // The logits are themselves rounded sums, so wider scores would gain nothing.
  job.loss.working = job.wide();
  return job;
}

std::vector<LossResult> results_of(const LinearJob& job) {
  std::vector<LossResult> results = forward_results(job.loss);
  if (job.pass == LinearPass::forward) return results;
  results.resize(job.pass == LinearPass::both ? 1 : 0);
  const auto add = [&](bool needed, const Tensor& input, bool follows_rows) {
    if (needed) results.push_back({input.shape(), job.gradient_dtype(input), follows_rows});
  };
  add(job.needs.hidden, job.logits.hidden, true);
  add(job.needs.weight, job.logits.weight, false);
  add(job.needs.bias, job.logits.bias, false);
  return results;
}

/// Also settles `job.sweeps_twice`. The problem refers to the job.
LossProblem problem_of(LinearJob& job) {
  const LossJob& loss = job.loss;
  TilingProblem tiling;
  tiling.whole = {1, std::max<int64_t>(1, loss.rows), std::max<int64_t>(1, loss.rule.classes)};
  tiling.fixed_columns = job.pass == LinearPass::both;
  tiling.cost = [&job, threads = threads_for(loss.context)](TileShape tile) {
    Workspace measuring(job.loss.device, threads);
    const LinearRun run(measuring, job, tile);
    return measuring.footprint();
  };

  if (job.pass == LinearPass::backward && job.needs.hidden &&
      (job.needs.weight || job.needs.bias) && job.logits.hidden.dtype() != job.wide()) {
    // The open sums must leave a quarter of each limit to the tiles.
    Limits room = loss.context.limits;
    for (int64_t* limit : {&room.memory, &room.available}) *limit -= *limit / 4;
    job.sweeps_twice = limit_passed(tiling.cost(tiling.smallest()), room) != Limit::none;
  }
  // Each tile of rows reads the whole weight, which takes about as long as this many rows'
  // products.
  const bool on_cpu = loss.device.is_cpu();
  const int64_t fixed = tiling.cost(tiling.smallest()).device_bytes;
  tiling.preference = {.row_step = on_cpu ? 192 : 512,
                       .column_step = 256,
                       .scratch = add_sizes(multiply_sizes(fixed, 2), on_cpu ? 64 * kMiB : kGiB)};
  const Tensor& hidden = job.logits.hidden;
  return {tiling, results_of(job), hidden.rank() > 1 ? hidden.size(0) : 1};
}

struct LinearResults {
  Loss loss;
  LinearGradients gradients;
};

LinearResults compute(LinearJob job) {
  const LossJob& loss = job.loss;
  Call call(loss.op, loss.device, loss.context);
  const TileShape tile = schedule_loss(loss, problem_of(job));
  return call.run([&] {
    LinearResults results;
    if (job.pass != LinearPass::backward) {
      results.loss.value = call.allocate(loss.loss_shape(), loss.loss_dtype, loss.device);
    }
    if (job.pass == LinearPass::forward) {
      results.loss.state = call.allocate({loss.rows, 2}, loss.state_dtype, loss.device);
    }
    const auto gradient = [&](bool needed, const Tensor& input) {
      return needed ? call.allocate(input.shape(), job.gradient_dtype(input), loss.device)
                    : Tensor();
    };
    results.gradients = {gradient(job.needs.hidden, job.logits.hidden),
                         gradient(job.needs.weight, job.logits.weight),
                         gradient(job.needs.bias, job.logits.bias)};
    Workspace workspace(call);
    LinearRun(workspace, job, tile).run(call, results.loss, results.gradients);
    return results;
  });
}

constexpr LinearNeeds kNoGradients{false, false, false};

}  // namespace

Loss linear_cross_entropy(const LinearLogits& logits, const Tensor& target,
                          const LossOptions& options) {
  return compute(describe_linear(LinearPass::forward, logits, target, kNoGradients, options)).loss;
}

LinearGradients linear_cross_entropy_backward(const Tensor& upstream, const LinearLogits& logits,
                                              const Tensor& target, const Tensor& state,
                                              LinearNeeds needs, const LossOptions& options) {
  LinearJob job = describe_linear(LinearPass::backward, logits, target, needs, options);
  add_backward_inputs(job.loss, upstream, state);
  return compute(std::move(job)).gradients;
}

LossWithGradients linear_cross_entropy_with_gradients(const LinearLogits& logits,
                                                      const Tensor& target, LinearNeeds needs,
                                                      const LossOptions& options) {
  const LinearResults results =
      compute(describe_linear(LinearPass::both, logits, target, needs, options));
  return {results.loss.value, results.gradients};
}

Tensor scale_gradient(const Tensor& gradient, const Tensor& upstream, Dtype dtype,
                      const Context& context) {
  constexpr std::string_view kOp = "scale_gradient";
  require_defined(kOp, "the gradient", gradient);
  require_on(kOp, gradient.device(), "the upstream gradient", upstream);
  if (!is_floating(gradient.dtype()) || !is_floating(dtype) || upstream.rank() != 0 ||
      upstream.dtype() != gradient.dtype()) {
    fail(kOp,
         "it takes a floating gradient, a scalar of its dtype and a floating dtype, got {}, "
         "{} of {}, and {}",
         to_string(gradient.dtype()), to_string(upstream.shape()), to_string(upstream.dtype()),
         to_string(dtype));
  }
  require_input("mul", gradient);
  ArrayCall call(kOp, gradient.device(), context);
  Tensor result = call.result(gradient.shape(), dtype);
  call.map({MapOp::mul, work_dtype(gradient.dtype()), result, {gradient}, {upstream}});
  return result;
}

std::optional<Plan> detail::plan_linear_cross_entropy(std::string_view op,
                                                      const PlanRequest& request,
                                                      const LossOptions& options) {
  for (const LinearPass pass : {LinearPass::forward, LinearPass::backward, LinearPass::both}) {
    if (op != name_of(pass)) continue;
    if (!request.y) fail(op, "its plan takes the hidden rows and the weight");
    const Device device = request.x.device;
    const LinearLogits logits{phantom(request.x.shape, request.x.dtype, device),
                              phantom(request.y->shape, request.y->dtype, request.y->device)};
    Shape rows = request.x.shape;
    if (!rows.empty()) rows.pop_back();
    LinearJob job =
        describe_linear(pass, logits, phantom(rows, Dtype::int64, device),
                        pass == LinearPass::forward ? kNoGradients : LinearNeeds{}, options);
    if (pass == LinearPass::backward) {
      add_backward_inputs(job.loss, phantom(job.loss.loss_shape(), job.loss.loss_dtype, device),
                          phantom({job.loss.rows, 2}, job.wide(), device));
    }
    return plan_loss_problem(job.loss, problem_of(job), request.hypothetical);
  }
  return std::nullopt;
}

}  // namespace gunwale
