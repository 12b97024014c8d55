// The buffers and tile loops that every loss on a linear layer shares.
#pragma once

#include "loss/linear/job.hpp"
#include "loss/linear/layer.hpp"

namespace gunwale::detail {

/// Constructors only take buffers, so that a plan can measure them.
class LinearRun {
 public:
  LinearRun(Workspace& workspace, const LinearJob& job, TileShape tile);
  virtual ~LinearRun() = default;

  void run(Call& call, const LinearResults& results);

 protected:
  /// Comes before the tiles of any pass.
  virtual void begin(Call& /*call*/, const LinearResults& /*results*/) {}
  /// Gives the loss of some rows over all classes, which are no more than a strip. If the pass has
  /// gradients too, it also fills their slopes.
  virtual void forward(Call& call, LogitTile rows, const LinearResults& results) = 0;
  /// Comes after the last of those, and before a sum or a mean is written.
  virtual void end_forward(Call& /*call*/, const LinearResults& /*results*/) {}
  /// Fills a tile's slopes in a backward pass.
  virtual void backward(Call& call, LogitTile tile) = 0;
  /// Undefined, or the float32 factors that the rows of a tile's slopes still lack.
  [[nodiscard]] virtual Tensor row_factors() const { return {}; }

  /// Calls `visit` with each tile of these rows, and counts it as progress.
  void for_columns(Call& call, LogitTile rows, const std::function<void(LogitTile)>& visit) const;
  /// The gradient by the logits of a tile, or of a strip of its rows, in the inputs' dtype. Wide
  /// ones replace the logits.
  [[nodiscard]] Tensor slopes_of(LogitTile tile) const;
  /// The state of some rows: the result, the caller's, or a strip's own.
  [[nodiscard]] Tensor state_of(LogitTile rows, const LinearResults& results = {}) const;
  /// Turns `summaries_` into the rows' losses, and fills `state` if it is defined.
  void finish(Call& call, LogitTile rows, const Tensor& state, const LinearResults& results) const;

  const LinearJob& job_;
  TileShape tile_;
  /// The rows of a tile whose logits are held at once.
  int64_t strip_;
  const LossKernels& losses_;
  LossBuffers common_;
  LayerTiles layer_;
  /// For matrix products.
  Tensor scratch_;
  /// A strip's RowSummaries.
  Tensor summaries_;

 private:
  [[nodiscard]] LogitTile tile_at(int64_t row, int64_t column) const;
  void multiply(Call& call, const Tensor& result, const Tensor& left, const Tensor& right,
                bool accumulate) const;
  void add_gradients(Call& call, LogitTile tile, LinearNeeds needs) const;
  void sweep_forward(Call& call, const LinearResults& results);
  void sweep_by_rows(Call& call);
  void sweep_by_classes(Call& call);

  Tensor state_;
  Tensor slopes_;
  /// A tile's hidden rows with 0 for what is not finite, so that an ignored row's slopes of 0 add
  /// nothing to the weight's gradient. Any other such row has slopes of NaN.
  Tensor finite_rows_;
  /// A product with these sums the slopes over the rows, for the bias.
  Tensor ones_;
  GradientSum by_hidden_;
  GradientSum by_weight_;
  GradientSum by_bias_;
};

/// The run of the job's head.
std::unique_ptr<LinearRun> make_run(Workspace& workspace, const LinearJob& job, TileShape tile);

// Its parts, each beside its class.
using MakeRun = std::unique_ptr<LinearRun>(Workspace& workspace, const LinearJob& job,
                                           TileShape tile);
MakeRun cross_entropy_run, fused_cross_entropy_run, token_run, divergence_run, contrast_run;

}  // namespace gunwale::detail
