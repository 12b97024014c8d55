// The output layers as plain loops in long double. Inputs must be finite, and targets in range.
#pragma once

#include "gunwale/heads.hpp"
#include "parity/loss_reference.hpp"

namespace gunwale::parity {

// An undefined `upstream` stands for ones.
LinearLossValues token_scores(const LinearLogits& logits, const Tensor& target,
                              const Tensor& upstream, const TokenOptions& options);
LinearLossValues linear_kl_div(const LinearLogits& student, const LinearLogits& teacher,
                               const Tensor& upstream, const DivergenceOptions& options);
/// The gradient by the scale takes the place of that by a bias.
LinearLossValues contrastive_loss(const Tensor& a, const Tensor& b, const Tensor& upstream,
                                  const ContrastOptions& options);

}  // namespace gunwale::parity
