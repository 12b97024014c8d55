// Hopper's own instructions: barriers in shared memory, the bulk copy engine and warpgroup
// products.
#pragma once

#include <cstdint>

namespace gunwale::detail::cuda::hopper {

/// An address within shared memory.
using Shared = std::uint32_t;

__device__ __forceinline__ void init_barrier(Shared barrier, int arrivals) {
  asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(barrier), "r"(arrivals));
}

/// Makes new barriers visible to the copy engine.
__device__ __forceinline__ void publish_barriers() {
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

__device__ __forceinline__ void arrive(Shared barrier) {
  asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(barrier) : "memory");
}

/// Waits for the end of the barrier's phase of this parity.
__device__ __forceinline__ void wait(Shared barrier, int parity) {
  asm volatile(
      "{ .reg .pred done;\n"
      "retry: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1;\n"
      "@!done bra retry; }" ::"r"(barrier),
      "r"(parity)
      : "memory");
}

/// Arrives at `barrier`, whose phase then also waits for `bytes` of copies.
__device__ __forceinline__ void expect_bytes(Shared barrier, int bytes) {
  asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(barrier), "r"(bytes)
               : "memory");
}

__device__ __forceinline__ void bulk_copy(Shared to, const void* from, int bytes, Shared barrier) {
  asm volatile(
      "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::
          "r"(to),
      "l"(from), "r"(bytes), "r"(barrier)
      : "memory");
}

/// Asks the L2 cache for what a later copy will read.
__device__ __forceinline__ void bulk_prefetch(const void* from, int bytes) {
  asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(from), "r"(bytes));
}

template <int kRegisters>
__device__ __forceinline__ void take_registers() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(kRegisters));
}

template <int kRegisters>
__device__ __forceinline__ void give_up_registers() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(kRegisters));
}

/// Describes rows of a packed panel: 8 x 8 blocks, 2048 bytes apart along the features and 128
/// along the rows. Each block is contiguous, so it needs no swizzle to be free of bank conflicts.
__device__ __forceinline__ std::uint64_t describe_panel(Shared address) {
  return (address & 0x3ffff) >> 4 | std::uint64_t{2048 >> 4} << 16 | std::uint64_t{128 >> 4} << 32;
}

__device__ __forceinline__ void begin_products() {
  asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
}

__device__ __forceinline__ void commit_products() {
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

/// Waits until at most kRunning committed groups are unfinished.
template <int kRunning>
__device__ __forceinline__ void wait_products() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(kRunning) : "memory");
}

/// Keeps the compiler from moving uses of the sums across the waits.
__device__ __forceinline__ void pin(float (&sums)[64]) {
#pragma unroll
  for (float& sum : sums) asm volatile("" : "+f"(sum)::"memory");
}

__device__ __forceinline__ void pin(int (&sums)[64]) {
#pragma unroll
  for (int& sum : sums) asm volatile("" : "+r"(sum)::"memory");
}

#define GUNWALE_EIGHT(as, at)                                                           \
  as(sums[at]), as(sums[at + 1]), as(sums[at + 2]), as(sums[at + 3]), as(sums[at + 4]), \
      as(sums[at + 5]), as(sums[at + 6]), as(sums[at + 7])

#define GUNWALE_MULTIPLY(form, as, scales)                                                         \
  asm volatile(                                                                                    \
      "{ .reg .pred keep; setp.ne.b32 keep, %66, 0;\n"                                             \
      "wgmma.mma_async.sync.aligned." form                                                         \
      " {%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15,"                    \
      " %16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31,"           \
      " %32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47,"           \
      " %48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63}, "         \
      "%64, %65, keep" scales "; }"                                                                \
      : GUNWALE_EIGHT(as, 0), GUNWALE_EIGHT(as, 8), GUNWALE_EIGHT(as, 16), GUNWALE_EIGHT(as, 24),  \
        GUNWALE_EIGHT(as, 32), GUNWALE_EIGHT(as, 40), GUNWALE_EIGHT(as, 48), GUNWALE_EIGHT(as, 56) \
      : "l"(a), "l"(b), "r"(accumulate))

/// Starts 64 rows of a times 128 rows of b over 32 bytes, added to `sums` or replacing them.
__device__ __forceinline__ void multiply(float (&sums)[64], std::uint64_t a, std::uint64_t b,
                                         int accumulate) {
  GUNWALE_MULTIPLY("m64n128k16.f32.f16.f16", "+f", ", 1, 1, 0, 0");
}

__device__ __forceinline__ void multiply(int (&sums)[64], std::uint64_t a, std::uint64_t b,
                                         int accumulate) {
  GUNWALE_MULTIPLY("m64n128k32.s32.s8.s8", "+r", "");
}

#undef GUNWALE_MULTIPLY
#undef GUNWALE_EIGHT

}  // namespace gunwale::detail::cuda::hopper
