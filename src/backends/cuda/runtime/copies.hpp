// Kernels that only move elements. See DeviceQueue and Backend.
#pragma once

#include "backends/cuda/runtime/runtime.hpp"

namespace gunwale::detail::cuda {

void convert(const Launcher& launch, const Tensor& to, const Tensor& from);
void expand_condensed(const Launcher& launch, const Tensor& matrix, const Tensor& condensed);
void condense(const Launcher& launch, const Tensor& condensed, const Tensor& matrix);
/// Lowers the one int64 of `first` to the position of the first fault.
void find_asymmetry(const Launcher& launch, const Tensor& matrix, const Tensor& first);

}  // namespace gunwale::detail::cuda
