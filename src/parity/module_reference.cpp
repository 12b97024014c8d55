#include "parity/module_reference.hpp"

#include <cmath>
#include <utility>

namespace gunwale::parity {
namespace {

Expected zeros_like(const Array& model) { return Array(model.dtype, model.shape); }

/// Adds a term to an element, and `share` of its magnitude to the element's error.
void add_term(Expected& sum, int64_t position, Number term, Real share) {
  sum.values.values[position] += term;
  sum.error[position] += share * std::abs(term);
}

struct Moments {
  /// The mean is origin + centre, which keeps the digits of offset data.
  Real origin = 0;
  Real centre = 0;
  Real variance = 0;
};

Moments moments_of(const Array& x, const std::vector<int64_t>& members) {
  const auto count = static_cast<Real>(members.size());
  Moments moments{x.real(members[0])};
  for (const int64_t i : members) moments.centre += (x.real(i) - moments.origin) / count;
  for (const int64_t i : members) {
    const Real difference = x.real(i) - moments.origin - moments.centre;
    moments.variance += difference * difference / count;
  }
  return moments;
}

}  // namespace

std::vector<Expected> linear(const Array& x, const std::vector<Array>& parameters,
                             const Array& upstream) {
  const Array& weight = parameters[0];
  const int64_t outs = weight.shape[0];
  const int64_t ins = weight.shape[1];
  const int64_t rows = x.size() / ins;
  const auto share = [&](int64_t terms) {
    return static_cast<Real>((is_complex(x.dtype) ? 2 : 1) * terms + 3) * working_roundoff(x.dtype);
  };
  std::vector<Expected> results{zeros_like(upstream), zeros_like(x)};
  for (const Array& parameter : parameters) results.push_back(zeros_like(parameter));
  for (int64_t at = 0; at < upstream.size(); ++at) {
    const int64_t row = at / outs;
    const int64_t out = at % outs;
    const Number pull = upstream.values[at];
    for (int64_t in = 0; in < ins; ++in) {
      const Number value = x.values[row * ins + in];
      const Number factor = weight.values[out * ins + in];
      add_term(results[0], at, value * factor, share(ins));
      add_term(results[1], row * ins + in, pull * std::conj(factor), share(outs));
      add_term(results[2], out * ins + in, pull * std::conj(value), share(rows));
    }
    if (parameters.size() == 1) continue;
    add_term(results[0], at, parameters[1].values[out], share(ins));
    add_term(results[3], out, pull, share(rows));
  }
  return results;
}

std::vector<Expected> normalize(const Normalization& module, const Array& x,
                                const Array& upstream) {
  const Real share = 16 * working_roundoff(x.dtype);
  const int64_t length = module.by_batch && x.rank() == 3 ? x.shape[2] : 1;
  const auto feature_of = [&](int64_t i) { return i / length % module.features; };
  const auto parameter = [&](std::size_t which, int64_t i, Real otherwise) {
    return which < module.parameters.size() ? module.parameters[which].real(feature_of(i))
                                            : otherwise;
  };
  std::vector<std::vector<int64_t>> groups(module.by_batch ? module.features
                                                           : x.size() / module.features);
  for (int64_t i = 0; i < x.size(); ++i) {
    groups[module.by_batch ? feature_of(i) : i / module.features].push_back(i);
  }
  std::vector<Expected> results(2, zeros_like(x));
  for (const Array& each : module.parameters) results.push_back(zeros_like(each));
  const std::size_t running = results.size();
  results.insert(results.end(), module.buffers.begin(), module.buffers.end());
  const bool updates = module.training && !module.buffers.empty();
  const bool measures = module.training || module.buffers.empty();
  if (updates) results.back().values.values[0] += 1;

  for (int64_t group = 0; group < std::ssize(groups) && x.size() > 0; ++group) {
    const std::vector<int64_t>& members = groups[group];
    const auto count = static_cast<Real>(members.size());
    const auto [origin, centre, variance] =
        measures ? moments_of(x, members)
                 : Moments{module.buffers[0].real(group), 0, module.buffers[1].real(group)};
    const Real divisor = std::sqrt(variance + module.eps);
    const auto standard = [&, origin = origin, centre = centre](int64_t i) {
      return (x.real(i) - origin - centre) / divisor;
    };
    // A measured mean is uncertain by a share of the deviation.
    const Real slack = measures ? std::sqrt(variance) / divisor : 0;
    Real mean_pull = 0;
    Real mean_along = 0;
    Real mean_size = 0;
    for (const int64_t i : members) {
      if (!measures) break;
      const Real pull = upstream.real(i) * parameter(0, i, 1);
      mean_pull += pull / count;
      mean_along += pull * standard(i) / count;
      mean_size += std::abs(pull) * (1 + std::abs(standard(i))) / count;
    }
    for (const int64_t i : members) {
      const Real y = standard(i);
      const Real weight = parameter(0, i, 1);
      add_term(results[0], i, y * weight, share);
      add_term(results[0], i, parameter(1, i, 0), share);
      results[0].error[i] += share * slack * std::abs(weight);
      add_term(results[1], i, upstream.real(i) * weight / divisor, share);
      if (measures) {
        results[1].values.values[i] -= (mean_pull + y * mean_along) / divisor;
        results[1].error[i] += share * (1 + std::abs(y)) * mean_size / divisor;
      }
      if (running > 3) add_term(results[3], feature_of(i), upstream.real(i), share);
      if (running == 2) continue;
      add_term(results[2], feature_of(i), upstream.real(i) * y, share);
      results[2].error[feature_of(i)] += share * slack * std::abs(upstream.real(i));
    }
    if (!updates) continue;
    const Real batch[] = {origin + centre, variance * count / (count - 1)};
    for (const int which : {0, 1}) {
      Expected& statistic = results[running + which];
      const Number old = std::exchange(statistic.values.values[group], 0);
      add_term(statistic, group, (1 - module.momentum) * old, share);
      add_term(statistic, group, module.momentum * batch[which], share);
    }
    results[running].error[group] += share * module.momentum * std::sqrt(variance);
  }
  return results;
}

std::vector<Expected> log_softmax(const Array& x, int axis, const Array& upstream) {
  const Real share = x.dtype == Dtype::float64 ? 1e-12L : 1e-5L;
  const int64_t step = strides_of(x.shape)[axis];
  std::vector<Expected> results(2, zeros_like(x));
  for (int64_t i = 0; i < x.size(); ++i) {
    const int64_t first = i - index_of(i, x.shape)[axis] * step;
    const int64_t end = first + x.shape[axis] * step;
    Real inverse = 0;
    for (int64_t j = first; j < end; j += step) inverse += std::exp(x.real(j) - x.real(i));
    add_term(results[0], i, -std::log(inverse), share);
    add_term(results[1], i, upstream.real(i), share);
    for (int64_t j = first; j < end; j += step) {
      add_term(results[1], i, -upstream.real(j) / inverse, share);
    }
  }
  return results;
}

Expected dropout(const Array& x, const Array& upstream, Real p, bool alpha_by_channel) {
  // SELU's floor is -kFloor.
  constexpr Real kFloor = 1.7580993408473766L;
  const Real floor = alpha_by_channel ? kFloor : 0;
  const Real spread = alpha_by_channel ? std::sqrt((floor * floor * p + 1) * (1 - p)) : 1 - p;
  const Real gain = p < 1 ? 1 / spread : 0;
  const int64_t run = alpha_by_channel ? strides_of(x.shape)[1] : 1;
  // PyTorch rounds its gain and its offsets to the tensor's type, so a few of those are allowed.
  const Real share = 4 * roundoff(x.dtype) + 4 * working_roundoff(x.dtype);
  const auto check = [=](const Array& got) -> std::string {
    Real dropped = 0;
    for (int64_t i = 0; i < x.size(); ++i) {
      const bool kept = got.real(x.size() + i - i % run) != 0;
      const Real value = gain * ((kept ? x.real(i) : -floor) + floor * p);
      const Real slope = kept ? gain * upstream.real(i) : 0;
      if (!(std::abs(got.real(i) - value) <= share * gain * (std::abs(x.real(i)) + floor)) ||
          !(std::abs(got.real(x.size() + i) - slope) <= share * std::abs(slope))) {
        return "the output and gradient of element " + std::to_string(i) + " fit no one mask";
      }
      if (!kept && i % run == 0) ++dropped;
    }
    const Real draws = static_cast<Real>(x.size()) / run;
    if (std::abs(dropped - p * draws) <= 4 * std::sqrt(draws * p * (1 - p))) return {};
    return "it dropped " + std::to_string(static_cast<int64_t>(dropped)) + ", far from its share";
  };
  Shape shape = x.shape;
  shape[0] *= 2;
  return Expected::satisfying(x.dtype, shape, check).same_everywhere(8 * working_roundoff(x.dtype));
}

Expected shaped_like(const Array& model, const Bounded& bounded) {
  return {Array(model.dtype, model.shape, {bounded.values.begin(), bounded.values.end()}),
          {bounded.errors.begin(), bounded.errors.end()}};
}

}  // namespace gunwale::parity
