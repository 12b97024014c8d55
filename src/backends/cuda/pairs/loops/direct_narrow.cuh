// Distances between rows of up to four floats.
#pragma once

#include "backends/cuda/pairs/loops/direct_job.cuh"
#include "backends/cuda/runtime/runtime.hpp"

namespace gunwale::detail::cuda {

/// Such rows leave a tile too little to compute for what it costs to set up. Here a
/// thread keeps four rows of y in registers and walks down x, at the speed of the stores.
struct NarrowTile {
  static constexpr int kThreadRows = 1;
  static constexpr int kColumns = 4 * kDirectThreads;
  /// That a multiprocessor runs at once.
  static constexpr int kBlocks = 3;

  /// About a hundred rows, so that the tiles fill whole waves of blocks, which end together.
  static int height(const Gpu& gpu, int64_t rows, int64_t strips) {
    const int64_t at_once = int64_t{kBlocks} * gpu.multiprocessors;
    const int64_t waves = ceil_div(ceil_div(rows, 128) * strips, at_once);
    const int64_t tiles_down = std::max<int64_t>(1, waves * at_once / strips);
    return static_cast<int>(std::max<int64_t>(8, ceil_div(rows, tiles_down)));
  }
};

template <class F>
__global__ void __launch_bounds__(kDirectThreads, NarrowTile::kBlocks)
    narrow_kernel(const __grid_constant__ DirectJob job, int height) {
  const PackFormula<float, F> formula(job.metric);
  const Packed<float> weights = formula.weights_at(0);
  const OutputView& out = job.out;
  for (int64_t index = blockIdx.x; index < job.tiles(); index += gridDim.x) {
    const Division inner(index, job.tiles_across);
    const Division outer(inner.quotient, job.tiles_down);
    const int64_t element = outer.quotient;
    const int64_t top = outer.remainder * height;
    const int64_t column = inner.remainder * NarrowTile::kColumns + 4 * threadIdx.x;
    if (column >= job.y.count || column + 4 <= out.first_wanted(top)) continue;
    Packed<float> b[4];
    float b_floors[4];
#pragma unroll
    for (int c = 0; c < 4; ++c) {
      const int64_t slot = element * job.y.slots + min(column + c, job.y.count - 1);
      b[c] = static_cast<const Packed<float>*>(job.y.working)[slot];
      b_floors[c] = static_cast<const float*>(job.y.floors)[slot];
    }
    const auto* rows = static_cast<const float4*>(job.x.working) + element * job.x.slots + top;
    const auto* floors = static_cast<const float*>(job.x.floors) + element * job.x.slots + top;
    const int count = min(int64_t{height}, job.x.count - top);
    auto* to = static_cast<float*>(out.data) + out.row_offset(element, top) + column;
    const bool plain = out.dtype == Dtype::float32 && !out.upper_only && out.column_stride == 1 &&
                       out.row_stride % 4 == 0 && reinterpret_cast<std::uintptr_t>(to) % 16 == 0 &&
                       column + 4 <= job.y.count;
    const auto compute_row = [&](int r, float(&four)[4]) {
      const float4 a = __ldg(rows + r);
      const float a_floor = __ldg(floors + r);
#pragma unroll
      for (int c = 0; c < 4; ++c) {
        scalar::Sums<float> sums{};
        formula.add_pack(sums, {a.x, a.y, a.z, a.w}, b[c], weights);
        four[c] = formula.finish(sums, a_floor + b_floors[c]);
      }
    };
    // A NaN in the sum of all values sends every row through the second loop.
    float all = plain ? 0 : kNaN;
#pragma unroll 2
    for (int r = 0; r < (plain ? count : 0); ++r, to += out.row_stride) {
      float four[4];
      compute_row(r, four);
      all += (four[0] + four[1]) + (four[2] + four[3]);
      __stcs(reinterpret_cast<float4*>(to), {four[0], four[1], four[2], four[3]});
    }
#pragma unroll 1
    for (int r = 0; r < count && isnan(all); ++r) {
      float values[1][4];
      compute_row(r, values[0]);
      store_values<NarrowTile, F>(job, element, top + r, column,
                                  wanted_pairs<NarrowTile>(job, top + r, column), values);
    }
  }
}

}  // namespace gunwale::detail::cuda
