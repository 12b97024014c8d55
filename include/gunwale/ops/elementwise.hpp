// Ops on each element. Operands broadcast and meet in `result_type`; half types are computed in
// float32 and rounded once. An op whose name ends in _ writes into its first operand, and returns
// it.
#pragma once

#include "gunwale/ops/create.hpp"

namespace gunwale::ops {

/// `none` is true division, in which integers become float32.
enum class Rounding : std::uint8_t { none, trunc, floor };

/// input + alpha * other.
Tensor add(const Operand& input, const Operand& other, const Scalar& alpha = 1,
           const Context& context = {});
/// input - alpha * other.
Tensor sub(const Operand& input, const Operand& other, const Scalar& alpha = 1,
           const Context& context = {});
Tensor mul(const Operand& input, const Operand& other, const Context& context = {});
Tensor div(const Operand& input, const Operand& other, Rounding rounding_mode = Rounding::none,
           const Context& context = {});

/// `other` may overlap `input` in any way: it is read as it was before the call.
Tensor add_(const Tensor& input, const Operand& other, const Scalar& alpha = 1,
            const Context& context = {});
Tensor sub_(const Tensor& input, const Operand& other, const Scalar& alpha = 1,
            const Context& context = {});
Tensor mul_(const Tensor& input, const Operand& other, const Context& context = {});
Tensor div_(const Tensor& input, const Operand& other, Rounding rounding_mode = Rounding::none,
            const Context& context = {});
Tensor zero_(const Tensor& input, const Context& context = {});

Tensor neg(const Tensor& input, const Context& context = {});
/// Real for complex input.
Tensor abs(const Tensor& input, const Context& context = {});
/// input / abs(input), and 0 at 0.
Tensor sgn(const Tensor& input, const Context& context = {});
/// These three give float32 for integers and bool.
Tensor exp(const Tensor& input, const Context& context = {});
Tensor log(const Tensor& input, const Context& context = {});
Tensor sqrt(const Tensor& input, const Context& context = {});

Tensor isfinite(const Tensor& input, const Context& context = {});
Tensor isinf(const Tensor& input, const Context& context = {});
Tensor isreal(const Tensor& input, const Context& context = {});

/// In training, sets whole channels of a batch x channels x ... input to SELU's floor with
/// probability `p`, and keeps the mean and variance. The channels that stay are those of
/// `bernoulli_mask({batch, channels}, 1 - p, seed)`. Otherwise it returns the input.
Tensor feature_alpha_dropout(const Tensor& input, double p = 0.5, bool training = false,
                             Seed seed = {}, const Context& context = {});

}  // namespace gunwale::ops
