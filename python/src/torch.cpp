#include "torch.hpp"

#include <array>
#include <string>

#include "gil.hpp"
#include "gunwale/error.hpp"
#include "gunwale/options.hpp"
#include "signals.hpp"

namespace gunwale::python {
namespace {

int number_of(Device device) { return device.is_cpu() ? -1 : device.index; }

nb::object interned(const char* name) { return nb::steal(PyUnicode_InternFromString(name)); }

/// A lazy zero, or a tensor whose storage was freed, is its offset from a null address.
bool has_no_memory(const Tensor& tensor, nb::handle value) {
  constexpr std::uint64_t kBeyondAnyOffset = std::uint64_t{1} << 44;
  const auto address = reinterpret_cast<std::uintptr_t>(tensor.raw_data());
  return address < kBeyondAnyOffset &&
         address ==
             nb::cast<std::uintptr_t>(value.attr("storage_offset")()) * item_size(tensor.dtype());
}

}  // namespace

std::optional<void*> Torch::current_stream(Device device) const {
  if (exchange_ == nullptr) return std::nullopt;
  void* current = nullptr;
  if (device.is_cpu() || exchange_->current_work_stream(kDLCUDA, device.index, &current) == 0) {
    return current;
  }
  const GilHeld gil;
  PyErr_Clear();
  return std::nullopt;
}

bool Torch::is_current(const Stream& stream) const {
  return current_stream(stream.device()) == stream.native_handle();
}

Torch::Torch(nb::handle helper, nb::handle exchange)
    : helper_(nb::borrow(helper)),
      tensor_types_(helper.attr("tensor_types")),
      empty_(helper.attr("empty")),
      empty_keywords_(nb::make_tuple(interned("size"), interned("dtype"), interned("device"))),
      out_of_memory_(helper.attr("out_of_memory")),
      data_ptr_(tensor_types_[0].attr("data_ptr")),
      is_neg_(tensor_types_[0].attr("is_neg")),
      requires_grad_(interned("requires_grad")),
      is_watched_(helper.attr("is_watched")),
      threads_(helper.attr("threads")),
      to_capsule_(helper.attr("to_capsule")),
      from_capsule_(helper.attr("from_capsule")),
      dtypes_(all_dtypes().size()) {
  for (const Dtype dtype : all_dtypes()) {
    dtypes_.at(static_cast<std::size_t>(dtype)) = helper.attr("dtype")(to_string(dtype));
  }
  constexpr const char* kName = "dlpack_exchange_api";
  if (PyCapsule_IsValid(exchange.ptr(), kName) == 0) return;
  const auto* table =
      static_cast<const DLPackExchangeAPI*>(PyCapsule_GetPointer(exchange.ptr(), kName));
  if (table->header.version.major == DLPACK_MAJOR_VERSION) exchange_ = table;
}

std::optional<Tensor> Torch::read(nb::handle value) const {
  if (exchange_ == nullptr || !has_plain_type(value)) return std::nullopt;
  DLManagedTensorVersioned* shared = nullptr;
  if (exchange_->managed_tensor_from_py_object_no_sync(value.ptr(), &shared) != 0) {
    PyErr_Clear();
    return std::nullopt;
  }
  try {
    Tensor tensor = wrap(shared->dl_tensor, own(shared));
    if (has_no_memory(tensor, value) || is_neg_(value).is(Py_True)) return std::nullopt;
    if (is_complex(tensor.dtype()) && value.attr("is_conj")().is(Py_True)) return std::nullopt;
    return tensor;
  } catch (const Error&) {
    return std::nullopt;
  }
}

std::optional<Tensor> Torch::read_untracked(nb::handle value) const {
  std::optional<Tensor> tensor = read(value);
  if (tensor && nb::getattr(value, requires_grad_).is(Py_True)) tensor.reset();
  return tensor;
}

std::optional<int> Torch::plain_device(const nb::args& values) const {
  const auto describe = exchange_ != nullptr ? exchange_->dltensor_from_py_object_no_sync : nullptr;
  std::optional<int> found;
  for (const nb::handle value : values) {
    PyObject* object = value.ptr();
    if (value.is_none() || PyLong_Check(object) || PyList_Check(object) || PyTuple_Check(object)) {
      continue;
    }
    DLTensor view{};
    if (describe == nullptr || !has_plain_type(value) || describe(object, &view) != 0) {
      PyErr_Clear();
      return std::nullopt;
    }
    const auto [type, index] = view.device;
    if (view.data == nullptr || (type != kDLCPU && type != kDLCUDA)) return std::nullopt;
    const int number = type == kDLCPU ? -1 : index;
    if (found.value_or(number) != number) return std::nullopt;
    found = number;
  }
  return found;
}

Tensor Torch::read_any(const char* op, const char* name, nb::handle value) const {
  if (std::optional<Tensor> tensor = read(value)) return std::move(*tensor);
  if (nb::isinstance<Tensor>(value)) return nb::cast<Tensor>(value);
  return nb::cast<Tensor>(helper_.attr("read")(op, name, value));
}

nb::object Torch::give(const Tensor& array) {
  if (!array.defined()) return nb::none();
  // PyTorch has no such device.
  if (array.device().type == DeviceType::vulkan)
    return give(without_gil([&] { return array.to(Device::cpu()); }));
  if (nb::object whole = take_block(array); !whole.is_none()) return whole;
  const nb::object block = block_of(array);
  if (block.is_none() && array.numel() > 0) {
    return from_capsule_(to_capsule_(Tensor(array), false, true));
  }
  return helper_.attr("view_of")(block, Tensor(array));
}

Dtype Torch::dtype_of(nb::handle dtype) const {
  for (std::size_t at = 0; at < dtypes_.size(); ++at) {
    if (dtypes_[at].is(dtype)) return static_cast<Dtype>(at);
  }
  throw Unsupported(std::string("unsupported dtype ") + nb::repr(dtype).c_str());
}

void Torch::join(Context& context, Device device) {
  std::optional<void*> stream = current_stream(device);
  if (!stream) {
    stream = PyLong_AsVoidPtr(helper_.attr("current_stream")(number_of(device)).ptr());
  }
  context.stream = Stream::wrap(device, *stream);
  context.allocator = {share(nb::find(*this)), this};
}

Context Torch::usual_context(Device device) {
  Context context;
  watch_signals(context);
  if (!device.is_cpu()) join(context, device);
  return context;
}

nb::object Torch::block_of(const Tensor& array) const {
  const auto entry = blocks_.find(array.storage_handle());
  const auto tensor = entry == blocks_.end() ? nullptr : entry->second.tensor.lock();
  return tensor ? nb::borrow(tensor.get()) : nb::none();
}

nb::object Torch::take_block(const Tensor& array) {
  const auto entry = blocks_.find(array.storage_handle());
  if (entry == blocks_.end()) return nb::none();
  Block& block = entry->second;
  const bool whole = array.shape() == block.shape && array.dtype() == block.dtype &&
                     array.is_contiguous() && !array.is_conj() && !array.is_neg();
  return whole && !std::exchange(block.taken, true) ? block_of(array) : nb::none();
}

std::shared_ptr<void> Torch::allocate(std::int64_t bytes, const Stream& stream) {
  if (!is_current(stream)) {
    return allocate_array({bytes}, Dtype::uint8, stream);
  }
  DLTensor like{nullptr, encode(stream.device()), 1, encode(Dtype::uint8), &bytes, nullptr, 0};
  DLManagedTensorVersioned* made = nullptr;
  std::string error;
  const auto set_error = [](void* text, const char* /*kind*/, const char* message) {
    *static_cast<std::string*>(text) = message;
  };
  if (exchange_->managed_tensor_allocator(&like, &made, &error, set_error) == 0) {
    return {own(made), static_cast<std::byte*>(made->dl_tensor.data) + made->dl_tensor.byte_offset};
  }
  if (error.find("out of memory") != std::string::npos) return nullptr;
  throw DeviceError("PyTorch's allocator: " + error);
}

nb::object Torch::empty(const Shape& shape, Dtype dtype, Device device) {
  nb::object& place = devices_[number_of(device)];
  if (!place.is_valid()) place = helper_.attr("device")(number_of(device));
  // Named, the sizes match the first signature that PyTorch tries.
  const nb::object size = nb::cast(shape);
  const std::array values{size.ptr(), dtypes_[static_cast<std::size_t>(dtype)].ptr(), place.ptr()};
  PyObject* made = PyObject_Vectorcall(empty_.ptr(), values.data(), 0, empty_keywords_.ptr());
  if (made != nullptr) return nb::steal(made);
  if (PyErr_ExceptionMatches(out_of_memory_.ptr()) == 0) throw nb::python_error();
  PyErr_Clear();
  return nb::none();
}

std::shared_ptr<void> Torch::allocate_array(const Shape& shape, Dtype dtype, const Stream& stream) {
  const GilHeld gil;
  const nb::object block =
      is_current(stream)
          ? empty(shape, dtype, stream.device())
          : helper_.attr("empty_on")(reinterpret_cast<std::uintptr_t>(stream.native_handle()),
                                     shape, dtypes_[static_cast<std::size_t>(dtype)],
                                     number_of(stream.device()));
  if (block.is_none()) return nullptr;
  void* address = PyLong_AsVoidPtr(data_ptr_(block).ptr());
  const std::shared_ptr<PyObject> tensor = share(block);
  std::erase_if(blocks_, [](const auto& entry) { return entry.second.tensor.expired(); });
  blocks_[address] = {tensor, shape, dtype};
  return {tensor, address};
}

std::int64_t Torch::cached_bytes(Device device) {
  if (device.is_cpu()) return 0;
  const GilHeld gil;
  return nb::cast<std::int64_t>(helper_.attr("cached_bytes")(device.index));
}

void bind_torch(nb::module_& module) {
  nb::class_<Torch> type(module, "Torch");
  bind_torch_kernels(type);
  bind_usual_calls(type);
  type.def(nb::init<nb::handle, nb::handle>(), nb::arg(), nb::arg().none())
      .def("read", &Torch::read)
      .def("plain_device", &Torch::plain_device)
      .def("join", [](Torch& self, DistanceOptions& options,
                      Device device) { self.join(options.context, device); })
      .def("give", &Torch::give);
}

}  // namespace gunwale::python
