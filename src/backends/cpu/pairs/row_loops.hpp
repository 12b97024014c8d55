// Passes over whole rows, in SIMD loops.
#pragma once

#include "pairs/metric/formula_constants.hpp"

namespace gunwale::detail::cpu {

/// How the rows of a call are packed.
struct RowPacking {
  MetricRecipe recipe;
  int64_t width = 0;
  /// In the matrix form a value is packed as (value - centre) * weight * scale. Otherwise `centre`
  /// is null, and it is packed as it is.
  const double* centre = nullptr;
  const double* weights = nullptr;
  double scale = 1;
  /// As in rounded_rows.hpp.
  bool rounded = false;
};

struct PackedRow {
  double floor;
  /// As in RowMarks.
  double mark;
};

/// Writes a working row to every `step`th place of `packed`.
template <class T, class P>
PackedRow pack_row(const RowPacking& packing, const T* working, P* packed, int64_t step);

/// Of a working row of floats, or with `is_wide` of doubles.
double row_floor(const void* working, bool is_wide, int64_t width, const MetricRecipe& recipe);

/// The cosine distance from a unit row to any other, or NaN if its sums may be out of range.
double estimate_cosine(const double* unit, const double* row, int64_t width);

/// From one row of packed bits to `count` consecutive others.
void bit_distances(const MetricRecipe& recipe, const std::uint8_t* query, const std::uint8_t* rows,
                   int64_t bytes, int64_t count, double* distances);

}  // namespace gunwale::detail::cpu
