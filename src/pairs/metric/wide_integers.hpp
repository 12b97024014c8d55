// Integers beyond 2^53, which float64 would round.
#pragma once

#include "gunwale/tiles.hpp"

namespace gunwale::detail {

/// Reads int64 rows to the end, and waits for their device. Other types have none.
bool has_wide_integers(const Rows& rows, const Context& context);

/// Turns the int64s at the front of a contiguous complex128 block into its elements: each becomes
/// its nearest float64, and what that lacks.
void split_integers(const Tensor& block);

}  // namespace gunwale::detail
