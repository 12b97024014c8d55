// Whether a result fits in one array, and how many rows would.
#pragma once

#include <functional>

#include "core/arithmetic.hpp"
#include "gunwale/error.hpp"

namespace gunwale::detail {

/// One or more arrays of the same shape.
struct ResultCost {
  /// Elements in each array for this many rows of x. It must not fall as they grow.
  std::function<int64_t(int64_t)> elements;
  /// Bytes in an element of the widest array, and of all arrays together.
  int64_t widest_item = 0;
  int64_t all_items = 0;

  [[nodiscard]] int64_t bytes(int64_t rows) const {
    return multiply_sizes(elements(rows), all_items);
  }
};

struct ResultFit {
  int64_t max_rows = kUnlimited;
  Limit limit = Limit::none;
};

/// The first limit that the result of `rows` passes, or `none`. The budget does not cover results.
Limit limit_passed(const ResultCost& cost, int64_t rows, const Limits& limits);

ResultFit fit_result(const ResultCost& cost, const Limits& limits);

/// The field of `limits` that `limit` names.
int64_t value_of(Limit limit, const Limits& limits);

}  // namespace gunwale::detail
