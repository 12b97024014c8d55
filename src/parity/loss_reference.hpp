// The losses as plain loops in long double, each value with the error that it may have.
#pragma once

#include <vector>

#include "gunwale/loss.hpp"

namespace gunwale::parity {

using Real = long double;
using Reals = std::vector<Real>;

/// The bounds of docs/reference/losses.md, for inputs of one dtype.
struct Precision {
  explicit Precision(Dtype dtype)
      : roundoff(dtype == Dtype::float64 ? 0x1p-53L : 0x1p-24L),
        relative(dtype == Dtype::float64 ? 1e-12L : 1e-5L),
        flushed(dtype == Dtype::float64 ? 0x1p-1021L : 0x1p-125L) {}

  Real roundoff;
  /// Of a term's magnitude.
  Real relative;
  /// A probability below this may count as 0.
  Real flushed;
};

/// A value, and the error that it may have before it is rounded to its dtype.
struct Inexact {
  Real value = 0;
  Real error = 0;
};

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

Bounded rounded(const std::vector<Inexact>& values, Dtype dtype);
Reals reals_of(const Tensor& tensor);

struct Layer {
  explicit Layer(const LinearLogits& logits);

  [[nodiscard]] std::vector<Inexact> logits() const;
  /// From the gradient by the logits, of which none is above `largest_pull`.
  [[nodiscard]] LinearLossValues with_gradients(Bounded loss, const std::vector<Inexact>& slopes,
                                                Real largest_pull) const;

  Dtype dtype;
  std::int64_t rows = 1;
  std::int64_t classes;
  std::int64_t features;
  Reals hidden;
  Reals weight;
  Reals bias;
  std::optional<Dtype> bias_dtype;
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
