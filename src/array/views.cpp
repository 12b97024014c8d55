// The ops that only change how storage is seen.
#include <algorithm>
#include <numeric>

#include "array/array_call.hpp"
#include "array/reshaping.hpp"
#include "gunwale/ops/layout.hpp"

namespace gunwale {
namespace detail {

Shape resolved_shape(std::string_view op, Shape shape, int64_t elements) {
  const Shape asked = shape;
  const auto open = std::ranges::find(shape, -1);
  if (std::ranges::count(shape, -1) > 1) {
    fail(op, "only one size can be inferred, got {}", list_text(asked));
  }
  if (open != shape.end()) *open = 1;
  require_valid_shape(op, shape);
  if (open != shape.end()) {
    const int64_t known = product_of(shape);
    if (known == 0 && elements == 0) {
      fail(op, "the -1 in shape {} is ambiguous for 0 elements", list_text(asked));
    }
    if (known > 0) *open = elements / known;
  }
  if (product_of(shape) != elements) {
    fail(op, "shape {} is invalid for {} elements", list_text(asked), elements);
  }
  return shape;
}

Tensor try_view(const Tensor& tensor, const Shape& shape) {
  if (shape == tensor.shape()) return tensor;
  if (tensor.is_contiguous()) return tensor.view(shape);
  // Each run of evenly spaced elements must be a whole number of the new axes.
  const JointLayout runs = JointLayout{tensor.shape(), {tensor.strides()}}.merged();
  std::size_t run = runs.shape.size() - 1;
  int64_t covered = 1;
  Shape strides(shape.size());
  for (std::size_t axis = shape.size(); axis-- > 0;) {
    if (covered == runs.shape[run] && shape[axis] > 1) {
      --run;
      covered = 1;
    }
    strides[axis] = covered * runs.strides[0][run];
    covered *= shape[axis];
    if (runs.shape[run] % covered != 0) return {};
  }
  return restrided(tensor, shape, std::move(strides));
}

}  // namespace detail

namespace ops {
namespace {

using namespace detail;

Tensor viewed(std::string_view op, const Tensor& input, const Shape& size) {
  const Shape shape = resolved_shape(op, size, input.numel());
  Tensor result = try_view(input, shape);
  if (!result.defined()) {
    fail(op, "shape {} is not compatible with shape {} and strides {}; use reshape",
         list_text(shape), list_text(input.shape()), list_text(input.strides()));
  }
  return result;
}

void require_axes(std::string_view op, const Tensor& input, int least) {
  require_input(op, input);
  if (input.rank() >= least) return;
  fail(op, "it needs at least {} {}, got shape {}", least, least == 1 ? "axis" : "axes",
       to_string(input.shape()));
}

/// Python's rule: a negative index counts from the end, and the result is clamped.
int64_t clamped_index(int64_t index, int64_t size, int64_t lowest, int64_t highest) {
  return std::clamp(index < 0 ? index + size : index, lowest, highest);
}

/// An empty or expanded tensor may have more pieces than any memory could list.
std::vector<Tensor> pieces_of(std::string_view op, const Tensor& input, int axis, int64_t size,
                              int64_t count) {
  constexpr int64_t kMostPieces = int64_t{1} << 24;
  if (count > kMostPieces) fail(op, "it makes at most {} pieces, not {}", kMostPieces, count);
  std::vector<Tensor> pieces;
  pieces.reserve(count);
  for (int64_t i = 0; i < count; ++i) {
    pieces.push_back(
        input.slice(axis, i * size, std::min(input.size(axis), add_sizes(i * size, size))));
  }
  return pieces;
}

std::vector<Tensor> split_evenly(std::string_view op, const Tensor& input, int64_t size,
                                 int64_t dim) {
  require_axes(op, input, 1);
  const int axis = axis_of(op, dim, input.rank());
  const int64_t length = input.size(axis);
  if (size < 0 || (size == 0 && length > 0)) {
    fail(op, "split_size must be positive for an axis of size {}, got {}", length, size);
  }
  return pieces_of(op, input, axis, size, length == 0 ? 1 : ceil_div(length, size));
}

}  // namespace

Tensor atleast_1d(const Tensor& input) {
  require_input("atleast_1d", input);
  return input.rank() == 0 ? input.view({1}) : input;
}

Tensor atleast_2d(const Tensor& input) {
  require_input("atleast_2d", input);
  if (input.rank() == 0) return input.view({1, 1});
  return input.rank() == 1 ? input.unsqueeze(0) : input;
}

Tensor atleast_3d(const Tensor& input) {
  require_input("atleast_3d", input);
  return input.rank() < 3 ? atleast_2d(input).unsqueeze(-1) : input;
}

Tensor squeeze(const Tensor& input, const std::optional<Shape>& dim) {
  require_input("squeeze", input);
  const std::vector<bool> asked =
      dim ? marked_axes("squeeze", *dim, input.rank()) : std::vector<bool>(input.rank(), true);
  Tensor result = input;
  for (int axis = input.rank(); axis-- > 0;) {
    if (asked[axis] && input.size(axis) == 1) result = result.select(axis, 0);
  }
  return result;
}

Tensor unsqueeze(const Tensor& input, int64_t dim) {
  require_input("unsqueeze", input);
  return input.unsqueeze(axis_of("unsqueeze", dim, input.rank() + 1));
}

Tensor t(const Tensor& input) {
  require_input("t", input);
  if (input.rank() > 2)
    fail("t", "it takes at most 2 axes, got shape {}", to_string(input.shape()));
  return input.rank() == 2 ? input.transpose(0, 1) : input;
}

Tensor permute(const Tensor& input, const Shape& dims) {
  require_input("permute", input);
  if (std::ssize(dims) != input.rank()) {
    fail("permute", "dims {} must list each of {} axes", list_text(dims), input.rank());
  }
  marked_axes("permute", dims, input.rank());
  Shape order = dims;
  for (int64_t& dim : order) dim = axis_of("permute", dim, input.rank());
  return permuted(input, order);
}

Tensor slice(const Tensor& input, int64_t dim, std::optional<int64_t> start,
             std::optional<int64_t> end, int64_t step) {
  require_axes("slice", input, 1);
  const int axis = axis_of("slice", dim, input.rank());
  const int64_t size = input.size(axis);
  if (step == 0) fail("slice", "the step cannot be zero");
  if (step > 0) {
    const int64_t begin = clamped_index(start.value_or(0), size, 0, size);
    return input.slice(axis, begin, clamped_index(end.value_or(size), size, begin, size), step);
  }
  const int64_t first = clamped_index(start.value_or(size), size, -1, size - 1);
  const int64_t stop = end ? clamped_index(*end, size, -1, first) : -1;
  Shape shape = input.shape();
  Shape strides = input.strides();
  shape[axis] = ceil_div(first - stop, -std::max(step, -kUnlimited));
  if (product_of(shape) == 0) return restrided(input, shape, strides);
  if (shape[axis] > 1) strides[axis] *= step;
  return restrided(input, shape, strides, first * input.stride(axis));
}

Tensor view(const Tensor& input, const Shape& size) {
  require_input("view", input);
  return viewed("view", input, size);
}

Tensor view_as(const Tensor& input, const Tensor& other) {
  require_input("view_as", input);
  require_input("view_as", other);
  return viewed("view_as", input, other.shape());
}

Tensor unflatten(const Tensor& input, int64_t dim, const Shape& sizes) {
  require_axes("unflatten", input, 1);
  const int axis = axis_of("unflatten", dim, input.rank());
  if (sizes.empty()) fail("unflatten", "sizes cannot be empty");
  const Shape parts = resolved_shape("unflatten", sizes, input.size(axis));
  Shape shape = input.shape();
  shape.insert(shape.erase(shape.begin() + axis), parts.begin(), parts.end());
  return viewed("unflatten", input, shape);
}

std::vector<Tensor> split(const Tensor& input, int64_t split_size, int64_t dim) {
  return split_evenly("split", input, split_size, dim);
}

std::vector<Tensor> split(const Tensor& input, const Shape& sections, int64_t dim) {
  require_axes("split", input, 1);
  const int axis = axis_of("split", dim, input.rank());
  if (std::ranges::any_of(sections, [](int64_t size) { return size < 0; })) {
    fail("split", "sizes cannot be negative, got {}", list_text(sections));
  }
  if (std::accumulate(sections.begin(), sections.end(), int64_t{0}, add_sizes) !=
      input.size(axis)) {
    fail("split", "sizes {} must sum to {}", list_text(sections), input.size(axis));
  }
  std::vector<Tensor> pieces;
  int64_t begin = 0;
  for (const int64_t size : sections) {
    pieces.push_back(input.slice(axis, begin, begin + size));
    begin += size;
  }
  return pieces;
}

std::vector<Tensor> unsafe_split(const Tensor& input, int64_t split_size, int64_t dim) {
  return split_evenly("unsafe_split", input, split_size, dim);
}

std::vector<Tensor> vsplit(const Tensor& input, int64_t sections) {
  require_axes("vsplit", input, 2);
  if (sections <= 0 || input.size(0) % sections != 0) {
    fail("vsplit", "{} rows are not divisible into {} equal sections", input.size(0), sections);
  }
  return pieces_of("vsplit", input, 0, input.size(0) / sections, sections);
}

std::vector<Tensor> vsplit(const Tensor& input, const Shape& indices) {
  require_axes("vsplit", input, 2);
  std::vector<Tensor> pieces;
  int64_t begin = 0;
  for (const int64_t end : indices)
    pieces.push_back(slice(input, 0, std::exchange(begin, end), end));
  pieces.push_back(slice(input, 0, begin));
  return pieces;
}

Tensor positive(const Tensor& input) {
  require_input("positive", input);
  return input;
}

Tensor conj(const Tensor& input) {
  require_input("conj", input);
  return input.conj();
}

Tensor real(const Tensor& input) {
  require_input("real", input);
  return is_complex(input.dtype()) ? part_of(input, 0) : input;
}

Tensor imag(const Tensor& input) {
  require_input("imag", input);
  return part_of(input, 1);
}

Tensor view_as_real(const Tensor& input) {
  require_input("view_as_real", input);
  if (input.is_conj()) {
    fail("view_as_real", "a conjugated view has no real form; call resolve_conj first");
  }
  const Tensor parts = part_of(input, 0);
  Shape shape = parts.shape();
  Shape strides = parts.strides();
  shape.push_back(2);
  strides.push_back(1);
  require_valid_shape("view_as_real", shape);
  return restrided(parts, shape, strides);
}

Tensor view_as_complex(const Tensor& input) {
  constexpr std::string_view kOp = "view_as_complex";
  require_axes(kOp, input, 1);
  if (input.size(-1) != 2) {
    fail(kOp, "the last axis must have size 2, got shape {}", to_string(input.shape()));
  }
  const bool holds_any = input.numel() > 0;
  if (holds_any && input.stride(-1) != 1) {
    fail(kOp, "the last axis must have stride 1, got {}", input.stride(-1));
  }
  const Shape shape(input.shape().begin(), input.shape().end() - 1);
  Shape strides(shape.size());
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (holds_any && shape[axis] > 1 && input.strides()[axis] % 2 != 0) {
      fail(kOp, "every other stride must be even, got {}", list_text(input.strides()));
    }
    strides[axis] = input.strides()[axis] / 2;
  }
  if (holds_any && input.offset() % 2 != 0) {
    fail(kOp, "the offset must be even, got {}", input.offset());
  }
  const Dtype dtype = promote_types(input.dtype(), Dtype::complex32);
  const Tensor result = restrided(front_of(input, {0}, dtype), shape, strides);
  return input.is_neg() ? result.neg_view() : result;
}

}  // namespace ops
}  // namespace gunwale
