// Matrix products through cuBLAS.
#include <cublas_v2.h>

#include <map>
#include <mutex>

#include "array/matrix_kernels.hpp"
#include "backends/cuda/runtime/backend.hpp"
#include "backends/cuda/runtime/library.hpp"
#include "backends/cuda/runtime/runtime.hpp"
#include "core/fail.hpp"

namespace gunwale::detail::cuda {
namespace {

constexpr int64_t kWorkspaceAlignment = 256;
/// Some of cuBLAS's kernels put the batch on a grid axis that ends at 65,535.
constexpr int64_t kMostBatches = 32768;

/// The header overloads this name for C++, so its type is written out.
using Gemm = cublasStatus_t (*)(cublasHandle_t, cublasOperation_t, cublasOperation_t, int64_t,
                                int64_t, int64_t, const void*, const void*, cudaDataType, int64_t,
                                long long, const void*, cudaDataType, int64_t, long long,
                                const void*, void*, cudaDataType, int64_t, long long, int64_t,
                                cublasComputeType_t, cublasGemmAlgo_t);

struct Cublas {
  Library library{"cublas", CUBLAS_VER_MAJOR};
  decltype(&cublasCreate_v2) create = GUNWALE_FIND(library, cublasCreate_v2);
  decltype(&cublasSetStream_v2) set_stream = GUNWALE_FIND(library, cublasSetStream_v2);
  decltype(&cublasSetWorkspace_v2) set_workspace = GUNWALE_FIND(library, cublasSetWorkspace_v2);
  decltype(&cublasSetPointerMode_v2) set_pointers = GUNWALE_FIND(library, cublasSetPointerMode_v2);
  decltype(&cublasGetStatusString) describe = GUNWALE_FIND(library, cublasGetStatusString);
  Gemm gemm = library.find<Gemm>("cublasGemmStridedBatchedEx_64");

  /// Held from setting a handle's stream until the product is queued.
  std::mutex mutex;
  std::map<int, cublasHandle_t> handles;

  void check(cublasStatus_t status, const char* doing) const {
    if (status == CUBLAS_STATUS_SUCCESS) return;
    fail<DeviceError>("cuBLAS", "{} while {}", describe(status), doing);
  }

  /// For the current device. Its default math mode keeps TF32 off.
  cublasHandle_t handle_for(int index) {
    cublasHandle_t& handle = handles[index];
    if (handle == nullptr) check(create(&handle), "starting");
    return handle;
  }
};

Cublas& cublas() {
  // Never destroyed, since the driver may be gone by then.
  static auto* const loaded = new Cublas;
  return *loaded;
}

cudaDataType type_of(Dtype dtype) {
  if (dtype == Dtype::float16) return CUDA_R_16F;
  if (dtype == Dtype::bfloat16) return CUDA_R_16BF;
  return dtype == Dtype::float32 ? CUDA_R_32F : CUDA_R_64F;
}

/// How cuBLAS, whose matrices are column-major, comes to see a factor's transpose.
struct Transposed {
  explicit Transposed(const Tensor& factor) {
    const bool row_major = factor.stride(2) == 1 && factor.stride(1) >= factor.size(2);
    operation = row_major ? CUBLAS_OP_N : CUBLAS_OP_T;
    pitch = factor.stride(row_major ? 1 : 2);
  }

  cublasOperation_t operation;
  int64_t pitch;
};

class CudaMatrices final : public MatrixKernels {
 public:
  [[nodiscard]] int64_t scratch_bytes(Dtype /*dtype*/, int64_t m, int64_t n, int64_t k,
                                      int /*threads*/) const override {
    // NVIDIA asks for 32 MiB on Hopper; a small product runs as well with less.
    const bool large = multiply_sizes(m, multiply_sizes(n, k)) >= int64_t{1} << 36;
    return (large ? 32 * kMiB : kMiB) + kWorkspaceAlignment;
  }

  /// cuBLAS has its fastest kernels only for half types whose adjoining axes are whole multiples of
  /// 16 bytes, so a large product is cut into such a part and the thin rest.
  void multiply(Call& call, const MatrixProduct& product, const Tensor& scratch) const override {
    const int64_t sizes[] = {product.result.size(1), product.result.size(2), product.left.size(2)};
    const Transposed left(product.left);
    const Transposed right(product.right);
    const bool adjoins[] = {left.operation == CUBLAS_OP_T, true,
                            left.operation == CUBLAS_OP_N || right.operation == CUBLAS_OP_T};
    const bool gains =
        item_size(product.left.dtype()) == 2 && left.pitch % 8 == 0 && right.pitch % 8 == 0 &&
        multiply_sizes(sizes[0], multiply_sizes(sizes[1], sizes[2])) >= int64_t{1} << 31;
    for (int axis = 0; axis < 3 && gains; ++axis) {
      const int64_t whole = sizes[axis] / 8 * 8;
      if (!adjoins[axis] || whole == sizes[axis] || whole < 256) continue;
      multiply(call, part_of(product, axis, 0, whole), scratch);
      return multiply_at_once(call, part_of(product, axis, whole, sizes[axis]), scratch);
    }
    multiply_at_once(call, product, scratch);
  }

 private:
  /// Along m, n or k.
  static MatrixProduct part_of(MatrixProduct product, int axis, int64_t first, int64_t end) {
    if (axis != 1) product.left = product.left.slice(axis == 0 ? 1 : 2, first, end);
    if (axis != 0) product.right = product.right.slice(axis == 1 ? 2 : 1, first, end);
    if (axis != 2) product.result = product.result.slice(axis + 1, first, end);
    product.accumulate = product.accumulate || (axis == 2 && first > 0);
    return product;
  }

  static void multiply_at_once(Call& call, const MatrixProduct& product, const Tensor& scratch) {
    const Launcher launch(call);
    const Dtype dtype = product.left.dtype();
    if (dtype == Dtype::bfloat16 && launch.gpu().architecture < 80) {
      fail<Unsupported>(call.op(), "bfloat16 products need an Ampere GPU or later, and {} is sm_{}",
                        to_string(call.device()), launch.gpu().architecture);
    }
    const double wide[2] = {product.factor, product.accumulate ? 1.0 : 0.0};
    const float single[2] = {static_cast<float>(wide[0]), static_cast<float>(wide[1])};
    const bool is_wide = dtype == Dtype::float64;
    const void* factor = is_wide ? static_cast<const void*>(&wide[0]) : &single[0];
    const void* kept = is_wide ? static_cast<const void*>(&wide[1]) : &single[1];
    const float* late = address_of<float>(product.late_factor);
    if (late != nullptr) {
      factor = late;
      kept = late + (product.accumulate ? 2 : 1);
    }

    Cublas& blas = cublas();
    const std::lock_guard lock(blas.mutex);
    // cuBLAS makes state for each handle and stream as it meets them.
    const OutsideCapture outside;
    cublasHandle_t handle = blas.handle_for(call.device().index);
    blas.check(blas.set_stream(handle, launch.stream()), "choosing a stream");
    const auto start = reinterpret_cast<std::uintptr_t>(scratch.raw_data());
    blas.check(
        blas.set_workspace(handle, address_of<std::byte>(scratch) + (-start % kWorkspaceAlignment),
                           scratch.nbytes() - kWorkspaceAlignment),
        "setting its workspace");
    blas.check(blas.set_pointers(
                   handle, late != nullptr ? CUBLAS_POINTER_MODE_DEVICE : CUBLAS_POINTER_MODE_HOST),
               "setting its pointer mode");

    // The row-major result is the column-major right^T * left^T.
    const Tensor& result = product.result;
    const Transposed left(product.left);
    const Transposed right(product.right);
    for (int64_t first = 0; first < result.size(0); first += kMostBatches) {
      const auto from = [first](const Tensor& tensor) {
        return tensor.select(0, first).raw_data();
      };
      blas.check(blas.gemm(handle, right.operation, left.operation, result.size(2), result.size(1),
                           product.left.size(2), factor, from(product.right), type_of(dtype),
                           right.pitch, product.right.stride(0), from(product.left), type_of(dtype),
                           left.pitch, product.left.stride(0), kept, from(result),
                           type_of(result.dtype()), std::max(result.stride(1), result.size(2)),
                           result.stride(0), std::min(kMostBatches, result.size(0) - first),
                           is_wide ? CUBLAS_COMPUTE_64F : CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT),
                 "multiplying");
    }
  }
};

}  // namespace

const MatrixKernels& matrix_kernels() {
  static const CudaMatrices kernels;
  return kernels;
}

}  // namespace gunwale::detail::cuda
