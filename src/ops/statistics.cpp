#include "ops/statistics.hpp"

#include <Eigen/Core>
#include <cmath>

#include "core/fail.hpp"
#include "core/layout.hpp"

namespace gunwale::detail {
namespace {

using Matrix = Eigen::Map<Eigen::Matrix<double, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>>;

/// Calls `visit` with each matrix of a batched input.
void for_each_matrix(const Rows& rows, const std::function<void(const RowStack&)>& visit) {
  if (rows.tensor().rank() <= 2) return visit(RowStack(rows));
  for (int64_t i = 0; i < rows.tensor().size(0); ++i) {
    for_each_matrix(rows.tensor().select(0, i), visit);
  }
}

enum class Definiteness : std::uint8_t { positive, singular, indefinite };

/// Overwrites the symmetric matrix whose upper triangle is given with R, where R'R is that matrix.
/// Eigen's LLT refuses the singular matrices that a learned metric often is.
Definiteness factor_in_place(Call& call, Matrix matrix) {
  const int64_t n = matrix.rows();
  Definiteness verdict = Definiteness::positive;
  for (int64_t j = 0; j < n; ++j) {
    const double diagonal = std::abs(matrix(j, j));
    auto line = matrix.row(j).tail(n - j);
    for (int64_t i = 0; i < j; ++i) line -= matrix(i, j) * matrix.row(i).tail(n - j);
    const double pivot = line(0);
    if (pivot < -1e-6 * diagonal) return Definiteness::indefinite;
    if (pivot <= 8e-16 * static_cast<double>(n) * diagonal) {
      // In a semidefinite matrix a vanishing pivot has nothing beside it.
      for (int64_t k = j + 1; k < n; ++k) {
        const double beside = matrix(j, k);
        if (beside * beside > 1e-6 * diagonal * std::abs(matrix(k, k))) {
          return Definiteness::indefinite;
        }
      }
      verdict = Definiteness::singular;
      line.setZero();
    } else {
      line /= std::sqrt(pivot);
    }
    matrix.row(j).head(j).setZero();
    call.poll();
  }
  return verdict;
}

}  // namespace

Statistics::Statistics(const Job& job, Workspace& workspace)
    : features_(job.features),
      width_(job.problem.width),
      complex_(job.metric.recipe.complex),
      chunk_rows_(std::clamp<int64_t>(8192 / job.problem.pitch(), 15, 1024)) {
  const int64_t item = std::max(item_size(job.x.dtype), item_size(job.y.dtype));
  raw_ = workspace.take_host(Dtype::uint8, {chunk_rows_, features_, item});
  chunk_ = workspace.take_host(Dtype::float64, {chunk_rows_, width_});
  if (job.metric.recipe.change == RowChange::whiten) {
    covariance_ = workspace.take_host(Dtype::float64, {width_, width_});
  }
}

double* Statistics::read(const Call& call, const RowStack& rows, Dtype dtype, int64_t first,
                         int64_t count, int64_t at) const {
  const Tensor raw = front_of(raw_, {1, count, features_}, dtype);
  rows.read(call, 0, first, raw);
  front_of(chunk_, {1, at + count, features_}, complex_ ? Dtype::complex128 : Dtype::float64)
      .slice(1, at, at + count)
      .copy_from(raw);
  return chunk_.data<double>();
}

int64_t Statistics::for_each_deviation(Call& call, const std::vector<Rows>& inputs,
                                       const std::function<void(double*, int64_t)>& visit) const {
  const auto for_each_chunk = [&](const std::function<void(Matrix)>& take) {
    for (const Rows& input : inputs) {
      for_each_matrix(input, [&](const RowStack& rows) {
        for (int64_t first = 0; first < rows.count(); first += chunk_rows_) {
          const int64_t count = std::min(chunk_rows_, rows.count() - first);
          take(Matrix(read(call, rows, input.dtype(), first, count), count, width_));
          call.poll();
        }
      });
    }
  };
  // Differences from the first row lose nothing to a large offset, and are 0 in a constant feature.
  Eigen::RowVectorXd first;
  Eigen::RowVectorXd mean = Eigen::RowVectorXd::Zero(width_);
  int64_t total = 0;
  for_each_chunk([&](Matrix chunk) {
    if (total == 0) first = chunk.row(0);
    chunk.rowwise() -= first;
    mean += chunk.colwise().sum();
    total += chunk.rows();
  });
  mean /= static_cast<double>(total);
  for_each_chunk([&](Matrix chunk) {
    chunk.rowwise() -= first;
    chunk.rowwise() -= mean;
    visit(chunk.data(), chunk.rows());
  });
  return total;
}

std::vector<double> Statistics::inverse_variances(Call& call,
                                                  const std::vector<Rows>& inputs) const {
  Eigen::RowVectorXd squares = Eigen::RowVectorXd::Zero(width_);
  const int64_t rows = for_each_deviation(call, inputs, [&](double* chunk, int64_t count) {
    squares += Matrix(chunk, count, width_).colwise().squaredNorm();
  });
  std::vector<double> inverses(features_);
  for (int64_t k = 0; k < features_; ++k) {
    const double sum = complex_ ? squares(2 * k) + squares(2 * k + 1) : squares(k);
    inverses[k] = static_cast<double>(rows - 1) / sum;
  }
  return inverses;
}

void Statistics::choose_origin(const Call& call, const Rows& input, double* origin) const {
  Rows matrix = input;
  while (matrix.tensor().rank() > 2) matrix = matrix.tensor().select(0, 0);
  const RowStack rows(matrix);
  const int64_t count = std::min<int64_t>(rows.count(), 15);
  for (int64_t i = 0; i < count; ++i)
    read(call, rows, input.dtype(), i * (rows.count() / count), 1, i);
  const Matrix sample(chunk_.data<double>(), count, width_);
  for (int64_t k = 0; k < width_; ++k) {
    std::vector<double> finite;
    for (const double value : sample.col(k)) {
      if (std::isfinite(value)) finite.push_back(value);
    }
    std::ranges::sort(finite);
    origin[k] = 0;
    if (finite.empty()) continue;
    // Only a real offset is worth subtracting: any other centre would swamp the rows nearest 0.
    const double median = finite[finite.size() / 2];
    const double range = finite[finite.size() * 3 / 4] - finite[finite.size() / 4];
    if (range < std::abs(median) / 2) origin[k] = median;
  }
}

void Statistics::whiten(Call& call, const std::vector<Rows>& inputs,
                        const Tensor& inverse_covariance, double* origin, double* whitening) const {
  choose_origin(call, inputs.back(), origin);
  Matrix result(whitening, width_, width_);
  Matrix scratch(covariance_.data<double>(), width_, width_);
  if (inverse_covariance.defined()) {
    front_of(covariance_, {width_, width_}).copy_from(inverse_covariance, call.context());
    if (!scratch.allFinite()) fail(call.op(), "the inverse covariance must be finite");
    result = (scratch + scratch.transpose()) / 2;
    if (factor_in_place(call, result) == Definiteness::indefinite) {
      fail(call.op(), "the inverse covariance must be positive semidefinite");
    }
    return;
  }

  // With the features reversed, the factor U'U of the covariance turns into V V' with V upper
  // triangular, and V's inverse is the whitening. The covariance itself is never inverted.
  scratch.setZero();
  const int64_t rows = for_each_deviation(call, inputs, [&](double* values, int64_t count) {
    Matrix chunk(values, count, width_);
    chunk.rowwise().reverseInPlace();
    scratch.selfadjointView<Eigen::Upper>().rankUpdate(chunk.transpose());
  });
  if (rows <= width_) {
    fail(call.op(),
         "mahalanobis cannot estimate the covariance of {} features from {} rows; give "
         "more rows, or the inverse covariance",
         width_, rows);
  }
  if (!scratch.allFinite()) {
    result.setConstant(std::numeric_limits<double>::quiet_NaN());
    return;
  }
  scratch /= static_cast<double>(rows - 1);
  if (factor_in_place(call, scratch) != Definiteness::positive) {
    fail(call.op(),
         "the covariance of the rows is singular: a feature is constant or follows from "
         "others; drop it, or give the inverse covariance");
  }
  result.setIdentity();
  scratch.triangularView<Eigen::Upper>().solveInPlace(result);
  result.transposeInPlace();
  result.reverseInPlace();
}

}  // namespace gunwale::detail
