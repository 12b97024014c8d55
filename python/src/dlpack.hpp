// DLPack's structs, for the files that read them.
#pragma once

#include <nanobind/ndarray.h>

#include <cstdint>
#include <memory>

#include "bindings.hpp"
#include "gunwale/tensor.hpp"

namespace gunwale::python {

using View = nb::dlpack::dltensor;

/// The layout of DLManagedTensorVersioned.
struct Versioned {
  static constexpr const char* kName = "dltensor_versioned";
  static constexpr const char* kUsedName = "used_dltensor_versioned";
  std::uint32_t major = 1;
  std::uint32_t minor = 0;
  void* context = nullptr;
  void (*deleter)(Versioned*) = nullptr;
  std::uint64_t flags = 0;
  View view;
};

nb::dlpack::dtype encode(Dtype dtype);
nb::dlpack::device encode(Device device);
Tensor wrap(const View& view, std::shared_ptr<void> owner);

/// Takes on the duty to call the deleter.
template <class Managed>
std::shared_ptr<void> own(Managed* managed) {
  return {managed, [](Managed* held) {
            if (held->deleter != nullptr) held->deleter(held);
          }};
}

}  // namespace gunwale::python
