// One query's nearest rows so far. A pair that passes the screen waits with its two bounds, since
// k later ones usually rule it out before it has to be measured.
#pragma once

#include <algorithm>
#include <limits>
#include <span>

#include "backends/shared/pairs/search_order.hpp"

namespace gunwale::detail::cpu {

template <class P>
int64_t count_within(std::span<const P> values, P bound) {
  // A count as wide as P is summed in vectors.
  constexpr int64_t kRun = int64_t{1} << 30;
  int64_t total = 0;
  for (int64_t begin = 0; begin < std::ssize(values); begin += kRun) {
    const int64_t end = std::min<int64_t>(std::ssize(values), begin + kRun);
    std::conditional_t<sizeof(P) == 4, std::int32_t, int64_t> count = 0;
    for (int64_t at = begin; at < end; ++at) count += values[at] <= bound ? 1 : 0;
    total += count;
  }
  return total;
}

/// A bound that k of the values are within, and at most `spare` more unless they tie. There must be
/// at least k, and none may be NaN.
template <class P>
P kth_least(std::span<const P> values, int64_t k, int64_t spare) {
  P least = values[0];
  P most = least;
  for (const P value : values) {
    least = std::min(least, value);
    most = std::max(most, value);
  }
  // Halving the ordinals, not the values, ends soon whatever the outliers.
  uint64_t low = scalar::ordinal_of(least);
  uint64_t high = scalar::ordinal_of(most);
  constexpr uint64_t kStep = sizeof(P) == 4 ? uint64_t{1} << 29 : 1;
  while (high - low > kStep) {
    const uint64_t middle = low + (high - low) / 2;
    const int64_t count = count_within(values, static_cast<P>(scalar::key_of(middle)));
    low = count < k ? middle : low;
    high = count < k ? high : middle;
    if (static_cast<uint64_t>(count - k) <= static_cast<uint64_t>(spare)) break;
  }
  return static_cast<P>(scalar::key_of(high));
}

struct ShortlistCounts {
  int64_t waiting = 0;
  int64_t kept = 0;
  /// A pair whose lower bound passes this is farther than k others.
  double limit = kInfinity;
};

/// A view of a worker's buffers. Bounds are in the units of BlockKernel::screen_row.
template <class P>
struct Shortlist {
  int64_t k;
  ShortlistCounts& counts;
  /// The measured rows, nearest first; there is room for k.
  scalar::Candidate* kept;
  /// Of the waiting pairs.
  P* lowers;
  P* uppers;
  int64_t* columns;

  [[nodiscard]] P limit() const { return static_cast<P>(counts.limit); }

  void add(P lower, P upper, int64_t column) const {
    const int64_t at = counts.waiting++;
    lowers[at] = lower;
    uppers[at] = std::isnan(upper) ? std::numeric_limits<P>::infinity() : upper;
    columns[at] = column;
    // A thread appends to more lists at once than the processor follows by itself.
    for (const void* end : {static_cast<void*>(lowers + at), static_cast<void*>(uppers + at),
                            static_cast<void*>(columns + at)}) {
      __builtin_prefetch(reinterpret_cast<const void*>(reinterpret_cast<std::uintptr_t>(end) + 192),
                         1);
    }
  }

  /// Lowers the limit, and drops the waiting pairs that it rules out.
  void tighten(P bound) const {
    counts.limit = bound = std::min(bound, limit());
    int64_t left = 0;
    for (int64_t at = 0, end = counts.waiting; at < end; ++at) {
      const P lower = lowers[at];
      lowers[left] = lower;
      uppers[left] = uppers[at];
      columns[left] = columns[at];
      left += lower > bound ? 0 : 1;
    }
    counts.waiting = left;
  }

  /// Merges `count` measured rows, nearest first, into those kept.
  void keep(const scalar::Candidate* found, int64_t count) const {
    count = std::min(count, k);
    int64_t old = counts.kept;
    counts.kept = std::min(k, old + count);
    while (count > 0) {
      const int64_t to = old + count - 1;
      const bool takes_old = old > 0 && found[count - 1] < kept[old - 1];
      const scalar::Candidate next = takes_old ? kept[--old] : found[--count];
      if (to < k) kept[to] = next;
    }
  }
};

}  // namespace gunwale::detail::cpu
