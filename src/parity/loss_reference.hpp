// The losses as plain loops in long double, each value with the error that it may have.
#pragma once

#include <vector>

#include "gunwale/loss.hpp"

namespace gunwale::parity {

/// Row-major values, and how far from each a result may be (docs/reference/losses.md).
struct Bounded {
  std::vector<double> values;
  std::vector<double> errors;
};

struct LossValues {
  Bounded loss;
  /// By the logits, in their order.
  Bounded gradient;
};

struct LinearLossValues {
  Bounded loss;
  Bounded hidden;
  Bounded weight;
  Bounded bias;
};

// Targets must be in range. An undefined `upstream` stands for ones.
LossValues cross_entropy(const Tensor& logits, const Tensor& target, const Tensor& upstream,
                         const LossOptions& options);
LossValues nll_loss(const Tensor& log_probabilities, const Tensor& target, const Tensor& upstream,
                    const LossOptions& options);
LinearLossValues linear_cross_entropy(const LinearLogits& logits, const Tensor& target,
                                      const Tensor& upstream, const LossOptions& options);

Bounded softmax(const Tensor& x, int axis, bool logarithm);
Bounded softmax_backward(const Tensor& upstream, const Tensor& output, int axis, bool logarithm);

/// True if `got`, of `dtype`, is within `error` of `want`, is the same infinity or NaN, or is the
/// infinity that a value so close would round to.
bool is_within(double got, double want, double error, Dtype dtype);

}  // namespace gunwale::parity
