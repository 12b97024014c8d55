// Products of 8 x 8 blocks of float64, on tensor cores where there are any.
#pragma once

#include "backends/cuda/runtime/threads.cuh"

namespace gunwale::detail::cuda {

/// Adds two blocks of x times one of y. Lane l gives features l % 4 and l % 4 + 4, or any other two
/// that are the same on both sides, of row l / 4. It gets columns 2 (l % 4) and the next of that
/// row.
__device__ __forceinline__ void multiply_blocks(double2& upper, double2& lower, double2 a_upper,
                                                double2 a_lower, double2 b) {
#if __CUDA_ARCH__ >= 900
  asm("mma.sync.aligned.m16n8k8.row.col.f64.f64.f64.f64 {%0, %1, %2, %3}, {%4, %5, %6, %7}, "
      "{%8, %9}, {%0, %1, %2, %3};"
      : "+d"(upper.x), "+d"(upper.y), "+d"(lower.x), "+d"(lower.y)
      : "d"(a_upper.x), "d"(a_lower.x), "d"(a_upper.y), "d"(a_lower.y), "d"(b.x), "d"(b.y));
#else
  const auto four_features = [](double2& sums, double row, double column) {
#if __CUDA_ARCH__ >= 800
    asm("mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {%0, %1}, {%2}, {%3}, {%0, %1};"
        : "+d"(sums.x), "+d"(sums.y)
        : "d"(row), "d"(column));
#else
    for (int k = 0; k < 4; ++k) {
      const double own = __shfl_sync(kWholeWarp, row, k, 4);
      sums.x = fma(own, __shfl_sync(kWholeWarp, column, warp_lane() % 4 * 8 + k), sums.x);
      sums.y = fma(own, __shfl_sync(kWholeWarp, column, warp_lane() % 4 * 8 + 4 + k), sums.y);
    }
#endif
  };
  four_features(upper, a_upper.x, b.x);
  four_features(lower, a_lower.x, b.x);
  four_features(upper, a_upper.y, b.y);
  four_features(lower, a_lower.y, b.y);
#endif
}

}  // namespace gunwale::detail::cuda
