#pragma once

#include "core/backend.hpp"

namespace gunwale::detail::cuda {

const MatrixKernels& matrix_kernels();

}  // namespace gunwale::detail::cuda
