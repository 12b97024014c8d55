// The product of hidden rows and a weight on Hopper's tensor cores. One thread keeps a ring of
// stages full, and two warpgroups multiply them and run the epilogue.
#pragma once

#include "backends/cuda/loss/fused_epilogue.cuh"

namespace gunwale::detail::cuda::fused {

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

struct Ring {
  hopper::Shared start;
  int stage = 0;
  int parity = 0;

  __device__ hopper::Shared data() const { return start + stage * kStageBytes; }
  __device__ hopper::Shared filled() const { return start + kBarriers + 16 * stage; }
  __device__ hopper::Shared emptied() const { return filled() + 8; }
  __device__ void advance() {
    if (++stage == kStages) stage = 0, parity ^= 1;
  }
};

__device__ __forceinline__ void fill_stages(const Job& job, Ring ring) {
  const int rank = blockIdx.x % 2;
  job.for_tiles([&](int top, int left) {
    for (int step = 0; step < job.steps; ++step, ring.advance()) {
      hopper::wait(ring.emptied(), ring.parity ^ 1);
      hopper::expect_bytes(ring.filled(), kStageBytes);
      hopper::load_box(ring.data(), &job.hidden, step * kBoxWidth, top, ring.filled());
      hopper::load_box_twice(ring.data() + (1 + rank) * kBoxBytes, &job.weight, step * kBoxWidth,
                             left + rank * kRows, ring.filled());
    }
  });
}

template <Mode kMode, bool kCapped>
__device__ __forceinline__ void multiply_stages(const Job& job, Ring ring, std::byte* shared) {
  // A stage is free once the warps of both blocks have left it.
  const auto release = [](hopper::Shared barrier) {
    if (warp_lane() < 2) hopper::arrive_in(warp_lane(), barrier);
  };
  const int warpgroup = __shfl_sync(kWholeWarp, threadIdx.x / 128, 0);
  job.for_tiles([&](int top, int left) {
    Epilogue<kMode, kCapped> epilogue(job, shared, top, left);
    float logits[128];
    hopper::Shared last = 0;
#pragma unroll 1
    for (int step = 0; step < job.steps; ++step, ring.advance()) {
      const std::uint64_t a = hopper::describe_box(ring.data() + warpgroup * kBoxBytes / 2);
      const std::uint64_t b = hopper::describe_box(ring.data() + kBoxBytes);
      hopper::wait(ring.filled(), ring.parity);
      hopper::begin_products();
#pragma unroll
      for (int k = 0; k < 4; ++k) hopper::multiply(logits, a + 2 * k, b + 2 * k, step + k);
      hopper::commit_products();
      hopper::wait_products<1>();
      if (step > 0) release(last);
      last = ring.emptied();
    }
    hopper::wait_products<0>();
    release(last);
    hopper::pin(logits);
    epilogue.finish(logits);
  });
  if (warp_lane() == 0) hopper::wait_stores<0>();
}

#endif

#if !defined(__CUDA_ARCH__) || __CUDA_ARCH__ >= 900
#define GUNWALE_IN_PAIRS __cluster_dims__(2, 1, 1)
#else
#define GUNWALE_IN_PAIRS
#endif

template <Mode kMode, bool kCapped>
__global__ void GUNWALE_IN_PAIRS __launch_bounds__(kThreads, 1)
    product_kernel(const __grid_constant__ Job job) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  extern __shared__ __align__(1024) std::byte aligned_shared[];
  if (job.chosen != nullptr && job.chosen[job.down] == 0) return;
  const Ring ring{static_cast<hopper::Shared>(__cvta_generic_to_shared(aligned_shared))};
  if (threadIdx.x < kStages) {
    const Ring own{ring.start, static_cast<int>(threadIdx.x)};
    hopper::init_barrier(own.filled(), 1);
    hopper::init_barrier(own.emptied(), 2 * kWarps);
    hopper::publish();
  }
  hopper::sync_cluster();
  if (threadIdx.x >= 32 * kWarps) {
    hopper::give_up_registers<40>();
    if (threadIdx.x == 32 * kWarps) fill_stages(job, ring);
    __syncwarp();
    // Neither block may leave while the other can still arrive at its barriers.
    hopper::sync_cluster();
  } else {
    hopper::take_registers<232>();
    multiply_stages<kMode, kCapped>(job, ring, aligned_shared);
    __syncwarp();
    hopper::sync_cluster();
  }
#endif
}

#undef GUNWALE_IN_PAIRS

}  // namespace gunwale::detail::cuda::fused
