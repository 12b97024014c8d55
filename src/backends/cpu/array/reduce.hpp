// Reductions and selection along axes.
#pragma once

#include "array/kernels.hpp"

namespace gunwale::detail::cpu {

void reduce(Call& call, const Folding& reduction);

int64_t select_bytes(int64_t length, int64_t k);
void select(Call& call, const Selection& selection, const Tensor& scratch);

}  // namespace gunwale::detail::cpu
