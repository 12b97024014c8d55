#pragma once

#include "core/arithmetic.hpp"

namespace gunwale::detail {

/// For each of `batch` elements, `rows` of x against `columns` rows of y.
struct TileShape {
  int64_t batch = 1;
  int64_t rows = 1;
  int64_t columns = 1;

  [[nodiscard]] int64_t pairs() const {
    return multiply_sizes(batch, multiply_sizes(rows, columns));
  }
};

/// The tiles that kernels work best on. The planner follows this where the limits allow.
struct TilePreference {
  int64_t row_step = 1;
  int64_t column_step = 1;
  int64_t max_pairs = kUnlimited;
  /// The scratch to stay within when the caller sets no budget.
  int64_t scratch = kUnlimited;
  /// For a result that is one array: the widest tile whose rows stay in a cache.
  int64_t max_columns = kUnlimited;
  /// For work that is saved after each band of queries: the tallest band that is soon done.
  int64_t rows_between_checkpoints = kUnlimited;
  /// About how many pairs a screen rules out in the time that a rule takes for one that passes.
  int64_t visit_cost = 64;
  /// A tile of a screen may hold several elements of a batch.
  bool screens_batches = false;
};

}  // namespace gunwale::detail
