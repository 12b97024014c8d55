#include "ops/metric_table.hpp"

#include <array>
#include <cmath>
#include <numeric>

#include "core/fail.hpp"
#include "ops/op_rows.hpp"

namespace gunwale::detail {
namespace {

struct MetricRow {
  Metric metric;
  MetricRecipe recipe;
  Weighting weighting;
  bool takes_complex = true;
};

constexpr std::array<MetricRow, 15> kMetrics = {{
    {Metric::euclidean, {.root = true}, Weighting::root_terms},
    {Metric::sqeuclidean, {}, Weighting::root_terms},
    {Metric::cityblock, {Formula::absolute}, Weighting::terms},
    {Metric::chebyshev, {Formula::largest}, Weighting::mask},
    {Metric::minkowski, {Formula::powers}, Weighting::terms},
    {Metric::cosine, {.change = RowChange::unit_length, .divisor = 2}, Weighting::root_factors},
    {Metric::correlation,
     {.change = RowChange::centred_unit_length, .divisor = 2},
     Weighting::root_factors},
    {Metric::inner_product, {Formula::products}, Weighting::none},
    {Metric::hamming, {Formula::mismatches}, Weighting::terms},
    {Metric::jaccard, {Formula::jaccard}, Weighting::terms},
    {Metric::canberra, {Formula::canberra}, Weighting::terms},
    {Metric::braycurtis, {Formula::braycurtis}, Weighting::terms},
    {Metric::jensenshannon, {Formula::jensenshannon, RowChange::unit_sum}, Weighting::none, false},
    {Metric::seuclidean, {.root = true}, Weighting::root_terms},
    {Metric::mahalanobis, {.change = RowChange::whiten, .root = true}, Weighting::none, false},
}};

const MetricRow& row_of(Metric metric) { return kMetrics.at(static_cast<std::size_t>(metric)); }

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
                                std::int64_t features, const Context& context) {
  require_real_shape(op, name, tensor, {features});
  std::vector<double> values = tensor.to_vector<double>({.stream = context.stream});
  for (std::size_t k = 0; k < values.size(); ++k) {
    if (!(values[k] >= 0) || std::isinf(values[k])) {
      fail(op, "{} must be finite and not negative, got {} for feature {}", name, values[k], k);
    }
  }
  return values;
}

}  // namespace

MetricSpec specify_metric(std::string_view op, const DistanceOptions& options,
                          std::int64_t features, bool complex) {
  const Metric metric = options.metric;
  const std::string name = to_string(metric);
  const MetricRow row = metric == Metric::minkowski ? minkowski_row(op, options.p) : row_of(metric);
  MetricSpec spec{row.recipe, Weighting::none, {}, false, options.inverse_covariance};
  spec.recipe.complex = complex;

  if (options.weights.defined()) {
    if (row.weighting == Weighting::none || metric == Metric::seuclidean) {
      fail(op, "the metric {} takes no weights", name);
    }
    spec.weights = per_feature(op, "the weights", options.weights, features, options.context);
  }
  if (options.variances.defined()) {
    if (metric != Metric::seuclidean) fail(op, "variances are for seuclidean, not {}", name);
    spec.weights = per_feature(op, "the variances", options.variances, features, options.context);
    for (double& weight : spec.weights) weight = 1 / weight;
  }
  if (options.inverse_covariance.defined()) {
    if (metric != Metric::mahalanobis) {
      fail(op, "an inverse covariance is for mahalanobis, not {}", name);
    }
    require_real_shape(op, "the inverse covariance", spec.inverse_covariance, {features, features});
  }

  spec.estimates_variances = metric == Metric::seuclidean && !options.variances.defined();
  if (!spec.weights.empty() || spec.estimates_variances) spec.weighting = row.weighting;
  if (spec.weighting == Weighting::root_terms) spec.recipe.formula = Formula::weighted_squares;
  if (metric == Metric::hamming) {
    spec.recipe.divisor = spec.weights.empty()
                              ? static_cast<double>(features)
                              : std::accumulate(spec.weights.begin(), spec.weights.end(), 0.0);
  }
  return spec;
}

void declare_metric_ops(std::vector<OpSupport>& table) {
  for (const char* op : {"cdist", "pdist", "knn", "radius_neighbors", "rank"}) {
    for (const MetricRow& row : kMetrics) {
      add_rows(
          table, op, to_string(row.metric),
          row.takes_complex ? +[](Dtype) { return true; }
                            : +[](Dtype t) { return !is_complex(t); });
    }
  }
}

}  // namespace gunwale::detail
