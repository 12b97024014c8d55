// The kernels of each family of ops.
#pragma once

#include "core/backend.hpp"

namespace gunwale::detail::vulkan {

std::unique_ptr<PairKernels> make_kernels(const PairProblem& problem);
const ArrayKernels& array_kernels();
const GradientKernels& gradient_kernels();
const LossKernels& loss_kernels();
const MatrixKernels& matrix_kernels();

}  // namespace gunwale::detail::vulkan
