// A warp takes one query through its proposals, and measures each on the exact path. Where there
// are too few queries to fill the GPU, the rest of a block can help it measure.
#pragma once

#include <bit>

#include "backends/cuda/pairs/launches.hpp"
#include "backends/cuda/pairs/rows/working_rows.cuh"

namespace gunwale::detail::cuda {

inline constexpr int kQueryThreads = 128;
inline constexpr int kQueryWarps = kQueryThreads / 32;
/// Lanes that measure one pair, reading 128 consecutive bytes at a time.
inline constexpr int kPairTeam = 8;

/// Who works on a query.
enum class Crew : std::uint8_t { warp, block };
inline constexpr int kMostCrewThreads = 512;

/// For a block that takes one query, which is worth it from kQueryThreads on. A multiprocessor has
/// registers for kMostCrewThreads, and all crews should run at once.
inline int crew_threads(const Launcher& launch, int64_t queries) {
  return std::bit_floor<unsigned>(kMostCrewThreads /
                                  ceil_div(queries, launch.gpu().multiprocessors));
}

template <Crew kCrew>
__device__ __forceinline__ auto team_of() {
  if constexpr (kCrew == Crew::warp) {
    return LaneTeam(32);
  } else {
    return BlockTeam();
  }
}

template <Crew kCrew = Crew::warp, class Visit>
__device__ __forceinline__ void for_each_query(int64_t queries, Visit visit) {
  const int64_t first = kCrew == Crew::warp ? grid_thread() / 32 : blockIdx.x;
  const int64_t step = kCrew == Crew::warp ? grid_threads() / 32 : gridDim.x;
  for (int64_t query = first; query < queries; query += step) visit(query);
}

/// The kernels' T is the type of the working rows, or this for floats under one of the commonest
/// metrics. Their float64 sums cannot overflow or underflow, so these kernels call no general code,
/// whose registers would make them spill.
struct PlainFloat {};

template <class T>
using Stored = std::conditional_t<std::is_same_v<T, PlainFloat>, float, T>;

/// Calls `visit` with a value of the search's T.
template <class Visit>
void visit_exact_path(const SearchView& search, Visit visit) {
  const MetricView& metric = search.metric;
  const MetricRecipe& recipe = metric.recipe;
  if (metric.wide) return visit(double{});
  const bool is_plain =
      search.base.normalisers != nullptr
          ? recipe.change == RowChange::unit_length && metric.row.factors == nullptr
          : recipe.formula == Formula::squares || recipe.formula == Formula::products;
  return is_plain ? visit(PlainFloat{}) : visit(float{});
}

/// Sets a query's two numbers of Proposals::bounds from its limit.
template <class T>
__device__ void write_bounds(const SearchView& search, Form form, int64_t query, double key) {
  const MetricView& metric = search.metric;
  T* bounds = static_cast<T*>(search.proposals.bounds) + 2 * query;
  const double margin =
      search.base.normalisers != nullptr ? rounded_rows_margin(metric.recipe, key) : 0;
  if (!packs_rows(form)) {
    bounds[0] = search.proposals.closer != nullptr ? scalar::at_most<T>(key - margin) : -kInfinity;
    bounds[1] = scalar::at_least<T>(key + margin);
    return;
  }
  const double scale = metric.fit->scale;
  bounds[1] = -scalar::at_least<T>(
      metric.recipe.formula == Formula::products
          ? key * static_cast<const double*>(search.queries.marks)[query] * scale
          : scalar::scaled_square(key + margin, scale, metric.recipe) / 2);
}

struct Widened {
  __device__ double operator()(double value) const { return value; }
};

/// The commonest formulas with wide loads; NaN if a sum of doubles cannot be trusted.
template <class F, class T, class Read = Widened>
__device__ __forceinline__ double sum_packs(const scalar::RowPair<T>& pair,
                                            const MetricView& metric, Read of_a = {},
                                            Read of_b = {}) {
  const LaneTeam team(kPairTeam);
  const auto parameters = scalar::Parameters<double>::from(metric.exact, 1);
  const int packs = metric.pitch / Packed<T>::kCount;
  scalar::Sums<double> sums{};
  for (int first = team.lane(); first < packs; first += 4 * kPairTeam) {
    // All of a group's loads are issued before the first is used.
    Packed<T> b[4] = {};
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const int at = first + i * kPairTeam;
      if (at < packs) b[i] = reinterpret_cast<const Packed<T>*>(pair.b)[at];
    }
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const int at = first + i * kPairTeam;
      if (at >= packs) break;
      const Packed<T> a = reinterpret_cast<const Packed<T>*>(pair.a)[at];
#pragma unroll
      for (int k = 0; k < Packed<T>::kCount; ++k) {
        F::add(sums, of_a(a.at[k]), of_b(b[i].at[k]), 1.0, parameters);
      }
    }
  }
  sums.first = team.sum(sums.first);
  const bool is_trusted = sizeof(T) == 4 || scalar::is_trusted<F>(sums, pair.floors, parameters);
  return is_trusted ? F::finish(sums, parameters) : kNaN;
}

/// Out of line, since it holds every formula.
template <class T>
__device__ __noinline__ double any_formula(scalar::RowPair<T> pair, const MetricView& metric) {
  return scalar::exact_distance(LaneTeam(kPairTeam), pair, metric.recipe, metric.exact);
}

struct NormalisedRow {
  const float* given;
  const scalar::Normaliser& normaliser;
  const scalar::RowConstants& constants;

  __device__ __noinline__ double operator[](int64_t k) const {
    return normaliser(given[k], k, constants.factor(k));
  }
};

/// Normalises both rows again, in float64.
inline __device__ __noinline__ double measure_given(const SearchView& search, int64_t query,
                                                    int64_t column, double floors) {
  const MetricView& metric = search.metric;
  const auto row_of = [&](const RowsView& rows, int64_t at) {
    return NormalisedRow{rows.given + at * metric.pitch, rows.normalisers[at], metric.row};
  };
  const scalar::RowPair<float, NormalisedRow> pair{row_of(search.queries, query),
                                                   row_of(search.base, column), nullptr,
                                                   metric.row.width, floors};
  const LaneTeam team(kPairTeam);
  return metric.recipe.is_angular()
             ? scalar::exact_distance_by<scalar::Squares>(team, pair, metric.recipe, metric.exact)
             : scalar::exact_distance_by<scalar::JensenShannon>(team, pair, metric.recipe,
                                                                metric.exact);
}

/// By a team of kPairTeam lanes.
template <class T>
__device__ __forceinline__ scalar::Candidate measure(const SearchView& search, int64_t query,
                                                     int64_t column) {
  const MetricView& metric = search.metric;
  const auto pair = row_pair<Stored<T>>(metric, search.queries, search.base, query, column);
  const bool is_normalised = search.base.normalisers != nullptr;
  double distance = kNaN;
  if constexpr (std::is_same_v<T, float>) {
    distance = is_normalised ? measure_given(search, query, column, pair.floors)
                             : any_formula(pair, metric);
  } else if (std::is_same_v<T, PlainFloat> && is_normalised) {
    const auto reader = [](const RowsView& rows, int64_t at) {
      return [to = rows.normalisers[at]](float value) { return to.plain(value); };
    };
    distance = sum_packs<scalar::Squares, float>(
        {search.queries.given + query * metric.pitch, search.base.given + column * metric.pitch},
        metric, reader(search.queries, query), reader(search.base, column));
  } else {
    const Formula formula = metric.recipe.formula;
    if (formula == Formula::squares) distance = sum_packs<scalar::Squares>(pair, metric);
    if (formula == Formula::products) distance = sum_packs<scalar::Products>(pair, metric);
    if constexpr (std::is_same_v<T, double>) {
      if (isnan(distance)) distance = any_formula(pair, metric);
    }
  }
  return {scalar::ordinal_of(distance * metric.recipe.sign()), search.base.name(column)};
}

/// Each of the first `count` lanes names a column, or -1 for none, and gets its candidate back.
template <class T>
__device__ __forceinline__ scalar::Candidate measure_each(const SearchView& search, int64_t query,
                                                          int64_t column, int count) {
  constexpr int kTeams = 32 / kPairTeam;
  const int lane = warp_lane();
  if (column >= 0) {
    // The pairs are measured a few at a time, but their rows can all be on the way.
    const void* rows = search.base.normalisers != nullptr ? search.base.given : search.base.working;
    const auto* row = static_cast<const Stored<T>*>(rows) + column * search.metric.pitch;
    const int length = min(search.metric.pitch, int64_t{1024 / sizeof(*row)});
    for (int k = 0; k < length; k += 64 / sizeof(*row)) prefetch(row + k);
    if constexpr (std::is_floating_point_v<T>)
      prefetch(static_cast<const T*>(search.base.floors) + column);
  }
  uint64_t ordinal = 0;
  for (int first = 0; first < count; first += kTeams) {
    const int64_t ours = __shfl_sync(kWholeWarp, column, first + lane / kPairTeam);
    const uint64_t found = ours >= 0 ? measure<T>(search, query, ours).ordinal : 0;
    const uint64_t mine = __shfl_sync(kWholeWarp, found, lane % kTeams * kPairTeam);
    if (lane / kTeams == first / kTeams) ordinal = mine;
  }
  return column >= 0 ? scalar::Candidate{ordinal, search.base.name(column)}
                     : scalar::Candidate::last();
}

/// Proposals that wait to be measured.
inline constexpr int kQueue = 512;

/// Measures `count` proposals for for_each_proposed. `column_of(i)` names one, or gives -1.
template <class T, Crew kCrew, class ColumnOf, class Take>
__device__ __forceinline__ void measure_queued(const SearchView& search, int64_t query, int count,
                                               ColumnOf column_of, Take take) {
  const int lane = warp_lane();
  const auto measure_from = [&](int first, int end) {
    const int64_t column = first + lane < end ? column_of(first + lane) : -1;
    return measure_each<T>(search, query, column, min(32, end - first));
  };
  if constexpr (kCrew == Crew::warp) {
    for (int first = 0; first < count; first += 32) take(measure_from(first, count));
  } else {
    __shared__ scalar::Candidate measured[kQueue];
    const int warp = threadIdx.x / 32;
    const int share = ceil_div(count, blockDim.x / kPairTeam) * (32 / kPairTeam);
    const int end = min(count, (warp + 1) * share);
    for (int first = warp * share; first < end; first += 32) {
      const scalar::Candidate found = measure_from(first, end);
      if (first + lane < end) measured[first + lane] = found;
    }
    __syncthreads();
    for (int first = 0; first < count && warp == 0; first += 32) {
      take(first + lane < count ? measured[first + lane] : scalar::Candidate::last());
    }
    __syncthreads();
  }
}

struct EveryColumn {
  __device__ bool operator()(int64_t /*column*/) const { return true; }
};

/// Calls `take(candidate)` on the crew's first warp for 32 proposals at a time, in the order of
/// their bits. Lanes with none get Candidate::last(), and so do skipped pairs if `skip` is set,
/// and columns that `wants` refuses.
template <class T, Crew kCrew = Crew::warp, class Take, class Wants = EveryColumn>
__device__ __forceinline__ void for_each_proposed(const SearchView& search, int64_t query,
                                                  bool skip, Take take, Wants wants = {}) {
  // A block's warps all keep the same queue, and so reach its barriers together.
  __shared__ std::uint32_t queues[kCrew == Crew::warp ? kQueryWarps : kMostCrewThreads / 32]
                                 [kQueue];
  std::uint32_t* queue = queues[threadIdx.x / 32];
  const Proposals& proposals = search.proposals;
  const int lane = warp_lane();
  const int visits = proposals.visits;
  // A lane takes one panel's bits at a time.
  const auto* panels = reinterpret_cast<const ulonglong2*>(proposals.bits) + query * visits;
  const auto bits_at = [&](int first) {
    return first + lane < visits ? __ldcs(panels + first + lane) : ulonglong2{};
  };
  const auto column_of = [&](int at) -> int64_t {
    const int64_t column = proposals.panel(queue[at] / kPanel) * kPanel + queue[at] % kPanel;
    const bool skipped =
        skip && search.skipped.contains(search.queries.first + query, search.base.first + column);
    return column >= search.base.count || skipped || !wants(column) ? -1 : column;
  };

  ulonglong2 ahead[2] = {bits_at(0), bits_at(32)};
  int queued = 0;
  for (int first = 0; first < visits; first += 32) {
    ulonglong2 bits = ahead[0];
    ahead[0] = ahead[1], ahead[1] = bits_at(first + 64);
    const bool is_last = first + 32 >= visits;
    const int own = __popcll(bits.x) + __popcll(bits.y);
    if (!is_last && !__any_sync(kWholeWarp, own != 0)) continue;
    int end = own;
    for (int gap = 1; gap < 32; gap *= 2) {
      const int before = __shfl_up_sync(kWholeWarp, end, gap);
      if (lane >= gap) end += before;
    }
    int at = queued + end - own;
    queued += __shfl_sync(kWholeWarp, end, 31);
    // Proposals that are past the queue's end wait in `bits` for the next lap.
    for (bool more = true; more;) {
      for (; at < kQueue && (bits.x | bits.y) != 0; ++at) {
        const int bit = bits.x != 0 ? __ffsll(bits.x) - 1 : __ffsll(bits.y) + 63;
        queue[at] = (first + lane) * kPanel + bit;
        bits.x != 0 ? bits.x &= bits.x - 1 : bits.y &= bits.y - 1;
      }
      __syncwarp();
      more = queued > kQueue;
      const int whole = kCrew == Crew::warp ? queued / 32 * 32 : 0;
      const int ready = more ? kQueue : (is_last ? queued : whole);
      if (ready == 0) break;
      measure_queued<T, kCrew>(search, query, ready, column_of, take);
      at -= ready;
      queued -= ready;
      const std::uint32_t left = !more && lane < queued ? queue[ready + lane] : 0;
      __syncwarp();
      queue[lane] = left;
      __syncwarp();
    }
  }
}

/// The lanes before this one whose bit is set.
__device__ __forceinline__ int lanes_before(unsigned ballot) {
  return __popc(ballot & ((1U << warp_lane()) - 1));
}

}  // namespace gunwale::detail::cuda
