// Ways for threads to share work.
#pragma once

#include <cstdint>

namespace gunwale::detail::cuda {

inline constexpr unsigned kWholeWarp = 0xffffffffU;

__device__ __forceinline__ int64_t grid_thread() {
  return int64_t{blockIdx.x} * blockDim.x + threadIdx.x;
}
__device__ __forceinline__ int64_t grid_threads() { return int64_t{gridDim.x} * blockDim.x; }
__device__ __forceinline__ int warp_lane() { return threadIdx.x % 32; }

/// Quotient and remainder, by the much faster 32-bit division where that will do.
struct Division {
  __device__ Division(int64_t a, int64_t b)
      : quotient((a | b) >> 32 == 0 ? static_cast<unsigned>(a) / static_cast<unsigned>(b) : a / b),
        remainder(a - quotient * b) {}
  int64_t quotient;
  int64_t remainder;
};

/// Adjacent elements, which a thread moves 16 bytes to an instruction.
template <class T, int kSize = 16 / sizeof(T)>
struct alignas(sizeof(T) * kSize < 16 ? sizeof(T) * kSize : 16) Packed {
  static constexpr int kCount = kSize;
  T at[kSize];
};

/// Asks the L2 cache for memory that will soon be loaded.
__device__ __forceinline__ void prefetch(const void* address) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
}

/// Neighbouring lanes of a warp, a power of two of them, as a team of scalar_formulas.hpp.
class LaneTeam {
 public:
  __device__ explicit LaneTeam(int size) : size_(size) {}

  __device__ int lane() const { return threadIdx.x & (size_ - 1); }
  __device__ int size() const { return size_; }
  __device__ void sync() const { __syncwarp(mask()); }

  /// `combine` must commute, so that every lane gets the same bits.
  template <class T, class Combine>
  __device__ T reduce(T value, Combine combine) const {
    for (int gap = size_ / 2; gap > 0; gap /= 2) {
      value = combine(value, __shfl_xor_sync(mask(), value, gap));
    }
    return value;
  }

  template <class T>
  __device__ T sum(T value) const {
    return reduce(value, [](T a, T b) { return a + b; });
  }

 private:
  __device__ unsigned mask() const {
    return kWholeWarp >> (32 - size_) << (warp_lane() & ~(size_ - 1));
  }

  int size_;
};

}  // namespace gunwale::detail::cuda
