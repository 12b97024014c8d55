// Include before Highway in the files of array loops, in place of simd_targets.hpp.
#pragma once

// These loops are many and mostly wait for memory, so x86 before AVX2 shares the baseline's.
#define HWY_DISABLED_TARGETS \
  (HWY_SSSE3 | HWY_SSE4 | HWY_SVE | HWY_SVE2 | HWY_SVE_256 | HWY_SVE2_128 | HWY_RVV)

// Says that a loop's output is either one of its inputs or apart from them all.
#ifdef __clang__
#define GUNWALE_INDEPENDENT _Pragma("clang loop vectorize(assume_safety)")
#else
#define GUNWALE_INDEPENDENT _Pragma("GCC ivdep")
#endif
