// The direct main loop with its epilogues, and the launches of all direct kernels.
#pragma once

#include "backends/cuda/pairs/launches.hpp"
#include "backends/cuda/pairs/loops/direct_narrow.cuh"
#include "backends/cuda/pairs/loops/direct_repair.cuh"

namespace gunwale::detail::cuda {
namespace {

/// Where a tile lies. `across` counts the tiles to its left, which in a screen are its round's.
struct DirectPlace {
  int64_t element;
  int64_t row;
  int64_t column;
  int64_t across;
};

// An epilogue places the tiles, and takes a thread's distances from (row, column) on while they are
// still in registers.

struct DirectStore {
  /// Blocks that run together share their rows of x, so that the result is written in long runs.
  __device__ static DirectPlace place(const DirectJob& job, int64_t index, int height) {
    const auto [outer, across] = Division(index, job.tiles_across);
    const auto [element, down] = Division(outer, job.tiles_down);
    return {element, down * height, across * kDirectColumns, across};
  }

  template <class Tile, class F, class T>
  __device__ __forceinline__ static void finish(const DirectJob& job, const DirectPlace& place,
                                                int64_t row, int64_t column,
                                                const T (&values)[Tile::kThreadRows][4]) {
    if (row >= job.x.count) return;
    store_values<Tile, F>(job, place.element, row, column, wanted_pairs<Tile>(job, row, column),
                          values);
  }
};

struct DirectScreen {
  /// Blocks that run together share their rows of y, since the queries are usually the fewer.
  __device__ static DirectPlace place(const DirectJob& job, int64_t index, int height) {
    const auto [across, down] = Division(index, job.tiles_down);
    return {0, down * height, job.screened_column(across), across};
  }

  template <class Tile, class F, class T>
  __device__ __forceinline__ static void finish(const DirectJob& job, const DirectPlace& place,
                                                int64_t row, int64_t column,
                                                const T (&values)[Tile::kThreadRows][4]) {
    const Proposals& proposals = job.proposals;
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
        const KeyRange<T> key = key_range<F>(job, query, column + c, values[r][c]);
        near |= key.low > high ? 0 : 1U << c;
        below |= key.high < low ? 1U << c : 0;
      }
      unsigned word = (near & ~below & inside) << 4 * word_team.lane();
      if (__any_sync(kWholeWarp, word != 0)) word = word_team.sum(word);
      const int closer = proposals.closer != nullptr ? word_team.sum(__popc(below & inside)) : 0;
      if (word_team.lane() > 0 || row + r >= job.x.count) continue;
      proposals.bits[(query * job.tiles_across + place.across) * 2 + threadIdx.x % 16 / 8] = word;
      if (closer > 0)
        atomicAdd(reinterpret_cast<unsigned long long*>(proposals.closer + query), closer);
    }
  }
};

template <class T, class F>
__global__ void __launch_bounds__(kDirectThreads, sizeof(T) * F::kSums >= 16 ? 1 : 2)
    direct_kernel(const __grid_constant__ DirectJob job) {
  using Tile = DirectTile<T, F>;
  const Tile tile(job.metric, job.x, job.y);
  for (int64_t index = blockIdx.x; index < job.tiles(); index += gridDim.x) {
    const DirectPlace place = job.choose<DirectStore, DirectScreen>(
        [&]<class E>(E) { return E::place(job, index, Tile::kRows); });
    if (place.column + kDirectColumns <= job.out.first_wanted(place.row)) continue;
    T values[Tile::kThreadRows][4];
    tile.compute(place.element, place.row, place.column, values);
    job.choose<DirectStore, DirectScreen>([&]<class E>(E) {
      E::template finish<Tile, F>(job, place, place.row + Tile::thread_row(),
                                  place.column + Tile::thread_column(), values);
    });
  }
}

template <class T>
void launch_direct(const Launcher& launch, DirectJob job) {
  scalar::visit_formula<sizeof(T) == 8>(job.metric.recipe, [&]<class F>(F) {
    if constexpr (sizeof(T) == 4 && F::kCost != Cost::heavy) {
      // Both kernels give the same bits, so the choice may depend on the tile.
      if (job.proposals.bits == nullptr && job.metric.pitch == 4 &&
          job.y.count >= NarrowTile::kColumns / 2) {
        job.tiles_across = ceil_div(job.y.count, NarrowTile::kColumns);
        const int height =
            NarrowTile::height(launch.gpu(), job.x.count, job.x.batch * job.tiles_across);
        job.tiles_down = ceil_div(job.x.count, height);
        return launch(narrow_kernel<F>, {job.tiles(), kDirectThreads}, job, height);
      }
    }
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
  launch_direct<T>(launch, DirectJob::screening(search));
}

template <class T>
void Direct<T>::repair(const Launcher& launch, const MetricView& metric, const RowsView& x,
                       const RowsView& y, const OutputView& out, const std::uint32_t* flags) {
  const int64_t down = ceil_div(x.count, DirectTile<T, scalar::Squares>::kRows);
  const DirectJob job{metric, x, y, out, {}, flags, down, ceil_div(y.count, kDirectColumns)};
  // Rows of doubles come here only with plain squares.
  auto* kernel = repair_kernel<T, scalar::Squares>;
  if constexpr (sizeof(T) == 4) {
    if (metric.recipe.formula == Formula::products) kernel = repair_kernel<T, scalar::Products>;
    if (metric.row.weights != nullptr) kernel = repair_kernel<T, scalar::WeightedSquares>;
  }
  launch(kernel,
         {std::min<int64_t>(job.tiles(), 16 * launch.gpu().multiprocessors), kDirectThreads}, job);
}

}  // namespace gunwale::detail::cuda
