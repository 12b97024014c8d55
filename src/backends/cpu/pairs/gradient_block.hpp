// The SIMD kernel of the distance gradients.
#pragma once

#include "backends/shared/pairs/gradient_math.hpp"

namespace gunwale::detail::cpu {

inline constexpr int kGradientRows = 4;
inline constexpr int kGradientColumns = 128;

/// The pulls of `columns` other rows on kGradientRows rows. A short group repeats its last row, and
/// only the first `count` are added to `sums`.
template <class T>
struct GradientBlock {
  Slope slope;
  T p_less_one;
  const T* rows;
  const T* others;
  T* sums;
  int64_t count;
  int64_t columns;
  int64_t pitch;
  /// columns x kGradientRows.
  const scalar::Coefficients<T>* coefficients;
};

void add_block(const GradientBlock<float>& block);
void add_block(const GradientBlock<double>& block);

}  // namespace gunwale::detail::cpu
