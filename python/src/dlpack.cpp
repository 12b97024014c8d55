// Zero-copy exchange through DLPack capsules, with and without a version.
#include "dlpack.hpp"

#include <algorithm>
#include <array>
#include <cstddef>

#include "gunwale/error.hpp"

namespace gunwale::python {
namespace {

using Unversioned = DLManagedTensor;
using Versioned = DLManagedTensorVersioned;

/// The names of a capsule before and after it is consumed.
template <class Managed>
constexpr std::array kNames{"dltensor", "used_dltensor"};
template <>
constexpr std::array kNames<Versioned>{"dltensor_versioned", "used_dltensor_versioned"};

Dtype decode(DLDataType encoded) {
  const auto known = all_dtypes();
  const auto match = std::ranges::find_if(known, [&](Dtype dtype) {
    const DLDataType own = encode(dtype);
    return own.code == encoded.code && own.bits == encoded.bits && own.lanes == encoded.lanes;
  });
  if (match == known.end()) {
    throw Unsupported("from_dlpack: unsupported dtype with type code " +
                      std::to_string(encoded.code) + " and " + std::to_string(encoded.bits) +
                      " bits; convert the array to float32");
  }
  return *match;
}

Device decode(DLDevice device) {
  switch (device.device_type) {
    case kDLCPU:
    case kDLCUDAHost: return Device::cpu();
    case kDLCUDA:
    case kDLCUDAManaged: return Device::cuda(device.device_id);
    default:
      throw Unsupported("from_dlpack: unsupported device type " +
                        std::to_string(device.device_type) + "; supported: cpu, cuda");
  }
}

/// Null unless `capsule` is an unused capsule of that layout.
template <class Managed>
Managed* contents(PyObject* capsule) {
  return PyCapsule_IsValid(capsule, kNames<Managed>[0]) != 0
             ? static_cast<Managed*>(PyCapsule_GetPointer(capsule, kNames<Managed>[0]))
             : nullptr;
}

template <class Managed>
Tensor consume(nb::handle capsule, Managed* managed) {
  // Renaming passes the duty to call the deleter from the capsule to the tensor.
  PyCapsule_SetName(capsule.ptr(), kNames<Managed>[1]);
  return wrap(managed->dl_tensor, own(managed));
}

/// The tensor, and whether its memory may be written.
std::pair<Tensor, bool> from_dlpack(nb::handle capsule) {
  if (auto* managed = contents<Unversioned>(capsule.ptr())) {
    return {consume(capsule, managed), true};
  }
  auto* managed = contents<Versioned>(capsule.ptr());
  if (managed == nullptr || managed->version.major != DLPACK_MAJOR_VERSION) {
    throw InvalidArgument("from_dlpack: expected an unused DLPack capsule of version 0 or 1");
  }
  const bool writable = (managed->flags & DLPACK_FLAG_BITMASK_READ_ONLY) == 0;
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
  managed.dl_tensor = {tensor.raw_data(),
                       encode(tensor.device()),
                       tensor.rank(),
                       encode(tensor.dtype()),
                       exported->shape.data(),
                       exported->strides.data(),
                       0};
  managed.deleter = [](Managed* self) { delete static_cast<Export*>(self->manager_ctx); };

  PyObject* capsule = PyCapsule_New(&managed, kNames<Managed>[0], [](PyObject* self) {
    if (auto* unused = contents<Managed>(self)) {
      unused->deleter(unused);
    }
  });
  if (capsule == nullptr) {
    throw nb::python_error();
  }
  managed.manager_ctx = exported.release();
  return nb::steal(capsule);
}

/// DLPack has no lazy flags, so `tensor` must have none. Only a versioned capsule can be read-only.
nb::object to_dlpack(const Tensor& tensor, bool versioned, bool writable) {
  if (!versioned) {
    return make_capsule(tensor, Unversioned{});
  }
  Versioned header{};
  header.version = {DLPACK_MAJOR_VERSION, 0};
  header.flags = writable ? 0 : DLPACK_FLAG_BITMASK_READ_ONLY;
  return make_capsule(tensor, header);
}

}  // namespace

DLDataType encode(Dtype dtype) {
  DLDataTypeCode code = kDLInt;
  if (dtype == Dtype::boolean) {
    code = kDLBool;
  } else if (dtype == Dtype::uint8) {
    code = kDLUInt;
  } else if (dtype == Dtype::bfloat16) {
    code = kDLBfloat;
  } else if (is_floating(dtype)) {
    code = kDLFloat;
  } else if (is_complex(dtype)) {
    code = kDLComplex;
  }
  return {static_cast<std::uint8_t>(code), static_cast<std::uint8_t>(8 * item_size(dtype)), 1};
}

DLDevice encode(Device device) { return {device.is_cpu() ? kDLCPU : kDLCUDA, device.index}; }

Tensor wrap(const DLTensor& view, std::shared_ptr<void> owner) {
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
