// The cross-entropy of tiles of logits that lie in memory, with every option and on every device.
#include "loss/linear/run.hpp"
#include "loss/row_walk.hpp"

namespace gunwale::detail {
namespace {

class CrossEntropyRun final : public LinearRun {
 public:
  CrossEntropyRun(Workspace& workspace, const LinearJob& job, TileShape tile)
      : LinearRun(workspace, job, tile) {
    const Tensor& given = job.loss.probabilities;
    if (!given.defined()) return;
    probabilities_ = {workspace, given, as_matrix(given)};
    if (job.pass == LinearPass::backward)
      masses_ = take_structs<RowSummary>(workspace, job.loss.rows);
  }

 private:
  void begin(Call& call, const LinearResults& /*results*/) override {
    probabilities_.load(call);
    if (!masses_.defined() || job_.loss.rows == 0) return;
    // Masses do not depend on the logits, so the probabilities stand in for them.
    LossRows all = common_.rows(0, job_.loss.rows);
    all.logits = all.probabilities = probabilities_.rows(0, all.count).unsqueeze(0);
    losses_.summarise(call, all, masses_);
  }

  void forward(Call& call, LogitTile strip, const LinearResults& results) override {
    LossRows rows;
    for_columns(call, strip, [&](LogitTile tile) {
      rows = compute_logits(call, tile);
      losses_.summarise(call, rows, summaries_);
    });
    finish(call, strip, state_of(strip, results), results);
    if (job_.pass == LinearPass::both) find_slopes(call, strip, rows, summaries_);
  }

  void backward(Call& call, LogitTile tile) override {
    find_slopes(call, tile, compute_logits(call, tile),
                flat_part(masses_, tile.row, tile.rows, kSummaryDoubles));
  }

  [[nodiscard]] LossRows compute_logits(Call& call, LogitTile tile) const {
    LossRows rows = common_.rows(tile.row, tile.rows);
    rows.logits = layer_.logits(call, tile, scratch_).unsqueeze(0);
    rows.first_class = tile.column;
    if (job_.loss.probabilities.defined()) {
      rows.probabilities = probabilities_.rows(tile.row, tile.rows)
                               .slice(1, tile.column, tile.column + tile.columns)
                               .unsqueeze(0);
    }
    return rows;
  }

  void find_slopes(Call& call, LogitTile tile, const LossRows& rows, const Tensor& masses) const {
    const RowPulls pulls{common_.pulls(tile.row, tile.rows, {}).upstream, state_of(tile),
                         job_.loss.probabilities.defined() ? masses : Tensor()};
    const Tensor slopes = slopes_of(tile);
    // Unscaled, a mean's small probabilities would all round to zero in float16.
    if (slopes.dtype() == Dtype::float16) losses_.fit_scale(call, rows, pulls);
    losses_.gradient(call, rows, pulls, slopes.unsqueeze(0));
  }

  HeldMatrix probabilities_;
  /// In a backward pass, the RowSummaries of all rows' probabilities.
  Tensor masses_;
};

}  // namespace

std::unique_ptr<LinearRun> cross_entropy_run(Workspace& workspace, const LinearJob& job,
                                             TileShape tile) {
  return std::make_unique<CrossEntropyRun>(workspace, job, tile);
}

}  // namespace gunwale::detail
