// Pairs against a limit: the bounds that proposals are made under, lists and counts.
#include "backends/cuda/pairs/launches.hpp"
#include "backends/cuda/pairs/visitors/proposed.cuh"
#include "backends/cuda/runtime/elements.cuh"

namespace gunwale::detail::cuda {
namespace {

using scalar::Candidate;

template <class T>
__global__ void bounds_kernel(const __grid_constant__ SearchView search, Form form,
                              const Candidate* limits, double fixed_key) {
  for (int64_t query = grid_thread(); query < search.queries.count; query += grid_threads()) {
    write_bounds<T>(search, form, query,
                    limits != nullptr ? scalar::key_of(limits[query].ordinal) : fixed_key);
  }
}

struct PairList {
  int64_t* indices;
  void* distances;
  Dtype dtype;
  int64_t capacity;
};

template <class T>
__global__ void __launch_bounds__(kQueryThreads, 6)
    list_kernel(const __grid_constant__ SearchView search, double key, int64_t* cursors,
                PairList list) {
  const uint64_t limit = scalar::ordinal_of(key);
  for_each_query(search.queries.count, [&](int64_t query) {
    int64_t cursor = cursors[query];
    for_each_proposed<T>(search, query, true, [&](Candidate found) {
      const unsigned within = __ballot_sync(kWholeWarp, found.ordinal <= limit);
      const int64_t at = cursor + lanes_before(within);
      cursor += __popc(within);
      if (found.ordinal > limit || at >= list.capacity) return;
      list.indices[at] = found.index;
      store_distance(list.distances, list.dtype, at, found.distance(search.metric.recipe));
    });
    __syncwarp();
    if (warp_lane() == 0) cursors[query] = cursor;
  });
}

template <class T>
__global__ void __launch_bounds__(kQueryThreads)
    measure_kernel(const __grid_constant__ SearchView search, const int64_t* targets,
                   Candidate* limits) {
  for (int64_t query = grid_thread() / kPairTeam; query < search.queries.count;
       query += grid_threads() / kPairTeam) {
    const int64_t column = targets[query] - search.base.first;
    if (column < 0 || column >= search.base.count) continue;
    const Candidate target = measure<T>(search, query, column);
    if (threadIdx.x % kPairTeam == 0) limits[query] = target;
  }
}

template <class T>
__global__ void __launch_bounds__(kQueryThreads, 6)
    count_kernel(const __grid_constant__ SearchView search, const Candidate* limits, int64_t* ties,
                 bool take_off_skipped) {
  for_each_query(search.queries.count, [&](int64_t query) {
    const Candidate target = limits[query];
    int64_t closer = 0;
    int64_t tied = 0;
    const auto tally = [&](Candidate found, int amount) {
      closer += found.ordinal < target.ordinal ? amount : 0;
      tied += found.ordinal == target.ordinal && found.index != target.index ? amount : 0;
    };
    for_each_proposed<T>(search, query, false, [&](Candidate found) { tally(found, 1); });

    // Proposing counts rows without naming them, so the skipped ones are taken off again. The place
    // before the query's list stands for the query itself.
    const scalar::SkipList& skipped = search.skipped;
    const int64_t self = search.queries.first + query;
    const int64_t begin = skipped.begin(self);
    const int64_t end = skipped.end(self);
    for (int64_t first = begin - (skipped.self != SelfRule::none ? 1 : 0);
         take_off_skipped && first < end; first += 32) {
      const int64_t at = first + warp_lane();
      int64_t column =
          at >= end ? -1 : (at < begin ? self : skipped.indices[at]) - search.base.first;
      if (column < 0 || column >= search.base.count) column = -1;
      tally(measure_each<T>(search, query, column, min(int64_t{32}, end - first)), -1);
    }

    const LaneTeam warp(32);
    closer = warp.sum(closer);
    tied = warp.sum(tied);
    if (warp_lane() > 0) return;
    search.proposals.closer[query] += closer;
    ties[query] += tied;
  });
}

Launcher::Grid warp_per_query(const SearchView& search) {
  return {ceil_div(search.queries.count, kQueryWarps), kQueryThreads};
}

}  // namespace

void set_bounds(const Launcher& launch, const SearchView& search, Form form,
                const Candidate* limits, double key) {
  launch(search.metric.wide && form == Form::direct ? bounds_kernel<double> : bounds_kernel<float>,
         {ceil_div(search.queries.count, 256), 256}, search, form, limits, key);
}

void list_proposed(const Launcher& launch, const SearchView& search, double key, int64_t* cursors,
                   const Tensor& indices, const Tensor& distances) {
  visit_exact_path(search, [&]<class T>(T) {
    launch(
        list_kernel<T>, warp_per_query(search), search, key, cursors,
        {address_of<int64_t>(indices), distances.raw_data(), distances.dtype(), indices.numel()});
  });
}

void measure_limits(const Launcher& launch, const SearchView& search, const int64_t* targets,
                    Candidate* limits) {
  visit_exact_path(search, [&]<class T>(T) {
    launch(measure_kernel<T>,
           {ceil_div(search.queries.count * kPairTeam, kQueryThreads), kQueryThreads}, search,
           targets, limits);
  });
}

void count_proposed(const Launcher& launch, const SearchView& search, const Candidate* limits,
                    int64_t* ties, bool take_off_skipped) {
  visit_exact_path(search, [&]<class T>(T) {
    launch(count_kernel<T>, warp_per_query(search), search, limits, ties, take_off_skipped);
  });
}

}  // namespace gunwale::detail::cuda
