// Presents tensors of any rank to kernels that know two row axes and a class axis.
#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "core/arithmetic.hpp"
#include "gunwale/tensor.hpp"

namespace gunwale::detail {

/// A view in which the other axes keep their order.
Tensor with_axis_last(const Tensor& tensor, int axis);

/// All axes but the last as one, if a view can do that.
std::optional<Tensor> as_matrix(const Tensor& tensor);

using RowRunVisitor =
    std::function<void(int64_t first_row, int64_t count, const std::vector<Tensor>& views)>;

/// Visits the rows of tensors of one shape in order, at most `most_rows` at a time. Each view is
/// outer x inner x classes; an undefined tensor, which cannot be the first, stays undefined.
void for_row_runs(const std::vector<Tensor>& tensors, int64_t most_rows,
                  const RowRunVisitor& visit);

}  // namespace gunwale::detail
