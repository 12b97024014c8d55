// What seuclidean and mahalanobis learn from rows, for a data set that is held in parts.
//
// Summarise each part, merge the summaries, and give the result to every call on those parts as
// `options.statistics`. All the calls then measure by one and the same metric.
#pragma once

#include "gunwale/options.hpp"
#include "gunwale/tiles.hpp"

namespace gunwale {

/// A float64 matrix on the host, whose layout is private. Of `options`, it reads the metric's own.
Tensor row_statistics(const Rows& rows, const DistanceOptions& options);

/// The statistics of both sets of rows together.
Tensor merge_statistics(const Tensor& first, const Tensor& second);

}  // namespace gunwale
