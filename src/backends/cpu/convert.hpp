// Copies between any dtypes and strides on the host.
#pragma once

#include "core/arithmetic.hpp"
#include "gunwale/tensor.hpp"

namespace gunwale::detail::cpu {

/// Evenly spaced elements.
struct Run {
  void* data;
  Dtype dtype;
  int64_t stride = 1;
  bool conj = false;
  bool neg = false;

  /// Along the last axis of `tensor`, from `offset` elements past its origin.
  static Run along(const Tensor& tensor, int64_t offset);
};

void convert_run(const Run& to, const Run& from, int64_t count);
void convert(const Tensor& to, const Tensor& from);

}  // namespace gunwale::detail::cpu
