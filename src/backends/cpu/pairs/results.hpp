// Writes what a screen has found.
#pragma once

#include "backends/cpu/runtime/convert.hpp"
#include "backends/shared/pairs/rules.hpp"

namespace gunwale::detail::cpu {

/// Half results are the float32 result rounded once.
inline void store_distance(const Tensor& distances, int64_t at, double value) {
  auto single = static_cast<float>(value);
  if (distances.dtype() == Dtype::float64) {
    address_of<double>(distances)[at] = value;
  } else if (distances.dtype() == Dtype::float32) {
    address_of<float>(distances)[at] = single;
  } else {
    convert_run(Run::along(distances, at), {&single, Dtype::float32}, 1);
  }
}

inline void write_nearest(const epilogue::Keep& keep, int64_t query,
                          const scalar::Candidate* sorted, const MetricRecipe& recipe) {
  int64_t* indices = address_of<int64_t>(keep.indices) + query * keep.k;
  for (int64_t i = 0; i < keep.k; ++i) indices[i] = sorted[i].index;
  if (keep.distances.dtype() == Dtype::float32) {
    float* singles = address_of<float>(keep.distances) + query * keep.k;
    for (int64_t i = 0; i < keep.k; ++i)
      singles[i] = static_cast<float>(sorted[i].distance(recipe));
    return;
  }
  for (int64_t i = 0; i < keep.k; ++i)
    store_distance(keep.distances, query * keep.k + i, sorted[i].distance(recipe));
}

inline void append(const epilogue::List& list, int64_t query, scalar::Candidate found,
                   const MetricRecipe& recipe) {
  const int64_t at = address_of<int64_t>(list.cursors)[query]++;
  // The bound holds even if the rows have changed since they were counted.
  if (!list.indices.defined() || at >= list.indices.size(0)) return;
  address_of<int64_t>(list.indices)[at] = found.index;
  store_distance(list.distances, at, found.distance(recipe));
}

/// Puts `found` in place of the farthest of a max-heap of k candidates, if it is nearer.
inline void offer(scalar::Candidate* heap, int64_t k, scalar::Candidate found) {
  if (found < heap[0]) scalar::replace_top(heap, k, found);
}

}  // namespace gunwale::detail::cpu
