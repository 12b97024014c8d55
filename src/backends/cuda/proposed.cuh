// A warp takes one query through its proposals, and measures each on the exact path.
#pragma once

#include "backends/cuda/working_rows.cuh"

namespace gunwale::detail::cuda {

inline constexpr int kQueryThreads = 128;
inline constexpr int kQueryWarps = kQueryThreads / 32;
/// Lanes that measure one pair, reading 128 consecutive bytes at a time.
inline constexpr int kPairTeam = 8;

template <class Visit>
__device__ __forceinline__ void for_each_query(int64_t queries, Visit visit) {
  for (int64_t query = grid_thread() / 32; query < queries; query += grid_threads() / 32) {
    visit(query);
  }
}

/// The commonest formulas with wide loads; NaN if the sum cannot be trusted.
template <class F, class T>
__device__ __forceinline__ double sum_packs(const scalar::RowPair<T>& pair,
                                            const MetricView& metric) {
  const LaneTeam team(kPairTeam);
  const auto parameters = scalar::Parameters<double>::from(metric.exact, 1);
  const int packs = metric.pitch / Pack<T>::kCount;
  scalar::Sums<double> sums{};
  for (int first = team.lane(); first < packs; first += 4 * kPairTeam) {
    // All of a group's loads are issued before the first is used.
    Pack<T> b[4] = {};
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const int at = first + i * kPairTeam;
      if (at < packs) b[i] = reinterpret_cast<const Pack<T>*>(pair.b)[at];
    }
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const int at = first + i * kPairTeam;
      if (at >= packs) break;
      const Pack<T> a = reinterpret_cast<const Pack<T>*>(pair.a)[at];
#pragma unroll
      for (int k = 0; k < Pack<T>::kCount; ++k) {
        F::add(sums, static_cast<double>(a.values[k]), static_cast<double>(b[i].values[k]), 1.0,
               parameters);
      }
    }
  }
  sums.first = team.sum(sums.first);
  return scalar::is_trusted<F>(sums, pair.exact_floors(), parameters) ? F::finish(sums, parameters)
                                                                      : kNaN;
}

/// Out of line, since it holds every formula.
template <class T>
__device__ __noinline__ double any_formula(scalar::RowPair<T> pair, const MetricView& metric) {
  return scalar::exact_distance(LaneTeam(kPairTeam), pair, metric.recipe, metric.exact);
}

/// By a team of kPairTeam lanes.
template <class T>
__device__ __forceinline__ scalar::Candidate measure(const SearchView& search, int64_t query,
                                                     int64_t column) {
  const MetricView& metric = search.metric;
  const auto pair = row_pair<T>(metric, search.queries, search.base, query, column);
  double distance = kNaN;
  if (metric.recipe.formula == Formula::squares)
    distance = sum_packs<scalar::Squares>(pair, metric);
  if (metric.recipe.formula == Formula::products)
    distance = sum_packs<scalar::Products>(pair, metric);
  if (isnan(distance)) distance = any_formula(pair, metric);
  return {scalar::ordinal_of(distance * metric.recipe.sign()), search.base.first + column};
}

/// Each of the first `count` lanes names a column, or -1 for none, and gets its candidate back.
template <class T>
__device__ __forceinline__ scalar::Candidate measure_each(const SearchView& search, int64_t query,
                                                          int64_t column, int count) {
  constexpr int kTeams = 32 / kPairTeam;
  const int lane = warp_lane();
  uint64_t ordinal = 0;
  for (int first = 0; first < count; first += kTeams) {
    const int64_t ours = __shfl_sync(kWholeWarp, column, first + lane / kPairTeam);
    const uint64_t found = ours >= 0 ? measure<T>(search, query, ours).ordinal : 0;
    const uint64_t mine = __shfl_sync(kWholeWarp, found, lane % kTeams * kPairTeam);
    if (lane / kTeams == first / kTeams) ordinal = mine;
  }
  return column >= 0 ? scalar::Candidate{ordinal, search.base.first + column}
                     : scalar::Candidate::last();
}

/// Calls `take(candidate)` on the whole warp for 32 proposals at a time, in the order of their
/// bits. Lanes with none get Candidate::last(), and so do skipped pairs if `skip` is set.
template <class T, class Take>
__device__ __forceinline__ void for_each_proposed(const SearchView& search, int64_t query,
                                                  bool skip, Take take) {
  // Room for a word from every lane, on top of what is left of the last ones.
  __shared__ std::uint32_t queues[kQueryWarps][33 * 32];
  std::uint32_t* queue = queues[threadIdx.x / 32];
  const Proposals& proposals = search.proposals;
  const int lane = warp_lane();
  const int words = proposals.visits * (kPanel / 32);
  const std::uint32_t* bits = proposals.bits + query * words;
  const auto word_at = [&](int first) {
    return first + lane < words ? __ldcs(bits + first + lane) : 0;
  };

  std::uint32_t ahead[4] = {word_at(0), word_at(32), word_at(64), word_at(96)};
  int queued = 0;
  for (int first = 0; first < words; first += 32) {
    std::uint32_t word = ahead[0];
    ahead[0] = ahead[1], ahead[1] = ahead[2], ahead[2] = ahead[3], ahead[3] = word_at(first + 128);
    if (__any_sync(kWholeWarp, word != 0)) {
      int end = __popc(word);
      for (int gap = 1; gap < 32; gap *= 2) {
        const int before = __shfl_up_sync(kWholeWarp, end, gap);
        if (lane >= gap) end += before;
      }
      for (int at = queued + end - __popc(word); word != 0; word &= word - 1) {
        queue[at++] = (first + lane) * 32 + __ffs(word) - 1;
      }
      queued += __shfl_sync(kWholeWarp, end, 31);
      __syncwarp();
    }
    const int ready = first + 32 >= words ? queued : queued / 32 * 32;
    if (ready == 0) continue;
    for (int at = 0; at < ready; at += 32) {
      int64_t column = -1;
      if (at + lane < ready) {
        column = proposals.panel(queue[at + lane] / kPanel) * kPanel + queue[at + lane] % kPanel;
        const bool skipped = skip && search.skipped.contains(search.queries.first + query,
                                                             search.base.first + column);
        if (column >= search.base.count || skipped) column = -1;
      }
      take(measure_each<T>(search, query, column, min(32, ready - at)));
    }
    queued -= ready;
    const std::uint32_t left = lane < queued ? queue[ready + lane] : 0;
    __syncwarp();
    queue[lane] = left;
    __syncwarp();
  }
}

/// The lanes before this one whose bit is set.
__device__ __forceinline__ int lanes_before(unsigned ballot) {
  return __popc(ballot & ((1U << warp_lane()) - 1));
}

}  // namespace gunwale::detail::cuda
