// Dense linear algebra on matrices, or batches of them in the last two axes.
#pragma once

#include "gunwale/tensor.hpp"

namespace gunwale::ops::linalg {

/// X with A X = B, or with X A = B unless `left`. B may be a vector or a batch of vectors. Throws
/// InvalidArgument for a singular A.
Tensor solve(const Tensor& a, const Tensor& b, bool left = true, const Context& context = {});
/// Throws InvalidArgument for a singular matrix.
Tensor inv(const Tensor& a, const Context& context = {});
Tensor det(const Tensor& a, const Context& context = {});
/// L with A = L L^H, from A's lower triangle; or U with A = U^H U, from its upper one. Throws
/// InvalidArgument unless A is positive definite.
Tensor cholesky(const Tensor& a, bool upper = false, const Context& context = {});

enum class QrMode : std::uint8_t { reduced, complete, r };

struct Qr {
  /// Has no elements in mode `r`.
  Tensor q;
  Tensor r;
};

/// By Householder reflections, with LAPACK's signs.
Qr qr(const Tensor& a, QrMode mode = QrMode::reduced, const Context& context = {});

}  // namespace gunwale::ops::linalg
