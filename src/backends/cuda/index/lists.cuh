// Appending to a query's candidates.
#pragma once

#include "backends/cuda/index/launches.hpp"
#include "backends/cuda/runtime/threads.cuh"

namespace gunwale::detail::cuda {

/// The place of the first of `count` new entries.
__device__ __forceinline__ int64_t reserve(const Lists& lists, int64_t query, int count) {
  return atomicAdd(reinterpret_cast<unsigned long long*>(lists.counts + query), count);
}

__device__ __forceinline__ void put_raw(const Lists& lists, int64_t query, int64_t at, int product,
                                        int64_t place) {
  if (at >= lists.capacity) return;
  lists.entries[query * lists.capacity + at] = {__int_as_float(product), 0, place};
}

}  // namespace gunwale::detail::cuda
