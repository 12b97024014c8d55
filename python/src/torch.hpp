// PyTorch's tensors, streams and memory, without linking to it.
//
// A small call's time is the host's, and most of that is the interpreter's. So the common cases go
// through DLPack's table of C functions, and only the rest through `_torch_arrays.py`.
#pragma once

#include <optional>
#include <unordered_map>

#include "dlpack.hpp"
#include "gunwale/context.hpp"

namespace gunwale::python {

class Torch : public Allocator {
 public:
  /// `blocks` is a `_torch_arrays.Blocks`, and `exchange` the capsule of the table, or None.
  Torch(nb::handle tensor_type, nb::handle blocks, nb::handle exchange);

  /// Nothing unless `value` is a dense, aligned tensor with no lazy flag, on the CPU or CUDA.
  [[nodiscard]] std::optional<Tensor> read(nb::handle value) const;
  /// Makes a call run on PyTorch's current stream on `device`, and take its memory from there.
  void join(Context& context, Device device);

  /// The tensor that holds the storage of `array`, or None if that came from elsewhere.
  [[nodiscard]] nb::object block_of(const Tensor& array) const;
  /// The same, once, and only if `array` is all of that tensor as it was made.
  nb::object take_block(const Tensor& array);

  std::shared_ptr<void> allocate(std::int64_t bytes, const Stream& stream) override;
  std::shared_ptr<void> allocate_array(const Shape& shape, Dtype dtype,
                                       const Stream& stream) override;
  std::int64_t cached_bytes(Device device) override;

 private:
  struct Exchange;
  struct Block {
    std::weak_ptr<PyObject> tensor;
    Shape shape;
    Dtype dtype;
    bool taken = false;
  };

  std::shared_ptr<PyObject> tensor_type_;
  std::shared_ptr<PyObject> source_;
  const Exchange* exchange_ = nullptr;
  /// By address; guarded by the GIL.
  std::unordered_map<void*, Block> blocks_;
};

}  // namespace gunwale::python
