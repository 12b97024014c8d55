// Gradients of cdist, pdist and knn, for the Minkowski family, sqeuclidean, cosine and
// inner_product.
//
// `distances` is the forward result and `upstream` the gradient of the loss by it. A distance of 0
// has gradient 0, and under chebyshev every feature that ties for the largest gap gets the whole of
// it. A pair whose upstream gradient is 0 adds nothing, even if it is NaN. For complex rows, the
// real and imaginary parts hold the gradients by those parts. No atomics are used, so a call
// repeats to the bit.
#pragma once

#include "gunwale/options.hpp"

namespace gunwale {

/// Each has its input's shape and dtype, and is undefined if it was not needed.
struct CdistGradients {
  Tensor x;
  Tensor y;
};

struct Needs {
  bool x = true;
  bool y = true;
};

/// All tensors must be on one device. The scratch is a few copies of the inputs; for a p other than
/// 1, distances that were rounded to a narrower type are also measured again.
CdistGradients cdist_backward(const Tensor& upstream, const Tensor& x, const Tensor& y,
                              const Tensor& distances, Needs needs = {},
                              const DistanceOptions& options = {});

Tensor pdist_backward(const Tensor& upstream, const Tensor& x, const Tensor& distances,
                      const DistanceOptions& options = {});

/// For the distances of knn or ball_query, given its int64 `indices`. The inputs have the same
/// batch axes. With no base, `x` has the whole gradient. An index of -1 adds nothing, and any other
/// one outside the base makes its query's gradient NaN.
CdistGradients knn_backward(const Tensor& upstream, const Tensor& queries, const Tensor& base,
                            const Tensor& indices, Needs needs = {},
                            const DistanceOptions& options = {});

}  // namespace gunwale
