// The SIMD loops of reductions.
#pragma once

#include "array/terms.hpp"

namespace gunwale::detail::cpu {

/// One core reads several streams of memory faster than one, so the loops read this many at once.
inline constexpr int kStreams = 4;
/// The most values that one call folds into one total.
inline constexpr int64_t kLongestFold = 16384;

/// Totals are of the widest dtype of the values' kind: int64, float64 or complex128.
struct FoldLoops {
  /// What the loops read: the dtype asked for, or its work dtype.
  Dtype dtype;
  /// Sets totals to what folding nothing gives.
  void (*start)(void* totals, int64_t count);
  /// Folds values into one total.
  void (*all)(void* total, const void* values, int64_t count);
  /// Folds each value into a total of its own.
  void (*each)(void* totals, const void* values, int64_t count);
  /// As `each` on kStreams arrays in turn.
  void (*each_of_several)(void* totals, const void* const* values, int64_t count);
  /// Sets kStreams totals to the sums of as many arrays. Null but for floating and complex sums.
  void (*all_of_several)(void* const* totals, const void* const* values, int64_t count);
  /// Adds the products of two arrays to one total. Null unless they are real and floating.
  void (*products)(void* total, const void* a, const void* b, int64_t count);
};

FoldLoops fold_loops(Fold fold, Dtype dtype);

}  // namespace gunwale::detail::cpu
