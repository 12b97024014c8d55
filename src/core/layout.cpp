#include "core/layout.hpp"

#include <algorithm>
#include <cstdlib>

#include "core/fail.hpp"
#include "core/view_owner.hpp"

namespace gunwale::detail {
namespace {

struct Span {
  std::uintptr_t begin;
  std::uintptr_t end;
};

Span span_of(const Tensor& tensor) {
  const int64_t item = item_size(tensor.dtype());
  const auto origin = reinterpret_cast<std::uintptr_t>(tensor.raw_data());
  Span span{origin, origin + item};
  for (int axis = 0; axis < tensor.rank(); ++axis) {
    const int64_t reach = (tensor.size(axis) - 1) * tensor.stride(axis) * item;
    (reach < 0 ? span.begin : span.end) += reach;
  }
  return span;
}

Tensor view_at(const Tensor& tensor, int64_t offset, Shape shape, Shape strides, Dtype dtype) {
  auto* origin = static_cast<std::byte*>(tensor.raw_data());
  if (origin != nullptr) origin += offset * item_size(tensor.dtype());
  return Tensor::wrap(origin, std::move(shape), dtype, tensor.device(), std::move(strides),
                      std::shared_ptr<void>(nullptr, ViewOwner{tensor}));
}

}  // namespace

void require_valid_shape(std::string_view op, const Shape& shape) {
  if (shape.size() > Tensor::kMaxRank) {
    fail(op, "a tensor has at most {} axes, got {}", Tensor::kMaxRank, shape.size());
  }
  if (std::ranges::any_of(shape, [](int64_t size) { return size < 0; })) {
    fail(op, "sizes cannot be negative, got {}", to_string(shape));
  }
}

Shape row_major_strides(const Shape& shape) {
  Shape strides(shape.size(), 1);
  if (product_of(shape) == 0) return strides;
  for (std::size_t axis = shape.size(); axis-- > 1;) {
    strides[axis - 1] = multiply_sizes(strides[axis], shape[axis]);
  }
  return strides;
}

std::optional<Shape> broadcast_shapes(const Shape& a, const Shape& b) {
  Shape joint = a.size() >= b.size() ? a : b;
  const Shape& shorter = a.size() >= b.size() ? b : a;
  for (std::size_t axis = 0; axis < shorter.size(); ++axis) {
    int64_t& size = joint[joint.size() - shorter.size() + axis];
    if (size != 1 && shorter[axis] != 1 && size != shorter[axis]) return std::nullopt;
    if (size == 1) size = shorter[axis];
  }
  return joint;
}

bool may_overlap(const Tensor& a, const Tensor& b) {
  if (!a.defined() || !b.defined() || a.device() != b.device()) return false;
  if (a.numel() == 0 || b.numel() == 0) return false;
  const Span first = span_of(a);
  const Span second = span_of(b);
  return first.begin < second.end && second.begin < first.end;
}

bool may_overlap_itself(const Tensor& tensor) {
  if (tensor.numel() == 0) return false;
  std::vector<std::pair<int64_t, int64_t>> axes;
  for (int axis = 0; axis < tensor.rank(); ++axis) {
    if (tensor.size(axis) > 1) axes.emplace_back(std::abs(tensor.stride(axis)), tensor.size(axis));
  }
  std::ranges::sort(axes);
  int64_t reach = 0;
  for (const auto& [stride, size] : axes) {
    if (stride <= reach) return true;
    reach += stride * (size - 1);
  }
  return false;
}

JointLayout JointLayout::merged() const {
  JointLayout result{{}, std::vector<Shape>(strides.size())};
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] == 1) continue;
    bool continues = !result.shape.empty();
    for (std::size_t operand = 0; continues && operand < strides.size(); ++operand) {
      continues = result.strides[operand].back() == strides[operand][axis] * shape[axis];
    }
    if (!continues) {
      result.shape.push_back(1);
      for (Shape& kept : result.strides) kept.push_back(0);
    }
    result.shape.back() *= shape[axis];
    for (std::size_t operand = 0; operand < strides.size(); ++operand) {
      result.strides[operand].back() = strides[operand][axis];
    }
  }
  if (result.shape.empty()) return {{1}, std::vector<Shape>(strides.size(), Shape{1})};
  return result;
}

int64_t JointLayout::offset_of(std::size_t operand, int64_t index) const {
  int64_t offset = 0;
  for (std::size_t axis = shape.size(); axis-- > 0;) {
    offset += index % shape[axis] * strides[operand][axis];
    index /= shape[axis];
  }
  return offset;
}

Tensor restrided(const Tensor& tensor, Shape shape, Shape strides, int64_t offset) {
  Tensor view = view_at(tensor, offset, std::move(shape), std::move(strides), tensor.dtype());
  if (tensor.is_conj()) view = view.conj();
  return tensor.is_neg() ? view.neg_view() : view;
}

Tensor front_of(const Tensor& buffer, Shape shape, std::optional<Dtype> dtype) {
  return view_at(buffer, 0, std::move(shape), {}, dtype.value_or(buffer.dtype()));
}

}  // namespace gunwale::detail
