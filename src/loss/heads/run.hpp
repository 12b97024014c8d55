// What the runs that go through HeadKernels share.
#pragma once

#include "backends/shared/loss/head_steps.hpp"
#include "loss/linear/run.hpp"

namespace gunwale::detail {

class HeadRun : public LinearRun {
 protected:
  HeadRun(Workspace& workspace, const LinearJob& job, TileShape tile);

  [[nodiscard]] Aims aims(LogitTile tile) const;
  [[nodiscard]] FusedTile fused_tile(LogitTile tile) const;
  [[nodiscard]] loss::WideArray upstream_of(LogitTile tile) const;
  [[nodiscard]] RowPull* pulls() const { return address_of<RowPull>(pulls_); }
  [[nodiscard]] loss::SlopeTile slope_tile(LogitTile tile) const {
    return loss::SlopeTile::of(slopes_of(tile), common_.totals());
  }

  void for_rows(Call& call, int64_t count, const HeadStep& step) const {
    heads_.run(call, step, count, {});
  }

  /// Runs the step that `make(a value of the wide type)` gives, on each row of a matrix.
  template <class Make>
  void for_lines(Call& call, const Tensor& matrix, Make make) const {
    const HeadStep step =
        job_.wide() == Dtype::float64 ? HeadStep{make(0.0)} : HeadStep{make(0.0F)};
    heads_.run(call, step, matrix.size(0), {matrix.size(1), matrix.stride(1) != 1});
  }

  /// Computes a tile, and adds it to the summaries of its rows and of its first `columns` columns.
  void summarise(Call& call, LogitTile tile, TokenSummary* of_rows,
                 TokenSummary* of_columns = nullptr, int64_t columns = 0) const;
  /// Sets the scale of slopes in float16 from `pulls()`, and from those of the columns.
  void fit_scale(Call& call, LogitTile tile, const RowPull* of_columns = nullptr) const;
  /// Computes a tile again, and fills its slopes from the same.
  void find_slopes(Call& call, LogitTile tile, const RowPull* of_columns = nullptr) const;
  void write_targets(Call& call, LogitTile tile) const;
  /// False if the last tile of the backward pass had the same rows, whose pulls are still there.
  bool has_new_rows(LogitTile tile) { return std::exchange(pulled_row_, tile.row) != tile.row; }

 private:
  /// Adds each row of a matrix of logits to its summary.
  void summarise(Call& call, const Tensor& logits, Aims aims, int64_t first_class,
                 TokenSummary* summaries) const;

  const HeadKernels& heads_;
  Tensor pulls_;
  int64_t pulled_row_ = -1;
};

}  // namespace gunwale::detail
