// One number for each cloud of a batch.
#pragma once

#include <string_view>

#include "gunwale/context.hpp"
#include "gunwale/tensor.hpp"

namespace gunwale::detail {

/// Throws InvalidArgument unless `given` is undefined, or integers in the shape of the batch.
void require_per_cloud(std::string_view op, std::string_view name, const Tensor& given,
                       const Shape& batch);

/// Fills one axis of host int64s from `given`, or with `otherwise` if that is undefined. Throws
/// OutOfRange for a number outside [0, most].
void read_per_cloud(std::string_view op, std::string_view name, const Tensor& given,
                    std::int64_t otherwise, std::int64_t most, const Tensor& to,
                    const Context& context);

}  // namespace gunwale::detail
