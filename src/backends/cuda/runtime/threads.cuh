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

/// A whole block as such a team.
class BlockTeam {
 public:
  __device__ static int lane() { return threadIdx.x; }
  __device__ static int size() { return blockDim.x; }
  __device__ static void sync() { __syncthreads(); }

  /// The block must be a power of two of warps.
  template <class T, class Combine>
  __device__ static T reduce(T value, Combine combine) {
    __shared__ T of_warps[32];
    value = LaneTeam(32).reduce(value, combine);
    __syncthreads();
    if (warp_lane() == 0) of_warps[threadIdx.x / 32] = value;
    __syncthreads();
    const int warps = blockDim.x / 32;
    return LaneTeam(warps).reduce(of_warps[threadIdx.x & (warps - 1)], combine);
  }
};

/// Sorts each aligned run of `run` items, a power of two. In this form of the bitonic network every
/// exchange puts the smaller first, so those with a partner past `count` can be left out.
template <class Team, class T, class Index>
__device__ void sort_runs(const Team& team, T* items, Index count, Index run) {
  for (Index half = 1; half < min(count, run); half *= 2) {
    for (Index gap = half; gap > 0; gap /= 2) {
      for (Index pair = team.lane();; pair += team.size()) {
        const Index a = 2 * pair - (pair & (gap - 1));
        if (a >= count) break;
        const Index b = a ^ (gap == half ? 2 * half - 1 : gap);
        if (b >= count) continue;
        const T first = items[a];
        const T second = items[b];
        if (second < first) items[a] = second, items[b] = first;
      }
      team.sync();
    }
  }
}

}  // namespace gunwale::detail::cuda
