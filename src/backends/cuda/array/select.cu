// The best k values of each row.
#include "backends/cuda/array/launches.hpp"
#include "backends/cuda/runtime/strided.cuh"
#include "backends/shared/array/element_math.hpp"
#include "backends/shared/array/stored_bits.hpp"

namespace gunwale::detail::cuda {
namespace {

using element::Ranked;

constexpr int kThreads = 256;

template <class Bits>
struct Rows {
  const Bits* data;
  Walk<1> starts;
  int64_t count;
  int64_t length;
  int64_t stride;
  element::RankKey key;
  int64_t k;
  Bits* values;
  int64_t* indices;
  /// k entries for each block.
  Ranked* pools;
};

/// The k-th lowest key of a row, and how many elements with that key are among the k.
struct Threshold {
  uint64_t key;
  unsigned long long ties;
};

/// Settles the threshold a byte at a time, from the top, by counting the keys that match so far.
template <class Bits>
__device__ Threshold find_threshold(const Rows<Bits>& rows, const Bits* row) {
  __shared__ unsigned long long counts[256];
  Threshold found{0, static_cast<unsigned long long>(rows.k)};
  uint64_t settled = 0;
  for (int shift = 8 * static_cast<int>(sizeof(Bits)) - 8; shift >= 0; shift -= 8) {
    static_assert(kThreads == 256);
    counts[threadIdx.x] = 0;
    __syncthreads();
    for (int64_t i = threadIdx.x; i < rows.length; i += kThreads) {
      const uint64_t key = rows.key(row[i * rows.stride]);
      if ((key & settled) == found.key) atomicAdd(&counts[key >> shift & 255], 1ULL);
    }
    __syncthreads();
    uint64_t digit = 0;
    for (; digit < 255 && counts[digit] < found.ties; ++digit) found.ties -= counts[digit];
    found.key |= digit << shift;
    settled |= uint64_t{255} << shift;
    __syncthreads();
  }
  return found;
}

/// Fills the pool with the keys below the threshold, in any order, and the first ties.
template <class Bits>
__device__ void collect(const Rows<Bits>& rows, const Bits* row, Threshold threshold,
                        Ranked* pool) {
  __shared__ unsigned long long lower;
  __shared__ bool is_tie[kThreads];
  if (threadIdx.x == 0) lower = 0;
  __syncthreads();
  const unsigned long long places = rows.k - threshold.ties;
  unsigned long long ties = 0;
  for (int64_t first = 0; first < rows.length; first += kThreads) {
    const int64_t i = first + threadIdx.x;
    const uint64_t key = i < rows.length ? rows.key(row[i * rows.stride]) : 0;
    if (i < rows.length && key < threshold.key) {
      // The bound matters only if another stream writes to the row meanwhile.
      const unsigned long long place = atomicAdd(&lower, 1ULL);
      if (place < places) pool[place] = {key, i};
    }
    const bool tie = i < rows.length && key == threshold.key && ties < threshold.ties;
    is_tie[threadIdx.x] = tie;
    const int new_ties = __syncthreads_count(tie);
    if (tie) {
      unsigned long long place = ties;
      for (unsigned earlier = 0; earlier < threadIdx.x; ++earlier) place += is_tie[earlier];
      if (place < threshold.ties) pool[places + place] = {key, i};
    }
    ties += new_ties;
    __syncthreads();
  }
}

/// A bitonic network in which every exchange puts the lower first, so that it takes any count.
__device__ void sort_pool(Ranked* pool, int64_t count) {
  for (int64_t size = 2; size / 2 < count; size *= 2) {
    for (int64_t gap = size / 2; gap > 0; gap /= 2) {
      for (int64_t i = threadIdx.x; i < count; i += kThreads) {
        const int64_t other = i ^ (gap == size / 2 ? size - 1 : gap);
        if (other <= i || other >= count || !(pool[other] < pool[i])) continue;
        const Ranked moved = pool[i];
        pool[i] = pool[other];
        pool[other] = moved;
      }
      __syncthreads();
    }
  }
}

/// A block takes a row at a time.
template <class Bits>
__global__ void __launch_bounds__(kThreads) select_kernel(const __grid_constant__ Rows<Bits> rows) {
  Ranked* pool = rows.pools + blockIdx.x * rows.k;
  for (int64_t r = blockIdx.x; r < rows.count; r += gridDim.x) {
    const Bits* row = rows.data + rows.starts(r).of[0];
    collect(rows, row, find_threshold(rows, row), pool);
    sort_pool(pool, rows.k);
    for (int64_t i = threadIdx.x; i < rows.k; i += kThreads) {
      rows.indices[r * rows.k + i] = pool[i].index;
      rows.values[r * rows.k + i] = row[pool[i].index * rows.stride];
    }
    __syncthreads();
  }
}

}  // namespace

int64_t select_bytes(int64_t k) { return multiply_sizes(k, sizeof(Ranked)); }

void select(const Launcher& launch, const Selection& selection, const Tensor& scratch) {
  const Tensor& rows = selection.rows;
  const int64_t k = selection.values.size(-1);
  visit_bits(rows.dtype(), [&]<class Bits>(Bits) {
    launch(select_kernel<Bits>, {scratch.numel() / select_bytes(k), kThreads},
           Rows<Bits>{address_of<Bits>(rows), Walk<1>::of(0, rows.rank() - 1, rows),
                      rows.numel() / rows.size(-1), rows.size(-1), rows.stride(-1),
                      element::RankKey(rows.dtype(), selection.largest), k,
                      address_of<Bits>(selection.values), address_of<int64_t>(selection.indices),
                      address_of<Ranked>(scratch)});
  });
}

}  // namespace gunwale::detail::cuda
