// Rows of a floating tensor whose dtype is known only at run time, read and written in packs.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <cstring>

#include "backends/cuda/threads.cuh"
#include "gunwale/tensor.hpp"

namespace gunwale::detail::cuda {

/// Consecutive classes in one thread's registers: 32 bytes or more, to keep enough loads in flight.
template <class T>
struct Pack {
  static constexpr int kCount = sizeof(T) == 4 ? 16 : 4;
  T values[kCount];

  __device__ T& operator[](int i) { return values[i]; }
  __device__ const T& operator[](int i) const { return values[i]; }
};

/// All threads take the same branch.
template <class Visitor>
__device__ __forceinline__ void visit_floating(Dtype dtype, Visitor visitor) {
  if (dtype == Dtype::float16) return visitor(__half{});
  if (dtype == Dtype::bfloat16) return visitor(__nv_bfloat16{});
  if (dtype == Dtype::float32) return visitor(float{});
  visitor(double{});
}

template <class T, class Stored>
__device__ __forceinline__ T widened(Stored value) {
  if constexpr (sizeof(Stored) == 2) {
    return static_cast<float>(value);
  } else {
    return static_cast<T>(value);
  }
}

template <class Stored, class T>
__device__ __forceinline__ Stored narrowed(T value) {
  if constexpr (sizeof(Stored) == 2) {
    return static_cast<Stored>(static_cast<float>(value));
  } else {
    return static_cast<Stored>(value);
  }
}

/// Evenly spaced elements, or with null data nothing.
struct Strided {
  void* data = nullptr;
  Dtype dtype = Dtype::float32;
  bool neg = false;
  int item = 4;
  int64_t stride = 1;
  int64_t count = 0;

  /// Along the last axis.
  static Strided of(const Tensor& tensor) {
    if (!tensor.defined()) return {};
    const bool is_scalar = tensor.rank() == 0;
    return {tensor.raw_data(),
            tensor.dtype(),
            tensor.is_neg(),
            static_cast<int>(item_size(tensor.dtype())),
            is_scalar ? 1 : tensor.stride(-1),
            is_scalar ? 1 : tensor.size(-1)};
  }

  /// Where packs start so that they lie on 16 bytes: at 0 or a little before it.
  __device__ int64_t first_pack() const {
    const auto past_boundary = static_cast<int>(reinterpret_cast<std::uintptr_t>(data) % 16);
    return stride == 1 ? -(past_boundary / item) : 0;
  }

  __device__ double read(int64_t j) const {
    double value = 0;
    visit_floating(dtype, [&]<class Stored>(Stored) {
      value = widened<double>(static_cast<const Stored*>(data)[j * stride]);
    });
    return neg ? -value : value;
  }

  __device__ void write(int64_t j, double value) const {
    visit_floating(dtype, [&]<class Stored>(Stored) {
      static_cast<Stored*>(data)[j * stride] = narrowed<Stored>(neg ? -value : value);
    });
  }

  /// Elements from `first` on, with `fill` for those outside the run.
  template <class T>
  __device__ __forceinline__ Pack<T> load(int64_t first, T fill) const {
    Pack<T> pack;
    visit_floating(dtype, [&]<class Stored>(Stored) {
      const Stored* from = static_cast<const Stored*>(data) + first * stride;
      if constexpr (kWords < T, Stored >> 0) {
        if (moves_whole<T>(from, first)) {
          uint4 words[kWords<T, Stored>];
          Stored stored[Pack<T>::kCount];
#pragma unroll
          for (int i = 0; i < kWords<T, Stored>; ++i) {
            words[i] = reinterpret_cast<const uint4*>(from)[i];
          }
          memcpy(stored, words, sizeof(words));
#pragma unroll
          for (int i = 0; i < Pack<T>::kCount; ++i) pack[i] = widened<T>(stored[i]);
          return;
        }
      }
#pragma unroll
      for (int i = 0; i < Pack<T>::kCount; ++i) {
        pack[i] = holds(first + i) ? widened<T>(from[i * stride]) * (neg ? T(-1) : T(1)) : fill;
      }
    });
    return pack;
  }

  template <class T>
  __device__ __forceinline__ void store(int64_t first, const Pack<T>& pack) const {
    visit_floating(dtype, [&]<class Stored>(Stored) {
      Stored* to = static_cast<Stored*>(data) + first * stride;
      if constexpr (kWords < T, Stored >> 0) {
        if (moves_whole<T>(to, first)) {
          uint4 words[kWords<T, Stored>];
          Stored stored[Pack<T>::kCount];
#pragma unroll
          for (int i = 0; i < Pack<T>::kCount; ++i) stored[i] = narrowed<Stored>(pack[i]);
          memcpy(words, stored, sizeof(words));
#pragma unroll
          for (int i = 0; i < kWords<T, Stored>; ++i) reinterpret_cast<uint4*>(to)[i] = words[i];
          return;
        }
      }
#pragma unroll
      for (int i = 0; i < Pack<T>::kCount; ++i) {
        if (holds(first + i)) to[i * stride] = narrowed<Stored>(neg ? -pack[i] : pack[i]);
      }
    });
  }

  __device__ bool holds(int64_t j) const { return j >= 0 && j < count; }

 private:
  /// The 16-byte words of a pack, or 0 where it does not move in words.
  template <class T, class Stored>
  static constexpr int kWords = sizeof(Stored) <= sizeof(T) ? Pack<T>::kCount * sizeof(Stored) / 16
                                                            : 0;

  template <class T>
  __device__ bool moves_whole(const void* address, int64_t first) const {
    return stride == 1 && !neg && first >= 0 && first + Pack<T>::kCount <= count &&
           reinterpret_cast<std::uintptr_t>(address) % 16 == 0;
  }
};

/// The rows of an outer x inner x classes tensor.
struct StridedRows {
  Strided origin;
  int64_t inner = 1;
  int64_t outer_stride = 0;
  int64_t inner_stride = 0;

  static StridedRows of(const Tensor& tensor) {
    if (!tensor.defined()) return {};
    return {Strided::of(tensor), tensor.size(1), tensor.stride(0), tensor.stride(1)};
  }

  __device__ Strided at(int64_t row) const {
    Strided run = origin;
    if (run.data == nullptr) return run;
    const int64_t outer = row < inner ? 0 : row / inner;
    const int64_t offset = outer * outer_stride + (row - outer * inner) * inner_stride;
    run.data = static_cast<char*>(run.data) + offset * run.item;
    return run;
  }
};

/// The threads that share a row: a power of two of a warp's lanes, or the whole block.
class RowTeam {
 public:
  static constexpr int kBlock = 256;

  __device__ explicit RowTeam(int size) : size_(size) {}

  __device__ int lane() const { return threadIdx.x & (size_ - 1); }
  __device__ int size() const { return size_; }
  __device__ int64_t first_row() const { return grid_thread() >> (__ffs(size_) - 1); }
  __device__ int64_t row_step() const { return grid_threads() >> (__ffs(size_) - 1); }

  /// Every member gets the same bits.
  template <class T, class Combine>
  __device__ T reduce(T value, Combine combine) const {
    if (size_ <= 32) return LaneTeam(size_).reduce(value, combine);
    __shared__ T of_warps[kBlock / 32];
    value = LaneTeam(32).reduce(value, combine);
    __syncthreads();  // The last reduction has been read.
    if (warp_lane() == 0) of_warps[threadIdx.x / 32] = value;
    __syncthreads();
    value = of_warps[0];
    for (int warp = 1; warp < kBlock / 32; ++warp) value = combine(value, of_warps[warp]);
    return value;
  }

  __device__ double sum(double value) const {
    return reduce(value, [](double a, double b) { return a + b; });
  }
  /// Passes over NaN.
  template <class T>
  __device__ T max(T value) const {
    return reduce(value, [](T a, T b) { return std::fmax(a, b); });
  }

 private:
  int size_;
};

}  // namespace gunwale::detail::cuda
