// One warp's products on tensor cores, from Turing on. A lane gives word lane % 4 of a chunk of 16
// bytes: of rows lane / 4 and 8 + lane / 4, and of column lane / 4. It gets the sums of those rows
// with columns 2 (lane % 4) and the next.
#pragma once

namespace gunwale::detail::cuda {

/// Of float16.
__device__ __forceinline__ void multiply_chunk(float* four, unsigned top, unsigned bottom,
                                               unsigned column) {
  asm("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5}, {%6}, "
      "{%0, %1, %2, %3};"
      : "+f"(four[0]), "+f"(four[1]), "+f"(four[2]), "+f"(four[3])
      : "r"(top), "r"(bottom), "r"(column));
}

/// Of signed bytes.
__device__ __forceinline__ void multiply_chunk(int* four, unsigned top, unsigned bottom,
                                               unsigned column) {
#pragma unroll
  for (int i = 0; i < 2; ++i) {
    asm("mma.sync.aligned.m8n8k16.row.col.s32.s8.s8.s32 {%0, %1}, {%2}, {%3}, {%0, %1};"
        : "+r"(four[2 * i]), "+r"(four[2 * i + 1])
        : "r"(i == 0 ? top : bottom), "r"(column));
  }
}

/// Two chunks of signed bytes, which Ampere and later take at once.
__device__ __forceinline__ void multiply_chunks(int* four, uint2 top, uint2 bottom, uint2 column) {
#if __CUDA_ARCH__ >= 800
  asm("mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, "
      "{%8, %9}, {%0, %1, %2, %3};"
      : "+r"(four[0]), "+r"(four[1]), "+r"(four[2]), "+r"(four[3])
      : "r"(top.x), "r"(bottom.x), "r"(top.y), "r"(bottom.y), "r"(column.x), "r"(column.y));
#else
  multiply_chunk(four, top.x, bottom.x, column.x);
  multiply_chunk(four, top.y, bottom.y, column.y);
#endif
}

}  // namespace gunwale::detail::cuda
