// Index and Selection.
#include "bindings.hpp"
#include "gil.hpp"
#include "results.hpp"

namespace gunwale::python {
namespace {

using Options = DistanceOptions;
using Count = std::optional<std::int64_t>;
using Texts = std::vector<std::string>;

Context context_of(const Options& options) {
  Context context = options.context;
  context.limits.memory = std::min(context.limits.memory, options.memory.value_or(kUnlimited));
  return context;
}

/// A result for ids or rows that were on a GPU goes there too.
Tensor beside(const Tensor& input, const Tensor& result, const Options& options) {
  const bool joins = options.context.stream && options.context.stream->device() == input.device();
  return result.to(input.device(), joins ? options.context : Context{});
}

template <class Result, class Target>
void bind_search(nb::class_<Index>& type, const char* name,
                 Result (Index::*search)(const Rows&, Target, const SearchOptions&) const) {
  type.def(
      name,
      [search](const Index& self, const Tensor& queries, Target target,
               const std::optional<Selection>& only, const Options& options) {
        return fields((self.*search)(queries, target,
                                     {options.dtype, options.exclude, options.max_pairs,
                                      options.memory, options.context, only}));
      },
      nb::arg(), nb::arg(), nb::arg().none(), nb::arg(), WithoutGil());
}

/// The rows, and then the rest of what the constructor takes.
auto contents_of(const Index& index) {
  const auto [rows, metric, options] = index.contents();
  const auto given = [](const Tensor& tensor) {
    return tensor.defined() ? std::optional(tensor) : std::nullopt;
  };
  const auto parameters =
      std::tuple(metric.p, metric.dtype ? std::optional(to_string(*metric.dtype)) : std::nullopt,
                 metric.packed, given(metric.weights), given(metric.variances),
                 given(metric.inverse_covariance), given(metric.period), given(metric.statistics));
  return std::tuple(rows, options.names.ids, options.resident, options.names.labels,
                    options.feature_names, options.next_id, parameters);
}

}  // namespace

void bind_index(nb::module_& module) {
  nb::class_<Selection>(module, "Selection")
      .def(
          "__init__",
          [](Selection* self, const Tensor& ids, const Options& options) {
            new (self) Selection(ids, options.context);
          },
          WithoutGil());

  nb::class_<Index> type(module, "Index");
  type.def(
          "__init__",
          [](Index* self, const Tensor& base, const std::optional<Tensor>& ids, Count resident,
             const Texts& labels, const Texts& feature_names, std::int64_t next_id,
             const Options& options) {
            new (self) Index(base, options,
                             {{ids.value_or(Tensor()), labels}, resident, feature_names, next_id});
          },
          nb::arg(), nb::arg().none(), nb::arg().none(), nb::arg(), nb::arg(), nb::arg(), nb::arg(),
          WithoutGil())
      .def_static(
          "open",
          [](const nb::bytes& folder, Count resident, const Options& options) {
            const std::string path(folder.c_str(), folder.size());
            return without_gil([&] {
              return Index::open(
                  path, {options.device.value_or(Device::cpu()), resident, context_of(options)});
            });
          },
          nb::arg(), nb::arg().none(), nb::arg())
      .def("save",
           [](const Index& self, const nb::bytes& folder, const Options& options) {
             const std::string path(folder.c_str(), folder.size());
             without_gil([&] { self.save(path, {.context = context_of(options)}); });
           })
      .def_prop_ro("size", &Index::size)
      .def_prop_ro("features", &Index::features)
      .def_prop_ro("dtype", [](const Index& self) { return to_string(self.dtype()); })
      .def_prop_ro("metric", [](const Index& self) { return to_string(self.metric()); })
      .def_prop_ro("device", &Index::device)
      .def("ids", &Index::ids, WithoutGil())
      .def("contains", &Index::contains, WithoutGil())
      .def("label", &Index::label)
      .def("contents", &contents_of, WithoutGil())
      .def(
          "get",
          [](const Index& self, const Tensor& ids, const Options& options) {
            return beside(ids, self.get(ids, options.context), options);
          },
          WithoutGil())
      .def(
          "add",
          [](Index& self, const Tensor& rows, const std::optional<Tensor>& ids,
             const Options& options) {
            return beside(rows, self.add(rows, {ids.value_or(Tensor())}, context_of(options)),
                          options);
          },
          nb::arg(), nb::arg().none(), nb::arg(), WithoutGil())
      .def(
          "remove",
          [](Index& self, const Tensor& ids, const Options& options) {
            return self.remove(ids, context_of(options));
          },
          WithoutGil());
  bind_search<Neighbors, std::int64_t>(type, "knn", &Index::knn);
  bind_search<RadiusNeighbors, double>(type, "radius_neighbors", &Index::radius_neighbors);
  bind_search<Ranks, const Tensor&>(type, "rank", &Index::rank);
}

}  // namespace gunwale::python
