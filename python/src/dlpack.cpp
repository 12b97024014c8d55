// Zero-copy exchange through DLPack capsules, with and without a version.
#include "dlpack.hpp"

#include <algorithm>
#include <cstddef>

#include "gunwale/error.hpp"

namespace gunwale::python {
namespace {

using Code = nb::dlpack::dtype_code;

constexpr std::uint64_t kReadOnlyFlag = 1;

/// The layout of DLManagedTensor.
struct Unversioned {
  static constexpr const char* kName = "dltensor";
  static constexpr const char* kUsedName = "used_dltensor";
  View view;
  void* context = nullptr;
  void (*deleter)(Unversioned*) = nullptr;
};

Dtype decode(nb::dlpack::dtype encoded) {
  const auto known = all_dtypes();
  const auto match = std::find_if(known.begin(), known.end(),
                                  [&](Dtype dtype) { return encode(dtype) == encoded; });
  if (match == known.end()) {
    throw Unsupported("from_dlpack: unsupported dtype with type code " +
                      std::to_string(encoded.code) + " and " + std::to_string(encoded.bits) +
                      " bits; convert the array to float32");
  }
  return *match;
}

Device decode(nb::dlpack::device device) {
  switch (device.device_type) {
    case nb::device::cpu::value:
    case nb::device::cuda_host::value:
      return Device::cpu();
    case nb::device::cuda::value:
    case nb::device::cuda_managed::value:
      return Device::cuda(device.device_id);
    default:
      throw Unsupported("from_dlpack: unsupported device type " +
                        std::to_string(device.device_type) + "; supported: cpu, cuda");
  }
}

/// Null unless `capsule` is an unused capsule of that layout.
template <class Managed>
Managed* contents(PyObject* capsule) {
  return PyCapsule_IsValid(capsule, Managed::kName) != 0
             ? static_cast<Managed*>(PyCapsule_GetPointer(capsule, Managed::kName))
             : nullptr;
}

template <class Managed>
Tensor consume(nb::handle capsule, Managed* managed) {
  // Renaming passes the duty to call the deleter from the capsule to the tensor.
  PyCapsule_SetName(capsule.ptr(), Managed::kUsedName);
  return wrap(managed->view, own(managed));
}

/// The tensor, and whether its memory may be written.
std::pair<Tensor, bool> from_dlpack(nb::handle capsule) {
  if (auto* managed = contents<Unversioned>(capsule.ptr())) {
    return {consume(capsule, managed), true};
  }
  auto* managed = contents<Versioned>(capsule.ptr());
  if (managed == nullptr || managed->major != 1) {
    throw InvalidArgument("from_dlpack: expected an unused DLPack capsule of version 0 or 1");
  }
  const bool writable = (managed->flags & kReadOnlyFlag) == 0;
  return {consume(capsule, managed), writable};
}

template <class Managed>
nb::object make_capsule(const Tensor& tensor, const Managed& header) {
  struct Export {
    Managed managed;
    Tensor tensor;
    Shape shape;
    Shape strides;
  };
  if (tensor.device().type == DeviceType::vulkan) {
    throw Unsupported("to_dlpack: no other library can read memory on " +
                      to_string(tensor.device()) + "; pass every input as a gunwale.Tensor");
  }
  auto exported =
      std::make_unique<Export>(Export{header, tensor, tensor.shape(), tensor.strides()});
  Managed& managed = exported->managed;
  managed.view = {tensor.raw_data(),      encode(tensor.device()), tensor.rank(),
                  encode(tensor.dtype()), exported->shape.data(),  exported->strides.data()};
  managed.deleter = [](Managed* self) { delete static_cast<Export*>(self->context); };

  PyObject* capsule = PyCapsule_New(&managed, Managed::kName, [](PyObject* self) {
    if (auto* unused = contents<Managed>(self)) {
      unused->deleter(unused);
    }
  });
  if (capsule == nullptr) {
    throw nb::python_error();
  }
  managed.context = exported.release();
  return nb::steal(capsule);
}

/// DLPack has no lazy flags, so `tensor` must have none. Only a versioned capsule can be read-only.
nb::object to_dlpack(const Tensor& tensor, bool versioned, bool writable) {
  if (!versioned) {
    return make_capsule(tensor, Unversioned{});
  }
  Versioned header;
  header.flags = writable ? 0 : kReadOnlyFlag;
  return make_capsule(tensor, header);
}

}  // namespace

nb::dlpack::dtype encode(Dtype dtype) {
  Code code = Code::Int;
  if (dtype == Dtype::boolean) {
    code = Code::Bool;
  } else if (dtype == Dtype::uint8) {
    code = Code::UInt;
  } else if (dtype == Dtype::bfloat16) {
    code = Code::Bfloat;
  } else if (is_floating(dtype)) {
    code = Code::Float;
  } else if (is_complex(dtype)) {
    code = Code::Complex;
  }
  return {static_cast<std::uint8_t>(code), static_cast<std::uint8_t>(8 * item_size(dtype)), 1};
}

nb::dlpack::device encode(Device device) {
  return {device.is_cpu() ? nb::device::cpu::value : nb::device::cuda::value, device.index};
}

Tensor wrap(const View& view, std::shared_ptr<void> owner) {
  return Tensor::wrap(
      static_cast<std::byte*>(view.data) + view.byte_offset,
      Shape(view.shape, view.shape + view.ndim), decode(view.dtype), decode(view.device),
      view.strides != nullptr ? Shape(view.strides, view.strides + view.ndim) : Shape{},
      std::move(owner));
}

void bind_dlpack(nb::module_& module) {
  module.def("from_dlpack", &from_dlpack);
  module.def("to_dlpack", &to_dlpack);
}

}  // namespace gunwale::python
