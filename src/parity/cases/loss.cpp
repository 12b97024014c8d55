// Cases for the losses, softmax and their gradients.
#include "core/fail.hpp"
#include "parity/cases/layers.hpp"

namespace gunwale::parity {
namespace {

constexpr const char* kInvalid = "InvalidArgument";
/// PyTorch keeps log-probabilities, their sum and 1 - p in the tensor's own type.
constexpr int kTorchRoundings = 16;

LossOptions options_of(const Invocation& call) {
  const Argument* reduction = call.find("reduction");
  LossOptions options{.weight = call.tensor("weight"),
                      .ignore_index = call.integer("ignore_index", -100),
                      .reduction = parse_reduction(reduction != nullptr ? reduction->text : "mean"),
                      .label_smoothing = call.real("label_smoothing"),
                      .logit_scale = call.real("logit_scale", 1),
                      .z_loss = call.real("z_loss"),
                      .context = call.context};
  if (call.find("softcap") != nullptr) options.softcap = call.real("softcap");
  return options;
}

Real gradient_share(Dtype dtype) { return dtype == Dtype::float64 ? 1e-12L : 1e-5L; }

Array classes(Shape shape, std::vector<Number> values) {
  return {Dtype::int64, std::move(shape), std::move(values)};
}

/// Writes the cases of cross_entropy, nll_loss and linear_cross_entropy, in any of their passes.
class Losses {
 public:
  explicit Losses(Cell& cell)
      : cell_(cell),
        is_linear_(cell.op.starts_with("linear")),
        is_nll_(cell.op.starts_with("nll")),
        is_backward_(cell.op.ends_with("backward")),
        is_fused_(cell.op.ends_with("gradients")) {}

  void write() {
    const Array target = classes({5}, {0, 36, 7, 7, 20});
    const Arguments sample = call({5, 37}, target, {});
    if (!is_floating(cell_.dtype)) {
      cell_.add("sample", sample, {});
      return;
    }
    cell_.add_in_every_layout("sample", sample, answer(sample));
    const Argument weight{"weight", cell_.random({37}, cell_.dtype, 0.5, 2)};
    const Argument each{"reduction", is_fused_ ? "sum" : "none"};
    add("weighted-mean", call({5, 37}, target, {weight, {"ignore_index", 7}}));
    add("sum", call({5, 37}, target, {{"reduction", "sum"}}));
    add("each-row", call({5, 37}, target, {each, weight, {"ignore_index", 0}}));
    add("all-ignored", call({1, 3}, classes({1}, {-100}), {}));
    add("no-rows", call({0, 3}, classes({0}, {}), {{"reduction", "sum"}}));
    if (!is_linear_) {
      add("one-row", call({4}, classes({}, {2}), {}));
      add("images", call({2, 3, 1, 2}, classes({2, 1, 2}, {0, 2, 1, 2}), {each}));
    }
    if (!is_nll_) option_cases(target, weight);
    for (const int bad : {3, -1}) {
      cell_.add_error(detail::message("target={}", bad),
                      call({2, 3}, classes({2}, {0, Real(bad)}), {}), "OutOfRange",
                      detail::message("target {} in row 1", bad));
    }
    cell_.add_error("target-shape", call({2, 3}, target, {}), kInvalid, "need a target of 2");
    if (is_backward_ || is_fused_) finite_difference_case();
    if (cell_.large) large_cases();
    for (Case& test : cell_.cases) test.torch_roundings = kTorchRoundings;
  }

 private:
  /// Random inputs for logits of `shape`.
  Arguments call(const Shape& shape, const Array& target, const Arguments& options) {
    // Eight features of a half type suit the fused products.
    constexpr int64_t kFeatures = 8;
    Arguments arguments{{"input", cell_.random(is_linear_ ? Shape{shape[0], kFeatures} : shape)},
                        {"target", target}};
    if (is_linear_) {
      arguments.emplace_back("linear_weight",
                             cell_.random({shape[1], kFeatures}, cell_.dtype, -0.5, 0.5));
      arguments.emplace_back("bias", cell_.random({shape[1]}));
    }
    arguments.insert(arguments.end(), options.begin(), options.end());
    if (is_backward_) {
      const Dtype dtype = is_floating(cell_.dtype) ? cell_.dtype : Dtype::float32;
      arguments.emplace_back("upstream", cell_.random(loss_shape(arguments), dtype, 0.5, 2));
    }
    return arguments;
  }

  static Shape loss_shape(const Arguments& arguments) {
    const bool by_row = std::ranges::count(arguments, "none", &Argument::text) > 0;
    return by_row ? arguments[1].arrays[0].shape : Shape{};
  }

  [[nodiscard]] Dtype gradient_dtype() const {
    return is_fused_ && cell_.dtype != Dtype::float64 ? Dtype::float32 : cell_.dtype;
  }

  /// The loss, then the gradient by each differentiable input.
  [[nodiscard]] std::vector<Expected> reference(const Arguments& arguments) const {
    const Invocation host = on_host(cell_, arguments);
    const Tensor input = host.tensor("input");
    const Tensor target = host.tensor("target");
    const Tensor upstream = host.tensor("upstream");
    const Shape shape = loss_shape(arguments);
    if (!is_linear_) {
      const LossValues values = is_nll_ ? nll_loss(input, target, upstream, options_of(host))
                                        : cross_entropy(input, target, upstream, options_of(host));
      return {expected(values.loss, cell_.dtype, shape),
              expected(values.gradient, cell_.dtype, input.shape())};
    }
    const LinearLogits logits = linear_logits(host);
    const LinearLossValues values =
        linear_cross_entropy(logits, target, upstream, options_of(host));
    return {expected(values.loss, cell_.dtype, shape),
            expected(values.hidden, gradient_dtype(), input.shape()),
            expected(values.weight, gradient_dtype(), logits.weight.shape()),
            expected(values.bias, gradient_dtype(), logits.bias.shape())};
  }

  [[nodiscard]] std::vector<Expected> outputs_among(std::vector<Expected> all) const {
    if (is_backward_) all.erase(all.begin());
    return is_backward_ || is_fused_ ? all : std::vector{all[0]};
  }

  [[nodiscard]] std::vector<Expected> answer(const Arguments& arguments) const {
    return outputs_among(reference(arguments));
  }

  Case& add(const std::string& label, const Arguments& arguments) {
    return cell_.add(label, arguments, answer(arguments));
  }

  void option_cases(const Array& target, const Argument& weight) {
    add("smoothed", call({5, 37}, target, {weight, {"label_smoothing", 0.1}}));
    add("probabilities", call({5, 37}, cell_.random({5, 37}, cell_.dtype, 0, 0.05), {weight}));
    add("capped-scaled-z",
        call({5, 37}, target, {{"softcap", 1.5}, {"logit_scale", 0.5}, {"z_loss", 0.01}}))
        .ours_alone = true;
    cell_.add_error("smoothing-above-1", call({5, 37}, target, {{"label_smoothing", 1.5}}),
                    kInvalid, "label_smoothing");
    if (is_linear_) return;
    Arguments confident = call({1, 2}, classes({1}, {0}), {});
    confident[0].arrays = {cell_.array({1, 2}, {8, 0})};
    add("confident", confident).ours_alone = true;
    Arguments masked = call({2, 3}, classes({2}, {0, 2}), {});
    masked[0].arrays = {cell_.array({2, 3}, {1, -kInfinity, 0, 60000, -60000, 59968})};
    add("masked-and-extreme", masked);
  }

  void finite_difference_case() {
    Arguments options{{"weight", cell_.random({4}, cell_.dtype, 0.5, 2)}};
    if (!is_nll_) options.emplace_back("label_smoothing", 0.25);
    const Arguments arguments = call({3, 4}, classes({3}, {1, 3, 0}), options);
    const Array upstream = is_backward_ ? arguments.back().arrays[0] : Array(cell_.dtype, {}, {1});
    // The linear loss rounds the gradient by the logits to the inputs' type before it multiplies.
    const Real share = gradient_share(cell_.dtype) + (is_linear_ ? 8 * roundoff(cell_.dtype) : 0);
    std::vector<Expected> outputs{reference(arguments)[0]};
    for (const int input : {0, 2, 3}) {
      if (input > 0 && !is_linear_) break;
      const auto loss = [&](const Array& moved) {
        Arguments changed = arguments;
        changed[input].arrays = {moved.to(Dtype::float64)};
        return reference(changed)[0].values;
      };
      outputs.push_back(finite_differences(arguments[input].arrays[0], loss, upstream, share));
      outputs.back().values.dtype = gradient_dtype();
    }
    cell_.add("finite-differences", arguments, outputs_among(outputs));
  }

  void large_cases() {
    for (const int64_t size : {kLongSizes[1], kLongSizes[3]}) {
      add(detail::message("large-2x{}", size),
          call({2, size}, classes({2}, {0, Real(size - 1)}), {}));
      // PyTorch's sum of this many rows passes a half type's range.
      add(detail::message("large-{}x2", size),
          call({size, 2}, cell_.random({size}, Dtype::int64, 0, 1), {}))
          .ours_alone = item_size(cell_.dtype) == 2;
    }
    if (cell_.op != "cross_entropy" || cell_.dtype != Dtype::float16) return;
    constexpr int64_t kRows = 85901;
    Arguments huge =
        call({7, 50000}, cell_.random({7}, Dtype::int64, 0, 49999), {{"reduction", "none"}});
    const Expected period = answer(huge)[0];
    for (const int i : {0, 1}) huge[i].arrays = {huge[i].arrays[0].stretched(kRows)};
    cell_.add("large-85901x50000", huge, {period.repeated({kRows})});
  }

  Cell& cell_;
  bool is_linear_;
  bool is_nll_;
  bool is_backward_;
  bool is_fused_;
};

void softmax_cases(Cell& cell) {
  const bool logarithm = cell.op.starts_with("log");
  const bool is_backward = cell.op.ends_with("backward");
  const auto forward = [&](const Array& x, int axis) {
    return expected(softmax(to_tensor(x).to(x.dtype), axis, logarithm), x.dtype, x.shape);
  };
  const auto add = [&](const std::string& label, const Array& x, int axis) {
    Arguments arguments{{"input", x}, {"dim", axis}};
    Expected want = x;
    if (is_floating(cell.dtype)) want = forward(x, axis);
    if (is_backward) {
      const Array upstream =
          cell.random(x.shape, is_floating(cell.dtype) ? cell.dtype : Dtype::float32);
      arguments = {{"input", want.values.to(cell.dtype)}, {"dim", axis}, {"upstream", upstream}};
      const Invocation host = on_host(cell, arguments);
      want =
          expected(softmax_backward(host.tensor("upstream"), host.tensor("input"), axis, logarithm),
                   cell.dtype, x.shape);
    }
    if (cell.cases.empty()) return cell.add_in_every_layout(label, arguments, {want});
    cell.add(label, arguments, {want});
  };
  add("sample", cell.random({3, 37}), -1);
  if (!is_floating(cell.dtype)) return;
  add("middle-axis", cell.random({2, 5, 3}), 1);
  add("no-rows", cell.random({0, 3}), 1);
  add("masked-and-extreme", cell.array({2, 3}, {1, -kInfinity, 0, 60000, 0, 59968}), 1);
  Arguments bad = cell.cases[0].arguments;
  bad[1] = {"dim", 2};
  cell.add_error("bad-axis", bad, "OutOfRange", "axis 2");
  // Only in float64 is the rounded output still the function's value.
  if (is_backward && cell.dtype == Dtype::float64) {
    const Array x = cell.random({2, 4});
    const Array upstream = cell.random({2, 4});
    const auto function = [&](const Array& moved) { return forward(moved, 1).values; };
    cell.add("finite-differences", {{"input", function(x)}, {"dim", 1}, {"upstream", upstream}},
             {finite_differences(x, function, upstream, gradient_share(cell.dtype))});
  }
  for (const int64_t size : kLongSizes) {
    if (cell.large) add(detail::message("large-{}", size), cell.random({size}), 0);
  }
  for (Case& test : cell.cases) test.torch_roundings = kTorchRoundings;
}

std::vector<Tensor> invoke_softmax(const Invocation& call) {
  const Tensor x = call.tensor("input");
  const Tensor upstream = call.tensor("upstream");
  const int axis = static_cast<int>(call.integer("dim"));
  if (call.op == "softmax") return {gunwale::softmax(x, axis, call.context)};
  if (call.op == "log_softmax") return {log_softmax(x, axis, call.context)};
  if (call.op == "log_softmax_backward")
    return {log_softmax_backward(upstream, x, axis, call.context)};
  return {gunwale::softmax_backward(upstream, x, axis, call.context)};
}

std::vector<Tensor> invoke_loss(const Invocation& call) {
  const Tensor x = call.tensor("input");
  const Tensor target = call.tensor("target");
  const Tensor upstream = call.tensor("upstream");
  const LossOptions options = options_of(call);
  const LinearLogits logits = linear_logits(call);
  if (call.op == "nll_loss") return {gunwale::nll_loss(x, target, options)};
  if (call.op == "nll_loss_backward") return {nll_loss_backward(upstream, x, target, options)};
  if (call.op == "linear_cross_entropy_with_gradients") {
    const auto [value, gradients] =
        linear_cross_entropy_with_gradients(logits, target, {}, options);
    return {value, gradients.hidden, gradients.weight, gradients.bias};
  }
  const bool is_linear = logits.weight.defined();
  Loss loss;
  // In an unsupported dtype it is the backward call itself that must refuse.
  if (!upstream.defined() || is_floating(x.dtype())) {
    loss = is_linear ? gunwale::linear_cross_entropy(logits, target, options)
                     : gunwale::cross_entropy(x, target, options);
  }
  if (!upstream.defined()) return {loss.value};
  if (!is_linear) return {cross_entropy_backward(upstream, x, target, loss.state, options)};
  const LinearGradients gradients =
      linear_cross_entropy_backward(upstream, logits, target, loss.state, {}, options);
  return {gradients.hidden, gradients.weight, gradients.bias};
}

}  // namespace

void declare_loss_cases(Catalog& catalog) {
  const Family losses{[](Cell& cell) { Losses(cell).write(); }, invoke_loss};
  for (const std::string op : {"cross_entropy", "nll_loss", "linear_cross_entropy"}) {
    catalog[op] = catalog[op + "_backward"] = losses;
  }
  catalog["linear_cross_entropy_with_gradients"] = losses;
  for (const std::string op : {"softmax", "log_softmax"}) {
    catalog[op] = catalog[op + "_backward"] = {softmax_cases, invoke_softmax};
  }
}

}  // namespace gunwale::parity
