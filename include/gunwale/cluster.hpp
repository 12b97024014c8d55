// Work on rows that fall into clusters.
#pragma once

#include "gunwale/options.hpp"
#include "gunwale/tiles.hpp"

namespace gunwale {

/// For each row, (b - a) / max(a, b): a is its mean distance to the other rows of its cluster, and
/// b the least mean distance to the rows of another. A row that is alone in its cluster gets 0.
///
/// `labels` has an integer for each row, on any device, with 2 to rows - 1 distinct values. The
/// result has the type that the distances would, and no matrix of them is held.
Tensor silhouette(const Rows& x, const Tensor& labels, const DistanceOptions& options = {});

}  // namespace gunwale
