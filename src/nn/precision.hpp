// Half types are computed in float32 and rounded once.
#pragma once

#include "array/terms.hpp"
#include "gunwale/ops/layout.hpp"

namespace gunwale::detail {

/// The tensor itself if it has that dtype already.
inline Tensor converted(const Tensor& tensor, Dtype dtype, const Context& context) {
  return ops::to(tensor, dtype, {}, false, context);
}

inline Tensor widened(const Tensor& tensor, const Context& context) {
  return converted(tensor, work_dtype(tensor.dtype()), context);
}

/// What a backward pass reads is its own, so that the caller may change the original meanwhile.
inline Tensor saved(const Tensor& tensor, Context context) {
  // Targets and class weights may stay on the host while a GPU computes.
  if (context.stream && context.stream->device() != tensor.device()) context.stream.reset();
  return tensor.defined() ? ops::clone(tensor, context) : tensor;
}

}  // namespace gunwale::detail
