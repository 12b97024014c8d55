#include <cmath>
#include <map>

#include "support/fixture.hpp"
#include "support/streaming.hpp"

namespace gunwale::test {
namespace {

SUITE_ON_EVERY_DEVICE(Silhouette);

/// Far apart and partly negative, so that no label is its own number.
Tensor random_labels(std::int64_t rows, std::int64_t clusters) {
  std::vector<std::int64_t> labels(rows);
  for (std::int64_t i = 0; i < rows; ++i)
    labels[i] = ((i < clusters ? i : below(clusters)) - 2) << 40;
  return Tensor::from_values<std::int64_t>(labels, {rows});
}

/// Each score is within twice the distances' relative bound of the formula's.
Verdict is_silhouette(const Tensor& result, const Problem& p, const Tensor& labels) {
  if (Verdict form = has_form(result, labels.shape(), p.result_dtype()); !form) return form;
  const auto got = result.to_vector<double>();
  const auto of = labels.to_vector<std::int64_t>();
  for (std::size_t i = 0; i < of.size(); ++i) {
    std::map<std::int64_t, std::pair<double, double>> sums;
    for (std::size_t j = 0; j < of.size(); ++j) {
      if (j == i) continue;
      sums[of[j]].first += static_cast<double>(p.reference->distance(i, j));
      sums[of[j]].second += 1;
    }
    double within = kNaN;
    double nearest = kInf;
    for (const auto& [label, sum] : sums) {
      const double mean = sum.first / sum.second;
      label == of[i] ? within = mean : nearest = std::min(nearest, mean);
    }
    const bool is_defined = sums.contains(of[i]) && std::max(within, nearest) != 0;
    const double want = is_defined ? (nearest - within) / std::max(within, nearest) : 0;
    if (std::abs(got[i] - want) <= (p.precision() == Dtype::float64 ? 2e-12 : 2e-5)) continue;
    return Verdict(false) << "row " << i << " has " << got[i] << ", not " << want;
  }
  return Verdict(true);
}

TEST_P(Silhouette, OfFivePointsOnALine) {
  const Tensor scores =
      silhouette(put(tensor({0, 1, 4, 6, 20}, {5, 1})), put(indices({7, 7, -1, -1, 3})), options());
  EXPECT_EQ(scores.device(), home());
  EXPECT_TRUE(same_bits(scores, tensor({4.0 / 5, 3.0 / 4, 3.0 / 7, 7.0 / 11, 0}, {5})));
}

TEST_P(Silhouette, EveryMetric) {
  for (const Measure measure : all_measures()) {
    for (const Dtype dtype : {Dtype::float32, Dtype::float64}) {
      const Problem p =
          problem({measure, 70, kSelf, 10, dtype, Data::typical, 1, takes_weights(measure.metric)});
      const Tensor labels = random_labels(70, 5);
      if (p.is_supported && measure.metric != Metric::inner_product) {
        EXPECT_TRUE(is_silhouette(silhouette(p.x, labels, p.options), p, labels));
      } else {
        EXPECT_ERROR(Unsupported, "silhouette: ", silhouette(p.x, labels, p.options));
      }
    }
  }
}

TEST_P(Silhouette, FewClustersAndMany) {
  for (const Data data : {Data::clusters, Data::offset}) {
    const Problem p = problem({{}, 531, kSelf, 24, Dtype::float32, data});
    for (const std::int64_t clusters : {2, 40, 530}) {
      const Tensor labels = random_labels(531, clusters);
      EXPECT_TRUE(is_silhouette(silhouette(p.x, put(labels), p.options), p, labels));
    }
  }
}

TEST_P(Silhouette, KeepsToItsPlanAndItsBitsUnderAnyBudget) {
  Problem p = problem({{}, 700, kSelf, 24});
  const Tensor labels = random_labels(700, 9);
  const Tensor expected = silhouette(p.x, labels, p.options);
  for (const std::int64_t budget : tight_budgets("silhouette", request_for(p, 9), p.options)) {
    p.options.memory = budget;
    const Plan cost = plan("silhouette", request_for(p, 9), p.options);
    EXPECT_LE(cost.scratch_bytes, budget);
    const std::int64_t before = memory_stats(device()).current_bytes;
    reset_peak_memory(device());
    const Tensor scores = silhouette(p.x, labels, p.options);
    EXPECT_EQ(memory_stats(device()).peak_bytes - before, cost.peak_bytes);
    EXPECT_TRUE(same_bits(scores, expected));
  }
  EXPECT_TRUE(same_bits(silhouette(source_of(p.x), labels, {.device = device()}), expected));
}

TEST_P(Silhouette, EqualRowsScoreZeroAndNanIsNotHidden) {
  const Tensor labels = indices({0, 0, 1, 1, 2});
  EXPECT_TRUE(holds(silhouette(put(filled(3, {5, 2})), labels, options()), {0, 0, 0, 0, 0}));
  EXPECT_TRUE(holds(silhouette(put(tensor({0, 1, kNaN, 5, 9}, {5, 1})), labels, options()),
                    {kNaN, kNaN, kNaN, kNaN, 0}));
}

TEST_P(Silhouette, BadArgumentsAreNamed) {
  const Tensor x = put(random_rows(3, 2));
  EXPECT_ERROR(InvalidArgument, "got 1", silhouette(x, indices({4, 4, 4}), options()));
  EXPECT_ERROR(InvalidArgument, "got 3", silhouette(x, indices({1, 2, 3}), options()));
  EXPECT_ERROR(InvalidArgument, "3 rows", silhouette(x, indices({0, 1}), options()));
  EXPECT_ERROR(InvalidArgument, "integers", silhouette(x, tensor({0, 0.5, 0}, {3}), options()));
  EXPECT_ERROR(InvalidArgument, "out", silhouette(x, indices({0, 0, 1}), {.out = filled(0, {3})}));
  EXPECT_ERROR(InvalidArgument, "0 rows", silhouette(x.slice(0, 0, 0), indices({}), options()));
}

}  // namespace
}  // namespace gunwale::test
