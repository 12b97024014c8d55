#include "pairs/metric/table.hpp"

#include "core/fail.hpp"

namespace gunwale {

/// A number that is no Metric has no name.
detail::MetricRow detail::row_of(Metric metric) {
  using enum Formula;
  using enum RowChange;
  using W = Weighting;
  const auto boolean = [](std::string_view name, Coefficient coefficient) {
    return MetricRow{
        name, {.formula = contingency, .coefficient = coefficient}, W::terms, {}, false};
  };
  // clang-format off
  switch (metric) {
    case Metric::euclidean:     return {"euclidean", {.root = true}, W::root_terms, Slope::euclidean};
    case Metric::sqeuclidean:   return {"sqeuclidean", {}, W::root_terms, Slope::squares};
    case Metric::cityblock:     return {"cityblock", {.formula = absolute, .p = 1}, W::terms, Slope::absolute};
    case Metric::chebyshev:     return {"chebyshev", {largest}, W::mask, Slope::largest};
    case Metric::minkowski:     return {"minkowski", {.formula = powers, .root = true}, W::terms, Slope::powers};
    case Metric::cosine:        return {"cosine", {.change = unit_length, .divisor = 2}, W::root_factors, Slope::squares};
    case Metric::correlation:   return {"correlation", {.change = centred_unit_length, .divisor = 2}, W::root_factors};
    case Metric::inner_product: return {"inner_product", {products}, W::none, Slope::products};
    case Metric::hamming:       return {"hamming", {mismatches}, W::terms};
    case Metric::jaccard:       return {"jaccard", {jaccard}, W::terms};
    case Metric::canberra:      return {"canberra", {canberra}, W::terms};
    case Metric::braycurtis:    return {"braycurtis", {braycurtis}, W::terms};
    case Metric::jensenshannon: return {.name = "jensenshannon", .recipe = {jensenshannon, unit_sum}, .takes_complex = false};
    case Metric::seuclidean:    return {"seuclidean", {.root = true}, W::root_terms};
    case Metric::mahalanobis:   return {.name = "mahalanobis", .recipe = {.change = whiten, .root = true}, .takes_complex = false};
    case Metric::haversine:     return {.name = "haversine", .recipe = {arc, onto_sphere}, .takes_complex = false};
    case Metric::dice:          return boolean("dice", Coefficient::dice);
    case Metric::rogerstanimoto: return boolean("rogerstanimoto", Coefficient::rogerstanimoto);
    case Metric::russellrao:    return boolean("russellrao", Coefficient::russellrao);
    case Metric::sokalsneath:   return boolean("sokalsneath", Coefficient::sokalsneath);
    case Metric::yule:          return boolean("yule", Coefficient::yule);
  }
  // clang-format on
  return {};
}

std::span<const Metric> all_metrics() {
  static const std::vector<Metric> all = [] {
    std::vector<Metric> named;
    while (!detail::row_of(static_cast<Metric>(named.size())).name.empty()) {
      named.push_back(static_cast<Metric>(named.size()));
    }
    return named;
  }();
  return all;
}

std::string to_string(Metric metric) {
  const std::string_view name = detail::row_of(metric).name;
  if (name.empty()) detail::fail("metric", "{} is not a metric", static_cast<int>(metric));
  return std::string(name);
}

Metric parse_metric(std::string_view name) {
  if (name == "l2") return Metric::euclidean;
  if (name == "l1" || name == "manhattan") return Metric::cityblock;
  for (const Metric metric : all_metrics()) {
    if (name == detail::row_of(metric).name) return metric;
  }
  detail::fail("metric", "unknown metric '{}'; expected one of {}, l1, l2, manhattan", name,
               detail::list_names(all_metrics()));
}

}  // namespace gunwale
