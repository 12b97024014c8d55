// PyTorch's tensors, streams and memory, without linking to it.
//
// A small call's time is the host's, and most of that is the interpreter's. So the common cases go
// through DLPack's table of C functions, and only the rest through `_torch_arrays.py`.
#pragma once

#include <map>
#include <optional>
#include <unordered_map>

#include "dlpack.hpp"
#include "gunwale/context.hpp"

namespace gunwale::python {

class Torch : public Allocator {
 public:
  /// `helper` is a `_torch_arrays.Helper`, and `exchange` the capsule of the table, or None.
  Torch(nb::handle helper, nb::handle exchange);

  /// Nothing unless `value` is a dense, aligned tensor with no lazy flag, on the CPU or CUDA.
  [[nodiscard]] std::optional<Tensor> read(nb::handle value) const;
  /// The same, and nothing if it requires grad, which `gunwale`'s own functions must refuse.
  [[nodiscard]] std::optional<Tensor> read_untracked(nb::handle value) const;
  /// Whether a trace or forward-mode autograd is on, under which they must look closer.
  [[nodiscard]] bool is_watched() const { return is_watched_().is(Py_True); }
  /// The helper's number for the device of the tensors among `values`. Nothing unless they are all
  /// dense, of no subclass and on that one device, and have memory. Other values must be None, or
  /// a bool, int, list or tuple.
  [[nodiscard]] std::optional<int> plain_device(const nb::args& values) const;
  /// Any tensor or `_core.Array`, or an error that names it.
  [[nodiscard]] Tensor read_any(const char* op, const char* name, nb::handle value) const;
  /// A tensor on the memory of `array`, or None if that is undefined.
  nb::object give(const Tensor& array);
  [[nodiscard]] Dtype dtype_of(nb::handle dtype) const;
  [[nodiscard]] int threads() const { return nb::cast<int>(threads_()); }
  /// Makes a call run on PyTorch's current stream on `device`, and take its memory from there.
  void join(Context& context, Device device);

  /// A Context for one of `gunwale`'s own functions with no options.
  [[nodiscard]] Context usual_context(Device device);
  [[nodiscard]] nb::handle helper() const { return helper_; }

  /// The tensor that holds the storage of `array`, or None if that came from elsewhere.
  [[nodiscard]] nb::object block_of(const Tensor& array) const;
  /// The same, once, and only if `array` is all of that tensor as it was made.
  nb::object take_block(const Tensor& array);

  std::shared_ptr<void> allocate(std::int64_t bytes, const Stream& stream) override;
  std::shared_ptr<void> allocate_array(const Shape& shape, Dtype dtype,
                                       const Stream& stream) override;
  std::int64_t cached_bytes(Device device) override;

 private:
  struct Block {
    std::weak_ptr<PyObject> tensor;
    Shape shape;
    Dtype dtype;
    bool taken = false;
  };

  [[nodiscard]] bool has_plain_type(nb::handle value) const {
    return value.type().is(tensor_types_[0]) || value.type().is(tensor_types_[1]);
  }
  /// Nothing if PyTorch's table cannot say.
  [[nodiscard]] std::optional<void*> current_stream(Device device) const;
  /// Whether `stream` is the one that the table would allocate on.
  [[nodiscard]] bool is_current(const Stream& stream) const;
  /// None if memory is short.
  nb::object empty(const Shape& shape, Dtype dtype, Device device);

  nb::object helper_;
  /// What the common cases need of the helper.
  nb::tuple tensor_types_;
  nb::object empty_;
  nb::object empty_keywords_;
  nb::object out_of_memory_;
  nb::object data_ptr_;
  nb::object is_neg_;
  nb::object requires_grad_;
  nb::object is_watched_;
  nb::object threads_;
  nb::object to_capsule_;
  nb::object from_capsule_;
  /// By the helper's number; guarded by the GIL.
  std::map<int, nb::object> devices_;
  /// By Dtype.
  std::vector<nb::object> dtypes_;
  const DLPackExchangeAPI* exchange_ = nullptr;
  /// By address; guarded by the GIL.
  std::unordered_map<void*, Block> blocks_;
};

void bind_torch_kernels(nb::class_<Torch>& type);
void bind_usual_calls(nb::class_<Torch>& type);

}  // namespace gunwale::python
