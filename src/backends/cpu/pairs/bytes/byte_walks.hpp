// The main loops over ByteRows. Each first tries a few queries, and returns false with nothing done
// if bytes are too coarse for them.
#pragma once

#include <functional>

#include "backends/cpu/pairs/bytes/byte_rows.hpp"

namespace gunwale::detail::cpu {

/// Reports each query with its Leader among the tile's base rows.
bool lead_by_bytes(Call& call, const ByteRows& bytes, const PairTile& tile,
                   const std::function<void(int64_t, const scalar::Leader&)>& report);

/// Limits are scaled squares, and may fall during a walk.
struct ByteVisitor {
  /// No pair matters that is beyond the limits of both its rows. Base rows need not have any.
  std::function<float(int64_t)> query_limit;
  std::function<float(int64_t)> base_limit;
  std::function<float(int64_t, int64_t)> pair_limit;
  /// For a pair that may be within its limit, with an upper bound.
  std::function<void(int64_t, int64_t, double)> take;
};

bool visit_by_bytes(Call& call, const ByteRows& bytes, const PairTile& tile,
                    const ByteVisitor& visitor);

}  // namespace gunwale::detail::cpu
