// Output layers for preference training, distillation and contrastive learning. Their logits are
// only ever computed in tiles. docs/reference/losses.md has the formulas.
//
// Values are float32, or float64 for float64 inputs. Each `state` is for the matching backward
// call, whose gradients have their inputs' dtypes. The CPU and CUDA run them.
#pragma once

#include "gunwale/loss.hpp"

namespace gunwale {

struct TokenOptions {
  /// Rows with this target have scores and gradients of 0, whatever they hold.
  std::int64_t ignore_index = -100;
  /// A logit x counts as softcap * tanh(logit_scale * x / softcap) / temperature.
  double temperature = 1;
  std::optional<double> softcap{};
  double logit_scale = 1;
  TargetCheck check = TargetCheck::now;
  /// Short for `context.limits.memory`; the tighter of the two holds.
  std::optional<std::int64_t> memory{};
  Context context{};
};

struct TokenScores {
  /// (..., 3): the target's log-probability, the entropy and the log-sum-exp.
  Tensor values;
  /// Whether the target is the first class with the largest logit.
  Tensor is_top1;
  Tensor state;
};

TokenScores token_scores(const LinearLogits& logits, const Tensor& target,
                         const TokenOptions& options = {});
/// `upstream` has the shape of the values.
LinearGradients token_scores_backward(const Tensor& upstream, const LinearLogits& logits,
                                      const Tensor& target, const Tensor& state,
                                      LinearNeeds needs = {}, const TokenOptions& options = {});

struct DivergenceOptions {
  /// 0 is KL(teacher, student), 1 is the reverse, and between them is the generalised
  /// Jensen-Shannon divergence.
  double beta = 0;
  /// Divides both models' logits.
  double temperature = 1;
  /// A boolean for each row. A row that is false has a loss and a gradient of 0, and no part in a
  /// mean.
  Tensor mask{};
  Reduction reduction = Reduction::mean;
  std::optional<std::int64_t> memory{};
  Context context{};
};

/// The two layers share their rows and classes, and may differ in their features.
Loss linear_kl_div(const LinearLogits& student, const LinearLogits& teacher,
                   const DivergenceOptions& options = {});
/// The student's gradients. For the teacher's, exchange the two and take 1 - beta.
LinearGradients linear_kl_div_backward(const Tensor& upstream, const LinearLogits& student,
                                       const LinearLogits& teacher, const Tensor& state,
                                       LinearNeeds needs = {},
                                       const DivergenceOptions& options = {});
/// As linear_cross_entropy_with_gradients: four matrix products where the two calls above take six.
LossWithGradients linear_kl_div_with_gradients(const LinearLogits& student,
                                               const LinearLogits& teacher, LinearNeeds needs = {},
                                               const DivergenceOptions& options = {});

struct ContrastOptions {
  double logit_scale = 1;
  /// Whether each row of b that has a partner must also pick it out among the rows of a.
  bool symmetric = true;
  std::optional<std::int64_t> memory{};
  Context context{};
};

struct ContrastNeeds {
  bool a = true;
  bool b = true;
};

struct ContrastGradients {
  Tensor a;
  Tensor b;
  /// A scalar.
  Tensor logit_scale;
};

/// The mean cross-entropy of logit_scale * a * b^T, where row i of `a` belongs with row i of `b`.
/// Further rows of `b` are negatives.
Loss contrastive_loss(const Tensor& a, const Tensor& b, const ContrastOptions& options = {});
ContrastGradients contrastive_loss_backward(const Tensor& upstream, const Tensor& a,
                                            const Tensor& b, const Tensor& state,
                                            ContrastNeeds needs = {},
                                            const ContrastOptions& options = {});

}  // namespace gunwale
