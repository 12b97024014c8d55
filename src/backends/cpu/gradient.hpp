#pragma once

#include "core/gradient_kernels.hpp"

namespace gunwale::detail::cpu {

const GradientKernels& gradient_kernels();

}  // namespace gunwale::detail::cpu
