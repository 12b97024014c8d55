// Cross-entropy and its relatives, with PyTorch's meanings. docs/reference/losses.md has the
// formulas.
//
// Classes lie along axis 1 of the logits, or axis 0 of a vector; every other axis counts rows. A
// target is an integer tensor with one class for each row, or a floating one of the logits' shape
// with probabilities. Tensors may have any strides, and share a device; class weights and a
// scalar upstream gradient may also come from the host.
#pragma once

#include <optional>
#include <string_view>

#include "gunwale/plan.hpp"
#include "gunwale/tensor.hpp"

namespace gunwale {

enum class Reduction : std::uint8_t { none, sum, mean };

/// When a target outside the classes throws OutOfRange.
enum class TargetCheck : std::uint8_t {
  now,       ///< in the call, which waits for the device to have read the targets
  deferred,  ///< at the next Stream::synchronize; the row's loss and gradient are NaN
};

Reduction parse_reduction(std::string_view name);
TargetCheck parse_target_check(std::string_view name);

struct LossOptions {
  /// One for each class, on any device.
  Tensor weight{};
  /// Rows with this target have loss 0 and gradient 0, whatever their logits hold.
  std::int64_t ignore_index = -100;
  Reduction reduction = Reduction::mean;
  /// From 0 to 1.
  double label_smoothing = 0;
  /// A logit x counts as softcap * tanh(logit_scale * x / softcap). Both must be positive.
  std::optional<double> softcap{};
  double logit_scale = 1;
  /// Adds z_loss * logsumexp^2 to a row, weighted as the row is in a mean's denominator.
  double z_loss = 0;
  TargetCheck check = TargetCheck::now;
  /// The floating type of the loss; by default that of the logits.
  std::optional<Dtype> dtype{};
  /// cross_entropy_backward: write the gradient over the logits, and return them.
  bool overwrite = false;
  /// Short for `context.limits.memory`; the tighter of the two holds.
  std::optional<std::int64_t> memory{};
  Context context{};
};

struct Loss {
  /// A scalar, or one value for each row under Reduction::none.
  Tensor value;
  /// What the backward pass needs, as rows x 2: each row's largest logit, and log1p of the summed
  /// exponentials of the rest. It is float32, or float64 for float64 inputs.
  Tensor state;
};

Loss cross_entropy(const Tensor& logits, const Tensor& target, const LossOptions& options = {});
/// The gradient by the logits. `upstream` has the loss's shape and any floating dtype.
Tensor cross_entropy_backward(const Tensor& upstream, const Tensor& logits, const Tensor& target,
                              const Tensor& state, const LossOptions& options = {});

/// These take class indices alone, and no smoothing, cap, scale or z-loss.
Tensor nll_loss(const Tensor& log_probabilities, const Tensor& target,
                const LossOptions& options = {});
Tensor nll_loss_backward(const Tensor& upstream, const Tensor& log_probabilities,
                         const Tensor& target, const LossOptions& options = {});

Tensor softmax(const Tensor& x, int axis = -1, const Context& context = {});
Tensor log_softmax(const Tensor& x, int axis = -1, const Context& context = {});
/// `output` is the forward result, whose dtype the gradient takes.
Tensor softmax_backward(const Tensor& upstream, const Tensor& output, int axis = -1,
                        const Context& context = {});
Tensor log_softmax_backward(const Tensor& upstream, const Tensor& output, int axis = -1,
                            const Context& context = {});

/// The logits hidden * weight^T + bias, which are only ever computed in tiles.
struct LinearLogits {
  /// (..., features). The leading axes count rows, and probabilities are (..., classes).
  Tensor hidden{};
  /// classes x features, in the dtype of `hidden`.
  Tensor weight{};
  /// One for each class, if there is any.
  Tensor bias{};
};

struct LinearNeeds {
  bool hidden = true;
  bool weight = true;
  bool bias = true;
};

/// Each has its input's shape, and is undefined if it was not needed.
struct LinearGradients {
  Tensor hidden;
  Tensor weight;
  Tensor bias;
};

struct LossWithGradients {
  Tensor value;
  LinearGradients gradients;
};

Loss linear_cross_entropy(const LinearLogits& logits, const Tensor& target,
                          const LossOptions& options = {});

/// Computes the logits again. The gradients have their inputs' dtypes.
LinearGradients linear_cross_entropy_backward(const Tensor& upstream, const LinearLogits& logits,
                                              const Tensor& target, const Tensor& state,
                                              LinearNeeds needs = {},
                                              const LossOptions& options = {});

/// A sum or a mean and its gradients, in three matrix products where the two calls above take four.
/// A tile holds whole rows of logits. The gradients are float32, or float64 for float64 inputs, so
/// that they can be scaled before they are rounded.
LossWithGradients linear_cross_entropy_with_gradients(const LinearLogits& logits,
                                                      const Tensor& target, LinearNeeds needs = {},
                                                      const LossOptions& options = {});

/// One of those gradients times a scalar `upstream` of its dtype and device, rounded once to
/// `dtype`. An upstream of 0 gives 0, even for a gradient of NaN.
Tensor scale_gradient(const Tensor& gradient, const Tensor& upstream, Dtype dtype,
                      const Context& context = {});

/// The cost of one call named above that is a cross-entropy. `request.x` is the logits, or the
/// hidden rows with the weight as `request.y`. It assumes contiguous inputs, int64 targets, no
/// bias, and every gradient.
Plan plan_loss(std::string_view op, const PlanRequest& request, const LossOptions& options = {});

}  // namespace gunwale
