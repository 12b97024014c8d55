// The back end, and the kernels that each of its folders supplies.
#pragma once

#include "core/backend.hpp"

namespace gunwale::detail {
class HeadKernels;
}

namespace gunwale::detail::vulkan {

Backend& backend();

std::unique_ptr<PairKernels> make_kernels(const PairProblem& problem, Workspace& workspace);
const CodeKernels& code_kernels();
const GradientKernels& gradient_kernels();
const SquareformKernels& squareform_kernels();
const LossKernels& loss_kernels();
const HeadKernels& head_kernels();
const MatrixKernels& matrix_kernels();
const ArrayKernels& array_kernels();

}  // namespace gunwale::detail::vulkan
