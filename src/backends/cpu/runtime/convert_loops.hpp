#pragma once

#include "core/arithmetic.hpp"
#include "gunwale/dtype.hpp"

namespace gunwale::detail::cpu {

/// Converts between arrays of real dtypes that do not overlap. Floats round once, to nearest even,
/// and saturate as integers; integers wrap.
void convert_reals(void* to, Dtype to_dtype, const void* from, Dtype from_dtype, int64_t count);

}  // namespace gunwale::detail::cpu
