// The SIMD loops of element-wise ops and random numbers. Each works on plain arrays of a work
// dtype.
#pragma once

#include "array/terms.hpp"

namespace gunwale::detail::cpu {

/// `out` is `a`, `b` or apart from both.
using MapLoop = void (*)(void* out, const void* a, const void* b, const Number& alpha,
                         int64_t count);

MapLoop map_loop(MapOp op, Dtype work);

/// The same results for arrays of float16 or bfloat16 as they are stored, or null if there is no
/// such loop. The count must be a multiple of kShortLoopStep. With `by_number`, `b` is that many
/// copies of one float32.
MapLoop short_float_loop(MapOp op, Dtype dtype, bool by_number);
inline constexpr int64_t kShortLoopStep = 16;

/// Writes two numbers for each of the pairs [first, first + count) of a random sequence.
void draw_pairs(const Sequence& sequence, int64_t first, int64_t count, double* out);

}  // namespace gunwale::detail::cpu
