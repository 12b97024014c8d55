// Checks and schedules the cross-entropy of logits that are a product.
#include "array/array_call.hpp"
#include "backends/shared/loss/head_steps.hpp"
#include "core/fail.hpp"
#include "loss/linear/job.hpp"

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
  LossJob loss = describe_loss(op, describe_layer(op, logits), target, options);
  if (options.overwrite) fail(op, "it cannot overwrite its input");
  return linear_job(Head::cross_entropy, pass, std::move(loss), logits, needs);
}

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
      upstream.dtype() != gradient.dtype() || item_size(gradient.dtype()) < 4) {
    fail(kOp,
         "it takes a float32 or float64 gradient, a scalar of its dtype and a floating dtype, got "
         "{}, "
         "{} of {}, and {}",
         to_string(gradient.dtype()), to_string(upstream.shape()), to_string(upstream.dtype()),
         to_string(dtype));
  }
  require_input("mul", gradient);
  ArrayCall call(kOp, gradient.device(), context);
  Tensor result = call.result(gradient.shape(), dtype);
  call.map({MapOp::mul, work_dtype(gradient.dtype()), result, {gradient}, {upstream}});
  const HeadKernels& heads = backend_of(gradient.device()).kernels.losses->heads();
  Call clearing(kOp, gradient.device(), context);
  clearing.run([&] {
    const loss::ClearUnless step{loss::WideArray::of(upstream), address_of<std::uint16_t>(result),
                                 result.nbytes() / 2};
    heads.run(clearing, {step}, ceil_div(step.count, step.kPiece), {step.kPiece});
  });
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
