// gunwale::Tensor, as `Array`, and views of NumPy's memory.
#include <cstdint>

#include "bindings.hpp"
#include "gil.hpp"
#include "gunwale/tensor.hpp"

namespace gunwale::python {
namespace {

/// The buffer protocol covers read-only arrays and bfloat16, which NumPy's DLPack export may not.
/// The array's strides must be whole elements of `dtype_name`.
Tensor from_numpy(nb::handle array, std::string_view dtype_name) {
  const Dtype dtype = parse_dtype(dtype_name);
  Py_buffer view;
  if (PyObject_GetBuffer(array.ptr(), &view, PyBUF_STRIDES) != 0) {
    throw nb::python_error();
  }
  const std::unique_ptr<Py_buffer, void (*)(Py_buffer*)> release(&view, PyBuffer_Release);
  Shape strides(view.strides, view.strides + view.ndim);
  for (std::int64_t& stride : strides) {
    stride /= item_size(dtype);
  }
  return Tensor::wrap(view.buf, Shape(view.shape, view.shape + view.ndim), dtype, Device::cpu(),
                      std::move(strides), share(array));
}

}  // namespace

void bind_array(nb::module_& module) {
  nb::class_<Tensor>(module, "Array")
      .def_prop_ro("shape", &Tensor::shape)
      .def_prop_ro("strides", &Tensor::strides)
      .def_prop_ro("offset", &Tensor::offset)
      .def_prop_ro("dtype", [](const Tensor& tensor) { return to_string(tensor.dtype()); })
      .def_prop_ro("device", &Tensor::device)
      .def_prop_ro(
          "address",
          [](const Tensor& tensor) { return reinterpret_cast<std::uintptr_t>(tensor.raw_data()); })
      .def_prop_ro("is_lazy",
                   [](const Tensor& tensor) { return tensor.is_conj() || tensor.is_neg(); })
      .def("conj", &Tensor::conj)
      .def("neg_view", &Tensor::neg_view)
      .def(
          "to_device", [](const Tensor& tensor, Device device) { return tensor.to(device); },
          WithoutGil())
      .def(
          "to_dtype",
          [](const Tensor& tensor, std::string_view dtype) {
            return tensor.to(parse_dtype(dtype));
          },
          WithoutGil())
      .def(
          "copy",
          [](const Tensor& tensor) {
            Tensor copy = Tensor::empty(tensor.shape(), tensor.dtype(), tensor.device());
            copy.copy_from(tensor);
            return copy;
          },
          WithoutGil());
  module.def("from_numpy", &from_numpy);
}

}  // namespace gunwale::python
