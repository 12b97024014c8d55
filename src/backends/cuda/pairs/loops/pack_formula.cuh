// A formula over packs of two rows. Kernels that add a pair's packs in order, and merge their sums
// every kSumBlock features, give the same bits whatever their tiles.
#pragma once

#include "backends/cuda/pairs/rows/working_rows.cuh"

namespace gunwale::detail::cuda {

template <class T, class F>
class PackFormula {
 public:
  using Sums = scalar::SumsOf<F, T>;

  __device__ explicit PackFormula(const MetricView& metric)
      : weights_(metric.row.weights),
        parameters_(scalar::Parameters<T>::from(
            metric.fast, std::is_base_of_v<scalar::Powers, F> ? metric.fit->scale : 1)) {}

  __device__ T weight(int k) const {
    return weights_ != nullptr ? fast_weight<T>(weights_[k]) : T{1};
  }

  __device__ __forceinline__ Packed<T> weights_at(int pack) const {
    Packed<T> weights;
    for (int i = 0; i < Packed<T>::kCount; ++i)
      weights.at[i] = weight(pack * Packed<T>::kCount + i);
    return weights;
  }

  __device__ __forceinline__ void add_pack(Sums& sums, const Packed<T> a, const Packed<T> b,
                                           const Packed<T>& weights) const {
#pragma unroll
    for (int i = 0; i < Packed<T>::kCount; i += F::kStep) {
      scalar::add_feature<F>(sums, a.at + i, b.at + i, weights.at[i], parameters_);
    }
  }

  /// The distance, or NaN if it cannot be trusted.
  __device__ __forceinline__ T finish(Sums sums, T floors) const {
    const T value = F::finish(sums, parameters_);
    return scalar::is_trusted<F>(sums, floors, parameters_) ? value : static_cast<T>(kNaN);
  }

 private:
  const double* weights_;
  scalar::Parameters<T> parameters_;
};

}  // namespace gunwale::detail::cuda
