#include "loss/linear/run.hpp"

#include "array/kernels.hpp"
#include "core/layout.hpp"

namespace gunwale::detail {
namespace {

/// A tile adds to the whole of the weight's gradient, so it should be tall, and its slopes take
/// half the room of logits. Those in float16 share a scale that depends on all their rows, so they
/// cannot be made in strips.
int64_t strip_rows(const LinearJob& job, int64_t tile_rows) {
  const bool in_strips = job.pass == LinearPass::both && !job.loss.device.is_cpu() &&
                         job.fused == nullptr && job.logits.hidden.dtype() == Dtype::bfloat16 &&
                         !job.loss.probabilities.defined();
  return in_strips ? std::min<int64_t>(tile_rows, 512) : tile_rows;
}

/// Logits that are not replaced by their slopes leave their room to the finite rows.
bool shares_room(const LinearJob& job) {
  return job.needs.weight && job.logits.hidden.dtype() != job.wide();
}

/// A fused product has no logits, and takes the room for its scratch.
int64_t room_for_logits(const LinearJob& job, TileShape tile) {
  int64_t room = tile_room(strip_rows(job, tile.rows), tile.columns);
  if (job.fused != nullptr)
    room = job.pass == LinearPass::backward
               ? 0
               : ceil_div(job.fused->scratch_bytes(tile, job.ways > 1), 4);
  return std::max(room,
                  shares_room(job) ? ceil_div(multiply_sizes(tile.rows, job.features()), 2) : 0);
}

int64_t product_scratch(const LinearJob& job, TileShape tile, int threads) {
  const MatrixKernels& matrices = *built_backend(job.loss.device.type).kernels.matrices;
  int64_t bytes = 0;
  for (const Tensor& weight : {job.logits.weight, job.teacher.weight}) {
    if (!weight.defined()) continue;
    const int64_t longest = std::max({tile.rows, tile.columns, weight.size(1)});
    bytes =
        std::max(bytes, matrices.scratch_bytes(weight.dtype(), longest, longest, longest, threads));
  }
  return bytes;
}

}  // namespace

std::unique_ptr<LinearRun> make_run(Workspace& workspace, const LinearJob& job, TileShape tile) {
  switch (job.head) {
    case Head::tokens: return token_run(workspace, job, tile);
    case Head::divergence: return divergence_run(workspace, job, tile);
    case Head::contrast: return contrast_run(workspace, job, tile);
    case Head::cross_entropy: break;
  }
  return (job.fused != nullptr ? fused_cross_entropy_run : cross_entropy_run)(workspace, job, tile);
}

LinearRun::LinearRun(Workspace& workspace, const LinearJob& job, TileShape tile)
    : job_(job),
      tile_(tile),
      strip_(strip_rows(job, tile.rows)),
      losses_(*built_backend(job.loss.device.type).kernels.losses),
      common_(workspace, job.loss),
      layer_(workspace, job.logits, job.wide(), room_for_logits(job, tile)),
      scratch_(workspace.take(Dtype::uint8, {product_scratch(job, tile, workspace.threads())})),
      summaries_(take_structs<RowSummary>(workspace, strip_)) {
  if (job.pass == LinearPass::forward) return;
  const auto& [hidden, weight, bias] = job.logits;
  const Dtype wide = job.wide();
  if (job.pass == LinearPass::both) state_ = workspace.take(wide, {strip_, job.loss.state_width});
  slopes_ = hidden.dtype() == wide
                ? layer_.room()
                : workspace.take(hidden.dtype(), {tile_room(tile.rows, tile.columns)});
  if (job.needs.hidden) {
    const bool stays_open = (job.needs.weight || job.needs.bias) && !job.sweeps_twice;
    by_hidden_ = {workspace, job.gradient_dtype(hidden), wide,
                  stays_open ? job.loss.rows : tile.rows, job.features()};
  }
  if (job.needs.weight) {
    by_weight_ = {workspace, job.gradient_dtype(weight), wide, tile.columns, job.features()};
    finite_rows_ =
        shares_room(job) ? layer_.room() : workspace.take(wide, {tile.rows, job.features()});
  }
  if (job.needs.bias) {
    by_bias_ = {workspace, job.gradient_dtype(bias), wide, tile.columns, 1};
    ones_ = workspace.take(hidden.dtype(), {tile.rows});
  }
}

void LinearRun::run(Call& call, const LinearResults& results) {
  const int64_t rows = job_.loss.rows;
  const LinearGradients& gradients = results.gradients;
  call.expect(multiply_sizes(job_.sweeps_twice ? 2 * rows : rows, job_.classes()));
  call.poll();
  common_.start(call, losses_);
  layer_.load(call);
  // The late factor's third value is a 1 that is already on the device.
  if (ones_.defined())
    ones_.copy_from(common_.late_factor().select(0, 2).expand(ones_.shape()), call.context());
  by_hidden_.aim_at(gradients.hidden, rows);
  by_weight_.aim_at(gradients.weight, job_.classes());
  by_bias_.aim_at(gradients.bias, job_.classes());
  for (const Tensor& gradient : {gradients.weight, gradients.bias}) {
    if (rows == 0 && gradient.numel() > 0) call.queue().clear(gradient);
  }

  begin(call, results);
  if (job_.pass != LinearPass::backward) return sweep_forward(call, results);
  if (rows == 0) return;
  const bool by_classes = job_.needs.weight || job_.needs.bias;
  if (by_classes) sweep_by_classes(call);
  if (by_hidden_.is_needed() && (!by_classes || job_.sweeps_twice)) sweep_by_rows(call);
}

LogitTile LinearRun::tile_at(int64_t row, int64_t column) const {
  return {row, std::min(tile_.rows, job_.loss.rows - row), column,
          std::min(tile_.columns, job_.classes() - column)};
}

void LinearRun::for_columns(Call& call, LogitTile rows,
                            const std::function<void(LogitTile)>& visit) const {
  for (int64_t column = 0; column < job_.classes(); column += tile_.columns) {
    const LogitTile tile{rows.row, rows.rows, column, tile_at(rows.row, column).columns};
    visit(tile);
    call.finish_tile(tile.rows * tile.columns);
  }
}

Tensor LinearRun::slopes_of(LogitTile tile) const {
  const int64_t above = tile.row % tile_.rows;
  return tile_in(slopes_, above + tile.rows, tile.columns).slice(0, above, above + tile.rows);
}

Tensor LinearRun::state_of(LogitTile rows, const LinearResults& results) const {
  const int64_t width = job_.loss.state_width;
  if (job_.pass == LinearPass::both) return flat_part(state_, 0, rows.rows, width);
  return flat_part(job_.pass == LinearPass::forward ? results.loss.state : common_.state(),
                   rows.row, rows.rows, width);
}

void LinearRun::finish(Call& call, LogitTile rows, const Tensor& state,
                       const LinearResults& results) const {
  losses_.finish(
      call, common_.rows(rows.row, rows.rows), summaries_, state,
      job_.loss.is_reduced() ? Tensor() : flat_part(results.loss.value, rows.row, rows.rows));
}

void LinearRun::multiply(Call& call, const Tensor& result, const Tensor& left, const Tensor& right,
                         bool accumulate) const {
  MatrixProduct product{left.unsqueeze(0), right.unsqueeze(0), result.unsqueeze(0), 1, accumulate};
  if (left.dtype() == Dtype::float16) product.late_factor = common_.late_factor();
  backend_of(call.device()).kernels.matrices->multiply(call, product, scratch_);
}

void LinearRun::add_gradients(Call& call, LogitTile tile, LinearNeeds needs) const {
  const ArrayKernels& arrays = *backend_of(call.device()).kernels.arrays;
  const Tensor slopes = slopes_of(tile);
  const Tensor factors = row_factors();
  if (needs.hidden && by_hidden_.is_needed()) {
    const Tensor sums = by_hidden_.rows(tile.row, tile.rows);
    multiply(call, sums, slopes, layer_.weight(tile), tile.column > 0);
    if (factors.defined()) job_.fused->scale_rows(call, sums, sums, factors);
  }
  if (needs.weight && by_weight_.is_needed()) {
    const Tensor rows = layer_.hidden(tile);
    const Tensor finite = front_of(finite_rows_, rows.shape(), rows.dtype());
    if (factors.defined()) {
      job_.fused->scale_rows(call, finite, rows, factors);
    } else {
      arrays.map(call, {MapOp::finite_or_zero, job_.wide(), finite, {rows}});
    }
    multiply(call, by_weight_.rows(tile.column, tile.columns), slopes.transpose(0, 1), finite,
             tile.row > 0);
  }
  if (needs.bias && by_bias_.is_needed()) {
    const Tensor ones = front_of(ones_, {1, tile.rows});
    if (factors.defined()) ones.copy_from(front_of(factors, ones.shape()), call.context());
    multiply(call, by_bias_.rows(tile.column, tile.columns).view({1, tile.columns}), ones, slopes,
             tile.row > 0);
  }
}

void LinearRun::sweep_forward(Call& call, const LinearResults& results) {
  const LossJob& job = job_.loss;
  for (int64_t top = 0; top < job.rows; top += tile_.rows) {
    const int64_t end = top + tile_at(top, 0).rows;
    for (int64_t row = top; row < end; row += strip_)
      forward(call, {row, std::min(strip_, end - row), 0, job_.classes()}, results);
    if (job_.pass == LinearPass::both) add_gradients(call, tile_at(top, 0), job_.needs);
  }
  end_forward(call, results);
  if (job.is_reduced()) losses_.conclude(call, common_.rows(0, job.rows), results.loss.value);
}

void LinearRun::sweep_by_rows(Call& call) {
  for (int64_t row = 0; row < job_.loss.rows; row += tile_.rows) {
    for_columns(call, tile_at(row, 0), [&](LogitTile tile) {
      backward(call, tile);
      add_gradients(call, tile, {true, false, false});
    });
    by_hidden_.flush(call, row, tile_at(row, 0).rows);
  }
}

void LinearRun::sweep_by_classes(Call& call) {
  const LinearNeeds needs{.hidden = !job_.sweeps_twice};
  for (int64_t column = 0; column < job_.classes(); column += tile_.columns) {
    for (int64_t row = 0; row < job_.loss.rows; row += tile_.rows) {
      const LogitTile tile = tile_at(row, column);
      backward(call, tile);
      add_gradients(call, tile, needs);
      call.finish_tile(tile.rows * tile.columns);
    }
    by_weight_.flush(call, column, tile_at(0, column).columns);
    by_bias_.flush(call, column, tile_at(0, column).columns);
  }
  if (needs.hidden) by_hidden_.flush(call, 0, job_.loss.rows);
}

}  // namespace gunwale::detail
