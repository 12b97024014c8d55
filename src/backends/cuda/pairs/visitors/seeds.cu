// Picks the pairs that give a search its first limit. Any k rows would give a valid one; the best
// of each of the k best words give one that is nearly as tight as all of those words' rows.
#include "backends/cuda/pairs/launches.hpp"
#include "backends/cuda/pairs/visitors/proposed.cuh"

namespace gunwale::detail::cuda {
namespace {

/// A panel's four words.
using Words = Packed<std::uint32_t, 4>;

/// Floats as integers in the same order, all above 0. The place in the low bits stays as it is.
__device__ std::uint32_t rank_of(std::uint32_t score) {
  return score ^ (score >> 31 != 0 ? ~31U : 1U << 31);
}

/// Replaces each score by its rank, or by 0 if its pair cannot be a neighbour. Returns the least
/// and the greatest rank.
template <class Team>
__device__ uint2 rank_scores(const Team team, const SearchView& search, int64_t query,
                             Words* panels) {
  uint2 range{~0U, 0};
  for (int visit = team.lane(); visit < search.proposals.visits; visit += team.size()) {
    const int64_t first = search.proposals.panel(visit) * kPanel;
    Words words = panels[visit];
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const int64_t column = first + 32 * i + words.at[i] % 32;
      const bool counts =
          isfinite(__uint_as_float(words.at[i])) && column < search.base.count &&
          !search.skipped.contains(search.queries.first + query, search.base.first + column);
      words.at[i] = counts ? rank_of(words.at[i]) : 0;
      if (counts) range = {min(range.x, words.at[i]), max(range.y, words.at[i])};
    }
    panels[visit] = words;
  }
  return {team.reduce(range.x, [](unsigned a, unsigned b) { return min(a, b); }),
          team.reduce(range.y, [](unsigned a, unsigned b) { return max(a, b); })};
}

/// A rank that k words reach, and few more unless they tie. Each pass quarters the range.
template <class Team>
__device__ std::uint32_t cutting_rank(const Team team, const Words* panels, int visits, uint2 range,
                                      int64_t k) {
  std::uint32_t low = range.x;
  std::uint32_t high = range.y + 1;
  for (bool close = false; !close && low < high && high - low > 1;) {
    const std::uint32_t step = max((high - low) / 4, 1U);
    int counts[3] = {};
#pragma unroll 4
    for (int visit = team.lane(); visit < visits; visit += team.size()) {
      const Words words = panels[visit];
#pragma unroll
      for (int at = 0; at < 12; ++at)
        counts[at / 4] += words.at[at % 4] >= low + (at / 4 + 1) * step;
    }
#pragma unroll
    for (const int own : counts) {
      const int count = team.reduce(own, [](int a, int b) { return a + b; });
      if (count < k) {
        high = low + step;
        break;
      }
      low += step;
      close = count <= k + k / 16;
    }
  }
  return low;
}

template <Crew kCrew>
__global__ void __launch_bounds__(kCrew == Crew::warp ? kQueryThreads : kMostCrewThreads)
    seeds_kernel(const __grid_constant__ SearchView search, int64_t k) {
  const int visits = search.proposals.visits;
  const auto team = team_of<kCrew>();
  for_each_query<kCrew>(search.queries.count, [&](int64_t query) {
    // A lane reads only the words that it wrote.
    Words* panels = reinterpret_cast<Words*>(search.proposals.bits) + query * visits;
    const std::uint32_t least =
        cutting_rank(team, panels, visits, rank_scores(team, search, query, panels), k);
    for (int visit = team.lane(); visit < visits; visit += team.size()) {
      Words words = panels[visit];
#pragma unroll
      for (std::uint32_t& word : words.at) word = word >= least ? 1U << word % 32 : 0;
      panels[visit] = words;
    }
  });
}

}  // namespace

void propose_seeds(const Launcher& launch, const SearchView& search, int64_t k) {
  const int64_t queries = search.queries.count;
  const int threads = std::min<int64_t>(crew_threads(launch, queries),
                                        std::bit_floor<uint64_t>(search.proposals.visits));
  if (threads >= kQueryThreads)
    return launch(seeds_kernel<Crew::block>, {queries, threads}, search, k);
  launch(seeds_kernel<Crew::warp>, {ceil_div(queries, kQueryWarps), kQueryThreads}, search, k);
}

}  // namespace gunwale::detail::cuda
