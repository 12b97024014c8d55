// Products of packed rows on tensor cores, tile by tile, handed to an epilogue that is still in
// registers. Eight warps share a tile of 256 x 128, each with 32 consecutive rows.
//
// An Epilogue supplies:
//   Sum                          float for rows of float16; int for signed bytes, two to a "half"
//   kSharedBytes                 shared memory for each warp
//   depth()                      halves of each packed row to multiply
//   period(depth)                halves after which a row of x starts again
//   panel(visit)                 the panel of y at a position across
//   skips(row, visit)            true for a tile that is not needed; such tiles start a row
//   Warp(epilogue, shared)           a warp's state, with
//     skip(row, visit)           for a tile that is not needed
//     begin(row, visit)          starts the loads that `finish` will need
//     finish(row, visit, sums)   takes the warp's sums
#pragma once

#include <atomic>

#include "backends/cuda/pairs/launches.hpp"
#include "backends/cuda/pairs/loops/warp_products.cuh"
#include "backends/cuda/runtime/hopper.cuh"
#include "backends/cuda/runtime/threads.cuh"

namespace gunwale::detail::cuda {

/// sums[half][4 j + 2 h + e] is row 16 half + 8 h + lane / 4 of the warp, and place
/// 8 j + 2 (lane % 4) + e of the panel.
template <class Sum>
using WarpSums = Sum[2][64];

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
  /// A unit's rows of x stay in shared memory. Otherwise they pass through it, as those of y do.
  bool x_stays = false;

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
template <class Epilogue>
__global__ void __launch_bounds__(32 * kProductWarps)
    portable_product_kernel(const __grid_constant__ ProductJob job,
                            const __grid_constant__ Epilogue epilogue) {
  extern __shared__ __align__(128) std::byte shared[];
  const int warp = threadIdx.x / 32;
  typename Epilogue::Warp own(epilogue, shared + warp * Epilogue::kSharedBytes);
  const int chunks = epilogue.depth() / 8;
  job.for_each_unit([&](int64_t row, int64_t first, int64_t end) {
    for (int64_t visit = first; visit < end; ++visit) {
      if (epilogue.skips(row, visit)) {
        own.skip(row + 32 * warp, visit);
        continue;
      }
      own.begin(row + 32 * warp, visit);
      const auto* a =
          reinterpret_cast<const unsigned*>(job.x + (row / kPanel + warp / 4) * job.panel_bytes) +
          warp % 4 * 64 + warp_lane();
      const auto* b =
          reinterpret_cast<const unsigned*>(job.y + epilogue.panel(visit) * job.panel_bytes) +
          warp_lane();
      WarpSums<typename Epilogue::Sum> sums = {};
      for (int chunk = 0; chunk < chunks; ++chunk, a += kChunkBytes / 4, b += kChunkBytes / 4) {
        const unsigned rows[2][2] = {{__ldg(a), __ldg(a + 32)}, {__ldg(a + 256), __ldg(a + 288)}};
#pragma unroll
        for (int j = 0; j < 16; ++j) {
          const unsigned columns = __ldg(b + 32 * j);
#pragma unroll
          for (int half = 0; half < 2; ++half) {
            multiply_chunk(sums[half] + 4 * j, rows[half][0], rows[half][1], columns);
          }
        }
      }
      own.finish(row + 32 * warp, visit, sums);
    }
  });
}

/// Features of a panel in one stage of shared memory.
inline constexpr int kStageDepth = 64;
inline constexpr int kStageBytes = kStageDepth / 8 * kChunkBytes;
/// How far before its copy a panel of y is asked of the L2 cache.
inline constexpr int kPanelsAhead = 2;
inline constexpr int kBarrierBytes = 512;
inline constexpr int kHopperSharedBytes = 227 * 1024;
inline constexpr int kHopperThreads = 32 * kProductWarps + 128;

/// The shared memory that the two rings divide.
template <class Epilogue>
inline constexpr int kRingBytes =
    kHopperSharedBytes - kBarrierBytes - kProductWarps* Epilogue::kSharedBytes;

/// Of `depth` halves of a tile's rows.
constexpr int x_stage_bytes(int depth) { return depth * kTileRows * 2; }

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

/// One thread keeps both rings full.
template <class Epilogue>
__device__ __forceinline__ void copy_stages(const ProductJob& job, const Epilogue& epilogue, Ring x,
                                            Ring y) {
  const int depth = epilogue.depth();
  job.for_each_unit([&](int64_t row, int64_t first, int64_t end) {
    while (first < end && epilogue.skips(row, first)) ++first;
    for (int64_t visit = first; visit < end; ++visit) {
      const std::byte* a = job.x + row / kPanel * job.panel_bytes;
      const std::byte* b = job.y + epilogue.panel(visit) * job.panel_bytes;
      // The ring holds too little to wait for a panel that no block has read yet.
      if (job.x_stays && visit + kPanelsAhead < end) {
        hopper::bulk_prefetch(job.y + epilogue.panel(visit + kPanelsAhead) * job.panel_bytes,
                              depth / 8 * kChunkBytes);
      }
      for (int k = 0; k < depth; k += kStageDepth, a += kStageBytes, b += kStageBytes) {
        const int bytes = min(kStageDepth, depth - k) / 8 * kChunkBytes;
        if (!job.x_stays || (visit == first && k == 0)) {
          const int panel_bytes = job.x_stays ? x.stage_bytes / 2 : bytes;
          hopper::wait(x.free(), x.lap ^ 1);
          hopper::expect_bytes(x.filled(), 2 * panel_bytes);
          hopper::bulk_copy(x.data(), a, panel_bytes, x.filled());
          hopper::bulk_copy(x.data() + x.stage_bytes / 2, a + job.panel_bytes, panel_bytes,
                            x.filled());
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

/// Two warpgroups that take turns at the tensor cores, so that one's epilogue runs beside the
/// other's products. That needs room for a whole panel of y; without it they only drift apart.
class Turns {
 public:
  __device__ Turns(hopper::Shared barriers, int group, bool taken)
      : own_(barriers + 8 * group), lap_(group ^ 1), taken_(taken) {}

  __device__ void wait() const {
    if (taken_) hopper::wait(own_, lap_);
  }
  __device__ void hand_over() {
    if (taken_ && warp_lane() == 0) hopper::arrive(own_ ^ 8);
    lap_ ^= 1;
  }

 private:
  hopper::Shared own_;
  int lap_;
  bool taken_;
};

/// Each of two warpgroups multiplies one panel of x.
template <class Epilogue>
__device__ __forceinline__ void multiply_stages(const ProductJob& job, const Epilogue& epilogue,
                                                Ring x, Ring y, std::byte* shared) {
  const int warp = __shfl_sync(kWholeWarp, threadIdx.x / 32, 0);
  const int depth = epilogue.depth();
  // Descriptors count 16 bytes: a step of features is 256 on, and 64 rows are 64 on.
  const int x_end = x.stage_bytes / 32;
  Turns turns(x.barriers - 16, warp / 4, job.x_stays && depth <= y.stages * kStageDepth);
  typename Epilogue::Warp own(epilogue, shared + warp * Epilogue::kSharedBytes);
  WarpSums<typename Epilogue::Sum> sums = {};
  job.for_each_unit([&](int64_t row, int64_t first, int64_t end) {
    while (first < end && epilogue.skips(row, first)) own.skip(row + 32 * warp, first++);
    for (int64_t visit = first; visit < end; ++visit) {
      own.begin(row + 32 * warp, visit);
      hopper::Shared x_in_use = 0;
      hopper::Shared y_in_use = 0;
      const auto release = [&](bool x_too) {
        if (warp_lane() == 0) hopper::arrive(y_in_use);
        if (warp_lane() == 0 && x_too) hopper::arrive(x_in_use);
      };
      int x_at = 0;
      turns.wait();
      for (int k = 0; k < depth; k += kStageDepth) {
        if (!job.x_stays || (visit == first && k == 0)) hopper::wait(x.filled(), x.lap);
        hopper::wait(y.filled(), y.lap);
        const std::uint64_t a = hopper::describe_panel(x.data() + warp / 4 * (x.stage_bytes / 2));
        const std::uint64_t b = hopper::describe_panel(y.data());
        const auto multiply = [&](auto steps) {
          hopper::begin_products();
#pragma unroll
          for (int i = 0; i < steps(); ++i) {
            hopper::multiply(sums[0], a + x_at, b + 256 * i, k + i);
            hopper::multiply(sums[1], a + x_at + 64, b + 256 * i, k + i);
            x_at = x_at + 256 == x_end ? 0 : x_at + 256;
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
        if (k > 0) release(!job.x_stays);
        x_in_use = x.free();
        y_in_use = y.free();
        if (!job.x_stays) x.advance();
        y.advance();
      }
      turns.hand_over();
      hopper::wait_products<0>();
      hopper::pin(sums[0]);
      hopper::pin(sums[1]);
      release(!job.x_stays || visit + 1 == end);
      if (job.x_stays && visit + 1 == end) x.advance();
      own.finish(row + 32 * warp, visit, sums);
    }
  });
}

#endif

template <class Epilogue>
__global__ void __launch_bounds__(kHopperThreads, 1)
    hopper_product_kernel(const __grid_constant__ ProductJob job,
                          const __grid_constant__ Epilogue epilogue) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  extern __shared__ __align__(128) std::byte shared[];
  constexpr int kRoom = kRingBytes<Epilogue>;
  const int x_bytes = x_stage_bytes(job.x_stays ? epilogue.period(epilogue.depth()) : kStageDepth);
  // A second stage lets the next unit's rows arrive early, if y can spare it.
  const int x_stages =
      job.x_stays ? (2 * x_bytes + 5 * kStageBytes <= kRoom ? 2 : 1) : kRoom / kStageBytes / 3;
  // The barriers of the turns come first, then those of the rings.
  const auto start = static_cast<hopper::Shared>(__cvta_generic_to_shared(shared));
  const Ring x{start + 16, start + kHopperSharedBytes - kRoom, x_bytes, x_stages};
  const Ring y{x.barriers + 16 * x_stages, x.memory + x_stages * x_bytes, kStageBytes,
               (kRoom - x_stages * x_bytes) / kStageBytes};
  if (threadIdx.x <= x.stages + y.stages) {
    const bool turn = threadIdx.x == 0;
    hopper::init_barrier(start + 16 * threadIdx.x, turn ? kProductWarps / 2 : 1);
    hopper::init_barrier(start + 16 * threadIdx.x + 8, turn ? kProductWarps / 2 : kProductWarps);
    hopper::publish();
  }
  __syncthreads();
  if (threadIdx.x >= 32 * kProductWarps) {
    hopper::give_up_registers<56>();
    if (threadIdx.x == 32 * kProductWarps) copy_stages(job, epilogue, x, y);
  } else {
    hopper::take_registers<224>();
    multiply_stages(job, epilogue, x, y, shared + kBarrierBytes);
  }
#endif
}

/// True if the Hopper kernel was compiled for this GPU, and not as the empty body for another. It
/// is then ready to be launched there.
template <class Epilogue>
bool has_hopper_kernel(const Launcher& launch) {
#ifdef GUNWALE_HAS_HOPPER
  if (launch.gpu().architecture != 90 || kernel_override() == KernelOverride::portable)
    return false;
  static std::atomic<const Gpu*> last_made_ready{nullptr};
  if (last_made_ready == &launch.gpu()) return true;
  cudaFuncAttributes attributes{};
  check(cudaFuncGetAttributes(&attributes, hopper_product_kernel<Epilogue>), "loading a kernel");
  if (attributes.ptxVersion != 90) return false;
  check(cudaFuncSetAttribute(hopper_product_kernel<Epilogue>,
                             cudaFuncAttributeMaxDynamicSharedMemorySize, kHopperSharedBytes),
        "reserving shared memory");
  last_made_ready = &launch.gpu();
  return true;
#else
  return false;
#endif
}

/// Multiplies `rows` rows of x with `visits` panels of y. Both have room for `depth` halves a row.
template <class Epilogue>
void launch_product(const Launcher& launch, int64_t depth, const void* x, int64_t rows,
                    const void* y, int64_t visits, const Epilogue& epilogue) {
  ProductJob job{static_cast<const std::byte*>(x), static_cast<const std::byte*>(y),
                 depth / 8 * kChunkBytes, ceil_div(rows, kTileRows), visits};
  constexpr int kStepBytes = kProductWarps * Epilogue::kSharedBytes;
  if (!has_hopper_kernel<Epilogue>(launch)) {
    return launch(portable_product_kernel<Epilogue>, {job.units(), 32 * kProductWarps, kStepBytes},
                  job, epilogue);
  }

  // If a tile's rows of x fit beside three stages of y, they stay for a run of panels, which cuts
  // the reads from L2 to a third.
  const int64_t blocks = launch.gpu().multiprocessors;
  job.x_stays = x_stage_bytes(epilogue.period(depth)) + 3 * kStageBytes <= kRingBytes<Epilogue>;
  if (job.x_stays) {
    job.run = std::clamp<int64_t>(job.tiles_down * visits / (16 * blocks), 1, 32);
    job.run = ceil_div(visits, job.runs());
  }
  launch(hopper_product_kernel<Epilogue>,
         {std::min(job.units(), blocks), kHopperThreads, kHopperSharedBytes}, job, epilogue);
}

}  // namespace gunwale::detail::cuda
