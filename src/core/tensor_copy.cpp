// Copies between layouts, dtypes and devices.
#include "array/kernels.hpp"
#include "core/allocation.hpp"
#include "core/fail.hpp"
#include "core/layout.hpp"
#include "gunwale/tensor.hpp"

namespace gunwale {
namespace {

bool is_plain(const Tensor& tensor) {
  return tensor.is_contiguous() && !tensor.is_conj() && !tensor.is_neg();
}

/// Copies between the host and a GPU. It waits, since the host's side may be freed on return.
void transfer(const Tensor& to, const Tensor& from, const Context& context) {
  const Device gpu = to.device().is_cpu() ? from.device() : to.device();
  const Stream stream = detail::stream_on(gpu, context);
  stream.dispatch_sync_with_rethrow([&] {
    stream.device_queue()->transfer(to, from);
    stream.device_queue()->synchronize();
  });
}

}  // namespace

void Tensor::copy_from(const Tensor& source, const Context& context) const {
  if (!defined_ || !source.defined_) detail::fail("copy", "the tensor is undefined");
  if (shape_ != source.shape_) {
    detail::fail("copy", "cannot copy {} into {}", to_string(source.shape_), to_string(shape_));
  }
  if (numel() == 0) return;
  if (detail::may_overlap_itself(*this)) {
    detail::fail("copy", "elements of the destination share memory (strides {})",
                 to_string(strides_));
  }
  // The caller's allocator serves one device, and a copy may touch two.
  const Context staging{.stream = context.stream};
  if (device_ == source.device_) {
    const Tensor from =
        detail::may_overlap(*this, source) ? source.copied(dtype_, device_, staging) : source;
    const Stream stream = detail::stream_on(device_, context);
    if (device_.is_cpu() && nbytes() >= detail::kMiB) {
      detail::Call call("copy", device_, {.stream = stream, .threads = context.threads});
      call.run([&] { detail::backend_of(device_).kernels.arrays->copy(call, *this, from); });
    } else {
      stream.dispatch_sync_with_rethrow([&] { stream.device_queue()->convert(*this, from); });
    }
  } else if (!device_.is_cpu() && !source.device_.is_cpu()) {
    copy_from(source.to(Device::cpu(), staging), context);
  } else if (!is_plain(*this) || dtype_ != source.dtype_) {
    copy_from(source.to(device_, staging), context);
  } else {
    transfer(*this, source.contiguous(staging), context);
  }
}

Tensor Tensor::copied(Dtype dtype, Device device, const Context& context) const {
  if (!defined_) detail::fail("copy", "the tensor is undefined");
  Tensor result = empty(shape_, dtype, device, context);
  result.copy_from(*this, context);
  return result;
}

Tensor Tensor::to(Device device, const Context& context) const {
  return device == device_ && !conj_ && !neg_ ? *this : copied(dtype_, device, context);
}

Tensor Tensor::to(Dtype dtype, const Context& context) const {
  return dtype == dtype_ && !conj_ && !neg_ ? *this : copied(dtype, device_, context);
}

Tensor Tensor::contiguous(const Context& context) const {
  return is_plain(*this) ? *this : copied(dtype_, device_, context);
}

}  // namespace gunwale
