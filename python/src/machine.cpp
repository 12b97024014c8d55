// Devices, their limits and their memory.
#include "bindings.hpp"
#include "gil.hpp"
#include "gunwale/context.hpp"
#include "gunwale/device.hpp"
#include "gunwale/limits.hpp"
#include "gunwale/memory.hpp"
#include "gunwale/stream.hpp"
#include "gunwale/version.hpp"

/// threadpoolctl tells this library from others of its name by this symbol.
extern "C" NB_EXPORT int gunwale_default_threads() { return gunwale::default_threads(); }

namespace gunwale::python {
namespace {

void bind_limits(nb::module_& module) {
  using Count = std::int64_t;
  nb::class_<Limits>(module, "Limits")
      .def(nb::init<Count, Count, Count, Count, Count>())
      .def_static("profile", &Limits::profile)
      .def("fields", [](const Limits& limits) {
        return std::tuple(limits.memory, limits.available, limits.max_buffer, limits.max_elements,
                          limits.max_grid);
      });
  module.attr("UNLIMITED") = kUnlimited;
  module.def("parse_bytes", &parse_bytes);
  module.def("format_bytes", &format_bytes);
}

void bind_devices(nb::module_& module) {
  nb::class_<Device>(module, "Device")
      .def_static("parse", &parse_device, WithoutGil())
      .def_ro("index", &Device::index)
      .def_prop_ro("is_cuda", [](Device device) { return device.type == DeviceType::cuda; })
      .def(
          "__eq__", [](Device left, Device right) { return left == right; }, nb::is_operator())
      .def("__str__", [](Device device) { return to_string(device); });

  nb::class_<DeviceInfo>(module, "DeviceInfo")
      .def_ro("device", &DeviceInfo::device)
      .def_ro("name", &DeviceInfo::name)
      .def_ro("architecture", &DeviceInfo::architecture)
      .def_ro("processors", &DeviceInfo::processors)
      .def_ro("total_memory", &DeviceInfo::total_memory)
      .def_ro("limits", &DeviceInfo::limits);
  module.def("devices", &devices, WithoutGil());
  module.def("device_info", &device_info, WithoutGil());
  module.def(
      "synchronize_default_stream",
      [](Device device) { Stream::default_for(device).synchronize(); }, WithoutGil());
}

void bind_memory(nb::module_& module) {
  module.def(
      "memory_stats",
      [](Device device) {
        const MemoryStats stats = memory_stats(device);
        return std::pair(stats.current_bytes, stats.peak_bytes);
      },
      WithoutGil());
  module.def("reset_peak_memory", &reset_peak_memory, WithoutGil());
  module.def("release_cached_memory", &release_cached_memory, WithoutGil());
}

}  // namespace

void bind_machine(nb::module_& module) {
  module.def("version", &version);
  module.def("default_threads", &default_threads);
  module.def("set_default_threads", &set_default_threads);
  module.attr("HAS_CUDA") = GUNWALE_HAS_CUDA != 0;
  bind_limits(module);
  bind_devices(module);
  bind_memory(module);
}

}  // namespace gunwale::python
