// Elements whose dtype is known only at run time. All threads take the same branch.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include "gunwale/tensor.hpp"

namespace gunwale::detail::cuda {

/// A tensor's storage as real numbers: part 0 or 1 of element e is at e * parts + part.
struct Parts {
  void* data;
  Dtype dtype;
  int parts;
  bool negate_real;
  bool negate_imag;

  static Parts of(const Tensor& tensor) {
    return {tensor.raw_data(), real_dtype(tensor.dtype()), is_complex(tensor.dtype()) ? 2 : 1,
            tensor.is_neg(), tensor.is_neg() != tensor.is_conj()};
  }

  /// A real element has 0 for its imaginary part.
  template <class Wide>
  __device__ Wide read(int64_t element, int part) const {
    if (part >= parts) return 0;
    const Wide value = stored<Wide>(element * parts + part);
    return (part == 0 ? negate_real : negate_imag) ? -value : value;
  }

  template <class Wide>
  __device__ Wide stored(int64_t at) const {
    // clang-format off
    switch (dtype) {
      case Dtype::boolean: return as<std::uint8_t>()[at] != 0;
      case Dtype::uint8: return as<std::uint8_t>()[at];
      case Dtype::int8: return as<std::int8_t>()[at];
      case Dtype::int16: return as<std::int16_t>()[at];
      case Dtype::int32: return as<std::int32_t>()[at];
      case Dtype::int64: return as<std::int64_t>()[at];
      case Dtype::float16: return __half2float(as<__half>()[at]);
      case Dtype::bfloat16: return __bfloat162float(as<__nv_bfloat16>()[at]);
      case Dtype::float32: return as<float>()[at];
      default: return as<double>()[at];
    }
    // clang-format on
  }

  template <class T>
  __device__ T* as() const {
    return static_cast<T*>(data);
  }
};

/// Half results are the float32 result rounded once.
template <class T>
__device__ __forceinline__ void store_distance(void* data, Dtype dtype, int64_t at, T value) {
  const auto single = static_cast<float>(value);
  if (dtype == Dtype::float32) {
    static_cast<float*>(data)[at] = single;
  } else if (dtype == Dtype::float64) {
    static_cast<double*>(data)[at] = value;
  } else if (dtype == Dtype::float16) {
    static_cast<__half*>(data)[at] = __float2half_rn(single);
  } else {
    static_cast<__nv_bfloat16*>(data)[at] = __float2bfloat16_rn(single);
  }
}

}  // namespace gunwale::detail::cuda
