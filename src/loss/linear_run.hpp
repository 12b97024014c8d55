// The buffers and tile loops of the linear cross-entropies.
#pragma once

#include "array/matrix_kernels.hpp"
#include "core/tile_shape.hpp"
#include "loss/job.hpp"

namespace gunwale::detail {

enum class LinearPass : std::uint8_t { forward, backward, both };

struct LinearJob {
  LossJob loss;
  LinearLogits logits;
  LinearPass pass = LinearPass::forward;
  LinearNeeds needs{false, false, false};
  /// A backward pass finishes the weight's gradient class by class, which leaves that of every
  /// hidden row open to the end. If their sums cannot all be held, they get a sweep of their own.
  bool sweeps_twice = false;

  [[nodiscard]] int64_t features() const { return logits.weight.size(1); }
  /// The type of logits and of sums.
  [[nodiscard]] Dtype wide() const { return loss.state_dtype; }
  [[nodiscard]] Dtype gradient_dtype(const Tensor& input) const {
    return pass == LinearPass::both ? wide() : input.dtype();
  }
};

/// A gradient that is summed in the wide type: in place, or else in a window over some of its rows.
class GradientSum {
 public:
  GradientSum() = default;
  GradientSum(Workspace& workspace, Dtype dtype, Dtype wide, int64_t window_rows, int64_t width);

  /// `result` is contiguous.
  void aim_at(const Tensor& result, int64_t rows);
  [[nodiscard]] bool is_needed() const { return result_.defined(); }
  /// Where rows [first, first + count) are summed.
  [[nodiscard]] Tensor rows(int64_t first, int64_t count) const;
  /// Rounds finished rows into the result.
  void flush(Call& call, int64_t first, int64_t count) const;

 private:
  Tensor window_;
  Tensor result_;
  int64_t window_rows_ = 0;
  int64_t width_ = 0;
};

class LinearRun {
 public:
  /// Only takes buffers, so that a plan can measure them.
  LinearRun(Workspace& workspace, const LinearJob& job, TileShape tile);

  /// Fills whichever of the results the job's pass has.
  void run(Call& call, const Loss& loss, const LinearGradients& gradients);

 private:
  struct Tile {
    int64_t row;
    int64_t rows;
    int64_t column;
    int64_t columns;
  };

  [[nodiscard]] Tile tile_at(int64_t row, int64_t column) const;
  void load_inputs(Call& call);
  void multiply(Call& call, const Tensor& result, const Tensor& left, const Tensor& right,
                bool accumulate, bool unscale) const;
  [[nodiscard]] LossRows compute_logits(Call& call, Tile tile) const;
  /// Of a tile, or of a strip of its rows.
  void find_slopes(Call& call, Tile tile, const LossRows& rows, const Tensor& state) const;
  void add_gradients(Call& call, Tile tile, LinearNeeds needs) const;
  void forward(Call& call, const Loss& loss) const;
  void sweep_by_rows(Call& call) const;
  void sweep_by_classes(Call& call) const;

  const LinearJob& job_;
  TileShape tile_;
  const LossKernels& losses_;
  const MatrixKernels& matrices_;
  LossBuffers common_;
  /// As matrices that the kernels can read.
  Tensor hidden_;
  Tensor weight_;
  Tensor probabilities_;
  Tensor summaries_;
  Tensor state_;
  Tensor logits_;
  /// The gradient by a tile of logits, in the inputs' dtype. Wide ones replace the logits.
  Tensor slopes_;
  /// A tile's hidden rows with 0 for what is not finite, so that an ignored row's slopes of 0 add
  /// nothing to the weight's gradient. Any other such row has slopes of NaN.
  Tensor finite_rows_;
  /// A product with these sums the slopes over the rows, for the bias.
  Tensor ones_;
  Tensor scratch_;
  GradientSum by_hidden_;
  GradientSum by_weight_;
  GradientSum by_bias_;
};

}  // namespace gunwale::detail
