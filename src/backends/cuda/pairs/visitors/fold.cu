// Adds a stored tile's rows up by the group of each column, from left to right.
#include "backends/cuda/pairs/launches.hpp"
#include "backends/cuda/runtime/threads.cuh"

namespace gunwale::detail::cuda {
namespace {

constexpr int kThreads = 128;

/// A warp takes a row. Lanes whose columns share a group all add them in order, to the same sum.
template <class T>
__global__ void fold_kernel(const T* values, int64_t rows, int64_t columns, const int64_t* groups,
                            double* all_sums, int64_t pitch) {
  for (int64_t row = grid_thread() / 32; row < rows; row += grid_threads() / 32) {
    double* sums = all_sums + row * pitch;
    for (int64_t column = warp_lane(); column - warp_lane() < columns; column += 32) {
      const bool inside = column < columns;
      const long long group = inside ? groups[column] : -1;
      const T value = inside ? __ldcs(values + row * columns + column) : 0;
      double sum = inside ? sums[group] : 0;
      for (unsigned left = __match_any_sync(kWholeWarp, group); __any_sync(kWholeWarp, left != 0);
           left &= left - 1) {
        const T term = __shfl_sync(kWholeWarp, value, __ffs(left) - 1);
        if (left != 0) sum += term;
      }
      __syncwarp();
      if (inside) sums[group] = sum;
      __syncwarp();
    }
  }
}

}  // namespace

void add_by_group(Call& call, const Tensor& values, const Tensor& groups, const Tensor& sums) {
  const Launcher launch(call);
  const auto run = [&]<class T>(const T* data) {
    launch(fold_kernel<T>, {ceil_div(values.size(0) * 32, kThreads), kThreads}, data,
           values.size(0), values.size(1), address_of<int64_t>(groups), address_of<double>(sums),
           sums.stride(0));
  };
  if (values.dtype() == Dtype::float64) return run(address_of<const double>(values));
  run(address_of<const float>(values));
}

}  // namespace gunwale::detail::cuda
