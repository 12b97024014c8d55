#include "loss/linear/layer.hpp"

#include "core/layout.hpp"
#include "loss/row_walk.hpp"

namespace gunwale::detail {
namespace {

/// Rows of a tile start on 16 bytes or more, which tensor cores need for their full speed.
constexpr int64_t kPitchStep = 8;

/// A view of `tensor` that MatrixKernels can take, if there is one.
std::optional<Tensor> as_factor(const Tensor& tensor) {
  std::optional<Tensor> matrix = as_matrix(tensor);
  if (!matrix || tensor.is_neg()) return std::nullopt;
  if (matrix->is_contiguous()) return matrix->view(matrix->shape());
  for (const int axis : {0, 1}) {
    if (matrix->stride(axis) == 1 && matrix->stride(1 - axis) >= matrix->size(axis)) return matrix;
  }
  return std::nullopt;
}

}  // namespace

int64_t tile_room(int64_t rows, int64_t columns) {
  return multiply_sizes(rows, round_up(columns, kPitchStep));
}

Tensor tile_in(const Tensor& buffer, int64_t rows, int64_t columns) {
  return restrided(buffer, {rows, columns}, {round_up(columns, kPitchStep), 1});
}

HeldMatrix::HeldMatrix(Workspace& workspace, const Tensor& given, const std::optional<Tensor>& view)
    : held_(view ? *view : workspace.take(given.dtype(), {given.numel()})),
      given_(view ? Tensor() : given) {}

void HeldMatrix::load(Call& call) {
  if (!given_.defined()) return;
  held_.view(given_.shape()).copy_from(given_, call.context());
  held_ = held_.view({held_.numel() / given_.size(-1), given_.size(-1)});
}

LayerTiles::LayerTiles(Workspace& workspace, const LinearLogits& layer, Dtype wide, int64_t room)
    : hidden_(workspace, layer.hidden, as_factor(layer.hidden)),
      weight_(workspace, layer.weight, as_factor(layer.weight)),
      bias_(layer.bias),
      room_(workspace.take(wide, {room})) {}

bool LayerTiles::can_fuse(const LinearLogits& layer) {
  const auto is_aligned = [](const Tensor& given) {
    const std::optional<Tensor> view = as_factor(given);
    return !view || (view->stride(1) == 1 && view->stride(0) % kPitchStep == 0 &&
                     reinterpret_cast<std::uintptr_t>(view->raw_data()) % 16 == 0);
  };
  const int64_t features = layer.weight.size(1);
  return layer.hidden.dtype() == Dtype::bfloat16 && features > 0 && features % kPitchStep == 0 &&
         is_aligned(layer.hidden) && is_aligned(layer.weight);
}

void LayerTiles::load(Call& call) {
  hidden_.load(call);
  weight_.load(call);
}

Tensor LayerTiles::bias(LogitTile tile) const {
  return bias_.defined() ? bias_.slice(0, tile.column, tile.column + tile.columns) : Tensor();
}

Tensor LayerTiles::logits(Call& call, LogitTile tile, const Tensor& scratch) const {
  Tensor logits = tile_in(room_, tile.rows, tile.columns);
  if (bias_.defined()) logits.copy_from(bias(tile).expand(logits.shape()), call.context());
  const Tensor rows = hidden(tile);
  if (rows.size(1) > 0) {
    const MatrixProduct product{rows.unsqueeze(0), weight(tile).transpose(0, 1).unsqueeze(0),
                                logits.unsqueeze(0), 1, bias_.defined()};
    backend_of(call.device()).kernels.matrices->multiply(call, product, scratch);
  } else if (!bias_.defined()) {
    call.queue().clear(room_);
  }
  return logits;
}

GradientSum::GradientSum(Workspace& workspace, Dtype dtype, Dtype wide, int64_t window_rows,
                         int64_t width)
    : window_rows_(window_rows), width_(width) {
  if (dtype != wide) window_ = workspace.take(wide, {window_rows, width});
}

void GradientSum::aim_at(const Tensor& result, int64_t rows) {
  if (result.numel() > 0) result_ = result.view({rows, width_});
}

Tensor GradientSum::rows(int64_t first, int64_t count) const {
  if (!window_.defined()) return result_.slice(0, first, first + count);
  return restrided(window_, {count, width_}, {width_, 1}, first % window_rows_ * width_);
}

void GradientSum::flush(Call& call, int64_t first, int64_t count) const {
  if (!is_needed() || !window_.defined()) return;
  result_.slice(0, first, first + count).copy_from(rows(first, count), call.context());
}

}  // namespace gunwale::detail
