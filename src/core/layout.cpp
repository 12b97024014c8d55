#include "core/layout.hpp"

#include <algorithm>
#include <cstdlib>

#include "core/fail.hpp"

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

}  // namespace

struct Views {
  /// It shares the storage itself, so views of views form no chain of owners.
  static Tensor at(const Tensor& base, int64_t offset, Shape shape, Shape strides, Dtype dtype) {
    auto* storage = static_cast<std::byte*>(base.storage_.get());
    const int64_t bytes = storage != nullptr ? (base.offset_ + offset) * item_size(base.dtype_) : 0;
    Tensor view =
        Tensor::wrap(storage + bytes, std::move(shape), dtype, base.device_, std::move(strides));
    const bool whole = bytes % item_size(dtype) == 0;
    view.storage_ = {base.storage_, whole ? storage : storage + bytes};
    view.offset_ = whole ? bytes / item_size(dtype) : 0;
    return view;
  }
};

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

int merge_axes(int axes, int64_t* shape, std::span<int64_t* const> strides) {
  int kept = 0;
  for (int axis = 0; axis < axes; ++axis) {
    const int64_t size = shape[axis];
    if (size == 1) continue;
    const bool continues = kept > 0 && std::ranges::all_of(strides, [&](const int64_t* own) {
                             return own[kept - 1] == own[axis] * size;
                           });
    if (!continues) shape[kept++] = 1;
    shape[kept - 1] *= size;
    for (int64_t* own : strides) own[kept - 1] = own[axis];
  }
  if (kept > 0) return kept;
  shape[0] = 1;
  for (int64_t* own : strides) own[0] = 1;
  return 1;
}

JointLayout JointLayout::merged() && {
  const auto axes = static_cast<int>(shape.size());
  const auto resize = [&](int count) {
    shape.resize(count);
    for (Shape& own : strides) own.resize(count);
  };
  resize(std::max(axes, 1));
  std::vector<int64_t*> starts(strides.size());
  std::ranges::transform(strides, starts.begin(), [](Shape& own) { return own.data(); });
  resize(merge_axes(axes, shape.data(), starts));
  return std::move(*this);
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
  Tensor view = Views::at(tensor, offset, std::move(shape), std::move(strides), tensor.dtype());
  if (tensor.is_conj()) view = view.conj();
  return tensor.is_neg() ? view.neg_view() : view;
}

Tensor front_of(const Tensor& buffer, Shape shape, std::optional<Dtype> dtype) {
  return Views::at(buffer, 0, std::move(shape), {}, dtype.value_or(buffer.dtype()));
}

}  // namespace gunwale::detail
