// Adds a stored tile's rows up by the group of each column, from left to right.
#include "backends/cuda/pairs/launches.hpp"
#include "backends/cuda/runtime/threads.cuh"

namespace gunwale::detail::cuda {
namespace {

constexpr int kWarps = 16;

/// A block takes 32 rows, one for each lane, and deals the groups out to its warps. `sums` has a
/// line for each group, `pitch` apart.
template <class T>
__global__ void __launch_bounds__(32 * kWarps)
    fold_kernel(const T* values, int64_t rows, int64_t columns, const int64_t* groups, double* sums,
                int64_t pitch) {
  constexpr int kSpan = 1024 / sizeof(T);
  __shared__ T staged[32][kSpan + 1];
  const int lane = warp_lane();
  for (int64_t top = blockIdx.x * int64_t{32}; top < rows; top += gridDim.x * int64_t{32}) {
    for (int64_t first = 0; first < columns; first += kSpan) {
      __syncthreads();
#pragma unroll
      for (int step = 0; step < kSpan / kWarps; ++step) {
        const int at = step * 32 * kWarps + threadIdx.x;
        const int64_t row = min(top + at / kSpan, rows - 1);
        staged[at / kSpan][at % kSpan] =
            __ldcs(values + row * columns + min(first + at % kSpan, columns - 1));
      }
      __syncthreads();
      for (int left = 0; left < kSpan; left += 32) {
        const long long group = first + left + lane < columns ? groups[first + left + lane] : -1;
        const bool is_own = group % kWarps == threadIdx.x / 32;
        for (unsigned own = __ballot_sync(kWholeWarp, is_own); own != 0; own &= own - 1) {
          const int column = __ffs(own) - 1;
          double* line = sums + __shfl_sync(kWholeWarp, group, column) * pitch;
          if (top + lane < rows) line[top + lane] += staged[lane][left + column];
        }
      }
    }
  }
}

}  // namespace

void add_by_group(Call& call, const Tensor& values, const Tensor& groups, const Tensor& sums) {
  const Launcher launch(call);
  const auto run = [&]<class T>(const T* data) {
    launch(fold_kernel<T>, {ceil_div(values.size(0), 32), 32 * kWarps}, data, values.size(0),
           values.size(1), address_of<int64_t>(groups), address_of<double>(sums), sums.stride(1));
  };
  if (values.dtype() == Dtype::float64) return run(address_of<const double>(values));
  run(address_of<const float>(values));
}

}  // namespace gunwale::detail::cuda
