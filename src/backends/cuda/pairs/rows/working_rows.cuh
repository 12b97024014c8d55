// The caller's rows and working rows, as GPU threads read them.
#pragma once

#include "backends/cuda/pairs/views.hpp"
#include "backends/cuda/runtime/elements.cuh"
#include "backends/cuda/runtime/threads.cuh"
#include "backends/shared/pairs/exact_distance.hpp"

namespace gunwale::detail::cuda {

/// Rows of batch x count x features with any dtype, strides and flags.
struct SourceRows {
  Parts parts;
  int64_t batch_stride;
  int64_t row_stride;
  int64_t feature_stride;
  /// 1 if a feature is read as two numbers.
  int shift;

  static SourceRows of(const Tensor& rows, const MetricRecipe& recipe) {
    return {Parts::of(rows), rows.stride(0), rows.stride(1), rows.stride(2),
            recipe.complex ? 1 : 0};
  }

  /// Whether each row is a run of numbers of this type.
  [[nodiscard]] __device__ bool has_runs_of(Dtype dtype) const {
    return parts.dtype == dtype && parts.parts == 1 + shift && feature_stride == 1 &&
           !parts.negate_real && !parts.negate_imag;
  }
  [[nodiscard]] __device__ int64_t origin(int64_t element, int64_t row) const {
    return element * batch_stride + row * row_stride;
  }
  template <class T>
  [[nodiscard]] __device__ const T* run(int64_t origin) const {
    return parts.as<T>() + origin * parts.parts;
  }
  /// Number k of a row.
  template <class T>
  [[nodiscard]] __device__ T read(int64_t origin, int64_t k) const {
    return parts.read<T>(origin + (k >> shift) * feature_stride, k & shift);
  }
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
