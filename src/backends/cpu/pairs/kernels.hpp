// Chooses the CPU's kernel for a problem, and prepares rows for it.
#pragma once

#include "backends/cpu/pairs/block_kernel.hpp"
#include "backends/cpu/runtime/backend.hpp"
#include "backends/cpu/runtime/convert.hpp"
#include "backends/shared/pairs/row_change.hpp"
#include "pairs/kernels.hpp"

namespace gunwale::detail::cpu {

/// Each batch element takes `slots` rows of every buffer.
struct CpuRows final : PreparedRows {
  Side side = Side::queries;
  int64_t slots = 0;
  /// How often the buffers have been filled.
  int64_t loads = 0;
  /// The rows after the metric's change, row-major in the working dtype, and their floors. They
  /// are in `room`, unless the caller's own will do as they lie.
  Tensor working;
  Tensor room;
  Tensor floors;
  /// In the block kernel's type: see Block and RowMarks. A tree needs none of them.
  Tensor packed;
  Tensor marks;
  Tensor lengths;
};

inline const CpuRows& own(const PreparedRows& rows) { return static_cast<const CpuRows&>(rows); }

/// The dtype of a feature in a working row of T, where a complex one takes two numbers.
template <class T>
Dtype feature_dtype(const MetricRecipe& recipe) {
  return recipe.complex ? dtype_of<std::complex<T>> : dtype_of<T>;
}

/// True if converting a row to T, padding it and making the metric's change would only copy it.
template <class T>
bool is_working_row(const Run& row, const PairProblem& problem,
                    const scalar::RowConstants& constants) {
  return row.dtype == feature_dtype<T>(problem.recipe) && row.stride == 1 && !row.conj &&
         !row.neg && problem.width == problem.pitch() && problem.recipe.change == RowChange::none &&
         constants.factors == nullptr;
}

/// What workers share.
template <class P>
struct FittedKernel {
  PairProblem problem;
  BlockSpec spec;
  Dtype working_dtype = Dtype::float32;
  std::unique_ptr<BlockKernel<P>> kernel;
  scalar::RowConstants constants;
  /// In P, and all ones if the metric has none.
  Tensor weights;
  double scale = 1;
};

}  // namespace gunwale::detail::cpu
