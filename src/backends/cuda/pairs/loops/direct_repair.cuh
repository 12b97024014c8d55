// Recomputes the pairs that the split or the matrix form could not vouch for.
#pragma once

#include "backends/cuda/pairs/loops/direct_job.cuh"

namespace gunwale::detail::cuda {

/// The flags of the 32 rows around `row`, shifted so that it is bit 0.
inline __device__ unsigned flags_at(const DirectJob& job, int64_t row, int64_t column) {
  if (row >= job.x.count) return 0;
  return job.flags[row / 32 * ceil_div(job.y.count, kPanel) + column / kPanel] >> row % 32;
}

/// A few NaNs are recomputed by a thread each, and many by the whole tile; the bits are the same.
template <class T, class F>
__device__ __forceinline__ void repair_tile(const DirectJob& job, int64_t row, int64_t column) {
  using Tile = DirectTile<T, F>;
  constexpr int kMostListed = kDirectThreads / 2;
  __shared__ int count;
  __shared__ int listed[kMostListed];
  const int64_t my_row = row + Tile::thread_row();
  const int64_t my_column = column + Tile::thread_column();
  const unsigned flagged = flags_at(job, my_row, column);
  const unsigned wanted = wanted_pairs<Tile>(job, my_row, my_column);
  const Parts stored{job.out.data, job.out.dtype};
  unsigned broken = 0;
  const auto find_broken = [&](auto read) {
    Tile::for_each_pair([&](int r, int c) {
      const bool suspect = (flagged >> r & 1) != 0 && (wanted >> (4 * r + c) & 1) != 0;
      const int64_t at =
          job.out.row_offset(0, my_row + r) + (my_column + c) * job.out.column_stride;
      broken |= isnan(suspect ? read(at) : 0) ? 1U << (4 * r + c) : 0;
    });
  };
  if (stored.dtype == Dtype::float32) {
    find_broken([&](int64_t at) { return stored.as<float>()[at]; });
  } else if (sizeof(T) == 8 && stored.dtype == Dtype::float64) {
    find_broken([&](int64_t at) { return stored.as<double>()[at]; });
  } else {
    // Both half types' NaNs are stored as 0x7fff.
    find_broken([&](int64_t at) {
      return stored.as<std::uint16_t>()[at] == 0x7fff ? static_cast<float>(kNaN) : 0.0F;
    });
  }

  __syncthreads();
  if (threadIdx.x == 0) count = 0;
  __syncthreads();
  int at = broken != 0 ? atomicAdd(&count, __popc(broken)) : 0;
  for (unsigned rest = broken; rest != 0 && at < kMostListed; rest &= rest - 1) {
    const int pair = __ffs(rest) - 1;
    listed[at++] =
        (Tile::thread_row() + pair / 4) * kDirectColumns + Tile::thread_column() + pair % 4;
  }
  __syncthreads();

  const Tile tile(job.metric, job.x, job.y);
  if (count > kMostListed) {
    T values[Tile::kThreadRows][4];
    tile.compute(0, row, column, values);
    store_values<Tile, F>(job, 0, my_row, my_column, broken, values);
  } else if (threadIdx.x < count) {
    const int64_t i = row + listed[threadIdx.x] / kDirectColumns;
    const int64_t j = column + listed[threadIdx.x] % kDirectColumns;
    store_pair<F>(job, 0, i, j, tile.compute_pair(i, j));
  }
}

/// Most tiles have no flag, so each thread first looks at one, and the block then takes those that
/// do. Neighbouring tiles go to different blocks, since flags come in patches.
template <class T, class F>
__global__ void __launch_bounds__(kDirectThreads, 2)
    repair_kernel(const __grid_constant__ DirectJob job) {
  constexpr int kRows = DirectTile<T, F>::kRows;
  __shared__ unsigned flagged[kDirectThreads / 32];
  for (int64_t first = blockIdx.x; first < job.tiles(); first += grid_threads()) {
    const auto place_of = [&](int thread) {
      return Division(first + int64_t{thread} * gridDim.x, job.tiles_across);
    };
    const Division mine = place_of(threadIdx.x);
    unsigned flags = 0;
    for (int r = 0; r < kRows; r += 32) {
      flags |= flags_at(job, mine.quotient * kRows + r, mine.remainder * kDirectColumns);
    }
    __syncthreads();
    const unsigned ballot = __ballot_sync(kWholeWarp, flags != 0);
    if (warp_lane() == 0) flagged[threadIdx.x / 32] = ballot;
    __syncthreads();
    for (int warp = 0; warp < kDirectThreads / 32; ++warp) {
      for (unsigned rest = flagged[warp]; rest != 0; rest &= rest - 1) {
        const Division place = place_of(warp * 32 + __ffs(rest) - 1);
        repair_tile<T, F>(job, place.quotient * kRows, place.remainder * kDirectColumns);
      }
    }
  }
}

}  // namespace gunwale::detail::cuda
