#include "core/backend.hpp"

#include "core/fail.hpp"

namespace gunwale::detail {
namespace {

[[noreturn]] void lacks(std::string_view family) {
  fail<Unsupported>(family, "this device has no such kernels");
}

}  // namespace

const LossKernels& Backend::loss_kernels() { lacks("losses"); }
const MatrixKernels& Backend::matrix_kernels() { lacks("matrix products"); }
const ArrayKernels& Backend::array_kernels() { lacks("array ops"); }
const LinalgKernels& Backend::linalg_kernels() { lacks("linalg"); }

}  // namespace gunwale::detail
