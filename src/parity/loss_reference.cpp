#include "parity/loss_reference.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

namespace gunwale::parity {
namespace {

constexpr Real kNaN = std::numeric_limits<Real>::quiet_NaN();

struct Format {
  int digits;
  int least_exponent;
  double largest;
};

Format format_of(Dtype dtype) {
  if (dtype == Dtype::float16) return {11, -14, 65504};
  if (dtype == Dtype::bfloat16) return {8, -126, 0x1.fep127};
  if (dtype == Dtype::float32) return {24, -126, std::numeric_limits<float>::max()};
  return {53, -1022, std::numeric_limits<double>::max()};
}

Real last_place(Real value, Dtype dtype) {
  const Format format = format_of(dtype);
  const int exponent = value != 0 && std::isfinite(value) ? std::ilogb(value) : -100000;
  return std::ldexp(Real{1}, std::max(exponent, format.least_exponent) + 1 - format.digits);
}

/// Where class j of a row lies in a row-major tensor.
struct Axis {
  Axis(const Shape& shape, int axis) {
    for (int other = 0; other < static_cast<int>(shape.size()); ++other) {
      (other == axis ? classes : rows) *= shape[other];
      if (other > axis) step *= shape[other];
    }
  }
  [[nodiscard]] std::int64_t at(std::int64_t row, std::int64_t j) const {
    return (row / step * classes + j) * step + row % step;
  }

  std::int64_t rows = 1;
  std::int64_t classes = 1;
  std::int64_t step = 1;
};

/// The log-probabilities of one row of scores, followed by their logsumexp.
Reals log_probabilities(Reals scores) {
  const auto top = std::max_element(scores.begin(), scores.end());
  const Real max = *top;
  Real rest = std::isfinite(max) ? 0 : kNaN;
  for (auto score = scores.begin(); score != scores.end(); ++score) {
    if (score != top) rest += std::exp(*score - max);
  }
  for (Real& score : scores) score = (score - max) - std::log1p(rest);
  scores.push_back(max + std::log1p(rest));
  return scores;
}

struct RowLosses {
  std::vector<Inexact> loss;
  std::vector<Inexact> gradient;
  /// The largest factor by which any row's probabilities are multiplied.
  Real largest_pull = 0;
};

/// `logits` carry the errors that a product may have left in them.
RowLosses row_losses(const std::vector<Inexact>& logits, const Axis& axis, const Tensor& target,
                     const Tensor& upstream, const LossOptions& options, Precision precision,
                     bool normalises) {
  const bool soft = is_floating(target.dtype());
  const Reals probabilities = soft ? reals_of(target) : Reals();
  const auto indices = soft ? std::vector<std::int64_t>() : target.to_vector<std::int64_t>();
  const Reals weights =
      options.weight.defined() ? reals_of(options.weight) : Reals(axis.classes, 1);
  const Reals pulls = upstream.defined() ? reals_of(upstream) : Reals(1, 1);
  const auto is_ignored = [&](auto row) { return !soft && indices[row] == options.ignore_index; };
  const auto share = [&](auto row) {
    return soft ? 1 : is_ignored(row) ? 0 : weights[indices[row]];
  };
  Real denominator = options.reduction == Reduction::mean ? 0 : 1;
  for (std::int64_t row = 0; options.reduction == Reduction::mean && row < axis.rows; ++row) {
    denominator += share(row);
  }

  const Real scale = options.logit_scale;
  const Real cap = options.softcap.value_or(0);
  const Real smoothing = options.label_smoothing;
  RowLosses result{std::vector<Inexact>(axis.rows), std::vector<Inexact>(logits.size())};
  for (std::int64_t row = 0; row < axis.rows; ++row) {
    if (is_ignored(row)) continue;
    Reals scores(axis.classes);
    Reals masses(axis.classes);
    Real mass = 0;
    Real shift = 0;  // the most by which a score may be off
    for (std::int64_t j = 0; j < axis.classes; ++j) {
      const auto [logit, error] = logits[axis.at(row, j)];
      scores[j] = cap > 0 ? cap * std::tanh(scale * logit / cap) : scale * logit;
      const Real aim = soft ? probabilities[axis.at(row, j)] : Real(j == indices[row]);
      masses[j] = weights[j] * ((1 - smoothing) * aim + smoothing / axis.classes);
      mass += masses[j];
      const Real of_cap = cap > 0 ? 8 * precision.roundoff * std::fabs(scores[j]) : 0;
      if (std::isfinite(logit)) shift = std::max(shift, scale * error + of_cap);
    }
    const Reals logs = normalises ? log_probabilities(scores) : scores;
    const Real logsumexp = options.z_loss > 0 ? logs.back() : 0;
    const Real z_weight = options.z_loss * share(row);
    const Real reach = std::fabs(logsumexp) + std::log(Real(axis.classes));
    Inexact& loss = result.loss[row];
    loss = {z_weight * logsumexp * logsumexp,
            2 * std::fabs(z_weight * logsumexp) * (precision.relative * reach + shift)};
    const Real pull = pulls[pulls.size() > 1 ? row : 0] / denominator;
    const Real z_size = 2 * std::fabs(z_weight) * reach;
    const Real size = std::fabs(pull) * scale * (std::fabs(mass) + z_size);
    if (std::isfinite(size)) result.largest_pull = std::max(result.largest_pull, size);
    if (normalises && std::isnan(logs.back())) loss.value = kNaN;
    const Real relative = precision.relative + 2 * shift;
    for (std::int64_t j = 0; j < axis.classes; ++j) {
      if (masses[j] != 0) {
        loss.value -= masses[j] * logs[j];
        loss.error += std::fabs(masses[j]) * (precision.relative * std::fabs(logs[j]) +
                                              2 * shift * std::min<Real>(1, std::fabs(logs[j])) +
                                              precision.flushed * axis.classes);
      }
      Inexact& gradient = result.gradient[axis.at(row, j)];
      if (!normalises) {
        gradient = {-pull * masses[j], precision.relative * std::fabs(pull * masses[j])};
        continue;
      }
      // The target's own mass meets 1 - p, so only the other terms can cancel.
      const Real hard = !soft && j == indices[row] ? (1 - smoothing) * weights[j] : 0;
      const Real probability = std::exp(logs[j]);
      const Real own = hard * std::expm1(logs[j]);
      const Real spread = (mass - hard + 2 * z_weight * logsumexp) * probability;
      const Real terms = std::fabs(own) + (std::fabs(mass - hard) + z_size) * probability +
                         std::fabs(masses[j] - hard);
      const auto [logit, error] = logits[axis.at(row, j)];
      const Real bend = cap > 0 ? std::cosh(scale * logit / cap) : 1;
      const Real of_slope =
          cap > 0 && std::isfinite(logit)
              ? 2 * scale / cap * (error + 2 * precision.roundoff * std::fabs(logit))
              : 0;
      const Real slope = pull * scale / bend / bend;
      gradient = {slope * (own + spread - (masses[j] - hard)),
                  std::fabs(slope) * terms * (relative + of_slope) +
                      precision.flushed * (1 + size * axis.classes)};
    }
  }
  if (options.reduction == Reduction::none) return result;
  Inexact total;
  for (const auto& [value, error] : result.loss) total = {total.value + value, total.error + error};
  result.loss = {{total.value / denominator, total.error / std::fabs(denominator)}};
  return result;
}

LossValues over_logits(const Tensor& logits, const Tensor& target, const Tensor& upstream,
                       const LossOptions& options, bool normalises) {
  std::vector<Inexact> values;
  for (const Real value : reals_of(logits)) values.push_back({value, 0});
  Precision precision(logits.dtype());
  // Float32 logits are capped in float64.
  if (logits.dtype() == Dtype::float32) precision.roundoff = 0x1p-53L;
  const RowLosses rows = row_losses(values, Axis(logits.shape(), logits.rank() > 1 ? 1 : 0), target,
                                    upstream, options, precision, normalises);
  return {rounded(rows.loss, options.dtype.value_or(logits.dtype())),
          rounded(rows.gradient, logits.dtype())};
}

Axis axis_of(const Tensor& x, int axis) { return {x.shape(), axis < 0 ? axis + x.rank() : axis}; }

}  // namespace

LossValues cross_entropy(const Tensor& logits, const Tensor& target, const Tensor& upstream,
                         const LossOptions& options) {
  return over_logits(logits, target, upstream, options, true);
}

LossValues nll_loss(const Tensor& log_probabilities, const Tensor& target, const Tensor& upstream,
                    const LossOptions& options) {
  return over_logits(log_probabilities, target, upstream, options, false);
}

Bounded rounded(const std::vector<Inexact>& values, Dtype dtype) {
  Bounded result;
  for (const auto& [value, error] : values) {
    result.values.push_back(static_cast<double>(value));
    result.errors.push_back(static_cast<double>(error + last_place(value, dtype)));
  }
  return result;
}

Reals reals_of(const Tensor& tensor) {
  const std::vector<double> values = tensor.to_vector<double>();
  return {values.begin(), values.end()};
}

Layer::Layer(const LinearLogits& logits)
    : dtype(logits.hidden.dtype()),
      classes(logits.weight.size(0)),
      features(logits.weight.size(1)),
      hidden(reals_of(logits.hidden)),
      weight(reals_of(logits.weight)),
      bias(logits.bias.defined() ? reals_of(logits.bias) : Reals(classes, 0)) {
  for (int axis = 0; axis + 1 < logits.hidden.rank(); ++axis) rows *= logits.hidden.size(axis);
  if (logits.bias.defined()) bias_dtype = logits.bias.dtype();
}

std::vector<Inexact> Layer::logits() const {
  const Precision precision(dtype);
  std::vector<Inexact> products(rows * classes);
  for (std::int64_t at = 0; at < rows * classes; ++at) {
    Real size = std::fabs(products[at].value = bias[at % classes]);
    for (std::int64_t k = 0; k < features; ++k) {
      const Real term = hidden[at / classes * features + k] * weight[at % classes * features + k];
      products[at].value += term;
      size += std::fabs(term);
    }
    products[at].error = 16 * precision.roundoff * size;
  }
  return products;
}

LinearLossValues Layer::with_gradients(Bounded loss, const std::vector<Inexact>& slopes,
                                       Real largest_pull) const {
  const Precision precision(dtype);
  // The gradient by the logits is rounded to the inputs' dtype, scaled first if that is float16.
  const Real rounding = std::ldexp(Real{1}, -format_of(dtype).digits) + 16 * precision.roundoff;
  const Real least = dtype == Dtype::float16 ? 0x1p-37L * largest_pull : 0;
  std::vector<Inexact> by_hidden(hidden.size());
  std::vector<Inexact> by_weight(weight.size());
  std::vector<Inexact> by_bias(bias_dtype ? classes : 0);
  for (std::int64_t at = 0; at < rows * classes; ++at) {
    const Inexact slope = slopes[at];
    const auto add = [&](Inexact& sum, Real factor) {
      sum.value += slope.value * factor;
      sum.error += (slope.error + rounding * std::fabs(slope.value) + least) * std::fabs(factor);
    };
    const std::int64_t row = at / classes * features;
    const std::int64_t column = at % classes * features;
    for (std::int64_t k = 0; k < features; ++k) {
      add(by_hidden[row + k], weight[column + k]);
      add(by_weight[column + k], hidden[row + k]);
    }
    if (!by_bias.empty()) add(by_bias[at % classes], 1);
  }
  return {std::move(loss), rounded(by_hidden, dtype), rounded(by_weight, dtype),
          rounded(by_bias, bias_dtype.value_or(dtype))};
}

LinearLossValues linear_cross_entropy(const LinearLogits& logits, const Tensor& target,
                                      const Tensor& upstream, const LossOptions& options) {
  const Layer layer(logits);
  const RowLosses rows = row_losses(layer.logits(), Axis({layer.rows, layer.classes}, 1), target,
                                    upstream, options, Precision(layer.dtype), true);
  return layer.with_gradients(rounded(rows.loss, options.dtype.value_or(layer.dtype)),
                              rows.gradient, rows.largest_pull);
}

Bounded softmax(const Tensor& x, int axis_index, bool logarithm) {
  const Axis axis = axis_of(x, axis_index);
  const Precision precision(x.dtype());
  const Reals values = reals_of(x);
  std::vector<Inexact> result(values.size());
  for (std::int64_t row = 0; axis.classes > 0 && row < axis.rows; ++row) {
    Reals scores(axis.classes);
    for (std::int64_t j = 0; j < axis.classes; ++j) scores[j] = values[axis.at(row, j)];
    const Reals logs = log_probabilities(scores);
    for (std::int64_t j = 0; j < axis.classes; ++j) {
      const Real value = logarithm ? logs[j] : std::exp(logs[j]);
      result[axis.at(row, j)] = {
          value, precision.relative * std::fabs(value) + precision.flushed * axis.classes};
    }
  }
  return rounded(result, x.dtype());
}

Bounded softmax_backward(const Tensor& upstream, const Tensor& output, int axis_index,
                         bool logarithm) {
  const Axis axis = axis_of(output, axis_index);
  const Precision precision(output.dtype());
  const Reals pulls = reals_of(upstream);
  const Reals values = reals_of(output);
  std::vector<Inexact> result(values.size());
  for (std::int64_t row = 0; row < axis.rows; ++row) {
    Real total = 0;
    Real size = 0;
    for (std::int64_t j = 0; j < axis.classes; ++j) {
      const Real pull = pulls[axis.at(row, j)];
      const Real term = pull * (logarithm || pull == 0 ? 1 : values[axis.at(row, j)]);
      total += term;
      size += std::fabs(term);
    }
    for (std::int64_t j = 0; j < axis.classes; ++j) {
      const std::int64_t at = axis.at(row, j);
      if (size == 0 && pulls[at] == 0) continue;
      const Real probability = logarithm ? std::exp(values[at]) : values[at];
      const Real own = logarithm ? pulls[at] : probability * pulls[at];
      result[at] = {own - probability * total,
                    precision.relative * (std::fabs(own) + std::fabs(probability) * size) +
                        precision.flushed * (1 + size)};
    }
  }
  return rounded(result, output.dtype());
}

bool is_within(double got, double want, double error, Dtype dtype) {
  if (std::isnan(want) || std::isnan(got)) return std::isnan(want) && std::isnan(got);
  if (std::isinf(want)) return got == want;
  if (std::isinf(got)) return (got > 0 ? want : -want) + error > format_of(dtype).largest;
  return std::fabs(got - want) <= error;
}

}  // namespace gunwale::parity
