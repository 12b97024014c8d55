// The cross-entropy of class targets, where a product can do the work on its own logits.
#include "loss/heads/run.hpp"

namespace gunwale::detail {
namespace {

class FusedRun final : public HeadRun {
 public:
  FusedRun(Workspace& workspace, const LinearJob& job, TileShape tile)
      : HeadRun(workspace, job, tile) {
    if (job.pass != LinearPass::backward) seen_ = take_structs<TokenSummary>(workspace, tile.rows);
    if (job.pass == LinearPass::both) factors_ = workspace.take(Dtype::float32, {tile.rows});
  }

 private:
  /// With gradients, the product writes each class's share before its row's sum is known, and the
  /// row's factor goes to the much smaller operands of the other two products.
  void forward(Call& call, LogitTile rows, const LinearResults& results) override {
    auto* seen = address_of<TokenSummary>(seen_);
    for_columns(call, rows, [&](LogitTile tile) {
      if (job_.pass == LinearPass::forward) return summarise(call, tile, seen);
      job_.fused->aim(call, fused_tile(tile), pulls());
      job_.fused->share(call, fused_tile(tile), pulls(), seen, slopes_of(tile));
    });
    for_rows(
        call, rows.rows,
        {loss::JoinTargets{job_.loss.rule, aims(rows), seen, address_of<RowSummary>(summaries_)}});
    finish(call, rows, state_of(rows, results), results);
    if (job_.pass == LinearPass::forward) return;
    find_pulls(call, rows);
    write_targets(call, rows);
  }

  void backward(Call& call, LogitTile tile) override {
    if (has_new_rows(tile)) {
      job_.fused->aim(call, fused_tile({tile.row, tile.rows, 0, job_.classes()}), pulls());
      find_pulls(call, tile);
    }
    find_slopes(call, tile);
  }

  void find_pulls(Call& call, LogitTile tile) const {
    const LossRows rows = common_.rows(tile.row, tile.rows);
    for_rows(call, tile.rows,
             {loss::PullCrossEntropy{loss::Targets<float>::of(rows),
                                     loss::Pulls::of(rows, {.state = state_of(tile)}),
                                     upstream_of(tile), pulls(), address_of<TokenSummary>(seen_),
                                     address_of<float>(factors_)}});
  }

  [[nodiscard]] Tensor row_factors() const override { return factors_; }

  Tensor seen_;
  Tensor factors_;
};

}  // namespace

std::unique_ptr<LinearRun> fused_cross_entropy_run(Workspace& workspace, const LinearJob& job,
                                                   TileShape tile) {
  return std::make_unique<FusedRun>(workspace, job, tile);
}

}  // namespace gunwale::detail
