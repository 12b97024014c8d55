#include "pairs/engine/batch_layout.hpp"

#include <algorithm>

namespace gunwale::detail {
namespace {

Shape batch_strides(const Tensor& tensor, const Shape& batch) {
  Shape strides;
  if (tensor.rank() > 2) {
    Shape shape = batch;
    shape.insert(shape.end(), {tensor.size(-2), tensor.size(-1)});
    strides = tensor.expand(shape).strides();
  }
  strides.resize(batch.size());
  return strides;
}

}  // namespace

BatchLayout::BatchLayout(const Shape& batch, const std::vector<Tensor>& operands, bool in_order)
    : layout_{batch, {}}, has_axes_(!batch.empty()) {
  for (const Tensor& operand : operands) layout_.strides.push_back(batch_strides(operand, batch));
  layout_ = std::move(layout_).merged();
  if (in_order) return;
  const auto longest = std::ranges::max_element(layout_.shape) - layout_.shape.begin();
  std::swap(layout_.shape[longest], layout_.shape.back());
  for (Shape& strides : layout_.strides) std::swap(strides[longest], strides.back());
}

Tensor BatchLayout::elements(std::size_t operand, const Tensor& whole, int64_t first,
                             int64_t count) const {
  if (!has_axes_) return whole.unsqueeze(0);
  return restrided(whole, {count, whole.size(-2), whole.size(-1)},
                   {layout_.strides[operand].back(), whole.stride(-2), whole.stride(-1)},
                   layout_.offset_of(operand, first));
}

}  // namespace gunwale::detail
