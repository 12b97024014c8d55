#include "gunwale/tensor.hpp"

#include <cstdlib>

#include "core/allocation.hpp"
#include "core/fail.hpp"
#include "core/layout.hpp"

namespace gunwale {

using detail::fail;

std::string to_string(const Shape& shape) {
  std::string text;
  for (const std::int64_t size : shape) text += (text.empty() ? "" : " x ") + std::to_string(size);
  return shape.empty() ? "scalar" : text;
}

Tensor Tensor::empty(Shape shape, Dtype dtype, Device device, const Context& context) {
  detail::require_valid_shape("empty", shape);
  const std::int64_t elements = detail::product_of(shape);
  const std::int64_t bytes = detail::multiply_sizes(elements, item_size(dtype));
  const auto check = [&](std::int64_t amount, Limit limit, std::int64_t most) {
    if (amount <= most) return;
    detail::refuse({"empty", device, bytes,
                    detail::message("{} x {} bytes", to_string(shape), item_size(dtype)), limit,
                    most});
  };
  check(elements, Limit::max_elements, context.limits.max_elements);
  check(bytes, Limit::max_buffer, context.limits.max_buffer);
  check(bytes, Limit::available, context.limits.available);
  std::shared_ptr<void> block = detail::allocate_array("empty", shape, dtype, device, context);
  void* data = block.get();
  return wrap(data, std::move(shape), dtype, device, {}, std::move(block));
}

Tensor Tensor::wrap(void* data, Shape shape, Dtype dtype, Device device, Shape strides,
                    std::shared_ptr<void> owner) {
  detail::require_valid_shape("wrap", shape);
  if (strides.empty()) strides = detail::row_major_strides(shape);
  if (strides.size() != shape.size()) {
    fail("wrap", "{} strides were given for {} axes", strides.size(), shape.size());
  }
  if (const std::int64_t elements = detail::product_of(shape); elements > 0) {
    std::int64_t reach = elements;
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
      const std::int64_t step = std::abs(std::max(strides[axis], -kUnlimited));
      reach = detail::add_sizes(reach, detail::multiply_sizes(step, shape[axis] - 1));
    }
    if (detail::multiply_sizes(reach, item_size(dtype)) == kUnlimited) {
      fail("wrap", "shape {} with strides {} spans more than 2^63 bytes", to_string(shape),
           to_string(strides));
    }
    if (data == nullptr) fail("wrap", "the data of a {} tensor is null", to_string(shape));
    const std::int64_t alignment = item_size(real_dtype(dtype));
    if (reinterpret_cast<std::uintptr_t>(data) % alignment != 0) {
      fail("wrap", "{} data must be aligned to {} bytes", to_string(dtype), alignment);
    }
  }
  Tensor result;
  result.storage_ = std::shared_ptr<void>(std::move(owner), data);
  result.shape_ = std::move(shape);
  result.strides_ = std::move(strides);
  result.device_ = device;
  result.dtype_ = dtype;
  result.defined_ = true;
  return result;
}

std::int64_t Tensor::numel() const { return defined_ ? detail::product_of(shape_) : 0; }
std::int64_t Tensor::nbytes() const { return detail::multiply_sizes(numel(), item_size(dtype_)); }

bool Tensor::is_contiguous() const {
  if (numel() == 0) return true;
  std::int64_t expected = 1;
  for (std::size_t axis = shape_.size(); axis-- > 0;) {
    if (shape_[axis] != 1 && strides_[axis] != expected) return false;
    expected *= shape_[axis];
  }
  return true;
}

void* Tensor::raw_data() const {
  auto* base = static_cast<std::byte*>(storage_.get());
  return base != nullptr && offset_ != 0 ? base + offset_ * item_size(dtype_) : base;
}

Tensor Tensor::slice(int axis, std::int64_t begin, std::int64_t end, std::int64_t step) const {
  const std::size_t at = axis_index(axis);
  if (step <= 0) fail("slice", "the step must be positive, got {}", step);
  if (begin < 0 || end < begin || end > shape_[at]) {
    fail<OutOfRange>("slice", "[{}, {}) is outside [0, {})", begin, end, shape_[at]);
  }
  Tensor result = *this;
  result.shape_[at] = detail::ceil_div(end - begin, step);
  if (result.numel() == 0) return result;
  result.offset_ += begin * strides_[at];
  if (result.shape_[at] > 1) result.strides_[at] *= step;
  return result;
}

Tensor Tensor::select(int axis, std::int64_t index) const {
  if (index < 0 || index >= size(axis)) {
    fail<OutOfRange>("select", "index {} is outside [0, {})", index, size(axis));
  }
  Tensor result = slice(axis, index, index + 1);
  const auto at = static_cast<std::ptrdiff_t>(axis_index(axis));
  result.shape_.erase(result.shape_.begin() + at);
  result.strides_.erase(result.strides_.begin() + at);
  return result;
}

Tensor Tensor::unsqueeze(int axis) const {
  const int at = axis < 0 ? axis + rank() + 1 : axis;
  if (at < 0 || at > rank()) {
    fail<OutOfRange>("unsqueeze", "axis {} is outside [{}, {}]", axis, -rank() - 1, rank());
  }
  Tensor result = *this;
  result.shape_.insert(result.shape_.begin() + at, 1);
  result.strides_.insert(result.strides_.begin() + at, at < rank() ? size(at) * stride(at) : 1);
  detail::require_valid_shape("unsqueeze", result.shape_);
  return result;
}

Tensor Tensor::transpose(int first, int second) const {
  Tensor result = *this;
  std::swap(result.shape_[axis_index(first)], result.shape_[axis_index(second)]);
  std::swap(result.strides_[axis_index(first)], result.strides_[axis_index(second)]);
  return result;
}

Tensor Tensor::expand(const Shape& shape) const {
  detail::require_valid_shape("expand", shape);
  if (detail::broadcast_shapes(shape_, shape) != shape) {
    fail("expand", "{} does not broadcast to {}", to_string(shape_), to_string(shape));
  }
  Tensor result = *this;
  result.shape_ = shape;
  result.strides_.assign(shape.size(), 0);
  const std::size_t added = shape.size() - shape_.size();
  for (std::size_t axis = 0; axis < shape_.size(); ++axis) {
    if (shape_[axis] == shape[added + axis]) result.strides_[added + axis] = strides_[axis];
  }
  return result;
}

Tensor Tensor::view(Shape shape) const {
  detail::require_valid_shape("view", shape);
  if (!is_contiguous()) fail("view", "the tensor is not contiguous; call contiguous() first");
  if (detail::product_of(shape) != numel()) {
    fail("view", "{} cannot be seen as {}", to_string(shape_), to_string(shape));
  }
  Tensor result = *this;
  result.strides_ = detail::row_major_strides(shape);
  result.shape_ = std::move(shape);
  return result;
}

Tensor Tensor::conj() const {
  Tensor result = *this;
  result.conj_ = is_complex(dtype_) && !conj_;
  return result;
}

Tensor Tensor::neg_view() const {
  if (!is_floating(real_dtype(dtype_))) {
    fail<Unsupported>("neg_view", "unsupported dtype {}; it takes floating and complex types",
                      to_string(dtype_));
  }
  Tensor result = *this;
  result.neg_ = !neg_;
  return result;
}

std::size_t Tensor::axis_index(int axis) const {
  if (axis < -rank() || axis >= rank()) {
    fail<OutOfRange>("tensor", "axis {} is outside [{}, {})", axis, -rank(), rank());
  }
  return axis < 0 ? axis + rank() : axis;
}

void Tensor::require_dtype(Dtype dtype) const {
  if (dtype != dtype_)
    fail("data", "the tensor is {}, not {}", to_string(dtype_), to_string(dtype));
}

void Tensor::require_size(std::int64_t count) const {
  if (count != numel()) fail("from_values", "{} values do not fill {}", count, to_string(shape_));
}

}  // namespace gunwale
