#include "parity/head_reference.hpp"

#include <algorithm>
#include <cmath>

namespace gunwale::parity {
namespace {

using std::int64_t;

Dtype wide_of(Dtype dtype) { return dtype == Dtype::float64 ? dtype : Dtype::float32; }

/// Of `count` logits that lie `step` apart from `first` on.
struct Softmax {
  Softmax(const std::vector<Inexact>& logits, int64_t first, int64_t step, int64_t count,
          Dtype dtype, Real scale, std::optional<double> cap = {}, Real temperature = 1) {
    Real error = 0;
    for (int64_t j = 0; j < count; ++j) {
      const Inexact logit = logits[first + j * step];
      const Real bent = cap ? std::tanh(scale * logit.value / *cap) : 0;
      logs.push_back((cap ? *cap * bent : scale * logit.value) / temperature);
      slopes.push_back(scale * (1 - bent * bent) / temperature);
      error = std::max(error, logit.error * scale / temperature);
    }
    const Real top = std::ranges::max(logs);
    for (const Real score : logs) total += std::exp(score - top);
    total = top + std::log(total);
    for (Real& score : logs) {
      score -= total;
      shares.push_back(std::exp(score));
      entropy -= shares.back() * score;
    }
    relative = Precision(dtype).relative + 4 * error;
  }

  /// A value that is a sum of terms with this summed magnitude.
  [[nodiscard]] Inexact within(Real value, Real size) const { return {value, relative * size}; }

  Reals logs;
  Reals shares;
  /// Of each score by its logit.
  Reals slopes;
  Real total = 0;
  Real entropy = 0;
  Real relative = 0;
};

void add(Inexact& sum, Inexact term, Real factor) {
  sum.value += factor * term.value;
  sum.error += std::fabs(factor) * term.error;
}

Real largest_of(const std::vector<Inexact>& slopes) {
  Real largest = 0;
  for (const Inexact& slope : slopes) largest = std::max(largest, std::fabs(slope.value));
  return largest;
}

Reals pulls_of(const Tensor& upstream, int64_t count) {
  const Reals given = upstream.defined() ? reals_of(upstream) : Reals{1};
  return given.size() == 1 ? Reals(count, given[0]) : given;
}

}  // namespace

LinearLossValues token_scores(const LinearLogits& logits, const Tensor& target,
                              const Tensor& upstream, const TokenOptions& options) {
  const Layer layer(logits);
  const std::vector<Inexact> products = layer.logits();
  const std::vector<int64_t> targets = target.to_vector<int64_t>();
  const Reals pulls = pulls_of(upstream, 3 * layer.rows);
  std::vector<Inexact> values(3 * layer.rows);
  std::vector<Inexact> slopes(products.size());
  for (int64_t row = 0; row < layer.rows; ++row) {
    if (targets[row] == options.ignore_index) continue;
    const Softmax own(products, row * layer.classes, 1, layer.classes, layer.dtype,
                      options.logit_scale, options.softcap, options.temperature);
    values[3 * row] = own.within(own.logs[targets[row]], -own.logs[targets[row]]);
    values[3 * row + 1] = own.within(own.entropy, 1 + own.entropy);
    values[3 * row + 2] = own.within(own.total, 1 + std::fabs(own.total));
    for (int64_t j = 0; j < layer.classes; ++j) {
      const Real p = own.shares[j];
      const Real missed = (j == targets[row] ? 1 : 0) - p;
      Inexact& slope = slopes[row * layer.classes + j];
      add(slope, own.within(missed, std::fabs(missed)), pulls[3 * row] * own.slopes[j]);
      add(slope, own.within(-p * (own.logs[j] + own.entropy), p * (1 - own.logs[j] + own.entropy)),
          pulls[3 * row + 1] * own.slopes[j]);
      add(slope, own.within(p, p), pulls[3 * row + 2] * own.slopes[j]);
    }
  }
  return layer.with_gradients(rounded(values, wide_of(layer.dtype)), slopes, largest_of(slopes));
}

LinearLossValues linear_kl_div(const LinearLogits& student, const LinearLogits& teacher,
                               const Tensor& upstream, const DivergenceOptions& options) {
  const Layer layer(student);
  const std::vector<Inexact> of_student = layer.logits();
  const std::vector<Inexact> of_teacher = Layer(teacher).logits();
  const Reals kept = options.mask.defined() ? reals_of(options.mask) : Reals(layer.rows, 1);
  const Reals pulls = pulls_of(upstream, layer.rows);
  const Real share =
      options.reduction == Reduction::mean ? Real{1} / std::ranges::count(kept, 1) : 1;
  const bool by_row = options.reduction == Reduction::none;
  const Real beta = options.beta;
  std::vector<Inexact> values(by_row ? layer.rows : 1);
  std::vector<Inexact> slopes(of_student.size());
  for (int64_t row = 0; row < layer.rows; ++row) {
    if (kept[row] == 0) continue;
    const int64_t first = row * layer.classes;
    Softmax p(of_student, first, 1, layer.classes, layer.dtype, 1, {}, options.temperature);
    const Softmax q(of_teacher, first, 1, layer.classes, layer.dtype, 1, {}, options.temperature);
    p.relative += q.relative;
    // The student is measured against the teacher at a beta of 1, and else against the mixture.
    Reals ratios;
    Real own = 0;
    Real other = 0;
    for (int64_t j = 0; j < layer.classes; ++j) {
      const Real mixed = std::log(beta * q.shares[j] + (1 - beta) * p.shares[j]);
      ratios.push_back(p.logs[j] - mixed);
      own += p.shares[j] * ratios[j];
      other += q.shares[j] * (q.logs[j] - mixed);
    }
    const Real of_own = beta == 1 ? 1 : 1 - beta;
    const Real loss = beta == 0 ? other : of_own * own + beta * other;
    add(values[by_row ? row : 0], p.within(loss, 1 + loss), share);
    for (int64_t j = 0; j < layer.classes; ++j) {
      const Inexact slope = beta == 0
                                ? p.within(p.shares[j] - q.shares[j], p.shares[j] + q.shares[j])
                                : p.within(of_own * p.shares[j] * (ratios[j] - own),
                                           p.shares[j] * (1 + std::fabs(ratios[j]) + own));
      add(slopes[first + j], slope, pulls[row] * share * p.slopes[j]);
    }
  }
  return layer.with_gradients(rounded(values, wide_of(layer.dtype)), slopes, largest_of(slopes));
}

LinearLossValues contrastive_loss(const Tensor& a, const Tensor& b, const Tensor& upstream,
                                  const ContrastOptions& options) {
  const Layer layer({a, b});
  const std::vector<Inexact> products = layer.logits();
  const int ways = options.symmetric ? 2 : 1;
  const Real share = Real{1} / (ways * layer.rows);
  const Real pull = pulls_of(upstream, 1)[0] * share;
  Inexact loss;
  Inexact by_scale;
  std::vector<Inexact> slopes(products.size());
  for (int64_t line = 0; line < ways * layer.rows; ++line) {
    const bool is_row = line < layer.rows;
    const int64_t pair = line % layer.rows;
    const int64_t first = is_row ? pair * layer.classes : pair;
    const int64_t step = is_row ? 1 : layer.classes;
    const Softmax own(products, first, step, is_row ? layer.classes : layer.rows, layer.dtype,
                      options.logit_scale);
    add(loss, own.within(-own.logs[pair], -own.logs[pair]), share);
    for (int64_t j = 0; j < std::ssize(own.shares); ++j) {
      const Real slope = own.shares[j] - (j == pair ? 1 : 0);
      add(slopes[first + j * step], own.within(slope, std::fabs(slope)),
          pull * options.logit_scale);
      const Real gap = own.logs[j] - own.logs[pair];
      add(by_scale, own.within(gap, j == pair ? 0 : 1 + std::fabs(gap)),
          pull * own.shares[j] / options.logit_scale);
    }
  }
  LinearLossValues found =
      layer.with_gradients(rounded({loss}, wide_of(layer.dtype)), slopes, largest_of(slopes));
  found.bias = rounded({by_scale}, wide_of(layer.dtype));
  return found;
}

}  // namespace gunwale::parity
