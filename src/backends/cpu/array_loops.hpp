// The SIMD loops of the array kernels. Each works on plain arrays of a work dtype.
#pragma once

#include "core/array_terms.hpp"

namespace gunwale::detail::cpu {

/// `out` is `a`, `b` or apart from both.
using MapLoop = void (*)(void* out, const void* a, const void* b, const Number& alpha,
                         int64_t count);

MapLoop map_loop(MapOp op, Dtype work);

/// Totals are of the widest dtype of the values' kind: int64, float64 or complex128.
struct FoldLoops {
  /// Folds at most a chunk of values into one total.
  void (*all)(void* total, const void* values, int64_t count);
  /// Folds each value into a total of its own.
  void (*each)(void* totals, const void* values, int64_t count);
  /// Sets totals to what folding nothing gives.
  void (*start)(void* totals, int64_t count);
};

FoldLoops fold_loops(Fold fold, Dtype work);

/// Writes two numbers for each of the pairs [first, first + count) of a random sequence.
void draw_pairs(const Sequence& sequence, int64_t first, int64_t count, double* out);

}  // namespace gunwale::detail::cpu
