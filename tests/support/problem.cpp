#include "support/problem.hpp"

#include <algorithm>
#include <cmath>
#include <sstream>

#include "support/rerun.hpp"

namespace gunwale::test {
namespace {

Dtype natural_dtype(Dtype input) {
  if (is_floating(input) || is_complex(input)) return real_dtype(input);
  return item_size(input) <= 2 ? Dtype::float32 : Dtype::float64;
}

/// Values from 0.1 to 10.
std::vector<double> positive_values(std::int64_t count) {
  std::vector<double> values(count);
  for (double& value : values) value = std::pow(10.0, 2 * uniform() - 1);
  return values;
}

/// Symmetric and diagonally dominant, and so positive definite.
Tensor inverse_covariance(std::int64_t size) {
  std::vector<double> matrix(size * size);
  for (std::int64_t i = 0; i < size; ++i) {
    matrix[i * size + i] = 1 + uniform();
    for (std::int64_t j = 0; j < i; ++j) {
      matrix[i * size + j] = matrix[j * size + i] = (2 * uniform() - 1) / static_cast<double>(size);
    }
  }
  return tensor(matrix, {size, size}, Dtype::float64);
}

bool ties_are_exact(const Recipe& recipe) {
  if (recipe.weighted) return false;
  switch (recipe.measure.metric) {
    case Metric::hamming:
    case Metric::jaccard: return true;
    case Metric::minkowski: return recipe.measure.p == 0;
    case Metric::euclidean:
    case Metric::sqeuclidean:
    case Metric::cityblock:
    case Metric::chebyshev:
    case Metric::inner_product:
      return recipe.data == Data::grid && recipe.scale == 1 && is_floating(recipe.dtype);
    default: return false;
  }
}

}  // namespace

std::string to_string(const Measure& measure) {
  std::ostringstream text;
  text << to_string(measure.metric);
  if (measure.metric == Metric::minkowski) text << " p=" << measure.p;
  return text.str();
}

std::vector<Measure> all_measures() {
  std::vector<Measure> measures = {{Metric::minkowski, 0}, {Metric::minkowski, 0.5}};
  for (const Metric metric : all_metrics()) {
    // tests/clouds has haversine, which takes two features, and the rest of yule's formula.
    if (metric >= Metric::haversine && metric != Metric::yule) continue;
    measures.push_back({metric, metric == Metric::minkowski ? 3.0 : 2.0});
  }
  return measures;
}

std::vector<Measure> product_measures() {
  return {{Metric::euclidean}, {Metric::sqeuclidean}, {Metric::seuclidean},
          {Metric::cosine},    {Metric::correlation}, {Metric::inner_product}};
}

std::vector<Measure> sample_measures() {
  return {{Metric::euclidean},
          {Metric::cosine},
          {Metric::inner_product},
          {Metric::cityblock},
          {Metric::braycurtis}};
}

bool takes_weights(Metric metric) {
  return metric != Metric::jensenshannon && metric != Metric::mahalanobis &&
         metric != Metric::haversine && metric != Metric::inner_product &&
         metric != Metric::seuclidean;
}

bool takes_complex(Metric metric) {
  return metric != Metric::jensenshannon && metric < Metric::mahalanobis;
}

std::string to_string(const Recipe& recipe) {
  std::ostringstream text;
  text << to_string(recipe.measure) << ", " << recipe.rows << " x "
       << (recipe.columns == kSelf ? "self" : std::to_string(recipe.columns)) << " x "
       << recipe.features << ", " << to_string(recipe.dtype) << ", " << to_string(recipe.data);
  if (recipe.scale != 1) text << " times " << recipe.scale;
  if (recipe.weighted) text << ", weighted";
  if (recipe.estimated) text << ", estimated";
  return text.str();
}

Problem draw_problem(const Recipe& recipe) {
  const Metric metric = recipe.measure.metric;
  const std::int64_t features = recipe.features;
  const std::int64_t total = recipe.rows + std::max<std::int64_t>(recipe.columns, 0);
  const Tensor rows = random_rows(total, features, recipe.dtype, recipe.data, recipe.scale,
                                  metric == Metric::jensenshannon);

  DistanceOptions options{.metric = metric, .p = recipe.measure.p};
  if (recipe.weighted) {
    std::vector<double> weights = positive_values(features);
    if (features > 3) weights[1] = 0;
    options.weights = tensor(weights, {features}, Dtype::float64);
  }
  if (metric == Metric::seuclidean && !recipe.estimated) {
    options.variances = tensor(positive_values(features), {features}, Dtype::float64);
  }
  if (metric == Metric::mahalanobis && !recipe.estimated) {
    options.inverse_covariance = inverse_covariance(features);
  }

  // Separate allocations let a sanitizer see a read past the end of either.
  const Tensor x = copy_of(rows.slice(0, 0, recipe.rows));
  const Tensor y = recipe.columns == kSelf ? Tensor() : copy_of(rows.slice(0, recipe.rows, total));
  Problem problem = make_problem(x, y, options);
  problem.ties_are_exact = ties_are_exact(recipe);
  return problem;
}

Problem make_problem(const Tensor& x, const Tensor& y, const DistanceOptions& options,
                     parity::Sample sample) {
  auto reference = y.defined() ? std::make_shared<parity::Reference>(x, y, options, sample)
                               : std::make_shared<parity::Reference>(x, x, options,
                                                                     parity::Sample::second_input);
  return {x, y, options, std::move(reference), natural_dtype(x.dtype())};
}

PlanRequest request_for(const Problem& problem, std::int64_t k, Delivery delivery) {
  PlanRequest request{.x = Operand::of(problem.x), .k = k, .delivery = delivery};
  if (!problem.is_self()) request.y = Operand::of(problem.y);
  return request;
}

std::vector<std::int64_t> tight_budgets(const std::string& op, const PlanRequest& request,
                                        DistanceOptions options) {
  constexpr std::int64_t kMostTiles = 1000;
  for (std::int64_t budget = 1024;; budget += budget / 4) {
    options.memory = budget;
    try {
      if (plan(op, request, options).tiles <= kMostTiles)
        return {budget, 2 * budget + 1, 7 * budget};
    } catch (const OutOfMemory&) {
      if (budget > parse_bytes("1GiB")) throw;
    }
  }
}

}  // namespace gunwale::test
