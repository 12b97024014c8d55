// The seam between linalg and a back end. Matrices come as batch x rows x columns, each stored
// column by column with no gaps, in the back end's `work_dtype`. They are overwritten. No size is
// 0.
#pragma once

#include <vector>

#include "core/call.hpp"

namespace gunwale::detail {

class LinalgKernels {
 public:
  virtual ~LinalgKernels() = default;

  [[nodiscard]] virtual Dtype work_dtype(Dtype dtype) const = 0;

  /// Factors a = P L U with row pivoting, and leaves U's diagonal in place. If `b` is defined, it
  /// becomes the solution of a x = b. Returns for each matrix the sign of P, or 0 if it is
  /// singular.
  virtual std::vector<int> solve(Call& call, const Tensor& a, const Tensor& b) const = 0;

  /// Turns the lower triangle into its Cholesky factor. Returns for each matrix 0, or the order of
  /// the first leading minor that is not positive definite.
  virtual std::vector<int> cholesky(Call& call, const Tensor& a) const = 0;

  /// Leaves R in the upper triangle. If `q` is defined, it gets the first columns of Q: at least as
  /// many as the diagonal of `a` is long.
  virtual void qr(Call& call, const Tensor& a, const Tensor& q) const = 0;
};

}  // namespace gunwale::detail
