// Questions about where a tensor's elements lie.
#pragma once

#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "core/arithmetic.hpp"
#include "gunwale/tensor.hpp"

namespace gunwale::detail {

/// Throws InvalidArgument for a negative size or too many axes.
void require_valid_shape(std::string_view op, const Shape& shape);

Shape row_major_strides(const Shape& shape);

/// Nothing if the shapes do not broadcast.
std::optional<Shape> broadcast_shapes(const Shape& a, const Shape& b);

/// True if the address ranges that the two span meet.
bool may_overlap(const Tensor& a, const Tensor& b);

/// False only if every element has an address of its own.
bool may_overlap_itself(const Tensor& tensor);

/// Rewrites a walk over `axes` axes with as few as possible, and returns how many. That is at least
/// one, for which the arrays must have room.
int merge_axes(int axes, int64_t* shape, std::span<int64_t* const> strides);

/// One shape, walked by several operands with strides of their own.
struct JointLayout {
  Shape shape;
  std::vector<Shape> strides;

  /// The same walk with as few axes as possible, and at least one.
  [[nodiscard]] JointLayout merged() &&;
  /// Where element `index`, counted in row-major order, lies in an operand.
  [[nodiscard]] int64_t offset_of(std::size_t operand, int64_t index) const;
};

/// A view of the same storage and flags, `offset` elements further on. Unchecked.
Tensor restrided(const Tensor& tensor, Shape shape, Shape strides, int64_t offset = 0);

/// The start of a contiguous buffer, seen with another shape and perhaps another dtype.
Tensor front_of(const Tensor& buffer, Shape shape, std::optional<Dtype> dtype = {});

}  // namespace gunwale::detail
