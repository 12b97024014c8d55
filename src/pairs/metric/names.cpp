#include <array>

#include "core/fail.hpp"
#include "gunwale/metric.hpp"

namespace gunwale {
namespace {

// In the order of the enumerators.
constexpr std::array kNames = {"euclidean",     "sqeuclidean", "cityblock",   "chebyshev",
                               "minkowski",     "cosine",      "correlation", "inner_product",
                               "hamming",       "jaccard",     "canberra",    "braycurtis",
                               "jensenshannon", "seuclidean",  "mahalanobis"};

}  // namespace

std::span<const Metric> all_metrics() {
  static constexpr auto kAll = [] {
    std::array<Metric, kNames.size()> all{};
    for (std::size_t i = 0; i < all.size(); ++i) all[i] = static_cast<Metric>(i);
    return all;
  }();
  return kAll;
}

std::string to_string(Metric metric) {
  const auto index = static_cast<std::size_t>(metric);
  if (index >= kNames.size()) detail::fail("metric", "{} is not a metric", index);
  return kNames[index];
}

Metric parse_metric(std::string_view name) {
  if (name == "l2") return Metric::euclidean;
  if (name == "l1" || name == "manhattan") return Metric::cityblock;
  for (const Metric metric : all_metrics()) {
    if (name == kNames[static_cast<std::size_t>(metric)]) return metric;
  }
  detail::fail("metric", "unknown metric '{}'; expected one of {}, l1, l2, manhattan", name,
               detail::list_names(all_metrics()));
}

}  // namespace gunwale
