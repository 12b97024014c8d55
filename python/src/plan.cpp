// The cost of a call, from shapes alone.
#include "gunwale/plan.hpp"

#include "bindings.hpp"
#include "gil.hpp"

namespace gunwale::python {

void bind_plan(nb::module_& module) {
  nb::class_<Operand>(module, "Operand")
      .def("__init__", [](Operand* self, Shape shape, std::string_view dtype, Device device) {
        new (self) Operand{std::move(shape), parse_dtype(dtype), device};
      });

  nb::class_<Plan>(module, "Plan")
      .def_ro("output_bytes", &Plan::output_bytes)
      .def_ro("scratch_bytes", &Plan::scratch_bytes)
      .def_ro("peak_bytes", &Plan::peak_bytes)
      .def_ro("host_scratch_bytes", &Plan::host_scratch_bytes)
      .def_ro("tiles", &Plan::tiles)
      .def_ro("tile_rows", &Plan::tile_rows)
      .def_ro("tile_columns", &Plan::tile_columns)
      .def_ro("max_rows", &Plan::max_rows)
      .def_prop_ro("binding_limit", [](const Plan& self) { return to_string(self.binding_limit); })
      .def_ro("fits", &Plan::fits);

  module.def(
      "plan",
      [](std::string_view op, const Operand& x, const std::optional<Operand>& y, std::int64_t k,
         bool in_tiles, bool hypothetical, const DistanceOptions& options) {
        const Delivery delivery = in_tiles ? Delivery::tiles : Delivery::array;
        return plan(op, {x, y, k, delivery, hypothetical}, options);
      },
      nb::arg("op"), nb::arg("x"), nb::arg("y").none(), nb::arg("k"), nb::arg("in_tiles"),
      nb::arg("hypothetical"), nb::arg("options"), WithoutGil());
}

}  // namespace gunwale::python
