// The seam between the output layers and a back end.
#pragma once

#include "core/tile_shape.hpp"
#include "loss/kernels.hpp"

namespace gunwale::detail {

/// What a row knows of the classes seen so far, with its target kept apart so that a confident row
/// loses no digits. A class's fall is its score less that of `max`.
struct TokenSummary {
  /// The largest logit of the others, and their sums of exp(fall) and of fall * exp(fall).
  double max;
  double sum;
  double moment;
  /// NaN until the target has been seen.
  double target;
  /// The largest logit of a class before the target.
  double before;
};

/// The gradient by a class's logit is (lift + tilt * fall) * exp(fall), times the slope of the cap,
/// with falls from `max`. A row with no lift and no tilt gets 0 even if it is NaN.
struct RowPull {
  double max;
  double lift;
  double tilt;
  double at_target;
  /// No gradient of the row is larger.
  double bound;
};

/// The class that each row of a run aims at.
struct Aims {
  /// Without them, a row aims at the class with its own number.
  const int64_t* indices = nullptr;
  int64_t ignore_index = 0;
  int64_t first_row = 0;
  /// False where another line has the targets.
  bool has_targets = true;

  [[nodiscard]] GUNWALE_HOST_DEVICE bool ignores(int64_t row) const {
    return indices != nullptr && indices[row] == ignore_index;
  }
  /// Among `count` classes from `first` on: -1 for none or an earlier one, and `count` for a later.
  [[nodiscard]] GUNWALE_HOST_DEVICE int64_t column(int64_t row, int64_t first,
                                                   int64_t count) const {
    const int64_t index = indices != nullptr ? indices[row] : first_row + row;
    if (!has_targets || index < first || ignores(row)) return -1;
    return index - first < count ? index - first : count;
  }
};

/// The factors of a tile of logits, in bfloat16, with features that adjoin and rows on 16 bytes.
struct FusedTile {
  LossRule rule;
  Tensor hidden;
  Tensor weight;
  /// Undefined for none.
  Tensor bias;
  Aims aims;
  int64_t first_class;
  /// Of FusedKernels::scratch_bytes.
  Tensor scratch;
};

/// Products whose epilogues do a head's work on the logits, which then never reach memory.
class FusedKernels {
 public:
  /// Above this cap, the error of their tanh would show.
  static constexpr double kLargestCap = 64;

  virtual ~FusedKernels() = default;

  [[nodiscard]] virtual int64_t scratch_bytes(TileShape tile, bool both_ways) const = 0;
  /// Adds the tile to the summaries of its rows, and of its first `columns` columns.
  virtual void summarise(Call& call, const FusedTile& tile, TokenSummary* of_rows,
                         TokenSummary* of_columns, int64_t columns) const = 0;
  /// For a tile of all classes. Each pull's `max` becomes the row's target logit.
  virtual void aim(Call& call, const FusedTile& tile, RowPull* pulls) const = 0;
  /// After `aim`, summarises the rows and writes exp(fall) times the cap's slope for each class but
  /// the target. Falls are from the pulls' `max`, which is raised where they would overflow.
  virtual void share(Call& call, const FusedTile& tile, RowPull* pulls, TokenSummary* of_rows,
                     const Tensor& out) const = 0;
  /// Multiplies each row of a matrix by its float32 factor. `to` is contiguous; it is `from` for
  /// float32, and for hidden rows it gets 0 where they are not finite.
  virtual void scale_rows(Call& call, const Tensor& to, const Tensor& from,
                          const Tensor& factors) const = 0;
  /// Writes the gradient by each logit but the targets'. `of_columns` may be null.
  virtual void slopes(Call& call, const FusedTile& tile, const RowPull* of_rows,
                      const RowPull* of_columns, const Tensor& out) const = 0;
};

/// See shared/loss/head_steps.hpp.
struct HeadStep;

/// What each item of a step reads.
struct LineShape {
  int64_t length = 1;
  /// Neighbouring items, and not an item's own values, are neighbours in memory.
  bool is_across = false;
};

class HeadKernels {
 public:
  virtual ~HeadKernels() = default;

  /// Runs it for the items from 0 to `count`.
  virtual void run(Call& call, const HeadStep& step, int64_t count, LineShape line) const = 0;
  /// Null if this device has none, or is not there.
  [[nodiscard]] virtual const FusedKernels* fused(Device /*device*/) const { return nullptr; }
};

}  // namespace gunwale::detail
