// A linear layer as matrices that the kernels can read, and the sums of its gradients.
#pragma once

#include "array/matrix_kernels.hpp"
#include "loss/job.hpp"

namespace gunwale::detail {

struct LogitTile {
  int64_t row;
  int64_t rows;
  int64_t column;
  int64_t columns;
};

/// The elements of a buffer for tiles of up to these sides, and one such tile in it.
int64_t tile_room(int64_t rows, int64_t columns);
Tensor tile_in(const Tensor& buffer, int64_t rows, int64_t columns);

/// A view of an array as a matrix, or else room for a copy of it.
class HeldMatrix {
 public:
  HeldMatrix() = default;
  HeldMatrix(Workspace& workspace, const Tensor& given, const std::optional<Tensor>& view);

  /// Makes the copy.
  void load(Call& call);
  [[nodiscard]] Tensor rows(int64_t first, int64_t count) const {
    return held_.slice(0, first, first + count);
  }

 private:
  Tensor held_;
  /// Undefined unless it is yet to be copied.
  Tensor given_;
};

class LayerTiles {
 public:
  /// `room` is the elements of the buffer for logits.
  LayerTiles(Workspace& workspace, const LinearLogits& layer, Dtype wide, int64_t room);

  /// Whether its matrices, as they will be held, suit a FusedTile.
  static bool can_fuse(const LinearLogits& layer);

  void load(Call& call);
  [[nodiscard]] Tensor hidden(LogitTile tile) const { return hidden_.rows(tile.row, tile.rows); }
  [[nodiscard]] Tensor weight(LogitTile tile) const {
    return weight_.rows(tile.column, tile.columns);
  }
  [[nodiscard]] Tensor bias(LogitTile tile) const;
  [[nodiscard]] const Tensor& room() const { return room_; }
  /// Computes them in the room. `scratch` is for MatrixKernels.
  Tensor logits(Call& call, LogitTile tile, const Tensor& scratch) const;

 private:
  HeldMatrix hidden_;
  HeldMatrix weight_;
  Tensor bias_;
  Tensor room_;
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

}  // namespace gunwale::detail
