// The arithmetic of view and reshape.
#pragma once

#include <string_view>

#include "gunwale/tensor.hpp"

namespace gunwale::detail {

/// `shape` with its -1 filled in. Throws unless it then has that many elements.
Shape resolved_shape(std::string_view op, Shape shape, std::int64_t elements);

/// The same elements in row-major order, with a shape of the same size; undefined if no strides
/// give that.
Tensor try_view(const Tensor& tensor, const Shape& shape);

}  // namespace gunwale::detail
