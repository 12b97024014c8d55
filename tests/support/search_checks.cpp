// The searches rank by a rounded distance, so two rows whose true distances are closer than that
// rounding may come in either order. Every other order is fixed, ties included.
#include <algorithm>
#include <cmath>

#include "support/checks.hpp"
#include "support/rerun.hpp"

namespace gunwale::test {
namespace {

using parity::Real;

/// One query's true distances to the base, and the order that they force.
class Ranking {
 public:
  Ranking(const Problem& problem, std::int64_t query)
      : problem_(problem),
        reference_(*problem.reference),
        query_(query),
        sign_(reference_.metric() == Metric::inner_product ? -1 : 1),
        allowed_(reference_.columns(), true) {
    const Metric metric = reference_.metric();
    const bool ranks_normalised_rows = metric == Metric::cosine || metric == Metric::correlation ||
                                       metric == Metric::jensenshannon;
    const Dtype precision = ranks_normalised_rows ? problem.precision() : Dtype::float64;
    for (std::int64_t row = 0; row < size(); ++row) {
      const Real distance = reference_.distance(query, row);
      const bool exact = problem.ties_are_exact || !std::isfinite(distance);
      distances_.push_back(distance);
      slack_.push_back(exact ? 0 : reference_.error_bound(query, row, distance, precision));
    }
    if (problem.is_self()) {
      std::fill_n(allowed_.begin(), problem.options.each_pair_once ? query : 0, false);
      allowed_[query] = false;
    }
    if (const Exclusions& exclude = problem.options.exclude; exclude.offsets.defined()) {
      const auto range = exclude.offsets.slice(0, query, query + 2).to_vector<std::int64_t>();
      const Tensor rows = exclude.indices.slice(0, range[0], range[1]);
      for (const std::int64_t row : rows.to_vector<std::int64_t>()) allowed_[row] = false;
    }
  }

  [[nodiscard]] std::int64_t size() const { return reference_.columns(); }
  [[nodiscard]] bool allowed(std::int64_t row) const {
    return row >= 0 && row < size() && allowed_[row];
  }

  [[nodiscard]] bool surely_closer(std::int64_t a, std::int64_t b) const {
    if (std::isnan(distances_[b])) return !std::isnan(distances_[a]);
    return sign_ * distances_[a] + slack_[a] < sign_ * distances_[b] - slack_[b];
  }

  [[nodiscard]] bool surely_tied(std::int64_t a, std::int64_t b) const {
    if (std::isnan(distances_[a])) return std::isnan(distances_[b]);
    return distances_[a] == distances_[b] &&
           (slack_[a] + slack_[b] == 0 || reference_.identical_columns(a, b));
  }

  [[nodiscard]] bool must_precede(std::int64_t a, std::int64_t b) const {
    return surely_closer(a, b) || (a < b && surely_tied(a, b));
  }

  /// Whether the row is within `radius` when its distance errs by `direction` times the slack.
  [[nodiscard]] bool inside(std::int64_t row, double radius, int direction) const {
    const bool is_zero = sign_ > 0 && distances_[row] == 0 && reference_.identical(query_, row);
    const Real key = sign_ * distances_[row] + (is_zero ? 0 : direction * slack_[row]);
    return static_cast<double>(key) <= sign_ * radius;
  }

  [[nodiscard]] Verdict check_distance(double got, std::int64_t row) const {
    return within_bound(got, distances_[row], problem_, query_, row)
               ? Verdict(true)
               : wrong_distance(got, problem_, query_, row);
  }

  [[nodiscard]] std::string describe(std::int64_t row) const {
    testing::Message text;
    text << "row " << row;
    if (row >= 0 && row < size()) text << " (at " << distances_[row] << ")";
    return text.GetString();
  }

  [[nodiscard]] Verdict failure() const { return Verdict(false) << "query " << query_ << ": "; }

 private:
  const Problem& problem_;
  const parity::Reference& reference_;
  std::int64_t query_;
  int sign_;
  std::vector<Real> distances_;
  std::vector<Real> slack_;
  std::vector<bool> allowed_;
};

Verdict check_nearest(const Ranking& ranking, std::span<const std::int64_t> rows,
                      std::span<const double> distances) {
  std::vector<bool> found(ranking.size());
  for (std::size_t i = 0; i < rows.size(); ++i) {
    const std::int64_t row = rows[i];
    if (!ranking.allowed(row) || found[row]) {
      return ranking.failure() << "neighbour " << i << ", " << ranking.describe(row)
                               << ", is excluded, repeated or out of range";
    }
    found[row] = true;
    if (Verdict verdict = ranking.check_distance(distances[i], row); !verdict) return verdict;
    if (i > 0 && ranking.must_precede(row, rows[i - 1])) {
      return ranking.failure() << "neighbour " << i << ", " << ranking.describe(row)
                               << ", belongs before " << ranking.describe(rows[i - 1]);
    }
  }
  for (std::int64_t row = 0; row < ranking.size() && !rows.empty(); ++row) {
    if (ranking.allowed(row) && !found[row] && ranking.must_precede(row, rows.back())) {
      return ranking.failure() << ranking.describe(row) << " is missing, though it beats "
                               << ranking.describe(rows.back());
    }
  }
  return Verdict(true);
}

Verdict check_within(const Ranking& ranking, double radius, std::span<const std::int64_t> rows,
                     std::span<const double> distances) {
  std::size_t next = 0;
  for (std::int64_t row = 0; row < ranking.size(); ++row) {
    if (next == rows.size() || rows[next] != row) {
      if (ranking.allowed(row) && ranking.inside(row, radius, 1)) {
        return ranking.failure() << ranking.describe(row) << " is missing at radius " << radius;
      }
    } else if (!ranking.allowed(row) || !ranking.inside(row, radius, -1)) {
      return ranking.failure() << ranking.describe(row) << " is excluded or beyond " << radius;
    } else if (Verdict verdict = ranking.check_distance(distances[next++], row); !verdict) {
      return verdict;
    }
  }
  if (next == rows.size()) return Verdict(true);
  return ranking.failure() << ranking.describe(rows[next]) << " is out of order or range";
}

Verdict check_counts(const Ranking& ranking, std::int64_t target, std::int64_t closer,
                     std::int64_t ties) {
  std::int64_t surely_closer = 0;
  std::int64_t surely_tied = 0;
  std::int64_t open = 0;
  for (std::int64_t row = 0; row < ranking.size(); ++row) {
    if (row == target || !ranking.allowed(row) || ranking.surely_closer(target, row)) continue;
    if (ranking.surely_closer(row, target)) {
      ++surely_closer;
    } else {
      ++(ranking.surely_tied(row, target) ? surely_tied : open);
    }
  }
  if (closer >= surely_closer && ties >= surely_tied &&
      closer + ties <= surely_closer + surely_tied + open) {
    return Verdict(true);
  }
  return ranking.failure() << ranking.describe(target) << " has " << closer << " closer and "
                           << ties << " ties, not " << surely_closer << " and " << surely_tied
                           << " with " << open << " too near to call";
}

}  // namespace

Verdict is_knn(const Neighbors& result, const Problem& problem, std::int64_t k) {
  const Shape shape = {problem.reference->rows(), k};
  Verdict verdict = has_form(result.distances, shape, problem.result_dtype());
  if (verdict) verdict = has_form(result.indices, shape, Dtype::int64);
  if (!verdict) return verdict;
  const auto rows = result.indices.to_vector<std::int64_t>();
  const auto distances = result.distances.to_vector<double>();
  for (std::int64_t query = 0; verdict && query < shape[0]; ++query) {
    verdict = check_nearest(Ranking(problem, query), std::span(rows).subspan(query * k, k),
                            std::span(distances).subspan(query * k, k));
  }
  return verdict;
}

Verdict knn_is_right(const Problem& problem, std::int64_t k) {
  const auto search = [&] { return knn(problem.x, problem.y, k, problem.options); };
  if (!problem.is_supported) return throws<Unsupported>(search, "knn");
  const Neighbors result = search();
  if (result.indices.device() != problem.x.device() ||
      result.distances.device() != problem.x.device()) {
    return Verdict(false) << "the result is not where the queries are";
  }
  return is_knn(result, problem, k) << "; k = " << k;
}

Verdict is_radius(const RadiusNeighbors& result, const Problem& problem, double radius) {
  const std::int64_t queries = problem.reference->rows();
  Verdict verdict = has_form(result.offsets, {queries + 1}, Dtype::int64);
  if (!verdict) return verdict;
  const auto offsets = result.offsets.to_vector<std::int64_t>();
  if (offsets[0] != 0 || !std::is_sorted(offsets.begin(), offsets.end())) {
    return Verdict(false) << "the offsets do not rise from 0";
  }
  verdict = has_form(result.indices, {offsets.back()}, Dtype::int64);
  if (verdict) verdict = has_form(result.distances, {offsets.back()}, problem.result_dtype());
  if (!verdict) return verdict;
  const auto rows = result.indices.to_vector<std::int64_t>();
  const auto distances = result.distances.to_vector<double>();
  for (std::int64_t query = 0; verdict && query < queries; ++query) {
    const std::int64_t first = offsets[query];
    const std::int64_t count = offsets[query + 1] - first;
    verdict = check_within(Ranking(problem, query), radius, std::span(rows).subspan(first, count),
                           std::span(distances).subspan(first, count));
  }
  return verdict;
}

Verdict is_rank(const Ranks& result, const Problem& problem, const Tensor& targets) {
  Verdict verdict = has_form(result.closer, targets.shape(), Dtype::int64);
  if (verdict) verdict = has_form(result.ties, targets.shape(), Dtype::int64);
  if (!verdict) return verdict;
  const auto rows = targets.to_vector<std::int64_t>();
  const auto closer = result.closer.to_vector<std::int64_t>();
  const auto ties = result.ties.to_vector<std::int64_t>();
  const std::int64_t count = targets.rank() == 1 ? 1 : targets.size(1);
  for (std::int64_t query = 0; verdict && query < targets.size(0); ++query) {
    const Ranking ranking(problem, query);
    for (std::int64_t i = query * count; verdict && i < (query + 1) * count; ++i) {
      verdict = check_counts(ranking, rows[i], closer[i], ties[i]);
    }
  }
  return verdict;
}

double radius_holding(double share, const Problem& problem) {
  const parity::Reference& reference = *problem.reference;
  if (reference.rows() == 0 || reference.columns() == 0) return 1;
  std::vector<double> sample;
  for (int i = 0; i < 500; ++i) {
    const std::int64_t row = below(reference.rows());
    const auto distance = static_cast<double>(reference.distance(row, below(reference.columns())));
    if (std::isfinite(distance)) sample.push_back(distance);
  }
  if (sample.empty()) return 1;
  std::sort(sample.begin(), sample.end());
  if (reference.metric() == Metric::inner_product) share = 1 - share;
  return sample[static_cast<std::size_t>(share * static_cast<double>(sample.size() - 1))];
}

Exclusions random_exclusions(const Problem& problem, std::int64_t most) {
  std::vector<std::int64_t> offsets = {0};
  std::vector<std::int64_t> rows;
  for (std::int64_t query = 0; query < problem.reference->rows(); ++query) {
    for (std::int64_t count = below(most + 1); count > 0; --count) {
      rows.push_back(below(problem.reference->columns()));
    }
    offsets.push_back(static_cast<std::int64_t>(rows.size()));
  }
  return {indices(offsets).to(problem.x.device()), indices(rows).to(problem.x.device())};
}

Tensor random_targets(const Problem& problem, std::int64_t count) {
  const std::int64_t queries = problem.reference->rows();
  const std::int64_t size = problem.reference->columns();
  std::vector<std::int64_t> rows;
  rows.reserve(queries * count);
  for (std::int64_t i = 0; i < queries * count; ++i) {
    rows.push_back(problem.is_self() ? (i / count + 1 + below(size - 1)) % size : below(size));
  }
  return Tensor::from_values(rows, {queries, count}).to(problem.x.device());
}

}  // namespace gunwale::test
