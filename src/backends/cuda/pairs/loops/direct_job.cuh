// What the direct kernels share: their arguments, and the way that they store distances.
#pragma once

#include "backends/cuda/pairs/loops/direct_tile.cuh"
#include "backends/cuda/runtime/elements.cuh"

namespace gunwale::detail::cuda {

/// The arguments of every direct kernel.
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

  static DirectJob screening(const SearchView& search) {
    const int64_t across = search.proposals.visits * (kPanel / kDirectColumns);
    return {search.metric, search.queries, search.base, {}, search.proposals, nullptr, 0, across};
  }

  [[nodiscard]] constexpr int64_t tiles() const { return x.batch * tiles_down * tiles_across; }
  /// The first column of a round's tile, of which a panel has two.
  [[nodiscard]] constexpr int64_t screened_column(int64_t across) const {
    return proposals.panel(across / 2) * kPanel + across % 2 * kDirectColumns;
  }

  /// Calls `visit` with the wanted epilogue. It is chosen here and not by a template argument, so
  /// that each formula's main loop is compiled once.
  template <class Store, class Screen, class Visit>
  __device__ __forceinline__ auto choose(Visit visit) const {
    return proposals.bits != nullptr ? visit(Screen{}) : visit(Store{});
  }
};

/// Where the exact key of a pair lies, from its fast distance. NaN if that cannot be trusted.
template <class T>
struct KeyRange {
  T low;
  T high;
};

template <class F, class T>
__device__ __forceinline__ KeyRange<T> key_range(const DirectJob& job, int64_t query,
                                                 int64_t column, T distance) {
  constexpr bool kProducts = std::is_same_v<F, scalar::Products>;
  const auto length = [](const RowsView& rows, int64_t at) {
    return static_cast<const T*>(rows.lengths)[min(at, rows.count - 1)];
  };
  const T key = kProducts ? -distance : distance;
  const T margin = static_cast<T>(job.metric.direct_margin) *
                   (kProducts ? length(job.x, query) * length(job.y, column) : key);
  return {key - margin, key + margin};
}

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
  const auto before = [&](int64_t end) {
    return (1U << max(int64_t{0}, min(int64_t{4}, end - column))) - 1;
  };
#pragma unroll 1
  for (int r = 0; r < Tile::kThreadRows && row + r < job.x.count; ++r) {
    wanted |= (before(job.y.count) & ~before(job.out.first_wanted(row + r))) << 4 * r;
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
      for (int c = 0; c < 4; c += Packed<T>::kCount) {
        Packed<T> pack;
#pragma unroll
        for (int i = 0; i < Packed<T>::kCount; ++i) pack.at[i] = values[r][c + i];
        *reinterpret_cast<Packed<T>*>(to + c) = pack;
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

}  // namespace gunwale::detail::cuda
