// Each query's k nearest, for any k: an unordered pool that is cut back by selection as it fills,
// and sorted once at the end.
#include <bit>

#include "backends/cuda/elements.cuh"
#include "backends/cuda/launches.hpp"
#include "backends/cuda/proposed.cuh"

namespace gunwale::detail::cuda {
namespace {

using scalar::Candidate;

__global__ void clear_kernel(Pools pools, int64_t queries) {
  for (int64_t query = grid_thread(); query < queries; query += grid_threads()) {
    pools.counts[query] = 0;
    pools.limits[query] = Candidate::last();
  }
}

/// The k-th of `count` distinct candidates, by quickselect without moving them: the answer lies
/// between `low` and `high`, and a pivot is drawn from that range by the least hash.
__device__ Candidate select_kth(const Candidate* pool, int64_t count, int64_t k) {
  const LaneTeam warp(32);
  Candidate low{0, -1};
  Candidate high = Candidate::last();
  for (uint64_t salt = 0x9e3779b97f4a7c15U;; salt = salt * salt + 2) {
    constexpr uint64_t kPlace = (uint64_t{1} << 40) - 1;
    uint64_t drawn = ~uint64_t{0};
    for (int64_t at = warp.lane(); at < count; at += 32) {
      const Candidate entry = pool[at];
      if (low < entry && entry < high) drawn = min(drawn, ((at + 1) * salt & ~kPlace) | at);
    }
    drawn = warp.reduce(drawn, [](uint64_t a, uint64_t b) { return min(a, b); });
    const Candidate pivot = pool[drawn & kPlace];
    int64_t place = 0;
    for (int64_t at = warp.lane(); at < count; at += 32) place += pivot < pool[at] ? 0 : 1;
    place = warp.sum(place);
    if (place == k) return pivot;
    (place < k ? low : high) = pivot;
  }
}

/// Keeps the k nearest at the front of the pool, and returns the last of them.
__device__ __noinline__ Candidate cut_back(Candidate* pool, int64_t count, int64_t k) {
  __syncwarp();
  const Candidate limit = select_kth(pool, count, k);
  int64_t kept = 0;
  for (int64_t first = 0; first < count; first += 32) {
    const int64_t at = first + warp_lane();
    const Candidate entry = at < count ? pool[at] : Candidate::last();
    const unsigned stays = __ballot_sync(kWholeWarp, !(limit < entry));
    __syncwarp();
    if (!(limit < entry)) pool[kept + lanes_before(stays)] = entry;
    kept += __popc(stays);
  }
  __syncwarp();
  return limit;
}

template <class T>
__global__ void __launch_bounds__(kQueryThreads, 6)
    offer_kernel(const __grid_constant__ SearchView search, Pools pools) {
  for_each_query(search.queries.count, [&](int64_t query) {
    Candidate* pool = pools.entries + query * pools.capacity;
    Candidate limit = pools.limits[query];
    int64_t count = pools.counts[query];
    bool grown = false;
    const auto cut = [&] {
      limit = cut_back(pool, count, pools.k);
      count = pools.k;
      grown = false;
    };
    for_each_proposed<T>(search, query, true, [&](Candidate found) {
      const unsigned joins = __ballot_sync(kWholeWarp, found < limit);
      if (found < limit) pool[count + lanes_before(joins)] = found;
      count += __popc(joins);
      grown = grown || joins != 0;
      if (count + 32 > pools.capacity) cut();
    });
    if (grown && count >= pools.k) cut();
    __syncwarp();
    if (warp_lane() > 0) return;
    pools.limits[query] = limit;
    pools.counts[query] = count;
  });
}

/// A block for each query. In this form of the bitonic network every exchange puts the smaller
/// first, so those with a partner past k can be left out and k need not be a power of two.
__global__ void sort_kernel(Pools pools, int64_t queries, MetricRecipe recipe, void* distances,
                            Dtype dtype, int64_t* indices) {
  const int64_t k = pools.k;
  for (int64_t query = blockIdx.x; query < queries; query += gridDim.x) {
    Candidate* pool = pools.entries + query * pools.capacity;
    for (int64_t half = 1; half < k; half *= 2) {
      for (int64_t gap = half; gap > 0; gap /= 2) {
        for (int64_t pair = threadIdx.x;; pair += blockDim.x) {
          const int64_t a = 2 * pair - (pair & (gap - 1));
          if (a >= k) break;
          const int64_t b = a ^ (gap == half ? 2 * half - 1 : gap);
          if (b >= k) continue;
          const Candidate first = pool[a];
          const Candidate second = pool[b];
          if (second < first) pool[a] = second, pool[b] = first;
        }
        __syncthreads();
      }
    }
    for (int64_t i = threadIdx.x; i < k; i += blockDim.x) {
      indices[query * k + i] = pool[i].index;
      store_distance(distances, dtype, query * k + i, pool[i].distance(recipe));
    }
  }
}

}  // namespace

void clear_pools(const Launcher& launch, const Pools& pools, int64_t queries) {
  launch(clear_kernel, {ceil_div(queries, 256), 256}, pools, queries);
}

void offer_proposed(const Launcher& launch, const SearchView& search, const Pools& pools) {
  launch(search.metric.wide ? offer_kernel<double> : offer_kernel<float>,
         {ceil_div(search.queries.count, kQueryWarps), kQueryThreads}, search, pools);
}

void sort_pools(const Launcher& launch, const Pools& pools, const MetricRecipe& recipe,
                const Tensor& distances, const Tensor& indices) {
  const int threads = std::clamp<uint64_t>(std::bit_ceil<uint64_t>(pools.k) / 2, 32, 512);
  launch(sort_kernel, {indices.size(0), threads}, pools, indices.size(0), recipe,
         distances.raw_data(), distances.dtype(), address_of<int64_t>(indices));
}

}  // namespace gunwale::detail::cuda
