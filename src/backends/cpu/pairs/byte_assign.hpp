// The assignment over rows rounded to bytes, of which AVX2 multiplies twice as many as of 16-bit
// words. docs/internals/accuracy.md derives its bound.
#pragma once

#include <functional>

#include "backends/cpu/pairs/kernels.hpp"

namespace gunwale::detail::cpu {

class ByteAssigner {
 public:
  /// Takes a query and its Leader among the tile's base rows, in scaled squares.
  using Report = std::function<void(int64_t, const scalar::Leader&)>;

  virtual ~ByteAssigner() = default;
  /// Reports every query, or else none if bytes are too coarse for these rows.
  virtual bool run(Call& call, const PairTile& tile, double scale, const Report& report) = 0;
};

/// Null where bytes would not be faster.
std::unique_ptr<ByteAssigner> make_byte_assigner(const PairProblem& problem, Dtype working,
                                                 Workspace& workspace, TileShape tile);

}  // namespace gunwale::detail::cpu
