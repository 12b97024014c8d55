#include "loss/row_walk.hpp"

#include <algorithm>

#include "core/layout.hpp"

namespace gunwale::detail {
namespace {

Shape all_but_last(const Shape& values) { return {values.begin(), values.end() - 1}; }

}  // namespace

Tensor with_axis_last(const Tensor& tensor, int axis) {
  Tensor view = tensor;
  for (; axis + 1 < tensor.rank(); ++axis) view = view.transpose(axis, axis + 1);
  return view;
}

std::optional<Tensor> as_matrix(const Tensor& tensor) {
  const Shape rows = all_but_last(tensor.shape());
  if (tensor.numel() == 0) return tensor.view({product_of(rows), tensor.size(-1)});
  const JointLayout layout = JointLayout{rows, {all_but_last(tensor.strides())}}.merged();
  if (layout.shape.size() > 1) return std::nullopt;
  return restrided(tensor, {layout.shape[0], tensor.size(-1)},
                   {layout.strides[0][0], tensor.stride(-1)});
}

void for_row_runs(const std::vector<Tensor>& tensors, int64_t most_rows,
                  const RowRunVisitor& visit) {
  const Tensor& model = tensors.front();
  if (model.numel() == 0) return;
  JointLayout layout{all_but_last(model.shape()), {}};
  for (const Tensor& tensor : tensors) {
    layout.strides.push_back(all_but_last((tensor.defined() ? tensor : model).strides()));
  }
  layout = std::move(layout).merged();
  const std::size_t axes = layout.shape.size();
  const int64_t inner = layout.shape.back();
  const int64_t outer = axes > 1 ? layout.shape[axes - 2] : 1;
  const int64_t total = product_of(layout.shape);

  std::vector<Tensor> views(tensors.size());
  for (int64_t first = 0; first < total;) {
    // A run is part of the innermost axis, or whole copies of it along the next.
    const int64_t length = std::min(inner - first % inner, most_rows);
    const int64_t copies =
        length < inner ? 1 : std::min(outer - first / inner % outer, most_rows / inner);
    for (std::size_t i = 0; i < tensors.size(); ++i) {
      if (!tensors[i].defined()) continue;
      const Shape& strides = layout.strides[i];
      views[i] =
          restrided(tensors[i], {copies, length, model.size(-1)},
                    {axes > 1 ? strides[axes - 2] : 0, strides.back(), tensors[i].stride(-1)},
                    layout.offset_of(i, first));
    }
    visit(first, copies * length, views);
    first += copies * length;
  }
}

}  // namespace gunwale::detail
