// Products of packed rows on tensor cores, tile by tile, handed to a last step that is still in
// registers. Eight warps share a tile of 256 x 128, each with 32 consecutive rows.
//
// A Step supplies:
//   kSharedBytes                 shared memory for each warp
//   depth()                      halves of each packed row to multiply
//   panel(visit)                 the panel of y at a position across
//   skips(row, visit)            true for a tile that is not needed; such tiles start a row
//   Warp(step, shared)           a warp's state, with
//     skip(row, visit)           for a tile that is not needed
//     begin(row, visit)          starts the loads that `finish` will need
//     finish(row, visit, sums)   takes the warp's sums
#pragma once

#include "backends/cuda/hopper.cuh"
#include "backends/cuda/launches.hpp"
#include "backends/cuda/threads.cuh"

namespace gunwale::detail::cuda {

/// sums[half][4 j + 2 h + e] is row 16 half + 8 h + lane / 4 of the warp, and place
/// 8 j + 2 (lane % 4) + e of the panel.
using WarpSums = float[2][64];

inline constexpr int kProductWarps = 8;
inline constexpr int kChunkBytes = 16 * kPanel;

/// A block takes units of one tile of x against `run` panels of y. Units go down `band` tiles
/// before they go across, so that blocks running together share both inputs in the L2 cache.
struct ProductJob {
  const std::byte* x;
  const std::byte* y;
  int64_t panel_bytes;
  int64_t tiles_down;
  int64_t visits;
  int64_t run = 1;
  int64_t band = 12;
  int x_stages = 0;
  int y_stages = 0;

  [[nodiscard]] constexpr int64_t runs() const { return ceil_div(visits, run); }
  [[nodiscard]] constexpr int64_t units() const { return tiles_down * runs(); }

  /// Calls `visit(first row, first visit, end visit)` for this block's units.
  template <class Visit>
  __device__ __forceinline__ void for_each_unit(Visit visit) const {
    const int64_t in_band = band * runs();
    for (int64_t unit = blockIdx.x, end = units(); unit < end; unit += gridDim.x) {
      const int64_t top = unit / in_band * band;
      const int64_t height = min(band, tiles_down - top);
      const int64_t first = unit % in_band / height * run;
      visit((top + unit % in_band % height) * kTileRows, first, min(visits, first + run));
    }
  }
};

/// Turing and later. A lane's share of an 8 x 8 block is one word, so fragments load straight from
/// the packed panels.
template <class Step>
__global__ void __launch_bounds__(32 * kProductWarps)
    portable_product_kernel(const __grid_constant__ ProductJob job,
                            const __grid_constant__ Step step) {
  extern __shared__ __align__(128) std::byte shared[];
  const int warp = threadIdx.x / 32;
  typename Step::Warp last_step(step, shared + warp * Step::kSharedBytes);
  const int chunks = step.depth() / 8;
  job.for_each_unit([&](int64_t row, int64_t first, int64_t end) {
    for (int64_t visit = first; visit < end; ++visit) {
      if (step.skips(row, visit)) {
        last_step.skip(row + 32 * warp, visit);
        continue;
      }
      last_step.begin(row + 32 * warp, visit);
      const auto* a =
          reinterpret_cast<const unsigned*>(job.x + (row / kPanel + warp / 4) * job.panel_bytes) +
          warp % 4 * 64 + warp_lane();
      const auto* b =
          reinterpret_cast<const unsigned*>(job.y + step.panel(visit) * job.panel_bytes) +
          warp_lane();
      WarpSums sums = {};
      for (int chunk = 0; chunk < chunks; ++chunk, a += kChunkBytes / 4, b += kChunkBytes / 4) {
        const unsigned rows[2][2] = {{__ldg(a), __ldg(a + 32)}, {__ldg(a + 256), __ldg(a + 288)}};
#pragma unroll
        for (int j = 0; j < 16; ++j) {
          const unsigned columns = __ldg(b + 32 * j);
#pragma unroll
          for (int half = 0; half < 2; ++half) {
            float* four = sums[half] + 4 * j;
            asm("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5}, "
                "{%6}, "
                "{%0, %1, %2, %3};"
                : "+f"(four[0]), "+f"(four[1]), "+f"(four[2]), "+f"(four[3])
                : "r"(rows[half][0]), "r"(rows[half][1]), "r"(columns));
          }
        }
      }
      last_step.finish(row + 32 * warp, visit, sums);
    }
  });
}

/// Features of a panel in one stage of shared memory.
inline constexpr int kStageDepth = 64;
inline constexpr int kStageBytes = kStageDepth / 8 * kChunkBytes;
inline constexpr int kBarrierBytes = 512;
inline constexpr int kHopperSharedBytes = 227 * 1024;
inline constexpr int kHopperThreads = 32 * kProductWarps + 128;

/// A place in a ring of stages. Each stage has a barrier for "filled" and one for "free".
struct Ring {
  hopper::Shared barriers;
  hopper::Shared memory;
  int stage_bytes;
  int stages;
  int stage = 0;
  int lap = 0;

  __device__ hopper::Shared filled() const { return barriers + 16 * stage; }
  __device__ hopper::Shared free() const { return filled() + 8; }
  __device__ hopper::Shared data() const { return memory + stage * stage_bytes; }
  __device__ void advance() {
    if (++stage == stages) stage = 0, lap ^= 1;
  }
};

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

/// One thread keeps both rings full. A unit's rows of x are copied once, with its first tile.
template <class Step>
__device__ __forceinline__ void copy_stages(const ProductJob& job, const Step& step, Ring x,
                                            Ring y) {
  const int depth = step.depth();
  job.for_each_unit([&](int64_t row, int64_t first, int64_t end) {
    while (first < end && step.skips(row, first)) ++first;
    for (int64_t visit = first; visit < end; ++visit) {
      const std::byte* a = job.x + row / kPanel * job.panel_bytes;
      const std::byte* b = job.y + step.panel(visit) * job.panel_bytes;
      for (int k = 0; k < depth; k += kStageDepth, a += kStageBytes, b += kStageBytes) {
        const int bytes = min(kStageDepth, depth - k) / 8 * kChunkBytes;
        if (visit == first) {
          hopper::wait(x.free(), x.lap ^ 1);
          hopper::expect_bytes(x.filled(), 2 * bytes);
          hopper::bulk_copy(x.data(), a, bytes, x.filled());
          hopper::bulk_copy(x.data() + kStageBytes, a + job.panel_bytes, bytes, x.filled());
          x.advance();
        }
        hopper::wait(y.free(), y.lap ^ 1);
        hopper::expect_bytes(y.filled(), bytes);
        hopper::bulk_copy(y.data(), b, bytes, y.filled());
        y.advance();
      }
    }
  });
}

/// Each of two warpgroups multiplies one panel of x. They drift apart, so that one's last step runs
/// beside the other's products.
template <class Step>
__device__ __forceinline__ void multiply_stages(const ProductJob& job, const Step& step, Ring x,
                                                Ring y, std::byte* shared) {
  const int warp = __shfl_sync(kWholeWarp, threadIdx.x / 32, 0);
  const int depth = step.depth();
  typename Step::Warp last_step(step, shared + warp * Step::kSharedBytes);
  WarpSums sums = {};
  job.for_each_unit([&](int64_t row, int64_t first, int64_t end) {
    while (first < end && step.skips(row, first)) last_step.skip(row + 32 * warp, first++);
    const Ring unit_start = x;
    for (int64_t visit = first; visit < end; ++visit) {
      last_step.begin(row + 32 * warp, visit);
      x = unit_start;
      hopper::Shared x_in_use = 0;
      hopper::Shared y_in_use = 0;
      const auto release = [&] {
        if (warp_lane() == 0) hopper::arrive(y_in_use);
        if (warp_lane() == 0 && visit + 1 == end) hopper::arrive(x_in_use);
      };
      for (int k = 0; k < depth; k += kStageDepth) {
        if (visit == first) hopper::wait(x.filled(), x.lap);
        hopper::wait(y.filled(), y.lap);
        const std::uint64_t a = hopper::describe_panel(x.data() + warp / 4 * kStageBytes);
        const std::uint64_t b = hopper::describe_panel(y.data());
        // Descriptors count 16 bytes: a step of features is 256 on, and 64 rows are 64 on.
        const auto multiply = [&](auto steps) {
          hopper::begin_products();
#pragma unroll
          for (int i = 0; i < steps(); ++i) {
            hopper::multiply(sums[0], a + 256 * i, b + 256 * i, k + i);
            hopper::multiply(sums[1], a + 256 * i + 64, b + 256 * i, k + i);
          }
          hopper::commit_products();
        };
        const int steps = (depth - k) / 16;
        if (steps >= 4) {
          multiply(std::integral_constant<int, 4>());
        } else if (steps == 3) {
          multiply(std::integral_constant<int, 3>());
        } else if (steps == 2) {
          multiply(std::integral_constant<int, 2>());
        } else {
          multiply(std::integral_constant<int, 1>());
        }
        hopper::wait_products<1>();
        if (k > 0) release();
        x_in_use = x.free();
        y_in_use = y.free();
        x.advance();
        y.advance();
      }
      hopper::wait_products<0>();
      hopper::pin(sums[0]);
      hopper::pin(sums[1]);
      release();
      last_step.finish(row + 32 * warp, visit, sums);
    }
  });
}

#endif

template <class Step>
__global__ void __launch_bounds__(kHopperThreads, 1)
    hopper_product_kernel(const __grid_constant__ ProductJob job,
                          const __grid_constant__ Step step) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  extern __shared__ __align__(128) std::byte shared[];
  const auto barriers = static_cast<hopper::Shared>(__cvta_generic_to_shared(shared));
  const Ring x{barriers, barriers + kBarrierBytes + kProductWarps * Step::kSharedBytes,
               2 * kStageBytes, job.x_stages};
  const Ring y{barriers + 16 * x.stages, x.memory + x.stages * x.stage_bytes, kStageBytes,
               job.y_stages};
  if (threadIdx.x < x.stages + y.stages) {
    hopper::init_barrier(barriers + 16 * threadIdx.x, 1);
    hopper::init_barrier(barriers + 16 * threadIdx.x + 8, kProductWarps);
    hopper::publish_barriers();
  }
  __syncthreads();
  if (threadIdx.x >= 32 * kProductWarps) {
    hopper::give_up_registers<56>();
    if (threadIdx.x == 32 * kProductWarps) copy_stages(job, step, x, y);
  } else {
    hopper::take_registers<224>();
    multiply_stages(job, step, x, y, shared + kBarrierBytes);
  }
#endif
}

/// True if the Hopper kernel was compiled for this GPU, and not as the empty body for another.
template <class Step>
bool has_hopper_kernel(const Launcher& launch) {
#ifdef GUNWALE_HAS_HOPPER
  if (launch.gpu().architecture != 90 || kernel_override() == KernelOverride::portable)
    return false;
  cudaFuncAttributes attributes{};
  check(cudaFuncGetAttributes(&attributes, hopper_product_kernel<Step>), "loading a kernel");
  return attributes.ptxVersion == 90;
#else
  return false;
#endif
}

/// Multiplies all rows of x with `visits` panels of y.
template <class Step>
void launch_product(const Launcher& launch, const MetricView& metric, const RowsView& x,
                    const RowsView& y, int64_t visits, const Step& step) {
  ProductJob job{static_cast<const std::byte*>(x.packed), static_cast<const std::byte*>(y.packed),
                 metric.depth / 8 * kChunkBytes, ceil_div(x.count, kTileRows), visits};
  constexpr int kStepBytes = kProductWarps * Step::kSharedBytes;
  if (!has_hopper_kernel<Step>(launch)) {
    return launch(portable_product_kernel<Step>, {job.units(), 32 * kProductWarps, kStepBytes}, job,
                  step);
  }

  // If a tile's rows of x fit beside two stages of y, they stay for a run of panels, which cuts the
  // reads from L2 to a third. Otherwise both pass through.
  constexpr int kStages = (kHopperSharedBytes - kBarrierBytes - kStepBytes) / kStageBytes;
  const int64_t blocks = launch.gpu().multiprocessors;
  const int64_t x_stages = ceil_div(metric.depth, kStageDepth);
  job.x_stages = kStages / 3;
  if (2 * x_stages + 2 <= kStages) {
    job.x_stages = std::max<int>(job.x_stages, x_stages);
    job.run = std::clamp<int64_t>(job.tiles_down * visits / (16 * blocks), 1, 32);
    job.run = ceil_div(visits, job.runs());
  }
  job.y_stages = kStages - 2 * job.x_stages;
  check(cudaFuncSetAttribute(hopper_product_kernel<Step>,
                             cudaFuncAttributeMaxDynamicSharedMemorySize, kHopperSharedBytes),
        "reserving shared memory");
  launch(hopper_product_kernel<Step>,
         {std::min(job.units(), blocks), kHopperThreads, kHopperSharedBytes}, job, step);
}

}  // namespace gunwale::detail::cuda
