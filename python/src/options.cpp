// DistanceOptions, as `Options`, with the callbacks that reach Python during a call.
#include "gunwale/options.hpp"

#include <chrono>
#include <cstdint>

#include "bindings.hpp"
#include "gil.hpp"

namespace gunwale::python {
namespace {

/// Says yes at most ten times a second, first a tenth of a second after it is made, so that short
/// calls never wait for the GIL.
class Throttle {
 public:
  bool due() {
    const Clock::time_point now = Clock::now();
    if (now < next_) {
      return false;
    }
    next_ = now + kPeriod;
    return true;
  }

 private:
  using Clock = std::chrono::steady_clock;
  static constexpr std::chrono::milliseconds kPeriod{100};
  Clock::time_point next_ = Clock::now() + kPeriod;
};

/// Runs Python's signal handlers; what they raise, KeyboardInterrupt above all, ends the call.
void watch_signals(Context& context) {
  context.cancelled = [throttle = Throttle()]() mutable {
    if (throttle.due()) {
      const GilHeld gil;
      if (PyErr_CheckSignals() != 0) {
        throw nb::python_error();
      }
    }
    return false;
  };
}

void set_progress(DistanceOptions& options, nb::handle report) {
  options.context.progress = [report = share(report), throttle = Throttle()](
                                 std::int64_t done, std::int64_t total) mutable {
    if (done == total || throttle.due()) {
      const GilHeld gil;
      nb::handle(report.get())(done, total);
    }
  };
}

void set_stream(DistanceOptions& options, Device device, const nb::int_& handle) {
  void* stream = PyLong_AsVoidPtr(handle.ptr());
  const GilReleased released;
  options.context.stream = Stream::wrap(device, stream);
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
      .def_rw("out", &Options::out)
      .def_rw("max_pairs", &Options::max_pairs)
      .def_rw("each_pair_once", &Options::each_pair_once)
      .def_rw("device", &Options::device)
      .def_rw("memory", &Options::memory)
      .def("set_dtype",
           [](Options& self, std::string_view name) { self.dtype = parse_dtype(name); })
      .def("set_exclude",
           [](Options& self, const Tensor& offsets, const Tensor& indices) {
             self.exclude = {offsets, indices};
           })
      .def("set_limits", [](Options& self, const Limits& limits) { self.context.limits = limits; })
      .def("set_threads", [](Options& self, int threads) { self.context.threads = threads; })
      .def("set_allocator",
           [](Options& self, Allocator& allocator) {
             self.context.allocator = {share(nb::find(allocator)), &allocator};
           })
      .def("set_progress", &set_progress)
      .def("set_stream", &set_stream);

  module.def("metrics", [] {
    std::vector<std::string> names;
    for (const Metric metric : all_metrics()) {
      names.push_back(to_string(metric));
    }
    return names;
  });
}

}  // namespace gunwale::python
