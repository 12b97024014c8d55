// DistanceOptions, as `Options`, with the callbacks that reach Python during a call.
#include "gunwale/options.hpp"

#include <cstdint>

#include "bindings.hpp"
#include "signals.hpp"

namespace gunwale::python {
namespace {

void set_progress(DistanceOptions& options, nb::handle report) {
  options.context.progress = [report = share(report), throttle = Throttle()](
                                 std::int64_t done, std::int64_t total) mutable {
    if (done == total || throttle.due()) {
      const GilHeld gil;
      nb::handle(report.get())(done, total);
    }
  };
}

}  // namespace

void bind_options(nb::module_& module) {
  using Options = DistanceOptions;
  nb::class_<Options>(module, "Options")
      .def("__init__",
           [](Options* self, std::string_view metric, double p) {
             Options options{.metric = parse_metric(metric), .p = p};
             watch_signals(options.context);
             new (self) Options(std::move(options));
           })
      .def_rw("weights", &Options::weights)
      .def_rw("variances", &Options::variances)
      .def_rw("inverse_covariance", &Options::inverse_covariance)
      .def_rw("statistics", &Options::statistics)
      .def_rw("period", &Options::period)
      .def_rw("out", &Options::out)
      .def_rw("max_pairs", &Options::max_pairs)
      .def_rw("each_pair_once", &Options::each_pair_once)
      .def_rw("packed", &Options::packed)
      .def_rw("device", &Options::device)
      .def_rw("memory", &Options::memory)
      .def("choose_algorithm",
           [](Options& self, bool is_tree) {
             self.algorithm = is_tree ? Algorithm::tree : Algorithm::scan;
           })
      .def("set_dtype",
           [](Options& self, std::string_view name) { self.dtype = parse_dtype(name); })
      .def("set_exclude",
           [](Options& self, const Tensor& offsets, const Tensor& indices) {
             self.exclude = {offsets, indices};
           })
      .def(
          "set_lengths",
          [](Options& self, const std::optional<Tensor>& queries,
             const std::optional<Tensor>& base) {
            self.lengths = {queries.value_or(Tensor()), base.value_or(Tensor())};
          },
          nb::arg().none(), nb::arg().none())
      .def("set_limits", [](Options& self, const Limits& limits) { self.context.limits = limits; })
      .def("set_threads", [](Options& self, int threads) { self.context.threads = threads; })
      .def("set_progress", &set_progress);

  module.def("metrics", [] {
    std::vector<std::string> names;
    for (const Metric metric : all_metrics()) {
      names.push_back(to_string(metric));
    }
    return names;
  });
}

}  // namespace gunwale::python
