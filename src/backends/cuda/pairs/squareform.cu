#include "backends/cuda/runtime/runtime.hpp"
#include "backends/shared/array/stored_bits.hpp"
#include "pairs/kernels.hpp"

namespace gunwale::detail::cuda {
namespace {

constexpr int kThreads = 256;

/// A block takes a row at a time.
template <class Visit>
__device__ void for_each_element(int64_t n, bool upper_only, Visit visit) {
  for (int64_t i = blockIdx.x; i < n; i += gridDim.x) {
    for (int64_t j = (upper_only ? i : 0) + threadIdx.x; j < n; j += kThreads) visit(i, j);
  }
}

template <class Bits>
__global__ void expand_kernel(Bits* square, const Bits* pairs, int64_t n) {
  for_each_element(n, false, [&](int64_t i, int64_t j) {
    square[i * n + j] = i == j ? Bits{0} : pairs[condensed_origin(n, min(i, j)) + max(i, j)];
  });
}

template <class Bits>
__global__ void condense_kernel(Bits* pairs, const Bits* square, int64_t n) {
  for_each_element(n, true, [&](int64_t i, int64_t j) {
    if (i < j) pairs[condensed_origin(n, i) + j] = square[i * n + j];
  });
}

template <class Bits>
__global__ void asymmetry_kernel(const Bits* square, int64_t n, StoredValues values,
                                 long long* first) {
  for_each_element(n, true, [&](int64_t i, int64_t j) {
    if (!values.equal(square[i * n + j], i < j ? square[j * n + i] : 0))
      atomicMin(first, i * n + j);
  });
}

class Kernels final : public SquareformKernels {
 public:
  void expand(Call& call, const Tensor& matrix, const Tensor& condensed) const override {
    const Launcher launch(call);
    visit_bits(matrix.dtype(), [&]<class Bits>(Bits) {
      launch(expand_kernel<Bits>, {matrix.size(0), kThreads}, address_of<Bits>(matrix),
             address_of<Bits>(condensed), matrix.size(0));
    });
  }

  void condense(Call& call, const Tensor& condensed, const Tensor& matrix) const override {
    const Launcher launch(call);
    visit_bits(matrix.dtype(), [&]<class Bits>(Bits) {
      launch(condense_kernel<Bits>, {matrix.size(0), kThreads}, address_of<Bits>(condensed),
             address_of<Bits>(matrix), matrix.size(0));
    });
  }

  int64_t find_asymmetry(Call& call, const Tensor& matrix) const override {
    const Launcher launch(call);
    const Tensor first = call.allocate({1}, Dtype::int64, call.device());
    first.copy_from(Tensor::from_values<int64_t>({kUnlimited}, {1}), call.context());
    visit_bits(matrix.dtype(), [&]<class Bits>(Bits) {
      launch(asymmetry_kernel<Bits>, {matrix.size(0), kThreads}, address_of<Bits>(matrix),
             matrix.size(0), StoredValues(matrix.dtype()), address_of<long long>(first));
    });
    return first.to_vector<int64_t>({.stream = call.context().stream}).front();
  }
};

}  // namespace

const SquareformKernels& squareform_kernels() {
  static const Kernels kernels;
  return kernels;
}

}  // namespace gunwale::detail::cuda
