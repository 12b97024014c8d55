// The arithmetic of the output layers, on the host and on a GPU.
#pragma once

#include "backends/shared/loss/loss_math.hpp"
#include "loss/heads/kernels.hpp"

namespace gunwale::detail::loss {

/// The maximum of no logits. It is finite, so that a masked logit falls from it without a NaN.
template <class T>
inline constexpr T kNoMax = std::numeric_limits<T>::lowest() / 2;

/// A GPU's fast exponential is off by no more than the rounding of its argument would make it.
template <class T>
GUNWALE_HOST_DEVICE T exponential(T x) {
#ifdef __CUDA_ARCH__
  if constexpr (sizeof(T) == 4) return __expf(x);
#endif
  return std::exp(x);
}

/// `value` may be infinite or NaN where it has no weight.
template <class T>
GUNWALE_HOST_DEVICE T weighted(T weight, T value) {
  return weight == 0 ? 0 : weight * value;
}

/// The falls of logits from one of them.
template <class T>
class Falls {
 public:
  GUNWALE_HOST_DEVICE Falls(const LossRule& rule, T max)
      : cap_(static_cast<T>(rule.cap)),
        factor_(static_cast<T>(rule.cap > 0 ? rule.scale / rule.cap : rule.scale)) {
    move_to(max);
  }

  GUNWALE_HOST_DEVICE void move_to(T max) {
    top_ = cap_ > 0 ? cap_ * std::tanh(factor_ * max) : max;
  }
  [[nodiscard]] GUNWALE_HOST_DEVICE T of(T logit) const {
    return cap_ > 0 ? cap_ * std::tanh(factor_ * logit) - top_ : (logit - top_) * factor_;
  }
  /// 1 - tanh^2 would cancel.
  [[nodiscard]] GUNWALE_HOST_DEVICE T cap_slope(T logit) const {
    if (cap_ == 0) return 1;
    const T decay = exponential(-2 * std::fabs(factor_ * logit));
    return 4 * decay / ((1 + decay) * (1 + decay));
  }

 private:
  T cap_;
  T factor_;
  T top_{};
};

/// Measures the sums from `max`, from which the row's own maximum has this fall.
template <class T>
GUNWALE_HOST_DEVICE void rebase(TokenSummary& row, T max, T fall) {
  if (row.sum != 0) {
    const double factor = exponential(fall);
    row.moment = weighted(factor, row.moment + fall * row.sum);
    row.sum *= factor;
  }
  row.max = max;
}

/// Adds the classes of `other`, but for its target.
GUNWALE_HOST_DEVICE inline void merge(TokenSummary& row, TokenSummary other, const LossRule& rule) {
  if (other.max > row.max) {
    rebase(row, other.max, -drop(rule, other.max, row.max));
  } else {
    rebase(other, row.max, -drop(rule, row.max, other.max));
  }
  row.sum += other.sum;
  row.moment += other.moment;
  row.before = other.before > row.before ? other.before : row.before;
}

/// The same row with its target among the classes.
GUNWALE_HOST_DEVICE inline RowSummary with_target(TokenSummary& row, const LossRule& rule) {
  const bool leads = row.target > row.max;
  if (leads) rebase(row, row.target, -drop(rule, row.target, row.max));
  // An infinite logit leaves the row without a softmax.
  const double own = std::exp(-drop(rule, row.max, row.target));
  return {row.max, 1, leads ? row.sum + (own - 1) : (row.sum - 1) + own, 0, 0, row.target};
}

/// A row whose loss, under a rule with no z-loss, is `loss`.
GUNWALE_HOST_DEVICE inline RowSummary costing(double loss) { return {0, 1, 0, 0, loss, 0}; }

/// An array of float32 or float64.
struct WideArray {
  void* data = nullptr;
  bool is_double = false;
  int64_t stride = 1;

  static WideArray of(const Tensor& tensor) {
    if (!tensor.defined()) return {};
    return {tensor.raw_data(), tensor.dtype() == Dtype::float64,
            tensor.rank() == 1 ? tensor.stride(0) : 1};
  }

  GUNWALE_HOST_DEVICE double operator[](int64_t at) const {
    return is_double ? static_cast<const double*>(data)[at * stride]
                     : static_cast<const float*>(data)[at * stride];
  }
  GUNWALE_HOST_DEVICE void set(int64_t at, double value) const {
    if (is_double) {
      static_cast<double*>(data)[at * stride] = value;
    } else {
      static_cast<float*>(data)[at * stride] = static_cast<float>(value);
    }
  }
};

/// What a backward pass needs of a row.
struct TokenState {
  static constexpr int kWidth = 6;

  /// The largest logit but the target's, and its log-probability.
  double max;
  double log_at_max;
  double target;
  double log_probability;
  double entropy;
  /// The mean score less the target's.
  double excess;

  GUNWALE_HOST_DEVICE static TokenState of(TokenSummary row, const LossRule& rule) {
    const double max = row.max;
    const double below = with_target(row, rule).below;
    const double rest = std::log1p(below);
    const double fall = -drop(rule, row.max, row.target);
    const double mean = (row.moment + weighted(std::exp(fall), fall)) / (1 + below);
    return {max,        -drop(rule, row.max, max) - rest, row.target, fall - rest, rest - mean,
            mean - fall};
  }

  GUNWALE_HOST_DEVICE static TokenState read(const WideArray& state, int64_t row) {
    const int64_t at = row * kWidth;
    return {state[at], state[at + 1], state[at + 2], state[at + 3], state[at + 4], state[at + 5]};
  }

  GUNWALE_HOST_DEVICE void write(const WideArray& state, int64_t row) const {
    int64_t at = row * kWidth;
    for (const double value : {max, log_at_max, target, log_probability, entropy, excess})
      state.set(at++, value);
  }

  /// From the likelier of the two classes that it knows.
  [[nodiscard]] GUNWALE_HOST_DEVICE double logsumexp(const LossRule& rule) const {
    return target > max ? score(rule, target) - log_probability : score(rule, max) - log_at_max;
  }

  /// Under these gradients by the log-probability, the entropy and the log-sum-exp.
  [[nodiscard]] GUNWALE_HOST_DEVICE RowPull pull(const LossRule& rule, double on_log,
                                                 double on_entropy, double on_total) const {
    if (on_log == 0 && on_entropy == 0 && on_total == 0) return {};
    const auto by_entropy = [&](double logarithm) {
      return weighted(on_entropy, logarithm + entropy);
    };
    const double share = rule.scale * std::exp(log_at_max);
    const double lift = weighted(share, on_total - on_log - by_entropy(log_at_max));
    const double tilt = -share * on_entropy;
    const double own = weighted(std::exp(log_probability), on_total - by_entropy(log_probability)) -
                       on_log * std::expm1(log_probability);
    const double at_target = own * rule.scale * Falls<double>(rule, 0).cap_slope(target);
    return {max, lift, tilt, at_target, std::fabs(lift) + std::fabs(tilt) + std::fabs(at_target)};
  }
};

/// The same for a divergence: each model's largest logit and its log-sum-exp less that one's score,
/// and the student's own divergence from what it is compared with.
enum DivergenceState : std::uint8_t {
  kStudentMax,
  kStudentRest,
  kTeacherMax,
  kTeacherRest,
  kCentre,
  kDivergenceWidth
};

}  // namespace gunwale::detail::loss
