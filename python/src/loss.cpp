// The losses. A `LossRule` holds their own options, and `Options` how the call runs.
#include "gunwale/loss.hpp"

#include "bindings.hpp"
#include "gil.hpp"
#include "wanted.hpp"

namespace gunwale::python {
namespace {

using Maybe = std::optional<Tensor>;

LossOptions joined(LossOptions rule, const DistanceOptions& run) {
  rule.dtype = run.dtype;
  rule.memory = run.memory;
  rule.context = run.context;
  return rule;
}

std::vector<Maybe> listed(const LinearGradients& gradients) {
  std::vector<Maybe> list;
  for (const Tensor& gradient : {gradients.hidden, gradients.weight, gradients.bias}) {
    list.push_back(gradient.defined() ? Maybe(gradient) : std::nullopt);
  }
  return list;
}

void bind_rule(nb::module_& module) {
  nb::class_<LossOptions>(module, "LossRule")
      .def("__init__",
           [](LossOptions* self, std::string_view op, std::int64_t ignore_index,
              std::string_view reduction, double label_smoothing, double logit_scale, double z_loss,
              std::string_view check) {
             new (self) LossOptions{.ignore_index = ignore_index,
                                    .reduction = choice_of(op, parse_reduction, reduction),
                                    .label_smoothing = label_smoothing,
                                    .logit_scale = logit_scale,
                                    .z_loss = z_loss,
                                    .check = choice_of(op, parse_target_check, check)};
           })
      .def_rw("weight", &LossOptions::weight)
      .def_rw("softcap", &LossOptions::softcap)
      .def_rw("overwrite", &LossOptions::overwrite);
}

void bind_linear(nb::module_& module) {
  nb::class_<LinearLogits>(module, "LinearLogits")
      .def("__init__",
           [](LinearLogits* self, const Tensor& hidden, const Tensor& weight) {
             new (self) LinearLogits{hidden, weight};
           })
      .def_rw("bias", &LinearLogits::bias);
  module.def(
      "linear_cross_entropy",
      [](const LinearLogits& logits, const Tensor& target, const LossOptions& rule,
         const DistanceOptions& run) {
        const Loss loss = linear_cross_entropy(logits, target, joined(rule, run));
        return std::pair(loss.value, loss.state);
      },
      WithoutGil());
  module.def(
      "linear_cross_entropy_backward",
      [](const Tensor& upstream, const LinearLogits& logits, const Tensor& target,
         const Tensor& state, Wanted wanted, const LossOptions& rule, const DistanceOptions& run) {
        return listed(linear_cross_entropy_backward(upstream, logits, target, state,
                                                    needs_of(wanted), joined(rule, run)));
      },
      WithoutGil());
  module.def(
      "linear_cross_entropy_with_gradients",
      [](const LinearLogits& logits, const Tensor& target, Wanted wanted, const LossOptions& rule,
         const DistanceOptions& run) {
        const LossWithGradients result = linear_cross_entropy_with_gradients(
            logits, target, needs_of(wanted), joined(rule, run));
        return std::pair(result.value, listed(result.gradients));
      },
      WithoutGil());
}

}  // namespace

void bind_loss(nb::module_& module) {
  bind_rule(module);
  bind_linear(module);
  module.def(
      "cross_entropy",
      [](const Tensor& logits, const Tensor& target, const LossOptions& rule,
         const DistanceOptions& run) {
        const Loss loss = cross_entropy(logits, target, joined(rule, run));
        return std::pair(loss.value, loss.state);
      },
      WithoutGil());
  module.def(
      "cross_entropy_backward",
      [](const Tensor& upstream, const Tensor& logits, const Tensor& target, const Tensor& state,
         const LossOptions& rule, const DistanceOptions& run) {
        return cross_entropy_backward(upstream, logits, target, state, joined(rule, run));
      },
      WithoutGil());
  module.def(
      "nll_loss",
      [](const Tensor& input, const Tensor& target, const LossOptions& rule,
         const DistanceOptions& run) { return nll_loss(input, target, joined(rule, run)); },
      WithoutGil());
  module.def(
      "nll_loss_backward",
      [](const Tensor& upstream, const Tensor& input, const Tensor& target, const LossOptions& rule,
         const DistanceOptions& run) {
        return nll_loss_backward(upstream, input, target, joined(rule, run));
      },
      WithoutGil());
  module.def(
      "softmax",
      [](const Tensor& x, int axis, bool logarithm, const DistanceOptions& run) {
        return (logarithm ? log_softmax : softmax)(x, axis, run.context);
      },
      WithoutGil());
  module.def(
      "softmax_backward",
      [](const Tensor& upstream, const Tensor& output, int axis, bool logarithm,
         const DistanceOptions& run) {
        return (logarithm ? log_softmax_backward : softmax_backward)(upstream, output, axis,
                                                                     run.context);
      },
      WithoutGil());
  module.def(
      "plan_loss",
      [](std::string_view op, const std::vector<Operand>& inputs, bool hypothetical,
         const DistanceOptions& run) {
        PlanRequest request{.x = inputs.at(0), .hypothetical = hypothetical};
        if (inputs.size() > 1) request.y = inputs[1];
        return plan_loss(op, request, joined({}, run));
      },
      WithoutGil());
}

}  // namespace gunwale::python
