#include "plan/result_fit.hpp"

namespace gunwale::detail {

Limit limit_passed(const ResultCost& cost, int64_t rows, const Limits& limits) {
  const int64_t elements = cost.elements(rows);
  if (elements > limits.max_elements) return Limit::max_elements;
  if (multiply_sizes(elements, cost.widest_item) > limits.max_buffer) return Limit::max_buffer;
  return cost.bytes(rows) > limits.available ? Limit::available : Limit::none;
}

ResultFit fit_result(const ResultCost& cost, const Limits& limits) {
  if (limit_passed(cost, kUnlimited, limits) == Limit::none) return {};
  const int64_t rows = largest_passing(0, kUnlimited, [&](int64_t count) {
    return limit_passed(cost, count, limits) == Limit::none;
  });
  return {rows, limit_passed(cost, rows + 1, limits)};
}

int64_t value_of(Limit limit, const Limits& limits) {
  if (limit == Limit::memory) return limits.memory;
  if (limit == Limit::max_buffer) return limits.max_buffer;
  return limit == Limit::max_elements ? limits.max_elements : limits.available;
}

}  // namespace gunwale::detail
