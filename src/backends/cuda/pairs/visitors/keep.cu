// Each query's k nearest, for any k: an unordered pool that is cut back by selection as it fills,
// and sorted once at the end.
#include <bit>

#include "backends/cuda/pairs/launches.hpp"
#include "backends/cuda/pairs/visitors/proposed.cuh"
#include "backends/cuda/runtime/elements.cuh"

namespace gunwale::detail::cuda {
namespace {

using scalar::Candidate;

__global__ void clear_kernel(Pools pools, int64_t queries) {
  for (int64_t query = grid_thread(); query < queries; query += grid_threads()) {
    pools.counts[query] = 0;
    pools.limits[query] = Candidate::last();
  }
}

__device__ Candidate of_lane(Candidate own, int lane) {
  return {__shfl_sync(kWholeWarp, own.ordinal, lane), __shfl_sync(kWholeWarp, own.index, lane)};
}

/// One of `count` distinct candidates whose place in their order is from `least` to `most`. It
/// lies between `low` and `high`; each lane draws a sample from that range by the least hash, and
/// the one whose rank among the samples is likeliest is tried.
__device__ Candidate select(const Candidate* pool, int64_t count, int64_t least, int64_t most) {
  Candidate low{0, -1};
  Candidate high = Candidate::last();
  int64_t low_place = 0;
  int64_t high_place = count + 1;
  for (std::uint32_t salt = 0x9e3779b1U;; salt = salt * salt + 2) {
    Candidate sample = Candidate::last();
    std::uint32_t least_hash = ~0U;
#pragma unroll 4
    for (int64_t at = warp_lane(); at < count; at += 32) {
      const Candidate entry = pool[at];
      const std::uint32_t hash = static_cast<std::uint32_t>(at + 1) * salt;
      if (low < entry && entry < high && hash <= least_hash) sample = entry, least_hash = hash;
    }
    const unsigned drawn = __ballot_sync(kWholeWarp, sample < high);
    int rank = 0;
    for (unsigned rest = drawn; rest != 0; rest &= rest - 1) {
      rank += of_lane(sample, __ffs(rest) - 1) < sample ? 1 : 0;
    }
    const float share = ((least + most) / 2 - low_place - 0.5F) / (high_place - low_place - 1);
    const int wanted = min(static_cast<int>(share * __popc(drawn)), __popc(drawn) - 1);
    const Candidate pivot =
        of_lane(sample, __ffs(__ballot_sync(kWholeWarp, rank == wanted) & drawn) - 1);

    int64_t place = 0;
#pragma unroll 4
    for (int64_t at = warp_lane(); at < count; at += 32) place += pivot < pool[at] ? 0 : 1;
    place = LaneTeam(32).sum(place);
    if (place >= least && place <= most) return pivot;
    if (place < least) {
      low = pivot, low_place = place;
    } else {
      high = pivot, high_place = place;
    }
  }
}

__device__ Candidate farthest(const Candidate* pool, int64_t count) {
  Candidate most = pool[0];
#pragma unroll 4
  for (int64_t at = warp_lane(); at < count; at += 32) most = most < pool[at] ? pool[at] : most;
  for (int gap = 16; gap > 0; gap /= 2) {
    const Candidate other = of_lane(most, warp_lane() ^ gap);
    most = most < other ? other : most;
  }
  return most;
}

struct Cut {
  Candidate limit;
  int64_t count;
};

/// Keeps from `least` to `most` of the nearest, at the front of the pool.
__device__ __noinline__ Cut cut_back(Candidate* pool, int64_t count, int64_t least, int64_t most) {
  __syncwarp();
  Cut cut{count <= most ? farthest(pool, count) : select(pool, count, least, most), 0};
  ++cut.limit.index;
  if (count <= most) return {cut.limit, count};
  const auto entry_at = [&](int64_t at) { return at < count ? pool[at] : Candidate::last(); };
  Candidate ahead = entry_at(warp_lane());
  for (int64_t first = 0; first < count; first += 32) {
    const Candidate entry = ahead;
    ahead = entry_at(first + 32 + warp_lane());
    const unsigned stays = __ballot_sync(kWholeWarp, entry < cut.limit);
    __syncwarp();
    if (entry < cut.limit) pool[cut.count + lanes_before(stays)] = entry;
    cut.count += __popc(stays);
  }
  __syncwarp();
  return cut;
}

template <class T, Crew kCrew>
__global__ void __launch_bounds__(kCrew == Crew::warp ? kQueryThreads : kMostCrewThreads,
                                  kCrew == Crew::warp ? 6 : 1)
    keep_kernel(const __grid_constant__ SearchView search, Pools pools, bool seeds) {
  for_each_query<kCrew>(search.queries.count, [&](int64_t query) {
    Candidate* pool = pools.entries + query * pools.capacity;
    Candidate limit = pools.limits[query];
    int64_t count = pools.counts[query];
    bool grown = false;
    const auto cut = [&] {
      const Cut kept = cut_back(pool, count, pools.k, pools.k + pools.slack());
      limit = kept.limit;
      count = kept.count;
      grown = false;
    };
    for_each_proposed<T, kCrew>(search, query, true, [&](Candidate found) {
      const unsigned joins = __ballot_sync(kWholeWarp, found < limit);
      if (found < limit) pool[count + lanes_before(joins)] = found;
      count += __popc(joins);
      grown = grown || joins != 0;
      if (count + 32 > pools.capacity) cut();
    });
    if (kCrew == Crew::block && threadIdx.x >= 32) return;
    if (grown && count >= pools.k) cut();
    __syncwarp();
    if (warp_lane() > 0) return;
    pools.limits[query] = limit;
    pools.counts[query] = seeds ? 0 : count;
  });
}

/// Pools of up to this many are sorted in shared memory.
constexpr int64_t kMostShared = 48 * 1024 / sizeof(Candidate);
constexpr int kMostSortThreads = 1024;

/// A block for each query.
__global__ void __launch_bounds__(kMostSortThreads)
    sort_kernel(Pools pools, int64_t queries, MetricRecipe recipe, void* distances, Dtype dtype,
                int64_t* indices, int64_t room) {
  extern __shared__ Candidate copied[];
  const int64_t k = pools.k;
  for (int64_t query = blockIdx.x; query < queries; query += gridDim.x) {
    const int64_t count = pools.counts[query];
    Candidate* pool = pools.entries + query * pools.capacity;
    if (count <= room) {
      __syncthreads();
      for (int i = threadIdx.x; i < count; i += blockDim.x) copied[i] = pool[i];
      __syncthreads();
      // Known to be shared and short, the pool is sorted with fewer instructions.
      sort_runs(BlockTeam(), copied, static_cast<int>(count), 1 << 30);
      pool = copied;
    } else {
      sort_runs(BlockTeam(), pool, count, int64_t{1} << 62);
    }
    for (int64_t i = threadIdx.x; i < k; i += blockDim.x) {
      const Candidate found = i < count ? pool[i] : Candidate::last();
      indices[query * k + i] = found.index;
      store_distance(distances, dtype, query * k + i, found.distance(recipe));
    }
  }
}

}  // namespace

void clear_pools(const Launcher& launch, const Pools& pools, int64_t queries) {
  launch(clear_kernel, {ceil_div(queries, 256), 256}, pools, queries);
}

void keep_proposed(const Launcher& launch, const SearchView& search, const Pools& pools,
                   bool seeds) {
  const int64_t queries = search.queries.count;
  const int threads = crew_threads(launch, queries);
  visit_exact_path(search, [&]<class T>(T) {
    if (threads < kQueryThreads) {
      return launch(keep_kernel<T, Crew::warp>, {ceil_div(queries, kQueryWarps), kQueryThreads},
                    search, pools, seeds);
    }
    launch(keep_kernel<T, Crew::block>, {queries, threads}, search, pools, seeds);
  });
}

void sort_pools(const Launcher& launch, const Pools& pools, const MetricRecipe& recipe,
                const Tensor& distances, const Tensor& indices) {
  // Smaller blocks wait less for each other, once there are enough to fill the GPU.
  const bool are_few = indices.size(0) <= launch.gpu().multiprocessors;
  const int threads = std::clamp<uint64_t>(std::bit_ceil<uint64_t>(pools.k) / 2, 32,
                                           kMostSortThreads / (are_few ? 1 : 2));
  const int64_t most = pools.k + pools.slack();
  const int64_t room = most <= kMostShared ? most : 0;
  launch(sort_kernel, {indices.size(0), threads, static_cast<int>(room * sizeof(Candidate))}, pools,
         indices.size(0), recipe, distances.raw_data(), distances.dtype(),
         address_of<int64_t>(indices), room);
}

}  // namespace gunwale::detail::cuda
