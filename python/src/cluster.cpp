// Groups and clusters.
#include "gunwale/cluster.hpp"

#include "bindings.hpp"
#include "gil.hpp"

namespace gunwale::python {
namespace {

using Options = DistanceOptions;
using MaybeTensor = std::optional<Tensor>;
using std::int64_t;

MaybeTensor if_defined(const Tensor& tensor) {
  return tensor.defined() ? MaybeTensor(tensor) : std::nullopt;
}

/// Calls the methods of the same names on a Python object, which outlives this.
class PythonRows final : public SpreadRows {
 public:
  PythonRows(Operand operand, nb::handle rows) : operand_(std::move(operand)), rows_(rows) {}

  [[nodiscard]] Operand operand() const override { return operand_; }
  Tensor take(const Tensor& rows) override { return call<Tensor>("take", rows); }
  Neighbors nearest(const Tensor& points, Metric metric, Dtype dtype) override {
    const auto [distances, indices] =
        call<std::pair<Tensor, Tensor>>("nearest", points, to_string(metric), to_string(dtype));
    return {distances, indices};
  }
  Tensor add(const Tensor& sums, const LabelledRows& rows, Metric metric) override {
    return call<Tensor>("add", sums, rows.labels, if_defined(rows.weights), if_defined(rows.about),
                        to_string(metric));
  }

 private:
  template <class Result, class... Arguments>
  Result call(const char* method, Arguments... arguments) const {
    const GilHeld gil;
    return nb::cast<Result>(rows_.attr(method)(std::move(arguments)...));
  }

  Operand operand_;
  nb::handle rows_;
};

auto fields(const Kmeans& found) {
  return std::tuple(found.centers, found.labels, found.inertia, found.iterations);
}

void bind_kmeans(nb::module_& module) {
  nb::class_<KmeansOptions>(module, "KmeansOptions")
      .def(nb::init())
      .def_rw("init", &KmeansOptions::init)
      .def_rw("random_init", &KmeansOptions::random_init)
      .def_rw("max_iter", &KmeansOptions::max_iter)
      .def_rw("tol", &KmeansOptions::tol)
      .def_rw("seed", &KmeansOptions::seed)
      .def_rw("weights", &KmeansOptions::weights);
  module.def(
      "kmeans",
      [](const Tensor& x, int64_t k, const KmeansOptions& settings, const Options& options) {
        return fields(kmeans(x, k, settings, options));
      },
      WithoutGil());
  module.def(
      "spread_kmeans",
      [](const Operand& operand, nb::handle rows, int64_t k, const KmeansOptions& settings,
         const Options& options) {
        PythonRows spread(operand, rows);
        return fields(kmeans(spread, k, settings, options));
      },
      WithoutGil());
  module.def(
      "add_by_label",
      [](const Tensor& sums, const Tensor& x, const Tensor& labels, const MaybeTensor& weights,
         const MaybeTensor& about, std::string_view metric) {
        return add_by_label(sums, x, {labels, weights.value_or(Tensor()), about.value_or(Tensor())},
                            parse_metric(metric));
      },
      nb::arg(), nb::arg(), nb::arg(), nb::arg().none(), nb::arg().none(), nb::arg(), WithoutGil());
}

void bind_density(nb::module_& module) {
  module.def(
      "dbscan",
      [](const Tensor& x, double eps, int64_t min_samples, const MaybeTensor& cores,
         const Options& options) {
        const Dbscan found = dbscan(x, eps, {min_samples, cores.value_or(Tensor())}, options);
        return std::tuple(found.labels, found.cores);
      },
      nb::arg(), nb::arg(), nb::arg(), nb::arg().none(), nb::arg(), WithoutGil());
  nb::class_<HdbscanOptions>(module, "HdbscanOptions")
      .def(nb::init())
      .def_rw("min_cluster_size", &HdbscanOptions::min_cluster_size)
      .def_rw("min_samples", &HdbscanOptions::min_samples)
      .def_rw("max_cluster_size", &HdbscanOptions::max_cluster_size)
      .def_rw("cluster_selection_epsilon", &HdbscanOptions::cluster_selection_epsilon)
      .def_rw("leaves", &HdbscanOptions::leaves)
      .def_rw("allow_single_cluster", &HdbscanOptions::allow_single_cluster);
  module.def(
      "hdbscan",
      [](const Tensor& x, const HdbscanOptions& settings, const Options& options) {
        const Hdbscan found = hdbscan(x, settings, options);
        return std::tuple(found.labels, found.probabilities, found.tree);
      },
      WithoutGil());
}

}  // namespace

void bind_cluster(nb::module_& module) {
  bind_kmeans(module);
  bind_density(module);
  module.def(
      "duplicates",
      [](const Tensor& x, double radius, const Options& options) {
        return duplicates(x, radius, options);
      },
      WithoutGil());
  module.def("join_groups", &join_groups, WithoutGil());
  module.def(
      "silhouette",
      [](const Tensor& x, const Tensor& labels, const Options& options) {
        return silhouette(x, labels, options);
      },
      WithoutGil());
}

}  // namespace gunwale::python
