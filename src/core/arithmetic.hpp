// Size arithmetic that cannot wrap. Operands are non-negative, and a result past int64 becomes
// kUnlimited, which no limit admits.
#pragma once

#include <cstdint>

#include "gunwale/limits.hpp"

#ifdef __CUDACC__
#define GUNWALE_HOST_DEVICE __host__ __device__
#else
#define GUNWALE_HOST_DEVICE
#endif

namespace gunwale::detail {

using std::int64_t;
using std::uint64_t;

inline constexpr int64_t kKiB = 1024;
inline constexpr int64_t kMiB = 1024 * kKiB;
inline constexpr int64_t kGiB = 1024 * kMiB;

inline int64_t add_sizes(int64_t a, int64_t b) { return a > kUnlimited - b ? kUnlimited : a + b; }

inline int64_t multiply_sizes(int64_t a, int64_t b) {
  int64_t product = 0;
  return __builtin_mul_overflow(a, b, &product) ? kUnlimited : product;
}

template <class Sizes>
int64_t product_of(const Sizes& sizes) {
  int64_t product = 1;
  for (const int64_t size : sizes) product = multiply_sizes(product, size);
  return product;
}

GUNWALE_HOST_DEVICE constexpr int64_t ceil_div(int64_t a, int64_t b) {
  return a / b + (a % b != 0 ? 1 : 0);
}

inline int64_t round_up(int64_t a, int64_t step) { return multiply_sizes(ceil_div(a, step), step); }

/// n (n - 1) / 2.
inline int64_t pair_count(int64_t n) {
  if (n < 2) return 0;
  return n % 2 == 0 ? multiply_sizes(n / 2, n - 1) : multiply_sizes(n, (n - 1) / 2);
}

/// Pair (i, j) of n rows, with i < j, is element condensed_origin(n, i) + j of pdist's result.
GUNWALE_HOST_DEVICE constexpr int64_t condensed_origin(int64_t n, int64_t i) {
  return i * (2 * n - i - 3) / 2 - 1;
}

/// The largest value in [low, high] that passes, given that `low` does and that none passes after
/// the first that fails.
template <class Predicate>
int64_t largest_passing(int64_t low, int64_t high, Predicate passes) {
  while (low < high) {
    const int64_t middle = high - (high - low) / 2;
    if (passes(middle)) {
      low = middle;
    } else {
      high = middle - 1;
    }
  }
  return low;
}

}  // namespace gunwale::detail
