// The parts of gunwale._core, a private module: the Python sources hold the public interface.
//
// Every file includes the same type casters through this header, as nanobind requires.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

namespace gunwale::python {

namespace nb = nanobind;

void bind_array(nb::module_& module);
void bind_cluster(nb::module_& module);
void bind_distance(nb::module_& module);
void bind_dlpack(nb::module_& module);
void bind_index(nb::module_& module);
void bind_loss(nb::module_& module);
void bind_machine(nb::module_& module);
void bind_neighbors(nb::module_& module);
void bind_nn(nb::module_& module);
void bind_ops(nb::module_& module);
void bind_options(nb::module_& module);
void bind_plan(nb::module_& module);
void bind_torch(nb::module_& module);
void translate_errors();

}  // namespace gunwale::python
