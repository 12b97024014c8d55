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

/// Makes this thread's writes to shared memory, such as new barriers, visible to the copy engine.
__device__ __forceinline__ void publish() {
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

/// For a barrier of the block with this rank in the cluster.
__device__ __forceinline__ void arrive_in(int rank, Shared barrier) {
  asm volatile(
      "{ .reg .b32 far; mapa.shared::cluster.u32 far, %0, %1;\n"
      "mbarrier.arrive.shared::cluster.b64 _, [far]; }" ::"r"(barrier),
      "r"(rank)
      : "memory");
}

__device__ __forceinline__ void sync_cluster() {
  asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory");
}

// These move the box of a tensor map that starts at a column and a row. Values outside the tensor
// are read as 0, and not written.
__device__ __forceinline__ void load_box(Shared to, const void* map, int column, int row,
                                         Shared barrier) {
  asm volatile(
      "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
      " [%0], [%1, {%2, %3}], [%4];" ::"r"(to),
      "l"(map), "r"(column), "r"(row), "r"(barrier)
      : "memory");
}

/// To the same place and barrier in both blocks of a cluster.
__device__ __forceinline__ void load_box_twice(Shared to, const void* map, int column, int row,
                                               Shared barrier) {
  asm volatile(
      "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
      ".multicast::cluster [%0], [%1, {%2, %3}], [%4], %5;" ::"r"(to),
      "l"(map), "r"(column), "r"(row), "r"(barrier), "h"(std::uint16_t{3})
      : "memory");
}

__device__ __forceinline__ void store_box(const void* map, int column, int row, Shared from) {
  asm volatile(
      "cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%0, {%1, %2}], [%3];\n"
      "cp.async.bulk.commit_group;" ::"l"(map),
      "r"(column), "r"(row), "r"(from)
      : "memory");
}

/// Waits until at most kRunning of this thread's stores still read shared memory.
template <int kRunning>
__device__ __forceinline__ void wait_stores() {
  asm volatile("cp.async.bulk.wait_group.read %0;" ::"n"(kRunning) : "memory");
}

/// Four 8 x 8 blocks of 16-bit values. Each lane gives the address of one of their rows.
__device__ __forceinline__ void store_blocks(Shared row, const std::uint32_t (&pairs)[4]) {
  asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(row),
               "r"(pairs[0]), "r"(pairs[1]), "r"(pairs[2]), "r"(pairs[3])
               : "memory");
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

/// Describes rows of 128 bytes as a tensor map has swizzled them, from a multiple of 1024 bytes on.
/// Adding 2 goes 32 bytes along them.
__device__ __forceinline__ std::uint64_t describe_box(Shared address) {
  return (address & 0x3ffff) >> 4 | std::uint64_t{1} << 16 | std::uint64_t{1024 >> 4} << 32 |
         std::uint64_t{1} << 62;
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
template <int kCount>
__device__ __forceinline__ void pin(float (&sums)[kCount]) {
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

/// The same for 256 rows of b, in bfloat16.
__device__ __forceinline__ void multiply(float (&sums)[128], std::uint64_t a, std::uint64_t b,
                                         int accumulate) {
  asm volatile(
      "{ .reg .pred keep; setp.ne.b32 keep, %130, 0;\n"
      "wgmma.mma_async.sync.aligned.m64n256k16.f32.bf16.bf16"
      " {%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13,"
      " %14, %15, %16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27,"
      " %28, %29, %30, %31, %32, %33, %34, %35, %36, %37, %38, %39, %40, %41,"
      " %42, %43, %44, %45, %46, %47, %48, %49, %50, %51, %52, %53, %54, %55,"
      " %56, %57, %58, %59, %60, %61, %62, %63, %64, %65, %66, %67, %68, %69,"
      " %70, %71, %72, %73, %74, %75, %76, %77, %78, %79, %80, %81, %82, %83,"
      " %84, %85, %86, %87, %88, %89, %90, %91, %92, %93, %94, %95, %96, %97,"
      " %98, %99, %100, %101, %102, %103, %104, %105, %106, %107, %108, %109, %110, %111,"
      " %112, %113, %114, %115, %116, %117, %118, %119, %120, %121, %122, %123, %124, %125,"
      " %126, %127}, "
      "%128, %129, keep, 1, 1, 0, 0; }"
      : GUNWALE_EIGHT("+f", 0), GUNWALE_EIGHT("+f", 8), GUNWALE_EIGHT("+f", 16),
        GUNWALE_EIGHT("+f", 24), GUNWALE_EIGHT("+f", 32), GUNWALE_EIGHT("+f", 40),
        GUNWALE_EIGHT("+f", 48), GUNWALE_EIGHT("+f", 56), GUNWALE_EIGHT("+f", 64),
        GUNWALE_EIGHT("+f", 72), GUNWALE_EIGHT("+f", 80), GUNWALE_EIGHT("+f", 88),
        GUNWALE_EIGHT("+f", 96), GUNWALE_EIGHT("+f", 104), GUNWALE_EIGHT("+f", 112),
        GUNWALE_EIGHT("+f", 120)
      : "l"(a), "l"(b), "r"(accumulate));
}

#undef GUNWALE_MULTIPLY
#undef GUNWALE_EIGHT

}  // namespace gunwale::detail::cuda::hopper
