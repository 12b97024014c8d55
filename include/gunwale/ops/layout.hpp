// Views, which share their input's storage, and copies into other layouts. An op that takes a
// Context may copy. Axes may be counted from the end.
#pragma once

#include <optional>
#include <vector>

#include "gunwale/ops/operands.hpp"

namespace gunwale::ops {

Tensor atleast_1d(const Tensor& input);
Tensor atleast_2d(const Tensor& input);
Tensor atleast_3d(const Tensor& input);
/// Drops every axis of size 1, or those of `dim` that have it.
Tensor squeeze(const Tensor& input, const std::optional<Shape>& dim = {});
Tensor unsqueeze(const Tensor& input, std::int64_t dim);
Tensor t(const Tensor& input);
Tensor permute(const Tensor& input, const Shape& dims);
/// Python's start:end:step along one axis. A negative step gives a negative stride.
Tensor slice(const Tensor& input, std::int64_t dim = 0, std::optional<std::int64_t> start = {},
             std::optional<std::int64_t> end = {}, std::int64_t step = 1);

/// One size may be -1. Throws InvalidArgument if no strides give the shape.
Tensor view(const Tensor& input, const Shape& size);
Tensor view_as(const Tensor& input, const Tensor& other);
Tensor unflatten(const Tensor& input, std::int64_t dim, const Shape& sizes);
/// These four are views if strides allow it, and otherwise copies.
Tensor reshape(const Tensor& input, const Shape& shape, const Context& context = {});
Tensor reshape_as(const Tensor& input, const Tensor& other, const Context& context = {});
Tensor flatten(const Tensor& input, std::int64_t start_dim = 0, std::int64_t end_dim = -1,
               const Context& context = {});
Tensor ravel(const Tensor& input, const Context& context = {});

/// Pieces of `split_size`, of which the last may be shorter.
std::vector<Tensor> split(const Tensor& input, std::int64_t split_size, std::int64_t dim = 0);
std::vector<Tensor> split(const Tensor& input, const Shape& sections, std::int64_t dim = 0);
/// The same as split: there is no autograd to be unsafe for.
std::vector<Tensor> unsafe_split(const Tensor& input, std::int64_t split_size,
                                 std::int64_t dim = 0);
/// Equal pieces of the first axis, or pieces that start at `indices`.
std::vector<Tensor> vsplit(const Tensor& input, std::int64_t sections);
std::vector<Tensor> vsplit(const Tensor& input, const Shape& indices);

Tensor positive(const Tensor& input);
/// Sets the lazy flag and copies nothing.
Tensor conj(const Tensor& input);
Tensor real(const Tensor& input);
Tensor imag(const Tensor& input);
Tensor view_as_real(const Tensor& input);
Tensor view_as_complex(const Tensor& input);
Tensor resolve_conj(const Tensor& input, const Context& context = {});
Tensor resolve_neg(const Tensor& input, const Context& context = {});

/// A copy whose axes lie in memory in the same order as the input's.
Tensor clone(const Tensor& input, const Context& context = {});
Tensor contiguous(const Tensor& input, const Context& context = {});
/// The input itself if it is already as asked and `copy` is false.
Tensor to(const Tensor& input, std::optional<Dtype> dtype, std::optional<Device> device = {},
          bool copy = false, const Context& context = {});
Tensor cat(const std::vector<Tensor>& tensors, std::int64_t dim = 0, const Context& context = {});
/// The value of a tensor of one element. It waits for the device.
Scalar item(const Tensor& input, const Context& context = {});

/// Each has one value, or two: for height and width.
struct UnfoldOptions {
  Shape dilation{1};
  Shape padding{0};
  Shape stride{1};
  Context context{};
};

/// The patches of [batch x] channels x height x width images, as [batch x] values x patches.
Tensor unfold(const Tensor& input, const Shape& kernel_size, const UnfoldOptions& options = {});

}  // namespace gunwale::ops
