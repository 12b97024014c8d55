// The keyword arguments of the distance and neighbour ops.
#pragma once

#include <cstdint>
#include <optional>

#include "gunwale/context.hpp"
#include "gunwale/metric.hpp"
#include "gunwale/tensor.hpp"

namespace gunwale {

/// Rows of the base to leave out: query i skips `indices[offsets[i]]` to `indices[offsets[i + 1]]`.
/// Both are integer tensors on any device. Order and repeats do not matter.
struct Exclusions {
  Tensor offsets{};
  Tensor indices{};
};

/// How many rows of each element of a batch are real, the rest being padding. Each is undefined, or
/// an integer tensor on any device with the shape of the batch.
struct Lengths {
  Tensor queries{};
  Tensor base{};

  [[nodiscard]] bool defined() const { return queries.defined() || base.defined(); }
};

/// How a search finds its pairs. No result depends on it.
enum class Algorithm : std::uint8_t {
  automatic,  ///< whichever is faster for the shapes
  scan,       ///< compare every pair
  tree,       ///< a k-d tree, for haversine and the Minkowski metrics without weights
};

/// An option that the op or the metric has no use for is an InvalidArgument.
struct DistanceOptions {
  Metric metric = Metric::euclidean;
  /// Minkowski's exponent, from 0 to infinity. 0 counts the features that differ. Other metrics
  /// take only the default, or the exponent that they have, such as 1 for cityblock.
  double p = 2.0;
  /// SciPy's `w`: one finite weight >= 0 per feature.
  Tensor weights{};
  /// SciPy's `V`, for seuclidean. By default, the sample variances of all input rows.
  Tensor variances{};
  /// SciPy's `VI`, for mahalanobis. By default, from the sample covariance of all input rows.
  Tensor inverse_covariance{};
  /// For those two metrics, stands in for the input rows: see statistics.hpp.
  Tensor statistics{};
  /// The floating type of the distances. By default that of `out`, or else of the inputs.
  std::optional<Dtype> dtype{};
  /// cdist and pdist: write here, with any strides, on the host or on the device that computes.
  Tensor out{};
  /// knn, radius_neighbors and rank.
  Exclusions exclude{};
  /// radius_neighbors: throw OutOfMemory rather than return more pairs than this.
  std::optional<std::int64_t> max_pairs{};
  /// radius_neighbors with no base: give each pair once, with the neighbour after the query.
  bool each_pair_once = false;
  /// Where to compute; by default where the inputs are. The result is made where the inputs are:
  /// on their GPU if either is on one, else on the host.
  std::optional<Device> device{};
  /// Short for `context.limits.memory`; the tighter of the two holds.
  std::optional<std::int64_t> memory{};
  Context context{};
  /// hamming and jaccard: each uint8 of a row holds eight features, one in each bit.
  bool packed = false;
  /// knn, radius_neighbors, duplicates, dbscan and hdbscan.
  Algorithm algorithm = Algorithm::automatic;
  /// For the Minkowski metrics without weights: the length after which the features wrap around, as
  /// one number or one for each. A feature with 0 or infinity does not wrap.
  Tensor period{};
  /// knn and ball_query.
  Lengths lengths{};
};

}  // namespace gunwale
