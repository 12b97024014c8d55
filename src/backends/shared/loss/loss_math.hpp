// The arithmetic that a loss does once for a row, on the host and on a GPU.
#pragma once

#include <cmath>
#include <limits>

#include "loss/kernels.hpp"

namespace gunwale::detail::loss {

inline constexpr double kUndefined = std::numeric_limits<double>::quiet_NaN();
inline constexpr double kLowest = -std::numeric_limits<double>::infinity();

template <class T>
GUNWALE_HOST_DEVICE T score(const LossRule& rule, T logit) {
  return rule.cap > 0 ? T(rule.cap) * std::tanh(T(rule.scale / rule.cap) * logit)
                      : T(rule.scale) * logit;
}

/// Without a cap the logits are subtracted first, so that a common offset costs no digits.
template <class T>
GUNWALE_HOST_DEVICE T drop(const LossRule& rule, T max, T logit) {
  return rule.cap > 0 ? score(rule, max) - score(rule, logit) : T(rule.scale) * (max - logit);
}

GUNWALE_HOST_DEVICE inline RowSummary empty_summary() { return {kLowest, 0, 0, 0, 0, 0}; }

/// Makes `max` the row's maximum if it is larger. The class that holds it is yet to be counted.
template <class T>
GUNWALE_HOST_DEVICE void raise_to(RowSummary& row, const LossRule& rule, T max) {
  if (!(max > T(row.max))) return;
  const T rise = drop(rule, max, T(row.max));
  row.below = (row.below + row.ties) * std::exp(-rise);
  row.ties = 0;
  if (row.mass != 0) row.gap += row.mass * drop<double>(rule, max, row.max);
  row.max = max;
}

/// logsumexp less the largest score. A row with no finite largest score has none.
GUNWALE_HOST_DEVICE inline double log_rest(const LossRule& rule, const RowSummary& row) {
  if (rule.cap == 0 && std::isinf(row.max)) return kUndefined;
  return std::log1p(row.below + (row.ties - 1));
}

GUNWALE_HOST_DEVICE inline bool is_bad(const LossRule& rule, int64_t index) {
  return index != rule.ignore_index && (index < 0 || index >= rule.classes);
}

struct RowTarget {
  /// -1 where there is no class to read.
  int64_t index;
  /// The weighted mass on that class alone.
  double hard;
  /// The row's part of a mean's denominator.
  double share;
  bool ignored;
};

/// The pointers of LossRows that say what each row aims at.
template <class T>
struct Targets {
  LossRule rule;
  const int64_t* indices;
  const T* weights;

  static Targets of(const LossRows& rows) {
    return {rows.rule, address_of<int64_t>(rows.indices), address_of<T>(rows.weights)};
  }

  [[nodiscard]] GUNWALE_HOST_DEVICE bool has_soft_mass() const {
    return indices == nullptr || rule.smoothing > 0;
  }
  [[nodiscard]] GUNWALE_HOST_DEVICE double weight(int64_t index) const {
    return weights != nullptr ? weights[index] : 1;
  }
  /// What smoothing puts on every class, before its weight.
  [[nodiscard]] GUNWALE_HOST_DEVICE double floor() const {
    return rule.smoothing > 0 ? rule.smoothing / static_cast<double>(rule.classes) : 0;
  }

  [[nodiscard]] GUNWALE_HOST_DEVICE RowTarget at(int64_t row) const {
    return indices != nullptr ? of_class(indices[row]) : RowTarget{-1, 0, 1, false};
  }
  /// To a gradient, a row whose loss nothing uses is an ignored one, even if it is NaN.
  [[nodiscard]] GUNWALE_HOST_DEVICE RowTarget under(double upstream, int64_t row) const {
    return upstream != 0 ? at(row) : of_class(rule.ignore_index);
  }
  [[nodiscard]] GUNWALE_HOST_DEVICE RowTarget of_class(int64_t index) const {
    if (index == rule.ignore_index) return {-1, 0, 0, true};
    if (is_bad(rule, index)) return {-1, kUndefined, 0, false};
    return {index, (1 - rule.smoothing) * weight(index), weight(index), false};
  }
};

/// Calls `body` with the Targets of the rows' working type.
template <class Body>
void with_targets(const LossRows& rows, Body body) {
  if (rows.working == Dtype::float64) return body(Targets<double>::of(rows));
  body(Targets<float>::of(rows));
}

/// No term is negative for weights that are not, so nothing cancels. A class with no mass adds
/// nothing even if its logit is masked.
GUNWALE_HOST_DEVICE inline double row_loss(const LossRule& rule, const RowTarget& target,
                                           const RowSummary& row, double rest) {
  if (target.ignored) return 0;
  if (!rule.normalises) return target.hard != 0 ? 0 - target.hard * row.target : 0;
  double loss = (target.hard + row.mass) * rest + row.gap;
  if (target.hard != 0) loss += target.hard * drop(rule, row.max, row.target);
  if (rule.z_loss == 0) return loss;
  const double logsumexp = score(rule, row.max) + rest;
  return loss + rule.z_loss * target.share * logsumexp * logsumexp;
}

GUNWALE_HOST_DEVICE inline double reduced_loss(const LossRule& rule, const LossTotals& totals) {
  return rule.reduction == Reduction::mean ? totals.loss / totals.denominator : totals.loss;
}

/// The gradient by a class's score is lift * exp(-drop) - pull * (its soft mass), except at the
/// target.
struct RowSlopes {
  double max;
  double rest;
  double pull;
  /// The soft masses and the z-loss's slope, which the probabilities share out.
  double spread;
  double lift;
};

GUNWALE_HOST_DEVICE inline RowSlopes softmax_slopes(double max, double rest) {
  return {max, rest, 0, 0, std::exp(-rest)};
}

/// The pointers of RowPulls. A back end reads the upstream gradient itself.
struct Pulls {
  const void* state;
  bool wide_state;
  const RowSummary* summaries;
  LossTotals* totals;

  static Pulls of(const LossRows& rows, const RowPulls& pulls) {
    return {pulls.state.raw_data(), pulls.state.dtype() == Dtype::float64,
            address_of<RowSummary>(pulls.summaries), address_of<LossTotals>(rows.totals)};
  }

  template <class T>
  [[nodiscard]] GUNWALE_HOST_DEVICE RowSlopes at(const Targets<T>& targets, const RowTarget& target,
                                                 int64_t row, double upstream) const {
    const LossRule& rule = targets.rule;
    const double pull =
        rule.reduction == Reduction::mean ? upstream / totals->denominator : upstream;
    if (!rule.normalises) return {0, 0, pull, 0, 0};
    const double max = kept(2 * row);
    const double rest = kept(2 * row + 1);
    double spread =
        summaries != nullptr ? summaries[row].mass : targets.floor() * totals->class_weight;
    if (rule.z_loss != 0) spread += 2 * rule.z_loss * target.share * (score(rule, max) + rest);
    return {max, rest, pull, spread, pull * (target.hard + spread) * std::exp(T(-rest))};
  }

  /// No gradient of the row is larger, while weights and probabilities have one sign. Rows that are
  /// not finite have no say in the scale.
  template <class T>
  [[nodiscard]] GUNWALE_HOST_DEVICE double largest(const Targets<T>& targets, int64_t row,
                                                   double upstream) const {
    const RowTarget target = targets.at(row);
    if (target.ignored) return 0;
    const RowSlopes slopes = at(targets, target, row, upstream);
    const double mass =
        summaries != nullptr ? summaries[row].mass : targets.floor() * totals->class_weight;
    const double bound = std::fabs(slopes.pull) * targets.rule.scale *
                         (std::fabs(target.hard) + std::fabs(slopes.spread) + std::fabs(mass));
    return std::isfinite(bound) ? bound : 0;
  }

 private:
  [[nodiscard]] GUNWALE_HOST_DEVICE double kept(int64_t at) const {
    return wide_state ? static_cast<const double*>(state)[at]
                      : static_cast<const float*>(state)[at];
  }
};

/// The gradient by the target's own logit. expm1 keeps the digits of a probability near 1.
GUNWALE_HOST_DEVICE inline double target_gradient(const LossRule& rule, const RowTarget& target,
                                                  const RowSlopes& row, double logit, double soft) {
  // A logit that a product gave a second time may be off in its last place, which would swamp a
  // confident row. With so small a rest, every class but the largest drops by over 0.4.
  const double fall = drop(rule, row.max, logit);
  const double log_probability = (row.rest < 0.5 && fall < 0.2 ? 0 : -fall) - row.rest;
  const double by_score =
      target.hard * std::expm1(log_probability) + row.spread * std::exp(log_probability) - soft;
  const double bend = rule.cap > 0 ? std::cosh(rule.scale / rule.cap * logit) : 1;
  return row.pull * by_score * rule.scale / bend / bend;
}

GUNWALE_HOST_DEVICE inline void set_gradient_scale(LossTotals& totals, int exponent) {
  totals.gradient_scale = std::ldexp(1.0, exponent);
  totals.late_factor[0] = static_cast<float>(std::ldexp(1.0, -exponent));
  totals.late_factor[1] = 0;
  totals.late_factor[2] = 1;
}

/// Takes `largest` to between 2^13 and 2^14, below float16's limit of 2^16.
GUNWALE_HOST_DEVICE inline void fit_gradient_scale(LossTotals& totals, double largest) {
  const int exponent = largest > 0 ? 13 - std::ilogb(largest) : 0;
  set_gradient_scale(totals, exponent < -120 ? -120 : (exponent > 120 ? 120 : exponent));
}

GUNWALE_HOST_DEVICE inline RowSlopes scaled(RowSlopes row, const LossTotals& totals) {
  row.pull *= totals.gradient_scale;
  row.lift *= totals.gradient_scale;
  return row;
}

}  // namespace gunwale::detail::loss
