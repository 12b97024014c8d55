#include "pairs/metric/statistics.hpp"

#include <cmath>

#include "core/fail.hpp"
#include "core/layout.hpp"
#include "gunwale/ops/layout.hpp"
#include "gunwale/statistics.hpp"
#include "pairs/metric/moments.hpp"
#include "pairs/reducers/reducers.hpp"

namespace gunwale {
namespace detail {
namespace {

/// Calls `visit` with each matrix of a batched input.
void for_each_matrix(const Rows& rows, const std::function<void(const RowStack&)>& visit) {
  if (rows.tensor().rank() <= 2) return visit(RowStack(rows));
  for (int64_t i = 0; i < rows.tensor().size(0); ++i) {
    for_each_matrix(rows.tensor().select(0, i), visit);
  }
}

[[noreturn]] void refuse_spread(std::string_view op) {
  fail(op, "a feature varies by less than 1e-308, which float64 cannot divide by; scale it up");
}

enum class Definiteness : std::uint8_t { positive, singular, indefinite };

/// Overwrites the symmetric matrix whose upper triangle is given with R, where R'R is that matrix.
/// Eigen's LLT refuses the singular matrices that a learned metric often is.
Definiteness factor_in_place(Call& call, RowMatrix matrix) {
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
        if (std::abs(beside) > 1e-3 * std::sqrt(diagonal) * std::sqrt(std::abs(matrix(k, k)))) {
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
  const int64_t lines =
      Moments::kHead + (job.metric.recipe.change == RowChange::whiten ? width_ : 1);
  moments_ = workspace.take_host(Dtype::float64, {lines, width_});
  if (moments_.defined()) moments_ = moments_.view({lines, width_});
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

void Statistics::learn(Call& call, const MetricSpec& metric,
                       const std::vector<Rows>& inputs) const {
  if (metric.statistics.defined()) {
    if (complex_ && metric.statistics.shape() == Shape{moments_.size(0), features_}) {
      // Those of real rows, whose imaginary parts are 0 and share their scales.
      std::fill_n(moments_.data<double>(), moments_.numel(), 0.0);
      moments_.slice(1, 0, width_, 2).copy_from(metric.statistics, call.context());
      Moments moments(moments_);
      for (int64_t k = 0; k < width_; k += 2) moments.sizes()[k + 1] = moments.sizes()[k];
      return;
    }
    if (metric.statistics.shape() != moments_.shape()) {
      fail(call.op(), "the statistics are those of another metric or kind of rows");
    }
    return moments_.copy_from(metric.statistics, call.context());
  }
  std::fill_n(moments_.data<double>(), moments_.numel(), 0.0);
  if (metric.recipe.change == RowChange::whiten) {
    choose_origin(call, inputs.back(), Moments(moments_).origin().data());
  }
  if (!metric.inverse_covariance.defined()) measure(call, inputs);
}

void Statistics::measure(Call& call, const std::vector<Rows>& inputs) const {
  const auto for_each_chunk = [&](const std::function<void(RowMatrix)>& take) {
    for (const Rows& input : inputs) {
      for_each_matrix(input, [&](const RowStack& rows) {
        for (int64_t first = 0; first < rows.count(); first += chunk_rows_) {
          const int64_t count = std::min(chunk_rows_, rows.count() - first);
          take(RowMatrix(read(call, rows, input.dtype(), first, count), count, width_));
          call.poll();
        }
      });
    }
  };
  Moments moments(moments_);
  for_each_chunk([&](const RowMatrix& chunk) {
    moments.sizes() = moments.sizes().cwiseMax(chunk.cwiseAbs().colwise().maxCoeff());
  });
  for (int64_t k = 0; complex_ && k < width_; k += 2) {
    moments.sizes().segment(k, 2).setConstant(moments.sizes().segment(k, 2).maxCoeff());
  }
  const Eigen::RowVectorXd scales = moments.scales();
  for_each_chunk([&](RowMatrix chunk) {
    chunk.array().rowwise() *= scales.array();
    if (moments.count() == 0) moments.first() = chunk.row(0);
    chunk.rowwise() -= moments.first();
    moments.mean() += chunk.colwise().sum();
    moments.count() += static_cast<double>(chunk.rows());
  });
  moments.mean() /= moments.count();
  for_each_chunk([&](RowMatrix chunk) {
    chunk.array().rowwise() *= scales.array();
    chunk.rowwise() -= moments.first();
    chunk.rowwise() -= moments.mean();
    moments.add_products(chunk);
  });
}

std::vector<double> Statistics::inverse_deviations(const Call& call) const {
  Moments moments(moments_);
  const Eigen::RowVectorXd scales = moments.scales();
  const int64_t parts = complex_ ? 2 : 1;
  std::vector<double> inverses(features_);
  for (int64_t k = 0; k < features_; ++k) {
    const double sum = moments.scatter().row(0).segment(parts * k, parts).sum();
    inverses[k] = std::sqrt((moments.count() - 1) / sum) * scales(parts * k);
    if (sum > 0 && std::isinf(inverses[k])) refuse_spread(call.op());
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
  const RowMatrix sample(chunk_.data<double>(), count, width_);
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

void Statistics::whiten(Call& call, const Tensor& inverse_covariance, double* origin,
                        double* whitening) const {
  Moments moments(moments_);
  std::copy_n(moments.origin().data(), width_, origin);
  RowMatrix result(whitening, width_, width_);
  RowMatrix scratch = moments.scatter();
  if (inverse_covariance.defined()) {
    moments_.slice(0, Moments::kHead, moments_.size(0))
        .copy_from(inverse_covariance, call.context());
    if (!scratch.allFinite()) fail(call.op(), "the inverse covariance must be finite");
    result = scratch / 2 + scratch.transpose() / 2;
    if (factor_in_place(call, result) == Definiteness::indefinite) {
      fail(call.op(), "the inverse covariance must be positive semidefinite");
    }
    return;
  }

  // With the features reversed, the factor U'U of the covariance turns into V V' with V upper
  // triangular, and V's inverse is the whitening. The covariance itself is never inverted.
  scratch.reverseInPlace();
  const auto rows = static_cast<int64_t>(moments.count());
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
  result.array().rowwise() *= moments.scales().array();
  if (!result.allFinite()) refuse_spread(call.op());
}

}  // namespace detail

using detail::fail;
using detail::Moments;

Tensor row_statistics(const Rows& rows, const DistanceOptions& options) {
  constexpr std::string_view kOp = "row_statistics";
  DistanceOptions on_host = options;
  on_host.device = Device::cpu();
  const detail::Job job = describe(detail::kPdist, {rows}, Delivery::sink, on_host);
  if (!job.metric.estimates_variances && options.metric != Metric::mahalanobis) {
    fail(kOp, "{} learns nothing from the rows", to_string(options.metric));
  }
  if (job.rows() == 0 || job.features == 0) fail(kOp, "the rows are empty");
  detail::Call call(kOp, job.device, job.context);
  return call.run([&] {
    detail::Workspace workspace(call);
    const detail::Statistics statistics(job, workspace);
    statistics.learn(call, job.metric, {rows});
    return statistics.moments();
  });
}

Tensor merge_statistics(const Tensor& first, const Tensor& second) {
  const int64_t lines = first.rank() == 2 ? first.size(0) - Moments::kHead : 0;
  if (lines < 1 || first.numel() == 0 || (lines > 1 && lines != first.size(1)) ||
      first.shape() != second.shape()) {
    fail("merge_statistics", "both must come from row_statistics, for one metric and kind of rows");
  }
  const Tensor merged = ops::to(first, Dtype::float64, Device::cpu(), true).contiguous();
  const Tensor added = ops::to(second, Dtype::float64, Device::cpu(), true).contiguous();
  Moments a(merged);
  Moments b(added);
  if (b.count() == 0) return merged;
  const Eigen::RowVectorXd sizes = a.sizes().cwiseMax(b.sizes());
  for (Moments* part : {&a, &b}) {
    const Eigen::RowVectorXd before = part->scales();
    part->sizes() = sizes;
    const Eigen::RowVectorXd change = part->scales().cwiseQuotient(before);
    part->first().array() *= change.array();
    part->mean().array() *= change.array();
    detail::RowMatrix scatter = part->scatter();
    scatter.array().rowwise() *= change.array();
    if (lines == 1) scatter.array().rowwise() *= change.array();
    if (lines > 1) scatter.array().colwise() *= change.array().transpose();
  }
  // Chan's rule: the gap between the two means adds a scatter of its own.
  const double share = b.count() / (a.count() + b.count());
  Eigen::RowVectorXd gap = (b.first() - a.first()) + (b.mean() - a.mean());
  a.mean() += gap * share;
  gap *= std::sqrt(a.count() * share);
  a.scatter() += b.scatter();
  a.add_products({gap.data(), 1, gap.size()});
  a.count() += b.count();
  return merged;
}

}  // namespace gunwale
