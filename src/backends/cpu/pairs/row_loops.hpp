// Passes over whole rows, in SIMD loops.
#pragma once

#include "pairs/metric/formula_constants.hpp"

namespace gunwale::detail::cpu {

/// Of a working row of floats, or with `is_wide` of doubles.
double row_floor(const void* working, bool is_wide, int64_t width, const MetricRecipe& recipe);

/// The cosine distance from a unit row to any other, or NaN if its sums may be out of range.
double estimate_cosine(const double* unit, const double* row, int64_t width);

/// From one row of packed bits to `count` consecutive others.
void bit_distances(const MetricRecipe& recipe, const std::uint8_t* query, const std::uint8_t* rows,
                   int64_t bytes, int64_t count, double* distances);

}  // namespace gunwale::detail::cpu
