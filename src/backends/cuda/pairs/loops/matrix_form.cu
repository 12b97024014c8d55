// Float64 Euclidean distances as |a|^2 + |b|^2 - 2 a.b, on tensor cores. As in the split form, a
// pair that would miss the bound is stored as NaN and flagged. docs/internals/accuracy.md has the
// margin.
#include "backends/cuda/pairs/launches.hpp"
#include "backends/cuda/pairs/loops/direct_job.cuh"
#include "backends/cuda/pairs/loops/double_blocks.cuh"

namespace gunwale::detail::cuda {
namespace {

/// Sixteen warps share a panel of x by a panel of y, each taking 32 x 32 pairs.
constexpr int kThreads = 512;
/// Tiles go down this many before they go across, so that blocks share rows in the L2 cache.
constexpr int kBand = 12;

/// Packed rows are blocks of 8 rows by 8 features, of which lane l holds features 2 (l % 4) and the
/// next of row l / 4. A group of 8 rows has its blocks in a run.
__device__ double2* blocks_of(const MetricView& metric, const RowsView& rows, int64_t first_row) {
  return static_cast<double2*>(rows.packed) + first_row / 8 * metric.chunks() * 32 + warp_lane();
}

/// A warp for each 8 rows, those that pad the last panel included.
__global__ void centre_rows_kernel(const __grid_constant__ MetricView metric, RowsView rows) {
  const int64_t end = ceil_div(rows.count, kPanel) * kPanel;
  for (int64_t first = grid_thread() / 32 * 8; first < end; first += grid_threads() / 32 * 8) {
    const int64_t row = first + warp_lane() / 4;
    const double* values = static_cast<const double*>(rows.working) + row * metric.pitch;
    double2* blocks = blocks_of(metric, rows, first);
    double squares = 0;
    for (int k = warp_lane() % 4 * 2; k < 8 * metric.chunks(); k += 8, blocks += 32) {
      double2 centred{};
      if (row < rows.count && k < metric.pitch) {
        centred = {values[k] - metric.pivots[k], values[k + 1] - metric.pivots[k + 1]};
      }
      squares = fma(centred.x, centred.x, fma(centred.y, centred.y, squares));
      *blocks = centred;
    }
    squares = LaneTeam(4).sum(squares);
    static_cast<double*>(rows.marks)[row] = squares < 0x1p1000 ? squares : kNaN;
  }
}

using Products = double2[4][4];

__device__ __forceinline__ void multiply_rows(const DirectJob& job, int64_t row, int64_t column,
                                              Products& sums) {
  constexpr int kAhead = 4 * 32;
  const int warp = threadIdx.x / 32;
  const double2* a = blocks_of(job.metric, job.x, row);
  const double2* b = blocks_of(job.metric, job.y, column);
  const int group = job.metric.chunks() * 32;
#pragma unroll 1
  for (int at = 0; at < group; at += 32) {
    double2 rows[4];
    double2 columns[4];
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      rows[i] = __ldg(a + i * group + at);
      columns[i] = __ldg(b + i * group + at);
    }
    // Of the warps that share these rows, each asks for a quarter of their later blocks.
    if (at + kAhead < group) {
      asm volatile("prefetch.global.L1 [%0];" ::"l"(a + warp % 4 * group + at + kAhead));
      asm volatile("prefetch.global.L1 [%0];" ::"l"(b + warp / 4 * group + at + kAhead));
    }
#pragma unroll
    for (int j = 0; j < 4; ++j) {
      multiply_blocks(sums[0][j], sums[1][j], rows[0], rows[1], columns[j]);
      multiply_blocks(sums[2][j], sums[3][j], rows[2], rows[3], columns[j]);
    }
  }
}

/// Returns a bit for each of the warp's rows in which this lane stored a NaN.
__device__ __forceinline__ unsigned store_distances(const DirectJob& job, int64_t top, int64_t left,
                                                    const Products& sums, double least_share) {
  const OutputView& out = job.out;
  const MetricRecipe& recipe = job.metric.recipe;
  const double inverse = 1 / recipe.divisor;
  unsigned missed = 0;
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    const int64_t row = top + 8 * i + warp_lane() / 4;
    if (row >= job.x.count) continue;
    const double row_length = static_cast<const double*>(job.x.marks)[row];
    const auto distance = [&](double product, double column_length) {
      const double lengths = row_length + column_length;
      const double square = fma(-2.0, product, lengths);
      const double value = recipe.root ? sqrt(square) : square * inverse;
      return square >= fma(lengths, least_share, 0x1p-900) ? value : kNaN;
    };
#pragma unroll
    for (int j = 0; j < 4; ++j) {
      const int64_t column = left + 8 * j + warp_lane() % 4 * 2;
      const double2 lengths = __ldg(static_cast<const double2*>(job.y.marks) + column / 2);
      const double2 two{distance(sums[i][j].x, lengths.x), distance(sums[i][j].y, lengths.y)};
      const auto is_wanted = [&](int64_t at) {
        return at < job.y.count && at >= out.first_wanted(row);
      };
      const unsigned wanted = (is_wanted(column) ? 1 : 0) | (is_wanted(column + 1) ? 2 : 0);
      const int64_t at = out.row_offset(0, row) + column * out.column_stride;
      double* to = static_cast<double*>(out.data) + at;
      if (wanted == 3 && out.dtype == Dtype::float64 && out.column_stride == 1) {
        to[0] = two.x;
        to[1] = two.y;
      } else {
        store_four(out, at, wanted, two.x, two.y, 0.0, 0.0);
      }
      if (wanted != 0 && isnan(two.x + two.y)) missed |= 1U << (row - top);
    }
  }
  return missed;
}

__global__ void __launch_bounds__(kThreads, 1)
    matrix_kernel(const __grid_constant__ DirectJob job, std::uint32_t* flags, double least_share) {
  const int warp = threadIdx.x / 32;
  for (int64_t index = blockIdx.x; index < job.tiles(); index += gridDim.x) {
    const Division band(index, kBand * job.tiles_across);
    const Division place(band.remainder,
                         min(int64_t{kBand}, job.tiles_down - band.quotient * kBand));
    const int64_t row = (band.quotient * kBand + place.remainder) * kPanel + warp / 4 * 32;
    const int64_t column = place.quotient * kPanel + warp % 4 * 32;
    if (row >= job.x.count || column >= job.y.count || column + 32 <= job.out.first_wanted(row)) {
      continue;
    }
    Products sums = {};
    multiply_rows(job, row, column, sums);
    const unsigned missed = store_distances(job, row, column, sums, least_share);
    if (missed != 0) atomicOr(flags + row / 32 * job.tiles_across + place.quotient, missed);
  }
}

}  // namespace

void pack_matrix(const Launcher& launch, const MetricView& metric, const RowsView& rows) {
  constexpr int kPackThreads = 128;
  launch(centre_rows_kernel, {round_up(rows.count, kPanel) * 4 / kPackThreads, kPackThreads},
         metric, rows);
}

void matrix_distances(const Launcher& launch, const MetricView& metric, const RowsView& x,
                      const RowsView& y, const OutputView& out, std::uint32_t* flags) {
  const DirectJob job{
      metric, x, y, out, {}, nullptr, ceil_div(x.count, kPanel), ceil_div(y.count, kPanel)};
  const int64_t words = ceil_div(x.count, 32) * job.tiles_across;
  check(cudaMemsetAsync(flags, 0, words * sizeof(*flags), launch.stream()), "clearing");
  // Each length is summed in four parts, so it errs by a quarter of what the product does.
  const double error = (1.25 * static_cast<double>(metric.row.width) + 16) * 0x1p-53;
  launch(matrix_kernel, {job.tiles(), kThreads}, job, flags,
         error / squared_tolerance(metric.recipe, false));
}

}  // namespace gunwale::detail::cuda
