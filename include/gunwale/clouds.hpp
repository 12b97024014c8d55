// Sampling and grouping of point clouds, with PyTorch3D's meanings. A cloud is points x features,
// and leading axes are a batch.
#pragma once

#include "gunwale/neighbors.hpp"

namespace gunwale {

/// For each query, the first k rows of the base, by index, that are closer than `radius`. A short
/// list ends in the index -1 and the distance 0. It takes the metrics that a tree does.
Neighbors ball_query(const Rows& queries, const Rows& base, double radius, std::int64_t k,
                     const DistanceOptions& options = {});

/// The tensors are undefined, or hold an integer for each cloud.
struct SamplingOptions {
  /// The points that are no padding.
  Tensor lengths{};
  /// The first point to pick; by default 0.
  Tensor starts{};
  Context context{};
};

/// The int64 indices of k points of each cloud, on its device. Each is the farthest from those
/// before it, by the Euclidean distance in float64, and ties go to the lowest index. No point comes
/// twice, those that are not finite come last, and a short list ends in -1.
Tensor farthest_points(const Tensor& clouds, std::int64_t k, const SamplingOptions& options = {});

}  // namespace gunwale
