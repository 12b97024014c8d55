// The table of metrics, and the recipe that kernels follow for a metric with its options.
#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "gunwale/options.hpp"
#include "pairs/metric/recipe.hpp"

namespace gunwale::detail {

/// How a metric uses its per-feature numbers: weights, or for seuclidean inverse variances.
enum class Weighting : std::uint8_t {
  none,
  terms,         ///< each term of the sum is multiplied by its weight
  root_terms,    ///< each difference is multiplied by the root of its weight
  root_factors,  ///< each row is multiplied by the roots before it is normalised
  mask,          ///< features of weight 0 are left out
};

struct MetricRow {
  std::string_view name;
  MetricRecipe recipe{};
  Weighting weighting = Weighting::none;
  /// Nothing for a metric that has no gradient.
  std::optional<Slope> slope{};
  bool takes_complex = true;
};

MetricRow row_of(Metric metric);

struct MetricSpec {
  MetricRecipe recipe;
  std::optional<Slope> slope;
  Weighting weighting = Weighting::none;
  /// One for each feature, as the kernels take it; empty if there are none or they are estimated.
  std::vector<double> weights;
  bool estimates_variances = false;
  /// Undefined if it is estimated, or the metric has none.
  Tensor inverse_covariance;
  /// Undefined unless they are given.
  Tensor statistics;
};

/// What a call's features are. An integer is split if float64 would round some of them.
enum class Numbers : std::uint8_t { real, complex, split_integers };

/// False if rounding each feature to float64 keeps the metric's distances within their bound.
bool needs_every_digit(Metric metric);

/// Checks p, the weights, V and VI against the metric.
MetricSpec specify_metric(std::string_view op, const DistanceOptions& options,
                          std::int64_t features, Numbers numbers);

}  // namespace gunwale::detail
