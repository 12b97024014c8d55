// Broadcast batch axes, walked as runs along one strided axis, which is what kernels take.
#pragma once

#include "core/layout.hpp"

namespace gunwale::detail {

class BatchLayout {
 public:
  /// An operand with two axes or fewer, or an undefined one, is the same for every element.
  /// Elements are numbered so that a run is the longest axis, or with `in_order` as in the batch.
  BatchLayout(const Shape& batch, const std::vector<Tensor>& operands, bool in_order = false);

  /// The length of a run.
  [[nodiscard]] int64_t run() const { return layout_.shape.back(); }

  /// count x rows x columns of `whole`, which is laid out like that operand, within one run.
  [[nodiscard]] Tensor elements(std::size_t operand, const Tensor& whole, int64_t first,
                                int64_t count) const;

 private:
  JointLayout layout_;
  bool has_axes_;
};

}  // namespace gunwale::detail
