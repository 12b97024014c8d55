#pragma once

#include "core/backend.hpp"

namespace gunwale::detail::cpu {

const LossKernels& loss_kernels();

}  // namespace gunwale::detail::cpu
