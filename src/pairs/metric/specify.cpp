// Checks a metric's options, and turns them into a recipe and weights.
#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "core/fail.hpp"
#include "pairs/metric/table.hpp"

namespace gunwale::detail {
namespace {

/// Some exponents are other metrics, with faster formulas.
MetricRow minkowski_row(std::string_view op, double p) {
  if (!(p >= 0)) fail(op, "p must be 0 or more, got {}", p);
  if (p == 0) return row_of(Metric::hamming);
  if (p == 1) return row_of(Metric::cityblock);
  if (p == 2) return row_of(Metric::euclidean);
  if (std::isinf(p)) return row_of(Metric::chebyshev);
  MetricRow row = row_of(Metric::minkowski);
  row.recipe.p = p;
  return row;
}

MetricRow row_for(std::string_view op, const DistanceOptions& options) {
  const auto [metric, p] = std::pair(options.metric, options.p);
  if (metric == Metric::minkowski) return minkowski_row(op, p);
  if (p != 2 && (p == 0 || minkowski_row(op, p).name != row_of(metric).name)) {
    fail(op, "p = {} is for the metric minkowski, not {}", p, to_string(metric));
  }
  return row_of(metric);
}

/// The same metric over integers in two parts, for which only a formula of magnitudes will do.
MetricRow for_split_integers(std::string_view op, MetricRow row, bool has_estimates) {
  if (row.recipe.change != RowChange::none || has_estimates) {
    fail<Unsupported>(op,
                      "{} cannot keep every digit of integers beyond 2^53; subtract an offset, or "
                      "convert them to float64 to accept the rounding",
                      row.name);
  }
  row.recipe.split_integers = true;
  if (!row.recipe.is_euclidean()) return row;
  row.recipe.formula = Formula::powers;
  row.weighting = Weighting::terms;
  return row;
}

/// Scales weights of which only the ratios count by a power of two, so that no sum overflows.
void make_relative(std::vector<double>& weights) {
  const double largest = weights.empty() ? 0 : std::ranges::max(weights);
  if (largest == 0) return;
  for (double& weight : weights) weight = std::ldexp(weight, -std::ilogb(largest));
}

void require_real_shape(std::string_view op, std::string_view name, const Tensor& tensor,
                        const Shape& shape) {
  if (tensor.shape() != shape) {
    fail(op, "{} must have shape {} to match the features, got {}", name, to_string(shape),
         to_string(tensor.shape()));
  }
  if (is_complex(tensor.dtype())) {
    fail(op, "{} must be real, got {}", name, to_string(tensor.dtype()));
  }
}

std::vector<double> per_feature(std::string_view op, std::string_view name, const Tensor& tensor,
                                std::int64_t features, const Context& context,
                                bool may_be_infinite = false) {
  require_real_shape(op, name, tensor, {features});
  std::vector<double> values = tensor.to_vector<double>({.stream = context.stream});
  for (std::size_t k = 0; k < values.size(); ++k) {
    if (!(values[k] >= 0) || (std::isinf(values[k]) && !may_be_infinite)) {
      fail(op, "{} must be {}, got {} for feature {}", name,
           may_be_infinite ? "0 or more" : "finite and not negative", values[k], k);
    }
  }
  return values;
}

void wrap_around(std::string_view op, const DistanceOptions& options, std::int64_t features,
                 MetricSpec& spec) {
  MetricRecipe& recipe = spec.recipe;
  if (!recipe.is_norm() || spec.weighting != Weighting::none) {
    fail(op,
         "a period is for euclidean, sqeuclidean, cityblock, chebyshev and minkowski, with no "
         "weights and p above 0");
  }
  if (recipe.complex)
    fail<Unsupported>(op, "a period takes no complex rows, and no integers beyond 2^53");
  const Tensor& given = options.period;
  spec.weights = per_feature(op, "the period", given.rank() == 0 ? given.expand({features}) : given,
                             features, options.context, true);
  for (double& half : spec.weights) {
    if (half > 0 && half < 0x1p-1000) fail(op, "a period of {} is too short", half);
    half = half > 0 ? half / 2 : INFINITY;
  }
  spec.weighting = Weighting::terms;
  recipe.wrapped = std::exchange(recipe.formula, Formula::periodic);
  recipe.change = RowChange::into_box;
}

}  // namespace

bool needs_every_digit(Metric metric) {
  return metric != Metric::cosine && metric != Metric::inner_product && metric != Metric::jaccard &&
         metric != Metric::jensenshannon && row_of(metric).recipe.formula != Formula::contingency;
}

MetricSpec specify_metric(std::string_view op, const DistanceOptions& options,
                          std::int64_t features, Numbers numbers) {
  const Metric metric = options.metric;
  const std::string name = to_string(metric);
  const bool estimates = metric == Metric::seuclidean && !options.variances.defined();
  MetricRow row = row_for(op, options);
  if (numbers == Numbers::split_integers) row = for_split_integers(op, row, estimates);
  MetricSpec spec{
      row.recipe,        row.slope, Weighting::none, {}, estimates, options.inverse_covariance,
      options.statistics};
  spec.recipe.complex = numbers != Numbers::real;
  const bool takes_roots =
      row.weighting == Weighting::root_terms || row.weighting == Weighting::root_factors;

  const bool is_table = row.recipe.formula == Formula::contingency;
  if (metric == Metric::haversine && features != 2) {
    fail(op, "haversine needs 2 features, the latitude and the longitude in radians; got {}",
         features);
  }

  if (options.weights.defined()) {
    if (row.weighting == Weighting::none || metric == Metric::seuclidean) {
      fail(op, "the metric {} takes no weights", name);
    }
    spec.weights = per_feature(op, "the weights", options.weights, features, options.context);
    const bool is_ratio = metric == Metric::hamming || metric == Metric::jaccard ||
                          metric == Metric::braycurtis || is_table;
    for (double& weight : spec.weights) {
      if (takes_roots) weight = std::sqrt(weight);
      if (row.weighting == Weighting::mask) weight = weight > 0 ? 1 : 0;
    }
    if (is_ratio || spec.recipe.is_angular()) make_relative(spec.weights);
  }
  if (options.variances.defined()) {
    if (metric != Metric::seuclidean) fail(op, "variances are for seuclidean, not {}", name);
    spec.weights = per_feature(op, "the variances", options.variances, features, options.context);
    for (double& weight : spec.weights) weight = 1 / (takes_roots ? std::sqrt(weight) : weight);
  }
  if (options.inverse_covariance.defined()) {
    if (metric != Metric::mahalanobis) {
      fail(op, "an inverse covariance is for mahalanobis, not {}", name);
    }
    require_real_shape(op, "the inverse covariance", spec.inverse_covariance, {features, features});
  }

  if (options.statistics.defined() && !estimates && metric != Metric::mahalanobis) {
    fail(op, "statistics are for mahalanobis, and for seuclidean with no variances");
  }

  if (options.packed) {
    if ((metric != Metric::hamming && metric != Metric::jaccard) || options.weights.defined()) {
      fail(op, "packed bits are for hamming and jaccard, without weights");
    }
    spec.recipe.formula =
        metric == Metric::hamming ? Formula::bit_mismatches : Formula::bit_jaccard;
  }

  if (!spec.weights.empty() || spec.estimates_variances) spec.weighting = row.weighting;
  if (spec.weighting == Weighting::root_terms) spec.recipe.formula = Formula::weighted_squares;
  if (metric == Metric::hamming) {
    spec.recipe.divisor = spec.weights.empty()
                              ? static_cast<double>(features) * (options.packed ? 8 : 1)
                              : std::accumulate(spec.weights.begin(), spec.weights.end(), 0.0);
  }
  if (is_table) spec.recipe.divisor = spec.weights.empty() ? static_cast<double>(features) : -1;
  if (options.period.defined()) wrap_around(op, options, features, spec);
  return spec;
}

}  // namespace gunwale::detail
