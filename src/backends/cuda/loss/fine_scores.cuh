// Scores of float32 logits under a scale or a cap, with no float64 arithmetic, which most GPUs do
// 32 or 64 times more slowly. A difference of two scores is rounded once, as that of two logits is.
#pragma once

#include "loss/kernels.hpp"

namespace gunwale::detail::cuda {

/// A number as the sum of two floats.
struct FloatPair {
  float high;
  float low;

  __host__ __device__ static constexpr FloatPair of(double value) {
    const auto high = static_cast<float>(value);
    return {high, static_cast<float>(value - high)};
  }
  __device__ static FloatPair difference(float a, float b) {
    const float high = __fsub_rn(a, b);
    const float taken = __fsub_rn(high, a);
    return {high, __fsub_rn(__fsub_rn(a, __fsub_rn(high, taken)), __fadd_rn(b, taken))};
  }
  [[nodiscard]] __device__ float times(FloatPair other) const {
    const float rest = isinf(other.high) ? 0 : fmaf(high, other.low, low * other.high);
    return fmaf(high, other.high, rest);
  }
};

/// tanh at each 64th up to 12, beyond which it is within 1e-10 of 1.
struct TanhTable {
  static constexpr int kSteps = 64;
  static constexpr int kEnd = 12;

  constexpr TanhTable() {
    double step = 1;
    for (int n = 12; n > 0; --n) step = 1 - step * 2 / kSteps / n;
    double decay = 1;
    for (FloatPair& value : values) {
      value = FloatPair::of((1 - decay) / (1 + decay));
      decay *= step;
    }
  }

  alignas(8) FloatPair values[kSteps * kEnd + 1]{};
};

inline constexpr TanhTable kTanhValues;
static __device__ const TanhTable kTanh = kTanhValues;

class FineScores {
 public:
  /// `tanh_of` is within 4e-9, which a larger cap would show.
  static bool suit(const LossRule& rule) {
    const auto is_moderate = [](double value) { return value > 0x1p-40 && value < 0x1p40; };
    return is_moderate(rule.scale) && (rule.cap == 0 || (is_moderate(rule.cap) && rule.cap <= 256));
  }

  FineScores() = default;
  explicit FineScores(const LossRule& rule)
      : bend_(FloatPair::of(rule.cap > 0 ? rule.scale / rule.cap : 0)),
        factor_(FloatPair::of(rule.cap > 0 ? rule.cap : 2 * rule.scale)) {}

  /// What `fall` needs of the largest logit. Halved, two logits have a finite difference.
  [[nodiscard]] __device__ FloatPair level_of(float logit) const {
    return bend_.high > 0 ? tanh_of(logit) : FloatPair{logit / 2, 0};
  }

  /// A logit's score less that of the largest.
  [[nodiscard]] __device__ float fall(float logit, FloatPair top) const {
    const FloatPair own = level_of(logit);
    FloatPair gap = FloatPair::difference(own.high, top.high);
    gap.low += own.low - top.low;
    return factor_.times(gap);
  }

  /// The argument of the cap's tanh.
  [[nodiscard]] __device__ float bent(float logit) const { return bend_.times({logit, 0}); }

 private:
  /// Three terms of Taylor's series about the nearest entry of the table.
  [[nodiscard]] __device__ FloatPair tanh_of(float logit) const {
    const float size = fabsf(logit);
    const float x = bend_.high * size;
    const float place = rintf(fminf(x, TanhTable::kEnd) * TanhTable::kSteps);
    const float2 entry =
        __ldg(reinterpret_cast<const float2*>(kTanh.values) + static_cast<int>(place));
    const float t = entry.x;
    const float d = x > TanhTable::kEnd
                        ? 0
                        : fmaf(bend_.low, size, fmaf(bend_.high, size, -place / TanhTable::kSteps));
    const float rise = fmaf(-t, t, 1) * d * fmaf(d, fmaf(d, fmaf(t, t, -1.0F / 3), -t), 1);
    const float sign = copysignf(1, logit);
    return {sign * t, sign * (entry.y + rise)};
  }

  FloatPair bend_{};
  FloatPair factor_{};
};

}  // namespace gunwale::detail::cuda
