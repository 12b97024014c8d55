// Elements at any strides and of any dtype, and aligned packs of adjacent ones.
#pragma once

#include <algorithm>
#include <array>
#include <limits>

#include "backends/cuda/runtime/elements.cuh"
#include "backends/cuda/runtime/threads.cuh"
#include "backends/shared/array/stored_bits.hpp"
#include "core/layout.hpp"

namespace gunwale::detail::cuda {

/// A JointLayout that a kernel can be passed.
template <int kOperands, int kAxes = Tensor::kMaxRank>
struct Walk {
  int axes;
  /// Positions fit in 32 bits, in which division is several times faster.
  bool is_short;
  int64_t shape[kAxes];
  int64_t strides[kOperands][kAxes];

  /// Over the axes [first, end) of tensors of one shape. An undefined one does not move.
  template <class... Tensors>
  static Walk of(int first, int end, const Tensor& model, const Tensors&... others) {
    Walk walk{};
    std::copy(model.shape().begin() + first, model.shape().begin() + end, walk.shape);
    std::array<int64_t*, kOperands> starts;
    int operand = 0;
    for (const Tensor* tensor : {&model, &others...}) {
      int64_t* own = starts[operand] = walk.strides[operand];
      if (tensor->defined()) std::copy_n(tensor->strides().begin() + first, end - first, own);
      ++operand;
    }
    walk.axes = merge_axes(end - first, walk.shape, starts);
    walk.is_short = product_of(std::span(walk.shape, walk.axes)) < (int64_t{1} << 32);
    return walk;
  }

  /// The same with room for fewer axes, which must be enough.
  template <int kFewer>
  Walk<kOperands, kFewer> within() const {
    Walk<kOperands, kFewer> walk{axes, is_short};
    std::copy_n(shape, kFewer, walk.shape);
    for (int i = 0; i < kOperands; ++i) std::copy_n(strides[i], kFewer, walk.strides[i]);
    return walk;
  }

  struct Offsets {
    int64_t of[kOperands];
  };

  /// Where element `index`, counted in row-major order, lies in each operand.
  __device__ Offsets operator()(int64_t index) const {
    Offsets offsets{};
#pragma unroll 1
    for (int axis = axes - 1; axis > 0; --axis) {
      const int64_t rest =
          is_short ? static_cast<std::uint32_t>(index) / static_cast<std::uint32_t>(shape[axis])
                   : index / shape[axis];
      const int64_t at = index - rest * shape[axis];
      for (int i = 0; i < kOperands; ++i) offsets.of[i] += at * strides[i][axis];
      index = rest;
    }
    for (int i = 0; i < kOperands; ++i) offsets.of[i] += index * strides[i][0];
    return offsets;
  }
};

/// Floats saturate and NaN becomes 0; integers wrap.
template <class T, class Wide>
__device__ T to_integer(Wide value) {
  if constexpr (std::is_floating_point_v<Wide>) {
    if (isnan(value)) return 0;
    if (value >= std::numeric_limits<T>::max()) return std::numeric_limits<T>::max();
    if (value <= std::numeric_limits<T>::min()) return std::numeric_limits<T>::min();
  }
  return static_cast<T>(value);
}

/// Stores an element, through the tensor's flags. A real dtype drops `imag`, except that a bool is
/// true if either part is.
template <class Wide>
__device__ __noinline__ void write_element(Parts to, int64_t element, Wide real, Wide imag) {
#pragma unroll 1
  for (int part = 0; part < to.parts; ++part) {
    const Wide plain = part == 0 ? real : imag;
    const Wide value = (part == 0 ? to.negate_real : to.negate_imag) ? -plain : plain;
    const int64_t at = element * to.parts + part;
    // clang-format off
    switch (to.dtype) {
      case Dtype::boolean: to.as<std::uint8_t>()[at] = real != 0 || imag != 0; break;
      case Dtype::uint8: to.as<std::uint8_t>()[at] = to_integer<std::uint8_t>(value); break;
      case Dtype::int8: to.as<std::int8_t>()[at] = to_integer<std::int8_t>(value); break;
      case Dtype::int16: to.as<std::int16_t>()[at] = to_integer<std::int16_t>(value); break;
      case Dtype::int32: to.as<std::int32_t>()[at] = to_integer<std::int32_t>(value); break;
      case Dtype::int64: to.as<std::int64_t>()[at] = to_integer<std::int64_t>(value); break;
      case Dtype::float16: to.as<__half>()[at] = __double2half(value); break;
      case Dtype::bfloat16: to.as<__nv_bfloat16>()[at] = __double2bfloat16(value); break;
      case Dtype::float32: to.as<float>()[at] = value; break;
      default: to.as<double>()[at] = value;
    }
    // clang-format on
  }
}

inline bool is_aligned(const Tensor& tensor, int64_t bytes = 16) {
  return reinterpret_cast<std::uintptr_t>(tensor.raw_data()) % bytes == 0;
}

inline bool has_flags(const Tensor& tensor) { return tensor.is_conj() || tensor.is_neg(); }

/// Whether a tensor can be read and written as an array of packs.
inline bool is_packed(const Tensor& tensor) {
  return tensor.is_contiguous() && !has_flags(tensor) && is_aligned(tensor);
}

/// The 16-bit floats are computed as floats, and every other real type as itself.
template <class T>
__device__ __forceinline__ auto unpacked(T value) {
  if constexpr (std::is_same_v<T, __half>) {
    return __half2float(value);
  } else if constexpr (std::is_same_v<T, __nv_bfloat16>) {
    return __bfloat162float(value);
  } else {
    return value;
  }
}

template <class T, class Value>
__device__ __forceinline__ T rounded_to(Value value) {
  if constexpr (std::is_same_v<T, __half>) {
    return __float2half_rn(value);
  } else if constexpr (std::is_same_v<T, __nv_bfloat16>) {
    return __float2bfloat16_rn(value);
  } else {
    return static_cast<T>(value);
  }
}

/// Calls `visitor` with a value of a real floating dtype, on the host or in a kernel.
#pragma nv_exec_check_disable
template <class Visitor>
__host__ __device__ __forceinline__ void visit_floating(Dtype dtype, const Visitor& visitor) {
  if (dtype == Dtype::float16) return visitor(__half{});
  if (dtype == Dtype::bfloat16) return visitor(__nv_bfloat16{});
  return dtype == Dtype::float32 ? visitor(float{}) : visitor(double{});
}

}  // namespace gunwale::detail::cuda
