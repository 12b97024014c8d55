// The searches on their own.
#include "gunwale/neighbors.hpp"

#include "bindings.hpp"
#include "gil.hpp"
#include "results.hpp"

namespace gunwale::python {
namespace {

using Options = DistanceOptions;

/// `Target` is what the search looks for: k, a radius or the rows to rank.
template <class Result, class Target>
void bind_search(nb::module_& module, const char* name,
                 Result (*search)(const Rows&, const Rows&, Target, const Options&)) {
  module.def(
      name,
      [search](const Tensor& queries, const std::optional<Tensor>& base, Target target,
               const Options& options) {
        return fields(search(queries, base.value_or(Tensor()), target, options));
      },
      nb::arg("queries"), nb::arg("base").none(), nb::arg("target"), nb::arg("options"),
      WithoutGil());
}

}  // namespace

void bind_neighbors(nb::module_& module) {
  bind_search<Neighbors, std::int64_t>(module, "knn", &knn);
  bind_search<RadiusNeighbors, double>(module, "radius_neighbors", &radius_neighbors);
  bind_search<Ranks, const Tensor&>(module, "rank", &rank);
  module.def(
      "merge_neighbors",
      [](const Tensor& distances, const Tensor& indices, std::int64_t k, const Options& options) {
        const Dtype dtype = options.dtype.value_or(Dtype::float64);
        return fields(merge_neighbors({distances, indices}, k, options.metric, dtype));
      },
      WithoutGil());
}

}  // namespace gunwale::python
