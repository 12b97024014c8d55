// Every array op, through the library's by-name interface.
#include <algorithm>
#include <type_traits>

#include "bindings.hpp"
#include "gil.hpp"
#include "gunwale/ops/call.hpp"
#include "gunwale/options.hpp"

namespace gunwale::python {
namespace {

using ops::Value;

/// Python has already made `value` one of these types, and its integers fit.
Value from_python(nb::handle value, ops::Kind kind) {
  PyObject* object = value.ptr();
  if (value.is_none()) return {};
  if (nb::isinstance<Tensor>(value)) return nb::cast<const Tensor&>(value);
  if (PyBool_Check(object)) return object == Py_True;
  if (PyLong_Check(object)) return nb::cast<std::int64_t>(value);
  if (PyFloat_Check(object)) return nb::cast<double>(value);
  if (PyUnicode_Check(object)) return nb::cast<std::string>(value);
  if (PyComplex_Check(object)) {
    return std::complex(PyComplex_RealAsDouble(object), PyComplex_ImagAsDouble(object));
  }
  if (kind == ops::Kind::tensors) return nb::cast<std::vector<Tensor>>(value);
  return nb::cast<Shape>(value);
}

nb::object to_python(Value& value) {
  if (auto* tensor = std::get_if<Tensor>(&value)) return nb::cast(std::move(*tensor));
  if (auto* list = std::get_if<std::vector<Tensor>>(&value)) return nb::cast(std::move(*list));
  if (const auto* flag = std::get_if<bool>(&value)) return nb::bool_(*flag);
  if (const auto* integer = std::get_if<std::int64_t>(&value)) return nb::int_(*integer);
  if (const auto* real = std::get_if<double>(&value)) return nb::float_(*real);
  const auto z = std::get<std::complex<double>>(value);
  return nb::steal(PyComplex_FromDoubles(z.real(), z.imag()));
}

nb::object call_op(std::string_view op, const nb::list& values, const DistanceOptions& options) {
  const std::vector<ops::Parameter>& parameters = ops::signature(op).parameters;
  ops::Arguments arguments;
  for (const nb::handle value : values) {
    arguments.positional.push_back(
        from_python(value, parameters.at(arguments.positional.size()).kind));
  }
  Value result;
  {
    const GilReleased released;
    Context context = options.context;
    context.limits.memory = std::min(context.limits.memory, options.memory.value_or(kUnlimited));
    result = ops::call(op, arguments, context);
  }
  return to_python(result);
}

}  // namespace

void bind_ops(nb::module_& module) {
  module.def("call_op", &call_op);
  module.def("op_parameters", [](std::string_view op) {
    std::vector<std::pair<std::string, int>> parameters;
    for (const ops::Parameter& parameter : ops::signature(op).parameters) {
      parameters.emplace_back(parameter.name, static_cast<int>(parameter.kind));
    }
    return parameters;
  });
  module.def("op_names", [] {
    std::vector<std::string> names;
    for (const ops::Signature& signature : ops::signatures()) names.push_back(signature.op);
    return names;
  });
  module.def("lazy_flags",
             [](const Tensor& tensor) { return std::pair(tensor.is_conj(), tensor.is_neg()); });
  module.def("same_storage", [](const Tensor& a, const Tensor& b) {
    return a.storage_handle() == b.storage_handle() && a.device() == b.device();
  });
}

}  // namespace gunwale::python
