// The array kernels that have files of their own. See ArrayKernels.
#pragma once

#include "array/kernels.hpp"
#include "backends/cuda/runtime/runtime.hpp"

namespace gunwale::detail::cuda {

void map(const Launcher& launch, const Map& map);

int64_t reduce_bytes(const Folding& reduction);
void reduce(const Launcher& launch, const Folding& reduction, const Tensor& scratch);

int64_t select_bytes(int64_t k);
void select(const Launcher& launch, const Selection& selection, const Tensor& scratch);

}  // namespace gunwale::detail::cuda
