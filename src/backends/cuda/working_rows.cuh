// Working rows as GPU threads read them.
#pragma once

#include "backends/cuda/threads.cuh"
#include "backends/cuda/views.hpp"
#include "backends/shared/exact_distance.hpp"

namespace gunwale::detail::cuda {

/// 16 bytes of a working row.
template <class T>
struct alignas(16) Pack {
  static constexpr int kCount = 16 / sizeof(T);
  T values[kCount];
};

/// Rows in slots `a` of x and `b` of y.
template <class T>
__device__ __forceinline__ scalar::RowPair<T> row_pair(const MetricView& metric, const RowsView& x,
                                                       const RowsView& y, int64_t a, int64_t b) {
  return {static_cast<const T*>(x.working) + a * metric.pitch,
          static_cast<const T*>(y.working) + b * metric.pitch, metric.row.weights, metric.row.width,
          static_cast<const T*>(x.floors)[a] + static_cast<const T*>(y.floors)[b]};
}

}  // namespace gunwale::detail::cuda
