// Cases for the modules, in both modes. A call builds one, loads `state`, and goes forward and
// backward. It gives the output, the gradients by the input and by each parameter, and the buffers.
#include "gunwale/nn.hpp"
#include "gunwale/ops/layout.hpp"
#include "parity/case.hpp"
#include "parity/loss_reference.hpp"
#include "parity/module_reference.hpp"

namespace gunwale::parity {
namespace {

using Arrays = std::vector<Array>;
using Outputs = std::vector<Expected>;

constexpr const char* kInvalid = "InvalidArgument";
/// PyTorch keeps statistics, log-probabilities and partial sums in the tensor's own type.
constexpr int kTorchRoundings = 16;

Arguments joined(Arguments first, const Arguments& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

/// Writes a cell's first case in every layout.
void add(Cell& cell, const std::string& label, const Arguments& arguments, const Outputs& outputs) {
  if (cell.cases.empty()) return cell.add_in_every_layout(label, arguments, outputs);
  cell.add(label, arguments, outputs);
}

void linear_cases(Cell& cell) {
  const auto sample = [&](const char* label, const Shape& shape, int64_t out, bool has_bias) {
    Shape result = shape;
    result.back() = out;
    const Array x = cell.random(shape);
    const Array upstream = cell.random(result);
    Arrays state{cell.random({out, shape.back()})};
    if (has_bias) state.push_back(cell.random({out}));
    Outputs outputs = linear(x, state, upstream);
    if (std::string_view(label) == "finite-differences") {
      const auto forward = [&](const Array& at) { return linear(at, state, upstream)[0].values; };
      outputs[1] = finite_differences(x, forward, upstream, 16 * working_roundoff(cell.dtype));
    }
    add(cell, label,
        {{"input", x},
         {"upstream", upstream},
         {"state", state},
         {"in_features", shape.back()},
         {"out_features", out},
         {"bias", has_bias}},
        outputs);
  };
  sample("sample", {5, 19}, 7, true);
  if (is_exact(cell.dtype)) return;
  sample("batches-no-bias", {2, 3, 4}, 5, false);
  sample("vector", {4}, 1, true);
  sample("no-rows", {0, 4}, 3, true);
  sample("finite-differences", {2, 3}, 2, true);
  if (cell.large) sample("large-65537x2", {kLongSizes[3], 2}, 2, true);
  const Arguments sizes{{"in_features", 4}, {"out_features", 2}};
  cell.add_error("features", joined({{"input", cell.random({4, 3})}}, sizes), kInvalid,
                 "must have 4 features, got shape 4 x 3");
  cell.add_error("scalar", joined({{"input", cell.random({})}}, sizes), kInvalid, "shape scalar");
}

/// Adds a case of BatchNorm1d or LayerNorm with a random state.
Case& add_normalization(Cell& cell, const std::string& label, const Array& x,
                        const Arguments& options) {
  const Invocation given{cell.op, cell.variant, options};
  const bool by_batch = cell.op == "nn.BatchNorm1d";
  const Shape shape = by_batch ? Shape{x.shape[1]} : given.find("normalized_shape")->integers;
  Normalization module{.by_batch = by_batch,
                       .training = cell.variant == "train",
                       .features = count_of(shape),
                       .eps = given.real("eps", 1e-5)};
  if (given.integer(by_batch ? "affine" : "elementwise_affine", 1) != 0) {
    module.parameters.resize(1 + given.integer("bias", 1));
    for (Array& parameter : module.parameters) parameter = cell.random(shape);
  }
  if (by_batch && given.integer("track_running_stats", 1) != 0) {
    module.buffers = {cell.random(shape), cell.random(shape, cell.dtype, 0.5, 2),
                      Array(Dtype::int64, {}, {3})};
    module.momentum = given.find("cumulative") != nullptr ? 0.25 : given.real("momentum", 0.1);
  }
  Arrays state = module.parameters;
  state.insert(state.end(), module.buffers.begin(), module.buffers.end());
  const Array upstream = cell.random(x.shape);
  Outputs outputs = normalize(module, x, upstream);
  if (label == "finite-differences") {
    const auto forward = [&](const Array& at) { return normalize(module, at, upstream)[0].values; };
    outputs[1] = finite_differences(x, forward, upstream, 32 * working_roundoff(cell.dtype));
  }
  Arguments arguments{{"input", x}, {"upstream", upstream}, {"state", state}};
  if (by_batch) arguments.emplace_back("num_features", x.shape[1]);
  add(cell, label, joined(arguments, options), outputs);
  return cell.cases.back();
}

/// The cases that both share. `options` fit an input of 8 x 8.
void hard_normalization_cases(Cell& cell, const Arguments& options) {
  const auto around = [&](const char* label, Real low, Real high) {
    add_normalization(cell, label, cell.random({8, 8}, cell.dtype, low, high), options).ours_alone =
        true;
  };
  // Only the last few digits of these differ.
  const Real offset = 1 / (16 * roundoff(cell.dtype));
  around("offset", offset, offset + 4);
  around("constant", 1000.1L, 1000.1L);
  // Their squares overflow.
  const Real huge = largest_value(cell.dtype) / 64;
  around("huge", -huge, huge);
  Array spoiled = cell.random({8, 8});
  spoiled.values[10] = kNotANumber;
  add_normalization(cell, "nan", spoiled, options);
  add_normalization(cell, "no-rows", cell.random({0, 8}), options);
  add_normalization(cell, "finite-differences", cell.random({5, 8}),
                    joined(options, {{"eps", 0.5}}));
}

void batch_norm_cases(Cell& cell) {
  add_normalization(cell, "sample", cell.random({6, 19}), {});
  if (!is_floating(cell.dtype)) return;
  add_normalization(cell, "sequences", cell.random({2, 3, 5}), {{"eps", 0.01}, {"momentum", 0.3}});
  add_normalization(cell, "cumulative", cell.random({5, 3, 2}), {{"cumulative", true}});
  add_normalization(cell, "not-affine", cell.random({1, 3, 6}), {{"affine", false}});
  add_normalization(cell, "untracked", cell.random({6, 3}), {{"track_running_stats", false}});
  hard_normalization_cases(cell, {});
  if (cell.large) add_normalization(cell, "large-65537x2", cell.random({kLongSizes[3], 2}), {});
  const auto refused = [&](const char* label, const Shape& shape, bool tracks, const char* words) {
    cell.add_error(
        label,
        {{"input", cell.random(shape)}, {"num_features", 3}, {"track_running_stats", tracks}},
        kInvalid, words);
  };
  const bool trains = cell.variant == "train";
  if (!trains) add_normalization(cell, "one-row", cell.random({1, 3}), {});
  refused("one-value", {1, 3}, trains, "more than 1 value per channel");
  refused("channels", {2, 4}, true, "batch x 3 x length, got 2 x 4");
  refused("four-axes", {2, 3, 2, 2}, true, "got 2 x 3 x 2 x 2");
}

void layer_norm_cases(Cell& cell) {
  const auto over = [](Shape shape) { return Argument("normalized_shape", std::move(shape)); };
  add_normalization(cell, "sample", cell.random({3, 37}), {over({37})});
  if (!is_floating(cell.dtype)) return;
  add_normalization(cell, "two-axes", cell.random({2, 2, 3, 4}), {over({3, 4}), {"eps", 0.01}});
  add_normalization(cell, "vector-no-bias", cell.random({6}), {over({6}), {"bias", false}});
  add_normalization(cell, "not-affine", cell.random({3, 6}),
                    {over({6}), {"elementwise_affine", false}});
  hard_normalization_cases(cell, {over({8})});
  if (cell.large) {
    add_normalization(cell, "large-2x65537", cell.random({2, kLongSizes[3]}),
                      {over({kLongSizes[3]})});
  }
  cell.add_error("last-axes", {{"input", cell.random({4, 3})}, over({3, 4})}, kInvalid,
                 "last axes must be 3 x 4, got shape 4 x 3");
  cell.add_error("no-axes", {{"input", cell.random({3})}, over({})}, kInvalid, "at least one axis");
}

/// In train mode the output and the gradient come as one array, since they must share a mask.
void dropout_cases(Cell& cell) {
  const bool by_channel = cell.op != "nn.Dropout";
  const auto sample = [&](const char* label, const Shape& shape, double p) {
    const Array x = cell.random(shape, cell.dtype, 0.5, 2);
    const Array upstream = cell.random(shape, cell.dtype, 0.5, 2);
    Arguments arguments{{"input", x}, {"p", p}, {"seed", 5}};
    Outputs outputs{Expected(x).sharing(true)};
    if (!is_exact(cell.dtype)) {
      arguments.emplace_back("upstream", upstream);
      outputs.emplace_back(upstream);
    }
    if (cell.variant == "train") outputs = {dropout(x, upstream, p, by_channel)};
    add(cell, label, arguments, outputs);
  };
  sample("sample", {8, 16, 2}, 0.25);
  if (cell.variant == "train") {
    sample("none", {2, 3}, 0);
    sample("all", {2, 3}, 1);
    sample("no-rows", {0, 3}, 0.5);
  }
  if (cell.variant == "train" && by_channel) {
    cell.add_error("one-axis", {{"input", cell.random({3})}, {"seed", 5}}, kInvalid, "2 axes");
  }
  cell.add_error("p-above-1", {{"input", cell.random({2, 3})}, {"p", 1.5}, {"seed", 5}}, kInvalid,
                 "p must be between 0 and 1, got 1.5");
}

void log_softmax_cases(Cell& cell) {
  const auto sample = [&](const char* label, const Shape& shape, int axis, bool is_given) {
    const Array x = cell.random(shape);
    const Array upstream = cell.random(shape);
    Arguments arguments{{"input", x}, {"upstream", upstream}};
    if (is_given) arguments.emplace_back("dim", axis);
    add(cell, label, arguments, log_softmax(x, axis, upstream));
  };
  sample("sample", {3, 37}, 1, true);
  sample("middle-axis", {2, 5, 3}, 1, true);
  sample("implicit-axis", {2, 5, 3}, 0, false);
  cell.add_error("bad-axis", {{"input", cell.random({2, 3})}, {"dim", 2}}, "OutOfRange", "axis 2");
}

nn::CriterionOptions criterion_options(const Invocation& call) {
  const Argument* reduction = call.find("reduction");
  return {call.tensor("weight"), call.integer("ignore_index", -100),
          parse_reduction(reduction != nullptr ? reduction->text : "mean"),
          call.real("label_smoothing")};
}

void criterion_cases(Cell& cell) {
  const bool is_nll = cell.op == "nn.NLLLoss";
  const auto stored = [](const Array& array) { return to_tensor(array).to(array.dtype); };
  const auto sample = [&](const char* label, const Array& target, const Arguments& options) {
    Invocation given{cell.op, cell.variant, options};
    const Argument* weight = given.find("weight");
    if (weight != nullptr) given.tensors["weight"] = {stored(weight->arrays[0])};
    const auto [weights, ignored, reduction, smoothing] = criterion_options(given);
    const Array x = cell.random({4, 19});
    const Array upstream = cell.random(reduction == Reduction::none ? Shape{4} : Shape{});
    Outputs outputs;
    if (is_floating(cell.dtype)) {
      const LossOptions rule{weights, ignored, reduction, smoothing};
      const auto [loss, gradient] =
          is_nll ? nll_loss(stored(x), stored(target), stored(upstream), rule)
                 : cross_entropy(stored(x), stored(target), stored(upstream), rule);
      outputs = {shaped_like(upstream, loss), shaped_like(x, gradient)};
      if (weight != nullptr) outputs.emplace_back(weight->arrays[0]);
    }
    add(cell, label, joined({{"input", x}, {"target", target}, {"upstream", upstream}}, options),
        outputs);
  };
  const Array classes(Dtype::int64, {4}, {0, 18, 7, 3});
  sample("sample", classes, {});
  if (!is_floating(cell.dtype)) return;
  const Argument weight{"weight", cell.random({19}, cell.dtype, 0.5, 2)};
  sample("weighted-rows", classes, {weight, {"ignore_index", 7}, {"reduction", "none"}});
  if (!is_nll) {
    sample("smoothed-probabilities", cell.random({4, 19}, cell.dtype, 0, 0.1),
           {{"label_smoothing", 0.1}, {"reduction", "sum"}});
  }
  cell.add_error("target=18", {{"input", cell.random({4, 18})}, {"target", classes}}, "OutOfRange",
                 "target 18 in row 1");
}

std::unique_ptr<nn::Layer> new_layer(const Invocation& call, Dtype dtype) {
  const auto flag = [&](const char* name) { return call.integer(name, 1) != 0; };
  const double eps = call.real("eps", 1e-5);
  if (call.op == "nn.Linear") {
    return std::make_unique<nn::Linear>(call.integer("in_features"), call.integer("out_features"),
                                        nn::LinearOptions{flag("bias"), call.device, dtype});
  }
  if (call.op == "nn.BatchNorm1d") {
    nn::BatchNormOptions options{
        eps,  call.real("momentum", 0.1), flag("affine"), flag("track_running_stats"), call.device,
        dtype};
    if (call.find("cumulative") != nullptr) options.momentum.reset();
    return std::make_unique<nn::BatchNorm1d>(call.integer("num_features"), options);
  }
  if (call.op == "nn.LayerNorm") {
    return std::make_unique<nn::LayerNorm>(
        call.find("normalized_shape")->integers,
        nn::LayerNormOptions{eps, flag("elementwise_affine"), flag("bias"), call.device, dtype});
  }
  if (call.op == "nn.LogSoftmax") {
    if (call.find("dim") == nullptr) return std::make_unique<nn::LogSoftmax>();
    return std::make_unique<nn::LogSoftmax>(static_cast<int>(call.integer("dim")));
  }
  const nn::DropoutOptions options{.seed = call.integer("seed")};
  if (call.op == "nn.Dropout") return std::make_unique<nn::Dropout>(call.real("p", 0.5), options);
  return std::make_unique<nn::FeatureAlphaDropout>(call.real("p", 0.5), options);
}

std::vector<Tensor> with_backward(const Invocation& call, nn::Module& module,
                                  const Tensor& output) {
  std::vector<Tensor> results{output};
  if (call.find("upstream") == nullptr) return results;
  results.push_back(module.backward(call.tensor("upstream"), call.context));
  for (const nn::Parameter& parameter : module.parameters()) results.push_back(parameter.grad);
  for (const nn::Buffer& buffer : module.buffers()) results.push_back(buffer.value);
  return results;
}

std::vector<Tensor> invoke_layer(const Invocation& call) {
  const Tensor x = call.tensor("input");
  const std::unique_ptr<nn::Layer> layer = new_layer(call, x.dtype());
  layer->train(call.variant == "train");
  if (call.tensors.contains("state")) {
    auto given = call.tensors.at("state").begin();
    nn::StateDict state;
    for (const nn::Parameter& parameter : layer->parameters()) state[parameter.name] = *given++;
    for (const nn::Buffer& buffer : layer->buffers()) state[buffer.name] = *given++;
    layer->load_state_dict(state, true, call.context);
  }
  std::vector<Tensor> results = with_backward(call, *layer, layer->forward(x, call.context));
  if (!call.op.ends_with("Dropout") || !layer->training()) return results;
  return {ops::cat(results, 0, call.context)};
}

template <class Loss>
std::vector<Tensor> invoke_criterion(const Invocation& call) {
  Loss loss(criterion_options(call));
  loss.train(call.variant == "train");
  return with_backward(call, loss,
                       loss.forward(call.tensor("input"), call.tensor("target"), call.context));
}

template <void (*kWrite)(Cell&)>
void with_torch_roundings(Cell& cell) {
  kWrite(cell);
  for (Case& test : cell.cases) test.torch_roundings = kTorchRoundings;
}

}  // namespace

void declare_module_cases(Catalog& catalog) {
  catalog["nn.Linear"] = {with_torch_roundings<linear_cases>, invoke_layer};
  catalog["nn.BatchNorm1d"] = {with_torch_roundings<batch_norm_cases>, invoke_layer};
  catalog["nn.LayerNorm"] = {with_torch_roundings<layer_norm_cases>, invoke_layer};
  catalog["nn.Dropout"] = catalog["nn.FeatureAlphaDropout"] = {dropout_cases, invoke_layer};
  catalog["nn.LogSoftmax"] = {with_torch_roundings<log_softmax_cases>, invoke_layer};
  const auto losses = with_torch_roundings<criterion_cases>;
  catalog["nn.NLLLoss"] = {losses, invoke_criterion<nn::NLLLoss>};
  catalog["nn.CrossEntropyLoss"] = {losses, invoke_criterion<nn::CrossEntropyLoss>};
}

}  // namespace gunwale::parity
