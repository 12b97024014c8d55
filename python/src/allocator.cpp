// An Allocator whose blocks are objects of a Python library, such as PyTorch tensors.
#include <cstdint>
#include <unordered_map>

#include "bindings.hpp"
#include "gil.hpp"
#include "gunwale/memory.hpp"
#include "gunwale/tensor.hpp"

namespace gunwale::python {
namespace {

/// `source.allocate(bytes, stream)` gives (address, block) or None, and `source.cached_bytes()` a
/// count. One source serves one device.
class PythonAllocator : public Allocator {
 public:
  explicit PythonAllocator(nb::handle source) : source_(share(source)) {}

  std::shared_ptr<void> allocate(std::int64_t bytes, const Stream& stream) override {
    const GilHeld gil;
    const nb::object answer =
        nb::handle(source_.get())
            .attr("allocate")(bytes, reinterpret_cast<std::uintptr_t>(stream.native_handle()));
    if (answer.is_none()) {
      return nullptr;
    }
    void* address = PyLong_AsVoidPtr(nb::object(answer[0]).ptr());
    const std::shared_ptr<PyObject> block = share(answer[1]);
    std::erase_if(blocks_, [](const auto& entry) { return entry.second.expired(); });
    blocks_[address] = block;
    return {block, address};
  }

  std::int64_t cached_bytes(Device /*device*/) override {
    const GilHeld gil;
    return nb::cast<std::int64_t>(nb::handle(source_.get()).attr("cached_bytes")());
  }

  /// The block that holds `tensor`, or None if its memory came from elsewhere.
  [[nodiscard]] nb::object block_of(const Tensor& tensor) const {
    const auto entry = blocks_.find(tensor.storage_handle());
    const auto block = entry == blocks_.end() ? nullptr : entry->second.lock();
    return block ? nb::borrow(block.get()) : nb::none();
  }

 private:
  std::shared_ptr<PyObject> source_;
  /// By address; guarded by the GIL.
  std::unordered_map<void*, std::weak_ptr<PyObject>> blocks_;
};

}  // namespace

void bind_allocator(nb::module_& module) {
  const nb::class_<Allocator> base(module, "Allocator");
  nb::class_<PythonAllocator, Allocator>(module, "PythonAllocator")
      .def(nb::init<nb::handle>())
      .def("block_of", &PythonAllocator::block_of);
}

}  // namespace gunwale::python
