// The seam between the distance gradients and a back end.
#pragma once

#include "core/call.hpp"
#include "pairs/metric/recipe.hpp"

namespace gunwale::detail {

constexpr bool reads_distances(Slope slope) {
  return slope == Slope::euclidean || slope == Slope::largest || slope == Slope::powers;
}

/// Rows are padded with zeros to a multiple of this, unless a back end needs less.
inline constexpr int64_t kGradientPack = 8;

/// Adds to each row of `sums` the pull of every row of `others` on that row of `rows`. Both
/// gradients of a cdist are such a pass, the second with the pairs transposed.
struct GradientPass {
  Slope slope = Slope::euclidean;
  double p = 2;
  /// Multiplies the upstream gradient.
  double factor = 1;
  /// Features are complex, and measured by their modulus. The rows are then float64.
  bool pairs = false;
  /// batch x count x pitch in float32 or float64, with contiguous matrices. `rows` and `sums` have
  /// the same strides; if that of the batch is 0, all its elements add to one matrix.
  Tensor rows;
  Tensor others;
  Tensor sums;
  /// batch x rows x others with any floating dtype and strides, or pdist's vectors.
  Tensor upstream;
  Tensor distances;
};

/// Adds the pulls of some queries' neighbours to the sums of both sides.
struct NeighborPass {
  Slope slope = Slope::euclidean;
  double p = 2;
  double factor = 1;
  /// Contiguous count x pitch, in float32. Sums are undefined where they are not needed.
  Tensor queries;
  Tensor base;
  Tensor query_sums;
  Tensor base_sums;
  /// Contiguous queries x k: float32 gradients, and room for as many distances.
  Tensor upstream;
  Tensor distances;
  /// Each pair's base row: -1 for none, and less to make its query's gradient NaN.
  Tensor rows;
  /// The pairs' numbers, by base row and then by number.
  Tensor order;
};

/// The rows of sums that must be repaired.
struct SpoiledRows {
  /// count x pitch: every row of which a pass's sums are a view.
  Tensor sums;
  /// A bool for each.
  Tensor flags;

  /// The flag of a pass's first row.
  [[nodiscard]] const bool* first_of(const GradientPass& pass) const {
    return flags.data<bool>() + (pass.sums.offset() - sums.offset()) / sums.size(1);
  }
};

class GradientKernels {
 public:
  virtual ~GradientKernels() = default;

  /// Rows are padded to a multiple of this many elements, and aligned to as many.
  [[nodiscard]] virtual int64_t pack() const { return kGradientPack; }
  /// The elements of `scratch`, in the rows' dtype, that any pass may use.
  [[nodiscard]] virtual int64_t scratch_elements(int64_t rows, int64_t pitch) const = 0;
  virtual void add(Call& call, const GradientPass& pass, const Tensor& scratch) const = 0;

  /// `add` may leave sums that are not finite where the gradient is, as when a pair that nothing
  /// uses is NaN. This flags and clears their rows, and `repair` adds a pass to them again with
  /// care. Kernels whose `add` takes that care leave both as they are.
  virtual void find_spoiled(Call& /*call*/, const SpoiledRows& /*spoiled*/) const {}
  virtual void repair(Call& /*call*/, const GradientPass& /*pass*/,
                      const SpoiledRows& /*spoiled*/) const {}

  /// Only a back end without StepKernels needs it.
  virtual void add_neighbors(Call& /*call*/, const NeighborPass& /*pass*/) const {}

  /// Makes each row of a contiguous count x pitch a unit row, and keeps its length as a float64.
  virtual void normalize(Call& call, const Tensor& rows, const Tensor& lengths) const = 0;
  /// Turns gradients by the unit rows into gradients by the rows themselves.
  virtual void project(Call& call, const Tensor& sums, const Tensor& rows,
                       const Tensor& lengths) const = 0;
};

}  // namespace gunwale::detail
