// The distances between rows. Meanings follow SciPy; docs/reference/metrics.md has formulas and
// bounds.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

namespace gunwale {

enum class Metric : std::uint8_t {
  euclidean,
  sqeuclidean,
  cityblock,
  chebyshev,
  minkowski,
  cosine,
  correlation,
  inner_product,
  hamming,
  jaccard,
  canberra,
  braycurtis,
  jensenshannon,
  seuclidean,
  mahalanobis,
  haversine,
  dice,
  rogerstanimoto,
  russellrao,
  sokalsneath,
  yule,
};

std::span<const Metric> all_metrics();
std::string to_string(Metric metric);
/// Also reads "l1", "l2" and "manhattan". Throws InvalidArgument, listing the names.
Metric parse_metric(std::string_view name);

}  // namespace gunwale
