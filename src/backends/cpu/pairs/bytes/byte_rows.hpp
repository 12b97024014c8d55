// A first pass over rows rounded to bytes, of which AVX2 multiplies twice as many as of 16-bit
// words. All bounds are on scaled squared distances; docs/internals/accuracy.md derives them.
#pragma once

#include <span>

#include "backends/cpu/pairs/kernels.hpp"

namespace gunwale::detail::cpu {

class ByteRows {
 public:
  static constexpr int64_t kMostWidth = 1024;
  /// The bounds of so many queries and base rows are held at once.
  static constexpr int64_t kGroupRows = 12;
  static constexpr int64_t kColumns = 1024;
  /// A thread takes these queries through each stretch of the base while that is in its cache.
  static constexpr int64_t kTaskRows = 16 * kGroupRows;
  /// In words. The padding keeps a group's queries in different cache sets.
  static constexpr int64_t kQueryPitch = kMostWidth / 4 + 16;

  /// Of a centred row r, and r' which is its bytes times `step`.
  struct Rounded {
    float step;
    /// |r|, or NaN if that is out of range.
    float length;
    /// |r - r'|.
    float lost;

    /// By enough for every float32 rounding in a bound.
    [[nodiscard]] float lowered_square() const {
      return length * length * (1 - 0x1p-10F) - 0x1p-100F;
    }
  };

  /// A thread's queries.
  struct Scratch {
    /// Lower bounds, less each query's own `offset`. Infinity pads them to whole vectors.
    float bounds[kGroupRows][kColumns];
    float words[kTaskRows][kQueryPitch];
    Rounded rounded[kTaskRows];

    [[nodiscard]] float offset(int64_t query) const { return rounded[query].lowered_square(); }
  };

  struct Interval {
    double lower;
    double upper;
  };

  virtual ~ByteRows() = default;

  /// False if there are too few queries, or the base is out of range.
  virtual bool start(Call& call, const PairTile& tile, double scale) = 0;
  [[nodiscard]] virtual Scratch& scratch(int worker) const = 0;
  /// Takes up to kTaskRows queries that are `step` apart.
  virtual void round_queries(Scratch& to, int64_t first, int64_t step, int64_t count) const = 0;
  /// For the group that starts at this one of those. `column` is a multiple of 16.
  virtual void bound(Scratch& scratch, int64_t group, int64_t column, int64_t columns) const = 0;

  [[nodiscard]] virtual float least(std::span<const float> bounds) const = 0;
  /// Lists the places where bound + offset is not above both `high` and its entry in `highs`, which
  /// may be null. Returns how many.
  virtual int list_open(std::span<const float> bounds, float offset, float high, const float* highs,
                        std::uint16_t* open) const = 0;
  virtual void prefetch(int64_t column) const = 0;
  /// By direct summation.
  [[nodiscard]] virtual Interval measure(int64_t query, int64_t column) const = 0;
};

/// Null where bytes would not be faster.
std::unique_ptr<ByteRows> make_byte_rows(const PairProblem& problem, Dtype working,
                                         Workspace& workspace, TileShape tile);

}  // namespace gunwale::detail::cpu
