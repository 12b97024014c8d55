// The passes over a row that prepare it for the block kernel, in SIMD loops.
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

}  // namespace gunwale::detail::cpu
