// Between DLPack's structs and tensors, for the files that read them.
#pragma once

#include <dlpack/dlpack.h>

#include <memory>

#include "bindings.hpp"
#include "gunwale/tensor.hpp"

namespace gunwale::python {

DLDataType encode(Dtype dtype);
DLDevice encode(Device device);
Tensor wrap(const DLTensor& view, std::shared_ptr<void> owner);

/// Takes on the duty to call the deleter.
template <class Managed>
std::shared_ptr<void> own(Managed* managed) {
  return {managed, [](Managed* held) {
            if (held->deleter != nullptr) held->deleter(held);
          }};
}

}  // namespace gunwale::python
