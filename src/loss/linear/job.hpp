// A call on logits that are a product, checked once for every device.
#pragma once

#include "loss/heads/kernels.hpp"
#include "loss/schedule.hpp"

namespace gunwale::detail {

enum class LinearPass : std::uint8_t { forward, backward, both };
enum class Head : std::uint8_t { cross_entropy, tokens, divergence, contrast };

inline constexpr LinearNeeds kNoGradients{false, false, false};

struct LinearJob {
  Head head = Head::cross_entropy;
  LinearPass pass = LinearPass::forward;
  LossJob loss;
  LinearLogits logits;
  LinearNeeds needs = kNoGradients;
  /// Whether the host may wait for the targets, to leave the ignored rows out.
  bool may_wait = false;
  // Of a divergence.
  LinearLogits teacher{};
  double beta = 0;
  /// Of a contrast: 1, or 2 if the columns have losses too.
  int ways = 1;

  // Settled by problem_of.
  const FusedKernels* fused = nullptr;
  /// A backward pass finishes the weight's gradient class by class, which leaves that of every
  /// hidden row open to the end. If their sums cannot all be held, they get a sweep of their own.
  bool sweeps_twice = false;

  [[nodiscard]] int64_t classes() const { return logits.weight.size(0); }
  [[nodiscard]] int64_t features() const { return logits.weight.size(1); }
  /// The type of logits and of sums.
  [[nodiscard]] Dtype wide() const { return loss.state_dtype; }
  [[nodiscard]] Dtype gradient_dtype(const Tensor& input) const {
    return pass == LinearPass::both ? wide() : input.dtype();
  }
};

/// Those that a job does not have are undefined. The backward pass of a contrast has the gradient
/// by its scale in place of the loss.
struct LinearResults {
  Loss loss;
  Tensor is_top1;
  LinearGradients gradients;
};

/// Checks a layer, whose parts are called `owner` and their own names, and gives its logits.
LogitsShape describe_layer(std::string_view op, const LinearLogits& logits,
                           std::string_view owner = "the");
LinearJob linear_job(Head head, LinearPass pass, LossJob loss, const LinearLogits& logits,
                     LinearNeeds needs);

/// Calls `visit(a member of results, what it must hold)` for each that the job has.
void for_results(const LinearJob& job, LinearResults& results,
                 const std::function<void(Tensor&, const LossResult&)>& visit);

/// The problem refers to the job.
LossProblem problem_of(LinearJob& job);
LinearResults compute(LinearJob job);

}  // namespace gunwale::detail
