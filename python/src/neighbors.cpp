// The searches, on their own and in an Index, and silhouette. Results are tuples in the order of
// their fields.
#include "gunwale/neighbors.hpp"

#include "bindings.hpp"
#include "gil.hpp"
#include "gunwale/cluster.hpp"

namespace gunwale::python {
namespace {

using Options = DistanceOptions;
using Base = std::optional<Tensor>;

auto fields(const Neighbors& found) { return std::tuple(found.distances, found.indices); }
auto fields(const Ranks& found) { return std::tuple(found.closer, found.ties); }
auto fields(const RadiusNeighbors& found) {
  return std::tuple(found.offsets, found.indices, found.distances);
}

SearchOptions search_options(const Options& options) {
  return {options.dtype, options.exclude, options.max_pairs, options.memory, options.context};
}

/// `Target` is what the search looks for: k, a radius or the rows to rank.
template <class Result, class Target>
void bind_search(nb::module_& module, nb::class_<Index>& index, const char* name,
                 Result (*alone)(const Rows&, const Rows&, Target, const Options&),
                 Result (Index::*indexed)(const Rows&, Target, const SearchOptions&) const) {
  module.def(
      name,
      [alone](const Tensor& queries, const Base& base, Target target, const Options& options) {
        return fields(alone(queries, base.value_or(Tensor()), target, options));
      },
      nb::arg("queries"), nb::arg("base").none(), nb::arg("target"), nb::arg("options"),
      WithoutGil());
  index.def(
      name,
      [indexed](const Index& self, const Tensor& queries, Target target, const Options& options) {
        return fields((self.*indexed)(queries, target, search_options(options)));
      },
      WithoutGil());
}

}  // namespace

void bind_neighbors(nb::module_& module) {
  nb::class_<Index> index(module, "Index");
  index.def(nb::init<const Tensor&, const Options&>(), WithoutGil())
      .def_prop_ro("size", &Index::size)
      .def_prop_ro("features", &Index::features)
      .def_prop_ro("metric", [](const Index& self) { return to_string(self.metric()); })
      .def("rows", &Index::rows, WithoutGil())
      .def_prop_ro("device", &Index::device);

  bind_search<Neighbors, std::int64_t>(module, index, "knn", &knn, &Index::knn);
  bind_search<RadiusNeighbors, double>(module, index, "radius_neighbors", &radius_neighbors,
                                       &Index::radius_neighbors);
  bind_search<Ranks, const Tensor&>(module, index, "rank", &rank, &Index::rank);
  module.def(
      "merge_neighbors",
      [](const Tensor& distances, const Tensor& indices, std::int64_t k, const Options& options) {
        const Dtype dtype = options.dtype.value_or(Dtype::float64);
        return fields(merge_neighbors({distances, indices}, k, options.metric, dtype));
      },
      WithoutGil());
  module.def(
      "silhouette",
      [](const Tensor& x, const Tensor& labels, const Options& options) {
        return silhouette(x, labels, options);
      },
      WithoutGil());
}

}  // namespace gunwale::python
