// The modules that are a few calls of other ops: Linear, the dropouts, LogSoftmax and the losses.
#include <cmath>

#include "core/fail.hpp"
#include "gunwale/nn.hpp"
#include "gunwale/op_table.hpp"
#include "gunwale/ops/elementwise.hpp"
#include "gunwale/ops/reduce.hpp"
#include "nn/precision.hpp"

namespace gunwale::nn {
namespace {

using detail::converted;
using detail::fail;
using detail::widened;
using detail::work_dtype;
using std::int64_t;
using std::uint64_t;

/// SplitMix64's output function.
uint64_t scrambled(uint64_t bits) {
  bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9U;
  bits = (bits ^ (bits >> 27)) * 0x94d049bb133111ebU;
  return bits ^ (bits >> 31);
}

/// The seed of a module's draw number `draw`. Modules with neighbouring seeds share no draws.
uint64_t seed_of_draw(ops::Seed seed, uint64_t draw) {
  if (!seed) {
    const Tensor fresh = ops::rand({}, {}, {Dtype::float64});
    return static_cast<uint64_t>(ops::item(fresh).real() * 0x1p52);
  }
  return scrambled(scrambled(*seed) + (draw + 1) * 0x9e3779b97f4a7c15U);
}

Tensor uniform_within(double bound, const Shape& shape, const LinearOptions& options,
                      uint64_t draw) {
  const Tensor values = ops::rand(shape, seed_of_draw(options.seed, draw),
                                  {work_dtype(options.dtype), options.device});
  const Tensor parts = is_complex(options.dtype) ? ops::view_as_real(values) : values;
  ops::mul_(ops::sub_(parts, 0.5), 2 * bound);
  return converted(values, options.dtype, {});
}

/// The leading axes as one.
Tensor as_rows(const Tensor& tensor, const Context& context) {
  return ops::flatten(tensor.unsqueeze(0), 0, -2, context);
}

double checked_share(std::string_view op, std::string_view name, double value) {
  if (!(value >= 0 && value <= 1)) fail(op, "{} must be between 0 and 1, got {}", name, value);
  return value;
}

/// `factors` are in the work dtype and broadcast; undefined ones stand for 1.
Tensor scaled(const Tensor& tensor, const Tensor& factors, const Context& context) {
  return factors.defined() ? ops::mul(tensor, factors, context) : ops::clone(tensor, context);
}

LossOptions loss_options(std::string_view op, const CriterionOptions& options) {
  const Tensor& weight = options.weight;
  if (weight.defined() && (weight.rank() != 1 || is_complex(weight.dtype()))) {
    fail(op, "weight must be a vector of real numbers, got {} of {}", to_string(weight.shape()),
         to_string(weight.dtype()));
  }
  return {.weight = weight.defined() ? ops::clone(weight) : weight,
          .ignore_index = options.ignore_index,
          .reduction = options.reduction,
          .label_smoothing = checked_share(op, "label_smoothing", options.label_smoothing)};
}

LossOptions saved_options(LossOptions options, const Context& context) {
  options.weight = detail::saved(options.weight, context);
  return options;
}

LossOptions with_context(LossOptions options, const Context& context) {
  options.context = context;
  return options;
}

}  // namespace

Linear::Linear(int64_t in_features, int64_t out_features, const LinearOptions& options)
    : Layer("nn.Linear") {
  require_support(name(), "train", options.dtype, options.device);
  if (in_features < 0 || out_features < 0) {
    fail(name(), "features cannot be negative, got {} in and {} out", in_features, out_features);
  }
  const double bound = in_features > 0 ? 1 / std::sqrt(static_cast<double>(in_features)) : 0;
  add_parameter("weight", uniform_within(bound, {out_features, in_features}, options, 0));
  if (options.bias) add_parameter("bias", uniform_within(bound, {out_features}, options, 1));
}

Module::Step Linear::compute(const Tensor& input, const Context& context) const {
  const Tensor weight = find("weight");
  const Tensor bias = find("bias");
  if (input.dtype() != weight.dtype() || input.device() != weight.device()) {
    fail(name(), "the input must be {} on {} as the weight is, got {} on {}",
         to_string(weight.dtype()), to_string(weight.device()), to_string(input.dtype()),
         to_string(input.device()));
  }
  if (input.rank() == 0 || input.size(-1) != weight.size(1)) {
    fail(name(), "the input's last axis must have {} features, got shape {}", weight.size(1),
         to_string(input.shape()));
  }
  const auto backward = [input = detail::saved(input, context),
                         weight = detail::saved(weight, context),
                         has_bias = bias.defined()](const Tensor& upstream, const Context& run) {
    const Tensor wide = converted(upstream, work_dtype(weight.dtype()), run);
    const Tensor rows = as_rows(wide, run);
    Gradients gradients{
        upstream.dtype() == weight.dtype()
            ? ops::matmul(upstream, ops::conj(weight), run)
            : ops::matmul(wide, ops::conj(widened(weight, run)), run),
        {ops::matmul(ops::t(rows), ops::conj(as_rows(widened(input, run), run)), run)}};
    if (has_bias) gradients.parameters.push_back(ops::sum(rows, {0}, false, {}, run));
    return gradients;
  };
  // A product rounds once by itself, but not if something is still to be added to it.
  if (!bias.defined()) return {ops::matmul(input, ops::t(weight), context), backward};
  const Tensor product =
      ops::matmul(widened(input, context), ops::t(widened(weight, context)), context);
  return {ops::add_(product, bias, 1, context), backward};
}

Dropout::Dropout(double p, const DropoutOptions& options)
    : Layer("nn.Dropout"), p_(checked_share(name(), "p", p)), options_(options) {}

Module::Step Dropout::compute(const Tensor& input, const Context& context) const {
  Tensor factors;
  if (training() && p_ > 0) {
    factors =
        ops::bernoulli_mask(input.shape(), 1 - p_, seed_of_draw(options_.seed, steps_trained()),
                            {work_dtype(input.dtype()), input.device(), context});
    if (p_ < 1) ops::mul_(factors, 1 / (1 - p_), context);
  }
  Step step{input, [factors](const Tensor& upstream, const Context& run) {
              return Gradients{scaled(upstream, factors, run)};
            }};
  if (!factors.defined()) return step;
  step.output =
      options_.inplace ? ops::mul_(input, factors, context) : ops::mul(input, factors, context);
  return step;
}

FeatureAlphaDropout::FeatureAlphaDropout(double p, const DropoutOptions& options)
    : Layer("nn.FeatureAlphaDropout"), p_(checked_share(name(), "p", p)), seed_(options.seed) {}

Module::Step FeatureAlphaDropout::compute(const Tensor& input, const Context& context) const {
  Tensor output = input;
  Tensor factors;
  if (training() && p_ > 0 && input.numel() > 0) {
    const uint64_t seed = seed_of_draw(seed_, steps_trained());
    output = ops::feature_alpha_dropout(input, p_, true, seed, context);
    // The op is affine in each element, so its slope is what it makes of 1 less what it makes of 0.
    Shape channels(input.rank(), 1);
    std::copy_n(input.shape().begin(), 2, channels.begin());
    const auto image_of = [&](int value) {
      const Tensor values =
          ops::full(channels, value, {work_dtype(input.dtype()), input.device(), context});
      return ops::feature_alpha_dropout(values, p_, true, seed, context);
    };
    factors = ops::sub(image_of(1), image_of(0), 1, context);
  }
  return {output, [factors](const Tensor& upstream, const Context& run) {
            return Gradients{scaled(upstream, factors, run)};
          }};
}

LogSoftmax::LogSoftmax(std::optional<int> dim) : Layer("nn.LogSoftmax"), dim_(dim) {}

Module::Step LogSoftmax::compute(const Tensor& input, const Context& context) const {
  const int axis = dim_.value_or(input.rank() <= 1 || input.rank() == 3 ? 0 : 1);
  // The output is computed again: a half type's has lost digits, and the caller may overwrite it.
  return {log_softmax(input, axis, context), [input = detail::saved(input, context), axis](
                                                 const Tensor& upstream, const Context& run) {
            const Tensor output = log_softmax(widened(input, run), axis, run);
            return Gradients{log_softmax_backward(upstream, output, axis, run)};
          }};
}

NLLLoss::NLLLoss(const CriterionOptions& options)
    : Criterion("nn.NLLLoss"), options_(loss_options(name(), options)) {
  if (options.label_smoothing != 0) fail(name(), "label_smoothing is for CrossEntropyLoss");
  if (options_.weight.defined()) add_buffer("weight", options_.weight);
}

Module::Step NLLLoss::compute(const Tensor& input, const Tensor& target,
                              const Context& context) const {
  return {
      nll_loss(input, target, with_context(options_, context)),
      [input, target = detail::saved(target, context), options = saved_options(options_, context)](
          const Tensor& upstream, const Context& run) {
        return Gradients{nll_loss_backward(upstream, input, target, with_context(options, run))};
      }};
}

CrossEntropyLoss::CrossEntropyLoss(const CriterionOptions& options)
    : Criterion("nn.CrossEntropyLoss"), options_(loss_options(name(), options)) {
  if (options_.weight.defined()) add_buffer("weight", options_.weight);
}

Module::Step CrossEntropyLoss::compute(const Tensor& input, const Tensor& target,
                                       const Context& context) const {
  const Loss loss = cross_entropy(input, target, with_context(options_, context));
  return {loss.value,
          [input = detail::saved(input, context), target = detail::saved(target, context),
           state = loss.state,
           options = saved_options(options_, context)](const Tensor& upstream, const Context& run) {
            return Gradients{
                cross_entropy_backward(upstream, input, target, state, with_context(options, run))};
          }};
}

}  // namespace gunwale::nn
