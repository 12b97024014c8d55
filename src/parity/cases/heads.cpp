// Cases for token scores, distillation and the contrastive loss, in each of their passes.
#include "parity/cases/layers.hpp"
#include "parity/head_reference.hpp"

namespace gunwale::parity {
namespace {

constexpr const char* kInvalid = "InvalidArgument";

TokenOptions token_options(const Invocation& call) {
  TokenOptions options{.ignore_index = call.integer("ignore_index", -100),
                       .temperature = call.real("temperature", 1),
                       .logit_scale = call.real("logit_scale", 1),
                       .context = call.context};
  if (call.find("softcap") != nullptr) options.softcap = call.real("softcap");
  return options;
}

DivergenceOptions divergence_options(const Invocation& call) {
  const Argument* reduction = call.find("reduction");
  return {.beta = call.real("beta"),
          .temperature = call.real("temperature", 1),
          .mask = call.tensor("mask"),
          .reduction = parse_reduction(reduction != nullptr ? reduction->text : "mean"),
          .context = call.context};
}

ContrastOptions contrast_options(const Invocation& call) {
  return {.logit_scale = call.real("logit_scale", 1),
          .symmetric = call.find("one_way") == nullptr,
          .context = call.context};
}

LinearLogits teacher_of(const Invocation& call) {
  return {call.tensor("teacher_input"), call.tensor("teacher_weight")};
}

class Heads {
 public:
  explicit Heads(Cell& cell)
      : cell_(cell),
        is_tokens_(cell.op.starts_with("token")),
        is_contrast_(cell.op.starts_with("contrastive")),
        is_backward_(cell.op.ends_with("backward")),
        is_both_(cell.op.ends_with("gradients")) {}

  void write() {
    const Arguments sample = call(5, 37, {});
    if (!is_floating(cell_.dtype)) {
      cell_.add("sample", sample, {});
      return;
    }
    cell_.add_in_every_layout("sample", sample, answer(sample));
    add("one-class", call(1, 1, {}));
    // A fused product has tiles of 128 x 256.
    if (cell_.dtype == Dtype::bfloat16 || cell_.large) add("several-tiles", call(131, 259, {}));
    if (is_tokens_) {
      add("ignored", call(5, 2, {{"ignore_index", 1}}));
      add("capped-scaled-warm",
          call(5, 37, {{"softcap", 1.5}, {"logit_scale", 0.5}, {"temperature", 0.7}}));
      add("no-rows", call(0, 3, {}));
      Arguments bad = call(2, 3, {});
      std::ranges::find(bad, "target", &Argument::name)->arrays = {
          Array(Dtype::int64, {2}, {0, 3})};
      cell_.add_error("target=3", bad, "OutOfRange", "target 3 in row 1");
    } else if (is_contrast_) {
      add("square-and-sharp", call(9, 9, {{"logit_scale", 4.0}}));
      add("one-way", call(5, 37, {{"one_way", true}, {"logit_scale", 0.5}}));
      cell_.add_error("too-few-rows", call(3, 2, {}), kInvalid, "a row for each");
      cell_.add_error("negative-scale", call(2, 2, {{"logit_scale", -1.0}}), kInvalid,
                      "logit_scale");
    } else {
      const Argument mask{"mask", Array(Dtype::boolean, {5}, {1, 0, 1, 1, 0})};
      add("reverse", call(5, 37, {{"beta", 1.0}, mask}));
      add("mixed-and-warm",
          call(5, 37, {{"beta", 0.3}, {"temperature", 2.0}, {"reduction", "sum"}}));
      if (!is_both_) add("each-row", call(5, 37, {{"reduction", "none"}, mask}));
      cell_.add_error("beta-above-1", call(2, 3, {{"beta", 1.5}}), kInvalid, "beta");
    }
    if (!is_contrast_)
      cell_.add_error("cold", call(2, 3, {{"temperature", 0.0}}), kInvalid, "temperature");
  }

 private:
  [[nodiscard]] Dtype wide() const {
    return cell_.dtype == Dtype::float64 ? Dtype::float64 : Dtype::float32;
  }

  [[nodiscard]] Shape value_shape(const Arguments& arguments) const {
    const int64_t rows = arguments[0].arrays[0].shape[0];
    if (is_tokens_) return {rows, 3};
    return std::ranges::count(arguments, "none", &Argument::text) > 0 ? Shape{rows} : Shape{};
  }

  /// Random inputs for logits of this shape.
  Arguments call(int64_t rows, int64_t classes, const Arguments& options) {
    const auto weight = [&](int64_t features) {
      return cell_.random({classes, features}, cell_.dtype, -0.5, 0.5);
    };
    Arguments arguments{{"input", cell_.random({rows, 8})}, {"linear_weight", weight(8)}};
    if (!is_contrast_) arguments.emplace_back("bias", cell_.random({classes}));
    if (is_tokens_) {
      arguments.emplace_back("target", cell_.random({rows}, Dtype::int64, 0, Real(classes - 1)));
    } else if (!is_contrast_) {
      arguments.emplace_back("teacher_input", cell_.random({rows, 5}));
      arguments.emplace_back("teacher_weight", weight(5));
    }
    arguments.insert(arguments.end(), options.begin(), options.end());
    if (is_backward_)
      arguments.emplace_back("upstream", cell_.random(value_shape(arguments), wide()));
    return arguments;
  }

  [[nodiscard]] std::vector<Expected> answer(const Arguments& arguments) const {
    const Invocation host = on_host(cell_, arguments);
    const LinearLogits logits = linear_logits(host);
    const Tensor upstream = host.tensor("upstream");
    LinearLossValues values;
    if (is_tokens_) {
      values = token_scores(logits, host.tensor("target"), upstream, token_options(host));
    } else if (is_contrast_) {
      values = contrastive_loss(logits.hidden, logits.weight, upstream, contrast_options(host));
    } else {
      values = linear_kl_div(logits, teacher_of(host), upstream, divergence_options(host));
    }
    std::vector<Expected> outputs;
    if (!is_backward_) outputs.push_back(expected(values.loss, wide(), value_shape(arguments)));
    if (!is_backward_ && !is_both_) return outputs;
    const Dtype dtype = is_both_ ? wide() : cell_.dtype;
    outputs.push_back(expected(values.hidden, dtype, logits.hidden.shape()));
    outputs.push_back(expected(values.weight, dtype, logits.weight.shape()));
    outputs.push_back(is_contrast_ ? expected(values.bias, wide(), {})
                                   : expected(values.bias, dtype, logits.bias.shape()));
    return outputs;
  }

  void add(const std::string& label, const Arguments& arguments) {
    cell_.add(label, arguments, answer(arguments));
  }

  Cell& cell_;
  bool is_tokens_;
  bool is_contrast_;
  bool is_backward_;
  bool is_both_;
};

std::vector<Tensor> listed(const LinearGradients& found) {
  return {found.hidden, found.weight, found.bias};
}

std::vector<Tensor> invoke(const Invocation& call) {
  const LinearLogits logits = linear_logits(call);
  const Tensor upstream = call.tensor("upstream");
  // In an unsupported dtype it is the backward call itself that must refuse.
  const bool runs_forward = !upstream.defined() || is_floating(logits.hidden.dtype());
  if (call.op.starts_with("token")) {
    const Tensor target = call.tensor("target");
    const TokenScores found =
        runs_forward ? gunwale::token_scores(logits, target, token_options(call)) : TokenScores{};
    if (!upstream.defined()) return {found.values};
    return listed(
        token_scores_backward(upstream, logits, target, found.state, {}, token_options(call)));
  }
  if (call.op.starts_with("contrastive")) {
    const ContrastOptions options = contrast_options(call);
    const Loss loss =
        runs_forward ? gunwale::contrastive_loss(logits.hidden, logits.weight, options) : Loss{};
    if (!upstream.defined()) return {loss.value};
    const ContrastGradients found =
        contrastive_loss_backward(upstream, logits.hidden, logits.weight, loss.state, {}, options);
    return {found.a, found.b, found.logit_scale};
  }
  const DivergenceOptions options = divergence_options(call);
  if (call.op.ends_with("gradients")) {
    const auto [value, found] = linear_kl_div_with_gradients(logits, teacher_of(call), {}, options);
    return {value, found.hidden, found.weight, found.bias};
  }
  const Loss loss =
      runs_forward ? gunwale::linear_kl_div(logits, teacher_of(call), options) : Loss{};
  if (!upstream.defined()) return {loss.value};
  return listed(
      linear_kl_div_backward(upstream, logits, teacher_of(call), loss.state, {}, options));
}

}  // namespace

void declare_head_cases(Catalog& catalog) {
  const Family heads{[](Cell& cell) { Heads(cell).write(); }, invoke};
  for (const std::string op : {"token_scores", "linear_kl_div", "contrastive_loss"})
    catalog[op] = catalog[op + "_backward"] = heads;
  catalog["linear_kl_div_with_gradients"] = heads;
}

}  // namespace gunwale::parity
