// The native kernels of gunwale.torch's output layers.
#include "gil.hpp"
#include "gunwale/heads.hpp"
#include "torch_call.hpp"
#include "wanted.hpp"

namespace gunwale::python::kernels {
namespace {

/// A `HeadSettings`, of which each op reads its own fields.
struct Settings {
  Settings(const char* op, const Call& call, const nb::tuple& settings) {
    Fields fields(settings);
    tokens.ignore_index = fields.next<std::int64_t>();
    tokens.check = choice_of(op, parse_target_check, fields.next<std::string_view>());
    tokens.temperature = divergence.temperature = fields.next<double>();
    tokens.softcap = fields.next<std::optional<double>>();
    tokens.logit_scale = contrast.logit_scale = fields.next<double>();
    divergence.beta = fields.next<double>();
    divergence.reduction = choice_of(op, parse_reduction, fields.next<std::string_view>());
    contrast.symmetric = fields.next<bool>();
    tokens.context = divergence.context = contrast.context = call.context(fields.next());
  }

  TokenOptions tokens;
  DivergenceOptions divergence;
  ContrastOptions contrast;
};

nb::tuple give_gradients(Torch& torch, const LinearGradients& found) {
  return give_all(torch, found.hidden, found.weight, found.bias);
}

void bind_tokens(nb::class_<Torch>& type) {
  static constexpr const char* kOp = "token_scores";
  type.def(kOp, [](Torch& torch, Value hidden, Value weight, Maybe bias, Value target,
                   const nb::tuple& settings) {
    const Call call(torch, kOp, "hidden", hidden);
    const TokenScores found =
        without_gil(token_scores, call.layer(weight, bias), call.read("the target", target),
                    Settings(kOp, call, settings).tokens);
    return give_all(torch, found.values, found.is_top1, found.state);
  });
  type.def("token_scores_backward",
           [](Torch& torch, Value upstream, Value hidden, Value weight, Maybe bias, Value target,
              Value state, Wanted wanted, const nb::tuple& settings) {
             const Call call(torch, kOp, "hidden", hidden);
             return give_gradients(
                 torch, without_gil(token_scores_backward, call.read("upstream", upstream),
                                    call.layer(weight, bias), call.read("the target", target),
                                    call.read("state", state), needs_of(wanted),
                                    Settings(kOp, call, settings).tokens));
           });
}

struct Divergence {
  static constexpr const char* kOp = "linear_kl_div";

  Divergence(Torch& torch, Value hidden, Value weight, Maybe bias, Value teacher_hidden,
             Value teacher_weight, Maybe teacher_bias, Maybe mask, const nb::tuple& settings)
      : call(torch, kOp, "hidden", hidden),
        student(call.layer(weight, bias)),
        teacher{call.read("teacher_hidden", teacher_hidden),
                call.read("teacher_weight", teacher_weight),
                call.read("teacher_bias", teacher_bias)},
        options(Settings(kOp, call, settings).divergence) {
    options.mask = call.read("the mask", mask);
  }

  Call call;
  LinearLogits student;
  LinearLogits teacher;
  DivergenceOptions options;
};

/// `Inputs` are the seven tensors of a Divergence.
template <class... Inputs>
void bind_divergence(nb::class_<Torch>& type) {
  type.def(Divergence::kOp, [](Torch& torch, Inputs... inputs, const nb::tuple& settings) {
    const Divergence given(torch, inputs..., settings);
    const Loss loss = without_gil(linear_kl_div, given.student, given.teacher, given.options);
    return give_all(torch, loss.value, loss.state);
  });
  type.def("linear_kl_div_backward", [](Torch& torch, Value upstream, Inputs... inputs, Value state,
                                        Wanted wanted, const nb::tuple& settings) {
    const Divergence given(torch, inputs..., settings);
    return give_gradients(torch,
                          without_gil(linear_kl_div_backward, given.call.read("upstream", upstream),
                                      given.student, given.teacher, given.call.read("state", state),
                                      needs_of(wanted), given.options));
  });
  type.def("linear_kl_div_with_gradients",
           [](Torch& torch, Inputs... inputs, Wanted wanted, const nb::tuple& settings) {
             const Divergence given(torch, inputs..., settings);
             const auto [loss, found] = without_gil(linear_kl_div_with_gradients, given.student,
                                                    given.teacher, needs_of(wanted), given.options);
             return give_all(torch, loss, found.hidden, found.weight, found.bias);
           });
}

void bind_contrast(nb::class_<Torch>& type) {
  static constexpr const char* kOp = "contrastive_loss";
  // A scale that is a tensor takes the place of the settings' own.
  static constexpr auto options_of = [](const Call& call, Maybe scale, const nb::tuple& settings) {
    ContrastOptions options = Settings(kOp, call, settings).contrast;
    if (!scale) return options;
    options.logit_scale =
        nb::isinstance<Tensor>(*scale)
            ? without_gil([](const Tensor& one) { return one.to_vector<double>().at(0); },
                          nb::cast<const Tensor&>(*scale))
            : nb::cast<double>(scale->attr("item")());
    return options;
  };
  type.def(kOp, [](Torch& torch, Value a, Value b, Maybe scale, const nb::tuple& settings) {
    const Call call(torch, kOp, "a", a);
    const Loss loss = without_gil(contrastive_loss, call.first(), call.read("b", b),
                                  options_of(call, scale, settings));
    return give_all(torch, loss.value, loss.state);
  });
  type.def("contrastive_loss_backward", [](Torch& torch, Value upstream, Value a, Value b,
                                           Maybe scale, Value state, Wanted wanted,
                                           const nb::tuple& settings) {
    const Call call(torch, kOp, "a", a);
    const LinearNeeds needs = needs_of(wanted);
    const ContrastGradients found =
        without_gil(contrastive_loss_backward, call.read("upstream", upstream), call.first(),
                    call.read("b", b), call.read("state", state),
                    ContrastNeeds{needs.hidden, needs.weight}, options_of(call, scale, settings));
    return give_all(torch, found.a, found.b, found.logit_scale);
  });
}

}  // namespace

void bind_heads(nb::class_<Torch>& type) {
  bind_tokens(type);
  bind_divergence<Value, Value, Maybe, Value, Value, Maybe, Maybe>(type);
  bind_contrast(type);
}

}  // namespace gunwale::python::kernels
