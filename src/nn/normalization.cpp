// BatchNorm1d and LayerNorm. Both see their input as outer x groups x inner, and bring each group
// to a mean of 0 and a variance of 1.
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

/// The axis that a sum keeps.
constexpr int kGroups = 1;
constexpr int kInner = 2;

Shape axes_but(int kept) { return {0, 3 - kept}; }

Tensor sum_keeping(int kept, const Tensor& values, const Context& context) {
  return ops::sum(values, axes_but(kept), true, {}, context);
}

/// sum_keeping of a * b. Its longer axis is a batch of dot products, so a * b is never stored.
Tensor dot_keeping(int kept, const Tensor& a, const Tensor& b, const Context& context) {
  const int along = a.size(0) > a.size(3 - kept) ? 0 : 3 - kept;
  const Shape order{3 - kept - along, kept, along};
  const Tensor dots = ops::matmul(ops::permute(a, order).unsqueeze(2),
                                  ops::permute(b, order).unsqueeze(3), context);
  Shape shape{1, 1, 1};
  shape[kept] = a.size(kept);
  return ops::sum(dots, {0}, false, {}, context).view(shape);
}

double group_size(const Tensor& x) { return static_cast<double>(x.size(0) * x.size(kInner)); }

/// In the work dtype. All but `values` have one element for each group.
struct Standardized {
  Tensor values;
  /// What the centred input was divided by: sqrt(variance + eps).
  Tensor divisor;
  /// The input's own statistics; undefined if others were given.
  Tensor mean{};
  Tensor deviation{};
};

/// `x` has elements. Differences are halved and then scaled, so neither they nor their squares
/// leave the dtype's range.
Standardized standardize(const Tensor& x, double eps, const Context& context) {
  const Dtype work = work_dtype(x.dtype());
  const Shape axes = axes_but(kGroups);
  // The mean of offset data is rounded too coarsely to centre it, so what is left is taken out too.
  const Tensor rough = ops::mean(x, axes, true, work, context);
  const Tensor values = ops::add(ops::mul(rough, -0.5, context), x, 0.5, context);
  const Tensor rest = ops::mean(values, axes, true, {}, context);
  ops::sub_(values, rest, 1, context);

  // The values sum to 0, so the least is within a factor of their count of this.
  const Tensor unit = ops::abs(ops::amax(values, axes, true, context), context);
  ops::add_(unit, ops::abs(rest, context), 1, context);
  ops::add_(unit, work == Dtype::float64 ? 0x1p-1022 : 0x1p-126, 1, context);
  ops::div_(values, unit, {}, context);
  const Tensor squares = dot_keeping(kGroups, values, values, context);
  const Tensor deviation = ops::sqrt(ops::mul_(squares, 4 / group_size(x), context), context);
  ops::mul_(deviation, unit, context);

  // A modulus is the root of a sum of squares, without the squares.
  const Tensor divisor =
      ops::abs(ops::add(deviation, std::complex(0.0, std::sqrt(eps)), 1, context), context);
  ops::mul_(values, ops::mul_(ops::div(unit, divisor, {}, context), 2, context), context);
  return {values, divisor, ops::add(rough, rest, 2, context), deviation};
}

Standardized standardize_by(const Tensor& x, const Tensor& mean, const Tensor& variance, double eps,
                            const Context& context) {
  const Dtype work = work_dtype(x.dtype());
  const auto by_group = [&](const Tensor& vector) {
    return converted(vector, work, context).view({1, x.size(kGroups), 1});
  };
  const Tensor divisor = ops::sqrt(ops::add(by_group(variance), eps, 1, context), context);
  return {ops::div_(ops::sub(x, by_group(mean), 1, context), divisor, {}, context), divisor};
}

Standardized standardize_any(const Tensor& x, double eps, const Context& context) {
  if (x.numel() > 0) return standardize(x, eps, context);
  return {widened(x, context), ops::ones({}, {work_dtype(x.dtype()), x.device(), context})};
}

/// values * weight + bias, and its gradients. The weight and the bias may be undefined.
struct Affine {
  Standardized input;
  Shape input_shape;
  /// The axis that the parameters lie along.
  int axis;
  Tensor weight;
  Tensor bias;

  [[nodiscard]] Tensor output(const Context& context) const {
    const Tensor result = weighted(input.values, context);
    if (bias.defined()) ops::add_(result, along_axis(bias), 1, context);
    return ops::reshape(result, input_shape, context);
  }

  /// With h = upstream * weight and y the values: (h - mean(h) - y * mean(h * y)) / divisor.
  /// Statistics that were given do not depend on the input, which leaves h / divisor.
  Tensor backward(const Tensor& upstream, std::vector<Tensor>& by_parameters,
                  const Context& context) const {
    const Tensor& y = input.values;
    const Tensor pull = ops::reshape(converted(upstream, y.dtype(), context), y.shape(), context);
    if (weight.defined()) by_parameters.push_back(dot_keeping(axis, pull, y, context));
    if (bias.defined()) by_parameters.push_back(sum_keeping(axis, pull, context));
    const Tensor h = weighted(pull, context);
    if (input.mean.defined()) {
      const double share = 1 / group_size(y);
      const Tensor along_y = dot_keeping(kGroups, h, y, context);
      ops::sub_(h, sum_keeping(kGroups, h, context), share, context);
      ops::sub_(h, ops::mul(y, ops::mul_(along_y, share, context), context), 1, context);
    }
    return ops::reshape(ops::div_(h, input.divisor, {}, context), input_shape, context);
  }

 private:
  [[nodiscard]] Tensor along_axis(const Tensor& parameter) const {
    Shape shape{1, 1, 1};
    shape[axis] = parameter.numel();
    return parameter.view(shape);
  }

  /// Always a new tensor.
  [[nodiscard]] Tensor weighted(const Tensor& values, const Context& context) const {
    return weight.defined() ? ops::mul(values, along_axis(weight), context)
                            : ops::clone(values, context);
  }
};

void require_valid(std::string_view op, const Shape& sizes, double eps, Dtype dtype,
                   Device device) {
  require_support(op, "train", dtype, device);
  for (const int64_t size : sizes) {
    if (size < 0) fail(op, "sizes cannot be negative, got {}", size);
  }
  if (!(eps >= 0 && std::isfinite(eps))) {
    fail(op, "eps must be finite and not negative, got {}", eps);
  }
}

/// As in PyTorch, a float32 module also takes half types.
void require_like(std::string_view op, const Tensor& input, const Tensor& own) {
  if (!own.defined()) return;
  const bool fits = own.dtype() == input.dtype() || own.dtype() == work_dtype(input.dtype());
  if (fits && own.device() == input.device()) return;
  fail(op, "the input must be {} on {} as the module is, got {} on {}", to_string(own.dtype()),
       to_string(own.device()), to_string(input.dtype()), to_string(input.device()));
}

/// The running mean and variance after they have moved by `share` towards a batch's.
std::vector<Tensor> moved_statistics(const Tensor& mean, const Tensor& variance,
                                     const Standardized& batch, double share,
                                     const Context& context) {
  const auto moved = [&](const Tensor& running, const Tensor& part) {
    return ops::add_(part.view(running.shape()), running, 1 - share, context);
  };
  const double count = group_size(batch.values);
  const Tensor part = ops::mul(batch.deviation, share * count / (count - 1), context);
  return {moved(mean, ops::mul(batch.mean, share, context)),
          moved(variance, ops::mul_(part, batch.deviation, context))};
}

}  // namespace

BatchNorm1d::BatchNorm1d(int64_t num_features, const BatchNormOptions& options)
    : Layer("nn.BatchNorm1d"), num_features_(num_features), options_(options) {
  const Shape shape{num_features};
  require_valid(name(), shape, options.eps, options.dtype, options.device);
  if (const double momentum = options.momentum.value_or(0); !(momentum >= 0 && momentum <= 1)) {
    fail(name(), "momentum must be between 0 and 1, got {}", momentum);
  }
  const ops::CreateOptions place{options.dtype, options.device};
  if (options.affine) add_parameter("weight", ops::ones(shape, place));
  if (options.affine && options.bias) add_parameter("bias", ops::zeros(shape, place));
  if (!options.track_running_stats) return;
  add_buffer("running_mean", ops::zeros(shape, place));
  add_buffer("running_var", ops::ones(shape, place));
  add_buffer("num_batches_tracked", ops::zeros({}, {Dtype::int64, options.device}));
}

Module::Step BatchNorm1d::compute(const Tensor& input, const Context& context) const {
  if (input.rank() < 2 || input.rank() > 3 || input.size(1) != num_features_) {
    fail(name(), "the input must be batch x {0} or batch x {0} x length, got {1}", num_features_,
         to_string(input.shape()));
  }
  const Tensor mean = find("running_mean");
  const Tensor variance = find("running_var");
  require_like(name(), input, options_.affine ? find("weight") : mean);
  const Tensor x = input.rank() == 2 ? input.unsqueeze(2) : input;
  const bool measures = training() || !options_.track_running_stats;
  if (measures && x.size(0) == 1 && x.size(kInner) == 1) {
    fail(name(), "batch statistics need more than 1 value per channel, got shape {}",
         to_string(input.shape()));
  }
  if (measures && options_.eps == 0) fail(name(), "batch statistics need a positive eps, got 0");

  const Affine affine{measures ? standardize_any(x, options_.eps, context)
                               : standardize_by(x, mean, variance, options_.eps, context),
                      input.shape(), kGroups, detail::saved(find("weight"), context), find("bias")};
  Step step{affine.output(context), [affine](const Tensor& upstream, const Context& run) {
              Gradients gradients;
              gradients.input = affine.backward(upstream, gradients.parameters, run);
              return gradients;
            }};
  if (!training() || !options_.track_running_stats) return step;

  const Tensor batches = ops::add(find("num_batches_tracked"), 1, 1, context);
  if (x.numel() == 0) {
    step.buffers = {ops::clone(mean, context), ops::clone(variance, context)};
  } else {
    const double share =
        options_.momentum ? *options_.momentum : 1 / ops::item(batches, context).real();
    step.buffers = moved_statistics(mean, variance, affine.input, share, context);
  }
  step.buffers.push_back(batches);
  return step;
}

LayerNorm::LayerNorm(Shape normalized_shape, const LayerNormOptions& options)
    : Layer("nn.LayerNorm"), normalized_shape_(std::move(normalized_shape)), eps_(options.eps) {
  require_valid(name(), normalized_shape_, options.eps, options.dtype, options.device);
  if (normalized_shape_.empty()) fail(name(), "normalized_shape needs at least one axis");
  if (!options.elementwise_affine) return;
  const ops::CreateOptions place{options.dtype, options.device};
  add_parameter("weight", ops::ones(normalized_shape_, place));
  if (options.bias) add_parameter("bias", ops::zeros(normalized_shape_, place));
}

Module::Step LayerNorm::compute(const Tensor& input, const Context& context) const {
  const int64_t leading = input.rank() - std::ssize(normalized_shape_);
  if (leading < 0 ||
      Shape(input.shape().begin() + leading, input.shape().end()) != normalized_shape_) {
    fail(name(), "the input's last axes must be {}, got shape {}", to_string(normalized_shape_),
         to_string(input.shape()));
  }
  require_like(name(), input, find("weight"));
  const Tensor flat = ops::flatten(input, leading, -1, context);
  const Tensor x = ops::flatten(flat.unsqueeze(0), 0, -2, context).unsqueeze(0);
  const Affine affine{standardize_any(x, eps_, context), input.shape(), kInner,
                      detail::saved(find("weight"), context), find("bias")};
  return {affine.output(context), [affine](const Tensor& upstream, const Context& run) {
            Gradients gradients;
            gradients.input = affine.backward(upstream, gradients.parameters, run);
            return gradients;
          }};
}

}  // namespace gunwale::nn
