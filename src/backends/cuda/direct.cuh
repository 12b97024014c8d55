// What the direct tile is used for: distances, repairs of the split form, and proposals.
#pragma once

#include "backends/cuda/direct_tile.cuh"
#include "backends/cuda/elements.cuh"
#include "backends/cuda/launches.hpp"

namespace gunwale::detail::cuda {
namespace {

/// The arguments of every direct kernel. Distances and proposals share one, so that each formula's
/// loops are compiled once.
struct DirectJob {
  MetricView metric;
  RowsView x;
  RowsView y;
  OutputView out;
  /// Wanted if its bits are not null.
  Proposals proposals;
  const std::uint32_t* flags;
  int64_t tiles_down;
  int64_t tiles_across;

  [[nodiscard]] constexpr int64_t tiles() const { return x.batch * tiles_down * tiles_across; }
};

/// Bit 4 r + c is set if the thread's pair (r, c) is inside the result.
template <class Tile>
__device__ unsigned wanted_pairs(const DirectJob& job, int64_t row, int64_t column) {
  constexpr unsigned kAll = kWholeWarp >> (32 - 4 * Tile::kThreadRows);
  const int64_t last_row = row + Tile::kThreadRows - 1;
  if (last_row < job.x.count && column + 4 <= job.y.count &&
      column >= job.out.first_wanted(last_row)) {
    return kAll;
  }
  unsigned wanted = 0;
#pragma unroll 1
  for (int pair = 0; pair < 4 * Tile::kThreadRows; ++pair) {
    const int64_t i = row + pair / 4;
    const int64_t j = column + pair % 4;
    if (i < job.x.count && j < job.y.count && j >= job.out.first_wanted(i)) wanted |= 1U << pair;
  }
  return wanted;
}

template <class F, class T>
__device__ __noinline__ void store_pair(const DirectJob& job, int64_t element, int64_t row,
                                        int64_t column, T value) {
  double distance = value;
  if (isnan(value)) {
    const auto pair = row_pair<T>(job.metric, job.x, job.y, element * job.x.slots + row,
                                  element * job.y.slots + column);
    distance =
        scalar::exact_distance_by<F>(scalar::Solo{}, pair, job.metric.recipe, job.metric.exact);
  }
  store_distance(job.out.data, job.out.dtype,
                 job.out.row_offset(element, row) + column * job.out.column_stride, distance);
}

/// Neighbouring columns in any dtype and layout, where their bit in `wanted` is set.
template <class T>
__device__ __noinline__ void store_four(const OutputView& out, int64_t at, unsigned wanted, T first,
                                        T second, T third, T fourth) {
  const T values[] = {first, second, third, fourth};
#pragma unroll
  for (int c = 0; c < 4; ++c) {
    if ((wanted >> c & 1) != 0)
      store_distance(out.data, out.dtype, at + c * out.column_stride, values[c]);
  }
}

/// Stores a thread's `wanted` pairs, by the exact path where a value is NaN.
template <class Tile, class F, class T>
__device__ __forceinline__ void store_values(const DirectJob& job, int64_t element, int64_t row,
                                             int64_t column, unsigned wanted,
                                             const T (&values)[Tile::kThreadRows][4]) {
  const OutputView& out = job.out;
  const bool same_type = out.dtype == dtype_of<T>;
  unsigned untrusted = 0;
#pragma unroll
  for (int r = 0; r < Tile::kThreadRows; ++r) {
    const unsigned four = wanted >> 4 * r & 15;
    const int64_t at = out.row_offset(element, row + r) + column * out.column_stride;
    T* to = static_cast<T*>(out.data) + at;
    if (four == 15 && same_type && out.column_stride == 1 &&
        reinterpret_cast<std::uintptr_t>(to) % 16 == 0) {
#pragma unroll
      for (int c = 0; c < 4; c += Pack<T>::kCount) {
        Pack<T> pack;
#pragma unroll
        for (int i = 0; i < Pack<T>::kCount; ++i) pack.values[i] = values[r][c + i];
        *reinterpret_cast<Pack<T>*>(to + c) = pack;
      }
    } else if (four != 0) {
      store_four(out, at, four, values[r][0], values[r][1], values[r][2], values[r][3]);
    }
#pragma unroll
    for (int c = 0; c < 4; ++c) untrusted |= isnan(values[r][c]) ? 1U << (4 * r + c) : 0;
  }
  for (untrusted &= wanted; untrusted != 0; untrusted &= untrusted - 1) {
    const int pair = __ffs(untrusted) - 1;
    store_pair<F>(job, element, row + pair / 4, column + pair % 4, static_cast<T>(kNaN));
  }
}

/// `across` counts the round's tiles, two to a panel.
template <class Tile, class F, class T>
__device__ __forceinline__ void store_proposals(const DirectJob& job, int64_t row, int64_t column,
                                                int64_t across,
                                                const T (&values)[Tile::kThreadRows][4]) {
  constexpr bool kProducts = std::is_same_v<F, scalar::Products>;
  const Proposals& proposals = job.proposals;
  const auto relative = static_cast<T>(job.metric.direct_margin);
  const auto length = [](const RowsView& rows, int64_t at) {
    return static_cast<const T*>(rows.lengths)[min(at, rows.count - 1)];
  };
  const unsigned inside = (1U << max(int64_t{0}, min(int64_t{4}, job.y.count - column))) - 1;
  const LaneTeam word_team(8);
#pragma unroll
  for (int r = 0; r < Tile::kThreadRows; ++r) {
    const int64_t query = min(row + r, job.x.count - 1);
    const T low = static_cast<const T*>(proposals.bounds)[2 * query];
    const T high = static_cast<const T*>(proposals.bounds)[2 * query + 1];
    unsigned near = 0;
    unsigned below = 0;
#pragma unroll
    for (int c = 0; c < 4; ++c) {
      const T key = kProducts ? -values[r][c] : values[r][c];
      const T margin =
          relative * (kProducts ? length(job.x, query) * length(job.y, column + c) : key);
      near |= key - margin > high ? 0 : 1U << c;
      below |= key + margin < low ? 1U << c : 0;
    }
    unsigned word = (near & ~below & inside) << 4 * word_team.lane();
    if (__any_sync(kWholeWarp, word != 0)) word = word_team.sum(word);
    const int closer = proposals.closer != nullptr ? word_team.sum(__popc(below & inside)) : 0;
    if (word_team.lane() > 0 || row + r >= job.x.count) continue;
    proposals.bits[(query * job.tiles_across + across) * 2 + threadIdx.x % 16 / 8] = word;
    if (closer > 0)
      atomicAdd(reinterpret_cast<unsigned long long*>(proposals.closer + query), closer);
  }
}

/// Quotient and remainder, by the much faster 32-bit division where that will do.
struct Division {
  __device__ Division(int64_t a, int64_t b)
      : quotient((a | b) >> 32 == 0 ? static_cast<unsigned>(a) / static_cast<unsigned>(b) : a / b),
        remainder(a - quotient * b) {}
  int64_t quotient;
  int64_t remainder;
};

template <class T, class F>
__global__ void __launch_bounds__(kDirectThreads, sizeof(T) * F::kSums == 16 ? 1 : 2)
    direct_kernel(const __grid_constant__ DirectJob job) {
  using Tile = DirectTile<T, F>;
  const Tile tile(job.metric, job.x, job.y);
  const bool proposes = job.proposals.bits != nullptr;
  for (int64_t index = blockIdx.x; index < job.tiles(); index += gridDim.x) {
    // Blocks that run together share their rows of x in a result, which is then written in long
    // runs, and their rows of y in a search, whose queries are usually the fewer.
    const Division inner(index, proposes ? job.tiles_down : job.tiles_across);
    const Division outer(inner.quotient, proposes ? job.tiles_across : job.tiles_down);
    const int64_t across = proposes ? outer.remainder : inner.remainder;
    const int64_t row = (proposes ? inner.remainder : outer.remainder) * Tile::kRows;
    const int64_t column =
        proposes ? job.proposals.panel(across / 2) * kPanel + across % 2 * kDirectColumns
                 : across * kDirectColumns;
    if (column + kDirectColumns <= job.out.first_wanted(row)) continue;
    T values[Tile::kThreadRows][4];
    tile.compute(outer.quotient, row, column, values);
    const int64_t my_row = row + Tile::thread_row();
    const int64_t my_column = column + Tile::thread_column();
    if (proposes) {
      store_proposals<Tile, F>(job, my_row, my_column, across, values);
    } else {
      store_values<Tile, F>(job, outer.quotient, my_row, my_column,
                            wanted_pairs<Tile>(job, my_row, my_column), values);
    }
  }
}

/// The flags of the 32 rows around `row`, shifted so that it is bit 0.
__device__ unsigned flags_at(const DirectJob& job, int64_t row, int64_t column) {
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
      broken |= isnan(suspect ? read(at) : 0.0F) ? 1U << (4 * r + c) : 0;
    });
  };
  if (stored.dtype == Dtype::float32) {
    find_broken([&](int64_t at) { return stored.as<float>()[at]; });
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

template <class T>
void launch_direct(const Launcher& launch, DirectJob job) {
  scalar::visit_formula<sizeof(T) == 8>(job.metric.recipe, [&]<class F>(F) {
    job.tiles_down = ceil_div(job.x.count, DirectTile<T, F>::kRows);
    launch(direct_kernel<T, F>, {job.tiles(), kDirectThreads}, job);
  });
}

}  // namespace

template <class T>
void Direct<T>::distances(const Launcher& launch, const MetricView& metric, const RowsView& x,
                          const RowsView& y, const OutputView& out) {
  launch_direct<T>(launch, {metric, x, y, out, {}, nullptr, 0, ceil_div(y.count, kDirectColumns)});
}

template <class T>
void Direct<T>::propose(const Launcher& launch, const SearchView& search) {
  launch_direct<T>(launch, {search.metric,
                            search.queries,
                            search.base,
                            {},
                            search.proposals,
                            nullptr,
                            0,
                            search.proposals.visits * (kPanel / kDirectColumns)});
}

template <class T>
void Direct<T>::repair(const Launcher& launch, const MetricView& metric, const RowsView& x,
                       const RowsView& y, const OutputView& out, const std::uint32_t* flags) {
  const DirectJob job{metric,
                      x,
                      y,
                      out,
                      {},
                      flags,
                      ceil_div(x.count, DirectTile<T, scalar::Squares>::kRows),
                      ceil_div(y.count, kDirectColumns)};
  // Only whitened rows are doubles here, and they have no weights.
  auto* kernel = repair_kernel<T, scalar::Squares>;
  if constexpr (sizeof(T) == 4) {
    if (metric.recipe.formula == Formula::products) kernel = repair_kernel<T, scalar::Products>;
    if (metric.row.weights != nullptr) kernel = repair_kernel<T, scalar::WeightedSquares>;
  }
  launch(kernel,
         {std::min<int64_t>(job.tiles(), 16 * launch.gpu().multiprocessors), kDirectThreads}, job);
}

}  // namespace gunwale::detail::cuda
