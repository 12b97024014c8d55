// From working rows to the block kernel's panels, in SIMD loops.
#pragma once

#include "backends/shared/pairs/row_summary.hpp"

namespace gunwale::detail::cpu {

/// How the rows of a call are packed. T is the type of working rows.
template <class T>
struct RowPacking {
  MetricRecipe recipe;
  int64_t width = 0;
  int64_t pitch = 0;
  /// In the matrix form a value is packed as (value - centre) * weight * scale. Otherwise `centre`
  /// is null, and it is packed as it is.
  const T* centre = nullptr;
  const double* weights = nullptr;
  double scale = 1;
  /// As in rounded_rows.hpp.
  bool rounded = false;
};

/// One panel of Block, which has room for `step` rows. Those past `count` are packed as zeros.
template <class T, class P>
struct Panel {
  const T* working;
  int64_t count;
  int64_t step;
  P* packed;
  /// Written for the first `count` rows.
  T* floors;
  /// As in RowMarks.
  P* marks;
};

template <class T, class P>
void pack_panel(const RowPacking<T>& packing, const Panel<T, P>& panel);

/// Of `width` features of a sample, whose rows are `pitch` apart.
template <class T>
void summarise_features(const T* sample, int64_t rows, int64_t pitch, int64_t width,
                        scalar::FeatureSummary* summaries);

}  // namespace gunwale::detail::cpu
