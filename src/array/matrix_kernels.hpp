// The seam between matrix products and a back end.
#pragma once

#include "core/call.hpp"

namespace gunwale::detail {

/// result = factor * left * right, added to what `result` holds if `accumulate`.
struct MatrixProduct {
  /// batch x m x k and batch x k x n, of one real floating dtype, with no lazy flags. In each, one
  /// of the last two axes has stride 1 and the other at least that axis's size. The batch's stride
  /// may be 0. No size is 0.
  Tensor left;
  Tensor right;
  /// batch x m x n with rows of stride 1: float64 for float64 factors, else float32.
  Tensor result;
  double factor = 1;
  bool accumulate = false;
  /// Replaces `factor` with one that an earlier kernel computed, for a float32 result: three
  /// float32 values on the device, which are the factor, 0 and 1.
  Tensor late_factor{};
};

class MatrixKernels {
 public:
  virtual ~MatrixKernels() = default;

  /// What a product of factors of `dtype` needs, for m, n and k up to these.
  [[nodiscard]] virtual int64_t scratch_bytes(Dtype dtype, int64_t m, int64_t n, int64_t k,
                                              int threads) const = 0;
  /// Sums in the result's dtype, and never rounds a factor. `scratch` is uint8.
  virtual void multiply(Call& call, const MatrixProduct& product, const Tensor& scratch) const = 0;
};

}  // namespace gunwale::detail
