// A block's tile of any formula on the ordinary cores. Rows pass through shared memory in slices,
// and each thread keeps a few rows by four columns of sums in registers.
#pragma once

#include <cuda_pipeline.h>

#include "backends/cuda/pairs/loops/pack_formula.cuh"

namespace gunwale::detail::cuda {

inline constexpr int kDirectThreads = 256;
inline constexpr int kDirectColumns = 64;

template <class T, class F>
class DirectTile {
 public:
  static constexpr int kThreadRows =
      F::kCost == Cost::heavy ? 2 : (sizeof(T) * F::kSums == 4 ? 8 : 4);
  static constexpr int kRows = 16 * kThreadRows;
  using Sums = scalar::SumsOf<F, T>;

  __device__ DirectTile(const MetricView& metric, const RowsView& x, const RowsView& y)
      : metric_(metric), x_(x), y_(y), formula_(metric) {}

  /// This thread's first row and column within the tile.
  __device__ static int thread_row() { return threadIdx.x / 16 * kThreadRows; }
  __device__ static int thread_column() { return threadIdx.x % 16 * 4; }

  /// The distances of the tile at (row, column), with NaN where they cannot be trusted. Values past
  /// the end mean nothing. The whole block must call it.
  __device__ __forceinline__ void compute(int64_t element, int64_t row, int64_t column,
                                          T (&values)[kThreadRows][4]) const {
    __shared__ Slice slices[2];
    Sums totals[kThreadRows][4] = {};
    const int packs = metric_.pitch / Packed<T>::kCount;
    const bool has_rows = row + thread_row() < x_.count;
    __syncthreads();
    fetch(slices[0], element, row, column, 0, packs);
    for (int block = 0; block < packs; block += kBlockPacks) {
      Sums sums[kThreadRows][4] = {};
      for (int first = block; first < min(packs, block + kBlockPacks); first += kSlicePacks) {
        const int turn = first / kSlicePacks % 2;
        __pipeline_wait_prior(0);
        __syncthreads();
        fetch(slices[turn ^ 1], element, row, column, first + kSlicePacks, packs);
        if (has_rows) add_slice(slices[turn], min(kSlicePacks, packs - first), sums);
      }
      for_each_pair([&](int r, int c) { totals[r][c] = merge_sums<F>(totals[r][c], sums[r][c]); });
    }
    T x_floors[kThreadRows];
    T y_floors[4];
    for_each_pair([&](int r, int c) {
      if (c == 0) x_floors[r] = floor_of(x_, element, row + thread_row() + r);
      if (r == 0) y_floors[c] = floor_of(y_, element, column + thread_column() + c);
      values[r][c] = formula_.finish(totals[r][c], x_floors[r] + y_floors[c]);
    });
  }

  /// One pair by one thread, in the same order and so to the same bits.
  __device__ T compute_pair(int64_t row, int64_t column) const {
    const auto pair = row_pair<T>(metric_, x_, y_, row, column);
    const int packs = metric_.pitch / Packed<T>::kCount;
    Sums total{};
    for (int block = 0; block < packs; block += kBlockPacks) {
      Sums sums{};
#pragma unroll 8
      for (int at = block; at < min(packs, block + kBlockPacks); ++at) {
        formula_.add_pack(sums, reinterpret_cast<const Packed<T>*>(pair.a)[at],
                          reinterpret_cast<const Packed<T>*>(pair.b)[at], formula_.weights_at(at));
      }
      total = merge_sums<F>(total, sums);
    }
    return formula_.finish(total, static_cast<T>(pair.floors));
  }

  template <class Visit>
  __device__ __forceinline__ static void for_each_pair(Visit visit) {
#pragma unroll
    for (int r = 0; r < kThreadRows; ++r) {
#pragma unroll
      for (int c = 0; c < 4; ++c) visit(r, c);
    }
  }

 private:
  static constexpr int kSlicePacks = 4;
  static constexpr int kBlockPacks = kSumBlock / Packed<T>::kCount;

  /// The spare pack in each row spreads neighbouring rows over the banks. Column c of the tile is
  /// row c % 4 * 16 + c / 4, so that neighbouring threads read neighbouring rows.
  struct Slice {
    Packed<T> x[kRows][kSlicePacks + 1];
    Packed<T> y[kDirectColumns][kSlicePacks + 1];
    Packed<T> weights[kSlicePacks];
  };

  __device__ static int64_t slot_of(const RowsView& rows, int64_t element, int64_t row) {
    return element * rows.slots + min(row, rows.count - 1);
  }

  __device__ static T floor_of(const RowsView& rows, int64_t element, int64_t row) {
    return static_cast<const T*>(rows.floors)[slot_of(rows, element, row)];
  }

  __device__ __forceinline__ void fetch(Slice& slice, int64_t element, int64_t row, int64_t column,
                                        int first, int packs) const {
    const int pack = threadIdx.x % kSlicePacks;
    const int line = threadIdx.x / kSlicePacks;
    if (first + pack >= packs) return;
    const auto copy = [&](Packed<T>& to, const RowsView& rows, int64_t at) {
      const auto* from = static_cast<const Packed<T>*>(rows.working);
      __pipeline_memcpy_async(&to, from + slot_of(rows, element, at) * packs + first + pack, 16);
    };
#pragma unroll
    for (int r = 0; r < kRows; r += kDirectColumns) {
      // A thread reads all of its rows if it has any.
      const bool is_read = r + line < kRows && row + r + line < x_.count + kThreadRows;
      if (is_read) copy(slice.x[r + line][pack], x_, row + r + line);
    }
    copy(slice.y[line % 4 * 16 + line / 4][pack], y_, column + line);
    __pipeline_commit();
    if (line < Packed<T>::kCount) {
      slice.weights[pack].at[line] = formula_.weight((first + pack) * Packed<T>::kCount + line);
    }
  }

  __device__ __forceinline__ void add_slice(const Slice& slice, int packs,
                                            Sums (&sums)[kThreadRows][4]) const {
#pragma unroll 1
    for (int pack = 0; pack < packs; ++pack) {
      const Packed<T> weights = slice.weights[pack];
      Packed<T> a;
      Packed<T> b[4];
      for_each_pair([&](int r, int c) {
        if (c == 0) a = slice.x[thread_row() + r][pack];
        if (r == 0) b[c] = slice.y[c * 16 + threadIdx.x % 16][pack];
        formula_.add_pack(sums[r][c], a, b[c], weights);
      });
    }
  }

  const MetricView& metric_;
  const RowsView& x_;
  const RowsView& y_;
  PackFormula<T, F> formula_;
};

}  // namespace gunwale::detail::cuda
