// Every array op, through the library's by-name interface.
#include <algorithm>
#include <type_traits>

#include "bindings.hpp"
#include "gil.hpp"
#include "gunwale/ops/call.hpp"
#include "gunwale/options.hpp"
#include "signals.hpp"
#include "torch.hpp"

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
  if (std::holds_alternative<std::monostate>(value)) return nb::none();
  if (const auto* text = std::get_if<std::string>(&value)) return nb::cast(*text);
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

/// Whether `value` needs none of the conversions that `_dispatch.py` makes for its kind.
bool is_ready(nb::handle value, ops::Kind kind) {
  PyObject* object = value.ptr();
  const bool number = kind == ops::Kind::number || kind == ops::Kind::operand;
  const bool integer = kind == ops::Kind::integer || kind == ops::Kind::integers;
  const bool named =
      kind == ops::Kind::text || kind == ops::Kind::dtype || kind == ops::Kind::device;
  if (value.is_none()) return integer || named;
  if (PyBool_Check(object)) return number || kind == ops::Kind::flag;
  if (PyFloat_CheckExact(object)) return number || kind == ops::Kind::real;
  if (kind == ops::Kind::dtype && PyUnicode_CheckExact(object)) {
    const auto name = nb::cast<std::string_view>(value);
    return std::ranges::any_of(all_dtypes(), [&](Dtype dtype) { return to_string(dtype) == name; });
  }
  std::int32_t small = 0;
  return (number || integer) && PyLong_CheckExact(object) && nb::try_cast(value, small);
}

/// Nothing unless each value is ready, or is an array that `read` gives, and those share a device.
template <class Read>
std::optional<ops::Arguments> usual_arguments(std::string_view op, const nb::tuple& values,
                                              std::optional<Device>& device, Read read) {
  const std::vector<ops::Parameter>& parameters = ops::signature(op).parameters;
  ops::Arguments arguments;
  arguments.positional.reserve(parameters.size());
  for (const nb::handle value : values) {
    const ops::Kind kind = parameters.at(arguments.positional.size()).kind;
    if (is_ready(value, kind)) {
      arguments.positional.push_back(from_python(value, kind));
      continue;
    }
    if (kind != ops::Kind::tensor && kind != ops::Kind::operand) return {};
    std::optional<Tensor> tensor = read(value);
    if (!tensor || device.value_or(tensor->device()) != tensor->device()) return {};
    device = tensor->device();
    arguments.positional.emplace_back(std::move(*tensor));
  }
  if (!device) return {};
  return arguments;
}

/// `call_op` for writable tensors of Gunwale's own, of which the first value is one, with no
/// options. For any other arguments it does nothing and returns None.
nb::object call_op_on_own(std::string_view op, const nb::tuple& values) {
  static const nb::handle kArray = PyUnicode_InternFromString("_array");
  static const nb::handle kWritable = PyUnicode_InternFromString("_writable");
  const nb::handle own_type = nb::handle(values[0]).type();
  std::optional<Device> device;
  const auto arguments =
      usual_arguments(op, values, device, [&](nb::handle value) -> std::optional<Tensor> {
        if (!value.type().is(own_type) || !nb::getattr(value, kWritable).is(Py_True)) return {};
        return nb::cast<const Tensor&>(nb::getattr(value, kArray));
      });
  if (!arguments) return nb::none();
  Context context;
  watch_signals(context);
  Value result = without_gil([&] { return ops::call(op, *arguments, context); });
  auto* array = std::get_if<Tensor>(&result);
  if (array == nullptr || op.ends_with('_')) return to_python(result);
  // The usual result is wrapped here, as `Tensor._wrap` would do it.
  nb::object own =
      nb::steal(PyType_GenericAlloc(reinterpret_cast<PyTypeObject*>(own_type.ptr()), 0));
  if (!own.is_valid()) throw nb::python_error();
  nb::setattr(own, kArray, nb::cast(std::move(*array)));
  nb::setattr(own, kWritable, Py_True);
  return own;
}

/// The same for plain PyTorch tensors, with tensors for results.
nb::object call_op_on(Torch& torch, std::string_view op, const nb::tuple& values) {
  std::optional<Device> device;
  const auto arguments = usual_arguments(
      op, values, device, [&](nb::handle value) { return torch.read_untracked(value); });
  if (!arguments || !device || torch.is_watched()) return nb::none();
  const Context context = torch.usual_context(*device);
  Value result = without_gil([&] { return ops::call(op, *arguments, context); });
  if (op.ends_with('_')) return torch.helper().attr("written")(values[0]);
  const auto* array = std::get_if<Tensor>(&result);
  const nb::object block = array != nullptr ? torch.take_block(*array) : nb::none();
  return block.is_none() ? torch.helper().attr("export_result")(to_python(result)) : block;
}

}  // namespace

void bind_ops(nb::module_& module) {
  module.def("call_op_on", &call_op_on);
  module.def("call_op_on_own", &call_op_on_own);
  module.def("call_op", &call_op);
  module.def("op_parameters", [](std::string_view op) {
    std::vector<std::pair<std::string, int>> parameters;
    for (const ops::Parameter& parameter : ops::signature(op).parameters) {
      parameters.emplace_back(parameter.name, static_cast<int>(parameter.kind));
    }
    return parameters;
  });
  module.def("op_defaults", [](std::string_view op) {
    nb::dict defaults;
    for (ops::Parameter parameter : ops::signature(op).parameters) {
      if (parameter.fallback) defaults[parameter.name.c_str()] = to_python(*parameter.fallback);
    }
    return defaults;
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
