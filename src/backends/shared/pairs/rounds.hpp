// How a GPU's search divides a base, so that its limits tighten before most pairs are screened.
#pragma once

#include <algorithm>

#include "core/arithmetic.hpp"

namespace gunwale::detail {

/// All are counted in one unit, such as rows or panels of them.
struct Rounds {
  /// What the scratch has room for.
  int64_t longest;
  /// By default the limits are fixed, and every round is as long as it can be.
  int64_t shortest = kUnlimited;
  /// What the limits already come from.
  int64_t seen = 0;

  /// Calls `round(first, count)` until `total` are covered. With the limit from n rows, the next 2n
  /// leave about 2k candidates for each query.
  template <class Round>
  void for_each(int64_t total, Round round) const {
    for (int64_t done = 0, count = 0; done < total; done += count) {
      const int64_t wanted = std::max(shortest, 2 * std::max(done, seen));
      const int64_t left = total - done;
      count = std::min(longest, left - wanted <= wanted / 2 ? left : wanted);
      round(done, count);
    }
  }
};

}  // namespace gunwale::detail
