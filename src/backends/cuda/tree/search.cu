// What a walk does with the rows that it reaches: keep, list or give them to a rule.
#include "backends/cuda/tree/walk.cuh"
#include "backends/shared/pairs/rules.hpp"

namespace gunwale::detail::cuda {
namespace {

using scalar::Candidate;

/// Merges the lanes' candidates that `join` into a sorted list of k, by the places where they
/// belong.
__device__ __forceinline__ void merge(Candidate* list, int k, Candidate own, bool joins,
                                      unsigned all) {
  __shared__ Candidate batches[kQueryThreads];
  Candidate* batch = batches + (threadIdx.x & ~31);
  if (joins) batch[lanes_before(all)] = own;
  __syncwarp();
  int place = 0;
  for (int step = 1 << (31 - __clz(k)); step > 0; step /= 2) {
    if (place + step <= k && list[place + step - 1] < own) place += step;
  }
#pragma unroll 4
  for (int at = 0; at < __popc(all); ++at) place += batch[at] < own ? 1 : 0;
  if (!joins) place = k + 32;
  // From the end, since entries only move that way.
  for (int first = (k - 1) & ~31;; first -= 32) {
    const unsigned taken = warp_or((place & ~31) == first ? 1U << place % 32 : 0);
    const int earlier = __popc(__ballot_sync(kWholeWarp, place < first));
    const int at = min(first + warp_lane(), k - 1);
    const Candidate entry = list[max(0, at - earlier - lanes_before(taken))];
    __syncwarp();
    if (first + warp_lane() < k && (taken >> warp_lane() & 1) == 0) list[at] = entry;
    if (earlier == 0) break;
  }
  __syncwarp();
  if (place < k) list[place] = own;
  __syncwarp();
}

struct KeepJob {
  int k;
  bool is_first;
  bool is_last;
  /// If not 0, a key must be less than this, and an entry is a name with its key as the `index`.
  uint64_t within;
  Candidate* lists;
  int64_t* indices;
  void* distances;
  Dtype dtype;
  double padding;
};

template <class T>
struct KeepVisitor {
  const TreeSearch& job;
  const KeepJob& keep;
  TreeQuery<T>& query;
  Candidate* list;
  Candidate limit;

  __device__ __forceinline__ void tighten() {
    limit = list[keep.k - 1];
    query.limit_to(keep.within != 0 ? keep.within : limit.ordinal);
  }
  /// Once the limit has the query's least key, only names can rule nodes out.
  __device__ bool is_choosy() const { return keep.within != 0 || limit.ordinal <= query.least(); }
  __device__ __forceinline__ Candidate entry(uint64_t key, int64_t name) const {
    if (keep.within == 0) return {key, name};
    return key < keep.within ? Candidate{static_cast<uint64_t>(name), static_cast<int64_t>(key)}
                             : Candidate::last();
  }
  __device__ __forceinline__ bool wants(typename TreeQuery<T>::Node node) const {
    return entry(query.least_key(node), job.tree.names[node.index].least_name) < limit;
  }
  __device__ __forceinline__ void take(int64_t column, bool open,
                                       const typename TreeQuery<T>::Four* point) {
    const Candidate found = entry(query.measure(column, open, point), job.search.base.name(column));
    const bool joins = open && found < limit;
    const unsigned all = __ballot_sync(kWholeWarp, joins);
    if (all == 0) return;
    merge(list, keep.k, found, joins, all);
    tighten();
  }
};

template <class T>
__global__ void __launch_bounds__(kQueryThreads, sizeof(Stored<T>) == 4 ? 8 : 4)
    keep_kernel(const __grid_constant__ TreeSearch job, const __grid_constant__ KeepJob keep) {
  __shared__ Candidate shared_lists[kQueryWarps][kMostSharedNeighbors];
  for_each_tree_query<T>(job, [&](TreeQuery<T>& query) {
    const int64_t first = query.number() * keep.k;
    Candidate* list = keep.lists != nullptr ? keep.lists + first : shared_lists[threadIdx.x / 32];
    for (int at = warp_lane(); at < keep.k && keep.is_first; at += 32) list[at] = Candidate::last();
    __syncwarp();
    KeepVisitor<T> visitor{job, keep, query, list};
    visitor.tighten();
    query.walk(visitor);
    for (int at = warp_lane(); at < keep.k && keep.is_last; at += 32) {
      Candidate found = list[at];
      const bool is_real = found < Candidate::last();
      if (keep.within != 0)
        found = {static_cast<uint64_t>(found.index), static_cast<int64_t>(found.ordinal)};
      keep.indices[first + at] = is_real ? found.index : -1;
      store_distance(keep.distances, keep.dtype, first + at,
                     is_real ? found.distance({}) : keep.padding);
    }
    __syncwarp();
  });
}

struct ListJob {
  double limit;
  int64_t* cursors;
  int64_t* indices;
  void* distances;
  Dtype dtype;
  int64_t capacity;
};

/// Counts the rows within the limit, and writes their columns in no order.
template <class T>
struct ListVisitor {
  const ListJob& list;
  TreeQuery<T>& query;
  uint64_t limit;
  int64_t cursor;

  __device__ bool is_choosy() const { return limit < query.least(); }
  __device__ __forceinline__ bool wants(typename TreeQuery<T>::Node node) const {
    return query.least_key(node) <= limit;
  }
  __device__ __forceinline__ void take(int64_t column, bool open,
                                       const typename TreeQuery<T>::Four* point) {
    const bool is_within = query.measure(column, open, point) <= limit && open;
    const unsigned all = __ballot_sync(kWholeWarp, is_within);
    const int64_t at = cursor + lanes_before(all);
    if (is_within && at < list.capacity) list.indices[at] = column;
    cursor += __popc(all);
  }
};

template <class T>
__global__ void __launch_bounds__(kQueryThreads, sizeof(Stored<T>) == 4 ? 6 : 4)
    list_kernel(const __grid_constant__ TreeSearch job, const __grid_constant__ ListJob list) {
  for_each_tree_query<T>(job, [&](TreeQuery<T>& query) {
    const int64_t begin = list.cursors[query.number()];
    ListVisitor<T> visitor{list, query, scalar::ordinal_of(list.limit), begin};
    query.limit_to(visitor.limit);
    query.walk(visitor);
    __syncwarp();
    if (warp_lane() == 0) list.cursors[query.number()] = visitor.cursor;
    const int64_t end = min(visitor.cursor, list.capacity);
    sort_runs(LaneTeam(32), list.indices + begin, end - begin, int64_t{1} << 62);
    for (int64_t at = begin + warp_lane(); at - warp_lane() < end; at += 32) {
      const int64_t column = list.indices[min(at, end - 1)];
      const uint64_t key = query.measure(column, at < end);
      if (at >= end) continue;
      list.indices[at] = job.search.base.name(column);
      store_distance(list.distances, list.dtype, at, scalar::key_of(key));
    }
  });
}

template <class T>
struct RuleVisitor {
  const TreeSearch& job;
  const PairRule& rule;
  TreeQuery<T>& query;
  int64_t own;
  /// Negative if the rule has none.
  int64_t side;
  uint64_t reach;

  /// One lane reads for all, since another warp may be changing the state.
  __device__ __forceinline__ void tighten() {
    reach = __shfl_sync(kWholeWarp, rule.reach(own), 0);
    query.limit_to(reach);
  }
  __device__ bool is_choosy() const { return side >= 0 || reach < query.least(); }
  __device__ __forceinline__ bool wants(typename TreeQuery<T>::Node node) const {
    if (side >= 0 && job.tree.sides[node.index] == side) return false;
    const uint64_t key = query.least_key(node);
    if (key > reach || !node.is_point) return key <= reach;
    const NodeNames names = job.tree.names[node.index];
    const rule::EqualRows rows{names.least_name, job.search.base.name(names.last_column), node.rows,
                               key};
    const bool settles = warp_lane() == 0 && rule.with([&](const auto& chosen) {
      return rule::settles(chosen, own, rows);
    });
    return !__any_sync(kWholeWarp, settles);
  }
  __device__ __forceinline__ void take(int64_t column, bool open,
                                       const typename TreeQuery<T>::Four* point) {
    const int64_t other = job.search.base.name(column);
    open = open && rule.limit(own, other) != scalar::kNoKey;
    if (!__any_sync(kWholeWarp, open)) return;
    const uint64_t key = query.measure(column, open, point);
    if (open) rule.offer(own, other, key);
    __syncwarp();
    if (side >= 0) tighten();
  }
};

template <class T>
__global__ void __launch_bounds__(kQueryThreads, sizeof(Stored<T>) == 4 ? 6 : 4)
    apply_kernel(const __grid_constant__ TreeSearch job, const __grid_constant__ PairRule rule) {
  for_each_tree_query<T>(job, [&](TreeQuery<T>& query) {
    const auto* bridge = std::get_if<rule::Bridge>(&rule.chosen);
    RuleVisitor<T> visitor{job, rule, query, query.name(),
                           bridge != nullptr ? bridge->side(query.name()) : -1};
    visitor.tighten();
    query.walk(visitor);
  });
}

/// Runs grow only once there are blocks enough for many waves.
Launcher::Grid grid_for(const Launcher& launch, const TreeSearch& job) {
  const int64_t least = ceil_div(job.tree.batch * job.search.queries.count, kQueryWarps);
  const int64_t each = std::clamp<int64_t>(least / (64 * launch.gpu().multiprocessors), 1, 16);
  return {ceil_div(least, each), kQueryThreads};
}

}  // namespace

void keep_in_tree(const Launcher& launch, const TreeSearch& job, const PairTile& tile,
                  const epilogue::Keep& keep, Candidate* lists) {
  // The ordinal of a radius, which is never negative.
  const uint64_t within =
      keep.within ? std::bit_cast<uint64_t>(*keep.within) | uint64_t{1} << 63 : 0;
  visit_exact_path(job.search, [&]<class T>(T) {
    launch(keep_kernel<T>, grid_for(launch, job), job,
           {static_cast<int>(keep.k), tile.is_first, tile.is_last, within, lists,
            address_of<int64_t>(keep.indices), keep.distances.raw_data(), keep.distances.dtype(),
            keep.padding(1)});
  });
}

void list_in_tree(const Launcher& launch, const TreeSearch& job, const epilogue::List& list) {
  visit_exact_path(job.search, [&]<class T>(T) {
    launch(list_kernel<T>, grid_for(launch, job), job,
           {list.limit, address_of<int64_t>(list.cursors), address_of<int64_t>(list.indices),
            list.distances.raw_data(), list.distances.dtype(),
            list.indices.defined() ? list.indices.numel() : 0});
  });
}

void apply_in_tree(const Launcher& launch, const TreeSearch& job, const PairRule& rule) {
  visit_exact_path(job.search,
                   [&]<class T>(T) { launch(apply_kernel<T>, grid_for(launch, job), job, rule); });
}

}  // namespace gunwale::detail::cuda
