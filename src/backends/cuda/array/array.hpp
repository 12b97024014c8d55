#pragma once

namespace gunwale::detail {
class ArrayKernels;
class LinalgKernels;
}  // namespace gunwale::detail

namespace gunwale::detail::cuda {

const ArrayKernels& array_kernels();
const LinalgKernels& linalg_kernels();

}  // namespace gunwale::detail::cuda
