// Eigen's factorisations, a matrix to a thread. All work is in double precision, which halves the
// time that this file takes to compile.
#include <Eigen/Cholesky>
#include <Eigen/LU>
#include <Eigen/QR>
#include <algorithm>
#include <array>
#include <cmath>

#include "array/linalg_kernels.hpp"
#include "backends/cpu/runtime/backend.hpp"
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

/// Eigen factors a panel of this many columns at a time, and the rest are then updated in steps,
/// between which a call can be cancelled.
constexpr Eigen::Index kPanel = 128;

/// Calls `step(first, count)` for runs of the columns from `begin` to `end`.
template <class Step>
void in_steps(Eigen::Index begin, Eigen::Index end, Eigen::Index most, const Step& step) {
  for (Eigen::Index first = begin; first < end; first += most) {
    if (end - begin > most) poll_task();
    step(first, std::min(most, end - first));
  }
}

/// The columns that take about 2^28 multiplications at this cost for each.
Eigen::Index step_for(Eigen::Index cost) {
  return ceil_div(1 << 28, std::max<Eigen::Index>(cost, 1));
}

/// Solves for rows `first` to `first + count` of `b` with that triangle of `a`, and takes them out
/// of the rows that are still to solve.
template <int kMode, class T>
void eliminate(const View<T>& a, Eigen::Index first, Eigen::Index count, View<T> b) {
  const Eigen::Index begin = kMode == Eigen::Upper ? 0 : first + count;
  const Eigen::Index rest = kMode == Eigen::Upper ? first : a.rows() - begin;
  in_steps(0, b.cols(), step_for(a.rows() * count), [&](Eigen::Index column, Eigen::Index columns) {
    View<T> solved = b.block(first, column, count, columns);
    a.block(first, first, count, count).template triangularView<kMode>().solveInPlace(solved);
    b.block(begin, column, rest, columns).noalias() -= a.block(begin, first, rest, count) * solved;
  });
}

template <class T>
int solve_one(View<T> a, View<T> b) {
  const std::vector<double> factors = balance_columns(a);
  const Eigen::Index n = a.rows();
  int sign = 1;
  in_steps(0, n, kPanel, [&](Eigen::Index first, Eigen::Index count) {
    std::array<int, kPanel> pivots{};
    int swaps = 0;
    Eigen::internal::partial_lu_impl<T, Eigen::ColMajor, int>::blocked_lu(
        n - first, count, &a(first, first), a.outerStride(), pivots.data(), swaps, 16);
    if (swaps % 2 != 0) sign = -sign;
    for (View<T> others :
         {View<T>(a.leftCols(first)), View<T>(a.rightCols(n - first - count)), b}) {
      for (Eigen::Index j = 0; j < others.cols(); ++j) {
        for (Eigen::Index i = 0; i < count; ++i) {
          std::swap(others(first + i, j), others(first + pivots[i], j));
        }
      }
    }
    eliminate<Eigen::UnitLower, T>(a, first, count, a.rightCols(n - first - count));
  });
  const bool singular = has_null_pivot(a);
  if (!singular) {
    in_steps(0, n, kPanel, [&](Eigen::Index first, Eigen::Index count) {
      eliminate<Eigen::UnitLower, T>(a, first, count, b);
    });
    in_steps(0, n, kPanel, [&](Eigen::Index done, Eigen::Index count) {
      eliminate<Eigen::Upper, T>(a, n - done - count, count, b);
    });
    for (Eigen::Index j = 0; j < b.cols(); ++j) {
      for (Eigen::Index i = 0; i < b.rows(); ++i) b(i, j) *= factors[i];
    }
  }
  unbalance_upper(a, factors);
  return singular ? 0 : sign;
}

template <class T>
int cholesky_one(View<T> a) {
  const Eigen::Index n = a.rows();
  Eigen::Index failed = -1;
  in_steps(0, n, kPanel, [&](Eigen::Index first, Eigen::Index count) {
    if (failed >= 0) return;
    View<T> corner = a.block(first, first, count, count);
    // Unlike Eigen::LLT, this says where it failed. Neither notices NaN.
    failed = Eigen::internal::llt_inplace<T, Eigen::Lower>::blocked(corner);
    if (failed >= 0) {
      failed += first;
      return;
    }
    const auto panel = [&](Eigen::Index row, Eigen::Index rows) {
      return a.block(row, first, rows, count);
    };
    corner.adjoint()
        .template triangularView<Eigen::Upper>()
        .template solveInPlace<Eigen::OnTheRight>(panel(first + count, n - first - count));
    in_steps(first + count, n, step_for(n * count), [&](Eigen::Index column, Eigen::Index columns) {
      const Eigen::Index below = column + columns;
      a.block(column, column, columns, columns)
          .template selfadjointView<Eigen::Lower>()
          .rankUpdate(panel(column, columns), -1.0);
      a.block(below, column, n - below, columns).noalias() -=
          panel(below, n - below) * panel(column, columns).adjoint();
    });
  });
  for (Eigen::Index i = 0; i < n; ++i) {
    if (i == failed || std::isnan(std::real(a(i, i)))) return static_cast<int>(i + 1);
  }
  return 0;
}

template <class T>
void qr_one(View<T> a, View<T> q) {
  const std::vector<double> factors = balance_columns(a);
  const Eigen::Index m = a.rows();
  Eigen::Matrix<T, Eigen::Dynamic, 1> scales(std::min(m, a.cols()));
  // Applies a panel's reflections, or with `forward` undoes them, in the columns from `begin` on.
  const auto reflect = [&](View<T> target, Eigen::Index begin, Eigen::Index first,
                           Eigen::Index count, bool forward) {
    in_steps(begin, target.cols(), std::max(kPanel, step_for(m * count)),
             [&](Eigen::Index column, Eigen::Index columns) {
               View<T> block = target.block(first, column, m - first, columns);
               Eigen::Matrix<T, Eigen::Dynamic, 1> own = scales.segment(first, count);
               if (forward) own = own.conjugate();
               Eigen::internal::apply_block_householder_on_the_left(
                   block, View<T>(a.block(first, first, m - first, count)), own, forward);
             });
  };
  constexpr Eigen::Index kReflections = 48;
  in_steps(0, scales.size(), kReflections, [&](Eigen::Index first, Eigen::Index count) {
    View<T> panel = a.block(first, first, m - first, count);
    auto own = scales.segment(first, count);
    Eigen::internal::householder_qr_inplace_unblocked(panel, own);
    reflect(a, first + count, first, count, false);
  });
  if (q.cols() > 0) {
    q.setIdentity();
    in_steps(0, scales.size(), kReflections, [&](Eigen::Index done, Eigen::Index count) {
      const Eigen::Index first = scales.size() - done - count;
      reflect(q, first, first, count, true);
    });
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
