#pragma once

#include "core/backend.hpp"

namespace gunwale::detail::cpu {

const MatrixKernels& matrix_kernels();

}  // namespace gunwale::detail::cpu
