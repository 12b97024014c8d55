#include "core/workspace.hpp"

#include <algorithm>

#include "core/allocation.hpp"

namespace gunwale::detail {

Tensor Workspace::take(Dtype dtype, std::initializer_list<int64_t> extents) {
  const int64_t elements = product_of(extents);
  const int64_t bytes = multiply_sizes(elements, item_size(dtype));
  footprint_.device_bytes = add_sizes(footprint_.device_bytes, bytes);
  footprint_.largest_buffer = std::max(footprint_.largest_buffer, bytes);
  footprint_.most_elements = std::max(footprint_.most_elements, elements);
  if (call_ == nullptr) return {};
  std::shared_ptr<void> block = allocate(call_->op(), bytes, device_, call_->context());
  void* data = block.get();
  return Tensor::wrap(data, {elements}, dtype, device_, {}, std::move(block));
}

Tensor Workspace::take_host(Dtype dtype, std::initializer_list<int64_t> extents) {
  if (device_.is_cpu()) return take(dtype, extents);
  const int64_t elements = product_of(extents);
  footprint_.host_bytes =
      add_sizes(footprint_.host_bytes, multiply_sizes(elements, item_size(dtype)));
  return call_ != nullptr ? call_->allocate({elements}, dtype, Device::cpu()) : Tensor();
}

Tensor Workspace::take_staging(Dtype dtype, std::initializer_list<int64_t> extents) {
  const int64_t elements = product_of(extents);
  const int64_t bytes = multiply_sizes(elements, item_size(dtype));
  // Locking pages takes milliseconds, more than a small transfer gains from it.
  std::shared_ptr<void> block;
  if (call_ != nullptr && !device_.is_cpu() && bytes >= 4 * kMiB) {
    block = backend_of(device_).allocate_staging(device_.index, bytes);
  }
  if (!block) return take_host(dtype, extents);
  footprint_.host_bytes = add_sizes(footprint_.host_bytes, bytes);
  void* data = block.get();
  return Tensor::wrap(data, {elements}, dtype, Device::cpu(), {},
                      counted(std::move(block), bytes, Device::cpu()));
}

void Workspace::reserve(int64_t device_bytes, int64_t host_bytes) {
  footprint_.device_bytes = add_sizes(footprint_.device_bytes, device_bytes);
  int64_t& on_host = device_.is_cpu() ? footprint_.device_bytes : footprint_.host_bytes;
  on_host = add_sizes(on_host, host_bytes);
}

}  // namespace gunwale::detail
