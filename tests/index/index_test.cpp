#include <thread>

#include "support/fixture.hpp"
#include "support/streaming.hpp"

namespace gunwale::test {
namespace {

SUITE_ON_EVERY_DEVICE(Indexes);

TEST_P(Indexes, DescribesItsBase) {
  const Index index(put(random_rows(12, 5)), options({Metric::cosine}));
  EXPECT_EQ(index.size(), 12);
  EXPECT_EQ(index.features(), 5);
  EXPECT_EQ(index.metric(), Metric::cosine);
  EXPECT_EQ(index.device(), device());
}

TEST_P(Indexes, AnswersEverySearchInEveryMetric) {
  for (const Measure measure : all_measures()) {
    for (const Dtype dtype : {Dtype::bfloat16, Dtype::float32, Dtype::float64}) {
      Problem p = problem({measure, 5, 270, 10, dtype, Data::typical, 1,
                           dtype != Dtype::bfloat16 && takes_weights(measure.metric)});
      if (!p.is_supported) continue;
      const Index index(p.y, p.options);
      p.options.exclude = random_exclusions(p, 50);
      const SearchOptions search{.exclude = p.options.exclude};
      const double radius = radius_holding(0.1, p);
      const Tensor targets = random_targets(p, 2);
      EXPECT_TRUE(is_knn(index.knn(p.x, 9, search), p, 9));
      EXPECT_TRUE(is_radius(index.radius_neighbors(p.x, radius, search), p, radius));
      EXPECT_TRUE(is_rank(index.rank(p.x, targets, search), p, targets));
    }
  }
}

// The index chose its centre and scale before it saw these queries.
TEST_P(Indexes, QueriesMayBeUnlikeTheBase) {
  for (const Measure measure : sample_measures()) {
    const Tensor base = random_rows(3000, 24, Dtype::float32, Data::clusters);
    const Index index(put(base), options(measure));
    for (const double scale : {1e-30, 1.0, 1e6, 1e30}) {
      const Problem p =
          problem(random_rows(6, 24, Dtype::float32, Data::typical, scale), base, options(measure));
      begin_variant("times " + testing::PrintToString(scale));
      EXPECT_TRUE(is_knn(index.knn(p.x, 10), p, 10));
    }
  }
}

TEST_P(Indexes, EstimatesComeFromTheBaseAlone) {
  const Tensor queries = random_rows(20, 4, Dtype::float32, Data::typical, 10);
  const Tensor base = random_rows(50, 4);
  for (const Metric metric : {Metric::seuclidean, Metric::mahalanobis}) {
    if (!takes(metric)) continue;
    const Problem p = make_problem(queries, base, options({metric}), parity::Sample::second_input);
    EXPECT_TRUE(is_knn(Index(put(base), p.options).knn(put(queries), 5), p, 5));
  }
}

TEST_P(Indexes, OwnsACopyOfItsBase) {
  const Problem p = problem({{}, 6, 100, 16});
  const Index index(p.y, p.options);
  p.y.copy_from(filled(kNaN, p.y.shape()));
  EXPECT_TRUE(is_knn(index.knn(p.x, 4), p, 4));
}

TEST_P(Indexes, ReadsSourcesAndAnswersWhereTheQueriesAre) {
  const Problem p = problem({{}, 40, 700, 16});
  DistanceOptions chosen = p.options;
  chosen.device = device();
  const Index index(source_of(p.y), chosen);
  const Neighbors from_source = index.knn(source_of(p.x), 4);
  const Neighbors from_device = index.knn(p.x.to(device()), 4);
  EXPECT_EQ(from_source.indices.device(), Device::cpu());
  EXPECT_EQ(from_device.indices.device(), device());
  EXPECT_TRUE(is_knn(from_source, p, 4));
  EXPECT_TRUE(same_bits(from_device, from_source));
}

TEST_P(Indexes, Float64RaisesThePrecision) {
  SKIP_UNLESS_TAKEN(Metric::cosine, Dtype::float64);
  Problem p = problem({{Metric::cosine}, 6, 200, 16, Dtype::float32, Data::clusters});
  p.options.dtype = Dtype::float64;
  EXPECT_TRUE(is_knn(Index(p.y, p.options).knn(p.x, 4, {.dtype = Dtype::float64}), p, 4));
}

TEST_P(Indexes, ASearchKeepsToItsBudget) {
  const Problem p = problem({{}, 500, 3000, 16});
  const Index index(p.y, p.options);
  const Neighbors expected = index.knn(p.x, 8);
  const std::int64_t budget = tight_budgets("knn", request_for(p, 8), p.options)[1];
  const std::int64_t before = memory_stats(device()).current_bytes;
  reset_peak_memory(device());
  const Neighbors result = index.knn(p.x, 8, {.memory = budget});
  EXPECT_LE(memory_stats(device()).peak_bytes - before,
            budget + result.indices.nbytes() + result.distances.nbytes());
  EXPECT_TRUE(same_bits(result, expected));
}

TEST_P(Indexes, SegmentsMayHaveAnySizes) {
  for (const Measure measure : sample_measures()) {
    Problem p = problem({measure, 20, 1000, 16, Dtype::float32, Data::duplicates});
    const Tensor rows = p.y.to(device());
    Index index(rows.slice(0, 0, 0), p.options);
    for (const std::int64_t end : {1, 301, 303, 943, 1000})
      index.add(rows.slice(0, index.size(), end));
    p.options.exclude = random_exclusions(p, 50);
    const double radius = radius_holding(0.1, p);
    const Tensor targets = random_targets(p, 2);
    const SearchOptions search{.exclude = p.options.exclude};
    EXPECT_TRUE(same_bits(index.knn(p.x, 30, search), knn(p.x, p.y, 30, p.options)));
    EXPECT_TRUE(is_radius(index.radius_neighbors(p.x, radius, search), p, radius));
    EXPECT_TRUE(is_rank(index.rank(p.x, targets, search), p, targets));
  }
}

TEST_P(Indexes, ManyThreadsSearchAtOnce) {
  const Problem p = problem({{}, 30, 2000, 16});
  const Index index(p.y, p.options);
  std::vector<Neighbors> results(4);
  {
    std::vector<std::jthread> threads;
    threads.reserve(results.size());
    for (Neighbors& result : results) {
      threads.emplace_back([&] {
        for (int repeat = 0; repeat < 3; ++repeat) result = index.knn(p.x, 6);
      });
    }
  }
  EXPECT_TRUE(is_knn(results[0], p, 6));
  for (const Neighbors& result : results) EXPECT_TRUE(same_bits(result, results[0]));
}

TEST_P(Indexes, ErrorsLeaveItUsable) {
  const Problem p = problem({{}, 6, 1000, 16});
  const Index index(p.y, p.options);
  EXPECT_ERROR(InvalidArgument, "15", index.knn(p.x.slice(1, 0, 15), 1));
  EXPECT_ERROR(InvalidArgument, "1001", index.knn(p.x, 1001));
  EXPECT_ERROR(OutOfMemory, "", index.radius_neighbors(p.x, kInf, {.max_pairs = 10}));
  EXPECT_TRUE(is_knn(index.knn(p.x, 4), p, 4));

  DistanceOptions small = p.options;
  small.context.limits.available = p.y.nbytes() / 2;
  EXPECT_ERROR(OutOfMemory, "", Index(p.y, small));
}

}  // namespace
}  // namespace gunwale::test
