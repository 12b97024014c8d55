#pragma once

#include "pairs/gradient/kernels.hpp"

namespace gunwale::detail::cpu {

const GradientKernels& gradient_kernels();

}  // namespace gunwale::detail::cpu
