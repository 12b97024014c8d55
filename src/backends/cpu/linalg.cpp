// Eigen's factorisations, a matrix to a thread. All work is in double precision, which halves the
// time that this file takes to compile.
#include <Eigen/Cholesky>
#include <Eigen/LU>
#include <Eigen/QR>
#include <algorithm>
#include <cmath>

#include "backends/cpu/array.hpp"
#include "core/linalg_kernels.hpp"
#include "core/parallel.hpp"

namespace gunwale::detail::cpu {
namespace {

template <class T>
using Matrix = Eigen::Matrix<T, Eigen::Dynamic, Eigen::Dynamic>;
template <class T>
using View = Eigen::Ref<Matrix<T>>;

template <class T>
Eigen::Map<Matrix<T>> matrix_of(const Tensor& batch, int64_t index) {
  return {address_of<T>(batch) + index * batch.size(1) * batch.size(2), batch.size(1),
          batch.size(2)};
}

/// Calls `body(index, T{})` for each matrix of a batch of T.
template <class Body>
void for_each_matrix(Call& call, const Tensor& batch, const Body& body) {
  const int64_t count = batch.size(0);
  const int64_t group = std::max<int64_t>(1, 4096 / (batch.size(1) * batch.size(2)));
  parallel_for(call, ceil_div(count, group), [&](int64_t task, int /*worker*/) {
    for (int64_t index = task * group; index < std::min(count, (task + 1) * group); ++index) {
      is_complex(batch.dtype()) ? body(index, std::complex<double>()) : body(index, 0.0);
    }
  });
}

/// Eigen squares values, in norms and in complex division. Columns whose size is extreme are
/// therefore scaled by powers of two, which changes no pivot and no rounding. Returns the factors.
template <class T>
std::vector<double> balance_columns(View<T>& a) {
  std::vector<double> factors(a.cols(), 1.0);
  for (Eigen::Index j = 0; j < a.cols(); ++j) {
    double size = 0;
    for (Eigen::Index i = 0; i < a.rows(); ++i) {
      size = std::max({size, std::abs(std::real(a(i, j))), std::abs(std::imag(a(i, j)))});
    }
    if (size == 0 || !std::isfinite(size) || std::abs(std::ilogb(size)) < 200) continue;
    factors[j] = std::ldexp(1.0, std::clamp(-std::ilogb(size), -1000, 1000));
    for (Eigen::Index i = 0; i < a.rows(); ++i) a(i, j) *= factors[j];
  }
  return factors;
}

template <class T>
void unbalance_upper(View<T>& a, const std::vector<double>& factors) {
  for (Eigen::Index j = 0; j < a.cols(); ++j) {
    if (factors[j] == 1) continue;
    for (Eigen::Index i = 0; i < std::min(j + 1, a.rows()); ++i) a(i, j) /= factors[j];
  }
}

/// Whether a pivot is zero, or no larger than the rounding error of the terms that cancelled in it.
template <class T>
bool has_null_pivot(const View<T>& lu) {
  const auto size = [](T z) { return std::abs(std::real(z)) + std::abs(std::imag(z)); };
  for (Eigen::Index j = 0; j < lu.rows(); ++j) {
    double cancelled = 0;
    for (Eigen::Index k = 0; k < j; ++k) cancelled += size(lu(j, k)) * size(lu(k, j));
    if (lu(j, j) == T(0) || size(lu(j, j)) < 0x1p-52 * cancelled) return true;
  }
  return false;
}

template <class T>
int solve_one(View<T> a, View<T> b) {
  const std::vector<double> factors = balance_columns(a);
  const Eigen::PartialPivLU<View<T>> lu(a);
  const bool singular = has_null_pivot(a);
  if (!singular && b.cols() > 0) {
    std::vector<T> column(a.rows());
    for (Eigen::Index j = 0; j < b.cols(); ++j) {
      std::copy_n(&b(0, j), b.rows(), column.begin());
      for (Eigen::Index i = 0; i < b.rows(); ++i) b(lu.permutationP().indices()[i], j) = column[i];
    }
    a.template triangularView<Eigen::UnitLower>().solveInPlace(b);
    a.template triangularView<Eigen::Upper>().solveInPlace(b);
    for (Eigen::Index j = 0; j < b.cols(); ++j) {
      for (Eigen::Index i = 0; i < b.rows(); ++i) b(i, j) *= factors[i];
    }
  }
  unbalance_upper(a, factors);
  return singular ? 0 : static_cast<int>(lu.permutationP().determinant());
}

template <class T>
int cholesky_one(View<T> a) {
  // Unlike Eigen::LLT, this says where it failed. Neither notices NaN.
  const Eigen::Index failed = Eigen::internal::llt_inplace<T, Eigen::Lower>::blocked(a);
  for (Eigen::Index i = 0; i < a.rows(); ++i) {
    if (i == failed || std::isnan(std::real(a(i, i)))) return static_cast<int>(i + 1);
  }
  return 0;
}

template <class T>
void qr_one(View<T> a, View<T> q) {
  const std::vector<double> factors = balance_columns(a);
  const Eigen::HouseholderQR<View<T>> qr(a);
  if (q.cols() > 0) {
    q.setIdentity();
    qr.householderQ().applyThisOnTheLeft(q);
  }
  unbalance_upper(a, factors);
}

/// A matrix of the batch, or one with no columns if the batch is undefined.
template <class T>
Eigen::Map<Matrix<T>> matrix_or_none(const Tensor& batch, int64_t index) {
  return batch.defined() ? matrix_of<T>(batch, index) : Eigen::Map<Matrix<T>>(nullptr, 0, 0);
}

class Kernels final : public LinalgKernels {
 public:
  [[nodiscard]] Dtype work_dtype(Dtype dtype) const override {
    return is_complex(dtype) ? Dtype::complex128 : Dtype::float64;
  }

  std::vector<int> solve(Call& call, const Tensor& a, const Tensor& b) const override {
    std::vector<int> signs(a.size(0));
    for_each_matrix(call, a, [&]<class T>(int64_t index, T) {
      signs[index] = solve_one<T>(matrix_of<T>(a, index), matrix_or_none<T>(b, index));
    });
    return signs;
  }

  std::vector<int> cholesky(Call& call, const Tensor& a) const override {
    std::vector<int> failures(a.size(0));
    for_each_matrix(call, a, [&]<class T>(int64_t index, T) {
      failures[index] = cholesky_one<T>(matrix_of<T>(a, index));
    });
    return failures;
  }

  void qr(Call& call, const Tensor& a, const Tensor& q) const override {
    for_each_matrix(call, a, [&]<class T>(int64_t index, T) {
      qr_one<T>(matrix_of<T>(a, index), matrix_or_none<T>(q, index));
    });
  }
};

}  // namespace

const LinalgKernels& linalg_kernels() {
  static const Kernels instance;
  return instance;
}

}  // namespace gunwale::detail::cpu
