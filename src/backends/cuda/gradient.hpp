#pragma once

#include "core/gradient_kernels.hpp"

namespace gunwale::detail::cuda {

const GradientKernels& gradient_kernels();

}  // namespace gunwale::detail::cuda
