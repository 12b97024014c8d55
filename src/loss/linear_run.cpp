#include "loss/linear_run.hpp"

#include "array/kernels.hpp"
#include "core/layout.hpp"
#include "loss/row_walk.hpp"

namespace gunwale::detail {
namespace {

/// Rows of a tile start on 16 bytes or more, which tensor cores need for their full speed.
constexpr int64_t kPitchStep = 8;

/// The rows of a tile whose logits are held at once. A tile adds to the whole of the weight's
/// gradient, so it should be tall, and its slopes take half the room of logits. Those in float16
/// share a scale that depends on all their rows, so they cannot be made in strips.
int64_t strip_rows(const LinearJob& job, int64_t tile_rows) {
  const bool in_strips = job.pass == LinearPass::both && !job.loss.device.is_cpu() &&
                         job.logits.hidden.dtype() == Dtype::bfloat16 &&
                         !job.loss.probabilities.defined();
  return in_strips ? std::min<int64_t>(tile_rows, 512) : tile_rows;
}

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

Tensor view_or_room(Workspace& workspace, const Tensor& tensor, const std::optional<Tensor>& view) {
  return view ? *view : workspace.take(tensor.dtype(), {tensor.numel()});
}

Tensor tile_in(const Tensor& buffer, int64_t rows, int64_t columns) {
  return restrided(buffer, {rows, columns}, {round_up(columns, kPitchStep), 1});
}

}  // namespace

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

LinearRun::LinearRun(Workspace& workspace, const LinearJob& job, TileShape tile)
    : job_(job),
      tile_(tile),
      losses_(*built_backend(job.loss.device.type).kernels.losses),
      matrices_(*built_backend(job.loss.device.type).kernels.matrices),
      common_(workspace, job.loss) {
  const LossJob& loss = job.loss;
  const auto& [hidden, weight, bias] = job.logits;
  const Dtype wide = job.wide();
  hidden_ = view_or_room(workspace, hidden, as_factor(hidden));
  weight_ = view_or_room(workspace, weight, as_factor(weight));
  if (loss.probabilities.defined()) {
    probabilities_ = view_or_room(workspace, loss.probabilities, as_matrix(loss.probabilities));
  }
  if (job.pass != LinearPass::backward) {
    summaries_ = workspace.take(Dtype::float64, {tile.rows, kSummaryDoubles});
  } else if (loss.probabilities.defined()) {
    summaries_ = workspace.take(Dtype::float64, {loss.rows, kSummaryDoubles});
  }
  const int64_t pitch = round_up(tile.columns, kPitchStep);
  // Logits that are not replaced by their slopes leave their room to the finite rows.
  const bool shares_room = job.needs.weight && hidden.dtype() != wide;
  logits_ = workspace.take(
      wide, {std::max(multiply_sizes(strip_rows(job, tile.rows), pitch),
                      shares_room ? ceil_div(multiply_sizes(tile.rows, job.features()), 2) : 0)});
  const int64_t longest = std::max({tile.rows, tile.columns, job.features()});
  scratch_ = workspace.take(Dtype::uint8, {matrices_.scratch_bytes(hidden.dtype(), longest, longest,
                                                                   longest, workspace.threads())});
  if (job.pass == LinearPass::forward) return;

  if (job.pass == LinearPass::both) state_ = workspace.take(wide, {loss.rows, 2});
  slopes_ = hidden.dtype() == wide ? logits_ : workspace.take(hidden.dtype(), {tile.rows, pitch});
  if (job.needs.hidden) {
    const bool stays_open = (job.needs.weight || job.needs.bias) && !job.sweeps_twice;
    by_hidden_ = {workspace, job.gradient_dtype(hidden), wide, stays_open ? loss.rows : tile.rows,
                  job.features()};
  }
  if (job.needs.weight) {
    by_weight_ = {workspace, job.gradient_dtype(weight), wide, tile.columns, job.features()};
    finite_rows_ = shares_room ? logits_ : workspace.take(wide, {tile.rows, job.features()});
  }
  if (job.needs.bias) {
    by_bias_ = {workspace, job.gradient_dtype(bias), wide, tile.columns, 1};
    ones_ = workspace.take(hidden.dtype(), {tile.rows});
  }
}

void LinearRun::run(Call& call, const Loss& loss, const LinearGradients& gradients) {
  const int64_t rows = job_.loss.rows;
  call.expect(multiply_sizes(job_.sweeps_twice ? 2 * rows : rows, job_.loss.rule.classes));
  call.poll();
  common_.start(call, losses_);
  load_inputs(call);
  by_hidden_.aim_at(gradients.hidden, rows);
  by_weight_.aim_at(gradients.weight, job_.loss.rule.classes);
  by_bias_.aim_at(gradients.bias, job_.loss.rule.classes);
  for (const Tensor& gradient : {gradients.weight, gradients.bias}) {
    if (rows == 0 && gradient.numel() > 0) call.queue().clear(gradient);
  }

  if (job_.pass != LinearPass::backward) {
    forward(call, loss);
  } else if (rows > 0) {
    if (probabilities_.defined()) {
      // Masses do not depend on the logits, so the probabilities stand in for them.
      LossRows all = common_.rows(0, rows);
      all.logits = all.probabilities = probabilities_.unsqueeze(0);
      losses_.summarise(call, all, summaries_);
    }
    const bool by_classes = job_.needs.weight || job_.needs.bias;
    if (by_classes) sweep_by_classes(call);
    if (by_hidden_.is_needed() && (!by_classes || job_.sweeps_twice)) sweep_by_rows(call);
  }
  call.finish();
}

LinearRun::Tile LinearRun::tile_at(int64_t row, int64_t column) const {
  return {row, std::min(tile_.rows, job_.loss.rows - row), column,
          std::min(tile_.columns, job_.loss.rule.classes - column)};
}

void LinearRun::load_inputs(Call& call) {
  const auto load = [&](Tensor& held, const Tensor& given) {
    if (held.rank() != 1) return;
    held.view(given.shape()).copy_from(given, call.context());
    held = held.view({held.numel() / given.size(-1), given.size(-1)});
  };
  load(hidden_, job_.logits.hidden);
  load(weight_, job_.logits.weight);
  load(probabilities_, job_.loss.probabilities);
  if (!ones_.defined()) return;
  // The late factor's third value is a 1 that is already on the device.
  ones_.copy_from(common_.late_factor().select(0, 2).expand(ones_.shape()), call.context());
}

void LinearRun::multiply(Call& call, const Tensor& result, const Tensor& left, const Tensor& right,
                         bool accumulate, bool unscale) const {
  MatrixProduct product{left.unsqueeze(0), right.unsqueeze(0), result.unsqueeze(0), 1, accumulate};
  if (unscale && left.dtype() == Dtype::float16) product.late_factor = common_.late_factor();
  matrices_.multiply(call, product, scratch_);
}

LossRows LinearRun::compute_logits(Call& call, Tile tile) const {
  const Tensor logits = tile_in(logits_, tile.rows, tile.columns);
  const Tensor& bias = job_.logits.bias;
  if (bias.defined()) {
    logits.copy_from(bias.slice(0, tile.column, tile.column + tile.columns).expand(logits.shape()),
                     call.context());
  }
  if (job_.features() > 0) {
    multiply(call, logits, hidden_.slice(0, tile.row, tile.row + tile.rows),
             weight_.slice(0, tile.column, tile.column + tile.columns).transpose(0, 1),
             bias.defined(), false);
  } else if (!bias.defined()) {
    call.queue().clear(logits_);
  }
  LossRows rows = common_.rows(tile.row, tile.rows);
  rows.logits = logits.unsqueeze(0);
  rows.first_class = tile.column;
  if (probabilities_.defined()) {
    rows.probabilities = probabilities_.slice(0, tile.row, tile.row + tile.rows)
                             .slice(1, tile.column, tile.column + tile.columns)
                             .unsqueeze(0);
  }
  return rows;
}

void LinearRun::find_slopes(Call& call, Tile tile, const LossRows& rows,
                            const Tensor& state) const {
  RowPulls pulls = common_.pulls(tile.row, tile.rows, state);
  if (probabilities_.defined()) {
    const int64_t first = job_.pass == LinearPass::backward ? tile.row : 0;
    pulls.summaries = flat_part(summaries_, first, tile.rows, kSummaryDoubles);
  }
  const int64_t above = tile.row % tile_.rows;
  const Tensor slopes =
      tile_in(slopes_, above + tile.rows, tile.columns).slice(0, above, above + tile.rows);
  // Unscaled, a mean's small probabilities would all round to zero in float16.
  if (slopes.dtype() == Dtype::float16) losses_.fit_scale(call, rows, pulls);
  losses_.gradient(call, rows, pulls, slopes.unsqueeze(0));
}

void LinearRun::add_gradients(Call& call, Tile tile, LinearNeeds needs) const {
  const Tensor slopes = tile_in(slopes_, tile.rows, tile.columns);
  if (needs.hidden && by_hidden_.is_needed()) {
    multiply(call, by_hidden_.rows(tile.row, tile.rows), slopes,
             weight_.slice(0, tile.column, tile.column + tile.columns), tile.column > 0, true);
  }
  if (needs.weight && by_weight_.is_needed()) {
    const Tensor rows = hidden_.slice(0, tile.row, tile.row + tile.rows);
    const Tensor finite = front_of(finite_rows_, rows.shape(), rows.dtype());
    backend_of(call.device())
        .kernels.arrays->map(call, {MapOp::finite_or_zero, job_.wide(), finite, {rows}});
    multiply(call, by_weight_.rows(tile.column, tile.columns), slopes.transpose(0, 1), finite,
             tile.row > 0, true);
  }
  if (needs.bias && by_bias_.is_needed()) {
    multiply(call, by_bias_.rows(tile.column, tile.columns).view({1, tile.columns}),
             front_of(ones_, {1, tile.rows}), slopes, tile.row > 0, true);
  }
}

void LinearRun::forward(Call& call, const Loss& loss) const {
  const LossJob& job = job_.loss;
  const bool fused = job_.pass == LinearPass::both;
  const Tensor& state = fused ? state_ : loss.state;
  const int64_t strip = strip_rows(job_, tile_.rows);
  for (int64_t top = 0; top < job.rows; top += tile_.rows) {
    const int64_t end = top + tile_at(top, 0).rows;
    for (int64_t row = top; row < end; row += strip) {
      const int64_t count = std::min(strip, end - row);
      LossRows rows;
      for (int64_t column = 0; column < job.rule.classes; column += tile_.columns) {
        rows = compute_logits(call, {row, count, column, tile_at(row, column).columns});
        losses_.summarise(call, rows, summaries_);
        call.finish_tile(rows.logits.numel());
      }
      losses_.finish(call, rows, summaries_, flat_part(state, row, count, 2),
                     job.is_reduced() ? Tensor() : flat_part(loss.value, row, count));
      if (fused) find_slopes(call, {row, count, 0, job.rule.classes}, rows, state);
    }
    if (fused) add_gradients(call, tile_at(top, 0), job_.needs);
  }
  if (job.is_reduced()) losses_.conclude(call, common_.rows(0, job.rows), loss.value);
}

void LinearRun::sweep_by_rows(Call& call) const {
  for (int64_t row = 0; row < job_.loss.rows; row += tile_.rows) {
    for (int64_t column = 0; column < job_.loss.rule.classes; column += tile_.columns) {
      const Tile tile = tile_at(row, column);
      find_slopes(call, tile, compute_logits(call, tile), common_.state());
      add_gradients(call, tile, {true, false, false});
      call.finish_tile(tile.rows * tile.columns);
    }
    by_hidden_.flush(call, row, tile_at(row, 0).rows);
  }
}

void LinearRun::sweep_by_classes(Call& call) const {
  const LinearNeeds needs{.hidden = !job_.sweeps_twice};
  for (int64_t column = 0; column < job_.loss.rule.classes; column += tile_.columns) {
    for (int64_t row = 0; row < job_.loss.rows; row += tile_.rows) {
      const Tile tile = tile_at(row, column);
      find_slopes(call, tile, compute_logits(call, tile), common_.state());
      add_gradients(call, tile, needs);
      call.finish_tile(tile.rows * tile.columns);
    }
    by_weight_.flush(call, column, tile_at(0, column).columns);
    by_bias_.flush(call, column, tile_at(0, column).columns);
  }
  if (needs.hidden) by_hidden_.flush(call, 0, job_.loss.rows);
}

}  // namespace gunwale::detail
