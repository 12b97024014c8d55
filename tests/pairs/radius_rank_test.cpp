// The searches that compare every distance with a threshold: radius_neighbors and rank.
#include "support/fixture.hpp"

namespace gunwale::test {
namespace {

Verdict radius_is_right(const Problem& p, double share) {
  const double radius = radius_holding(share, p);
  const auto search = [&] { return radius_neighbors(p.x, p.y, radius, p.options); };
  return p.is_supported ? is_radius(search(), p, radius) : throws<Unsupported>(search, "radius");
}

Verdict rank_is_right(const Problem& p, std::int64_t count) {
  const Tensor targets = random_targets(p, count);
  const auto search = [&] { return rank(p.x, p.y, targets, p.options); };
  return p.is_supported ? is_rank(search(), p, targets) : throws<Unsupported>(search, "rank");
}

SUITE_ON_EVERY_DEVICE(Radius);

TEST_P(Radius, IncludesTheBoundaryAndOrdersByIndex) {
  const RadiusNeighbors result =
      radius_neighbors(put(tensor({0, 0, 50, 50, 3, 4}, {3, 2})),
                       put(tensor({3, 4, 6, 8, 0, 1, kNaN, 0}, {4, 2})), 5, options());
  EXPECT_EQ(result.indices.device(), home());
  EXPECT_TRUE(holds(result.offsets, {0, 2, 2, 5}));
  EXPECT_TRUE(holds(result.indices, {0, 2, 0, 1, 2}));
  EXPECT_TRUE(holds(result.distances.slice(0, 0, 4), {5, 1, 0, 5}));
}

TEST_P(Radius, ComparesBeforeRounding) {
  const Tensor base = put(tensor({1024, 0x1p-5, 1024, 0}, {2, 2}));
  EXPECT_TRUE(holds(radius_neighbors(put(filled(0, {1, 2})), base, 1024, options()).indices, {1}));
}

TEST_P(Radius, EveryMetric) {
  for (const Measure measure : all_measures()) {
    for (const Dtype dtype : {Dtype::int8, Dtype::float16, Dtype::float32, Dtype::float64}) {
      EXPECT_TRUE(radius_is_right(problem({measure, 7, 130, 10, dtype}), 0.2));
    }
    Recipe recipe{measure, 7, 130, 10, Dtype::float32, Data::grid};
    EXPECT_TRUE(radius_is_right(problem(recipe), 0.2));
    if (!takes_weights(measure.metric)) continue;
    recipe.dtype = Dtype::complex64;
    recipe.weighted = true;
    EXPECT_TRUE(radius_is_right(problem(recipe), 0.2));
  }
}

TEST_P(Radius, HardDataWithThousandsOfRows) {
  for (const Metric metric : {Metric::euclidean, Metric::correlation, Metric::inner_product}) {
    for (const Data data : kHardData) {
      EXPECT_TRUE(radius_is_right(problem({{metric}, 33, 4001, 33, Dtype::float32, data}), 0.03));
    }
  }
}

TEST_P(Radius, ZeroFindsExactlyTheDuplicates) {
  for (const Metric metric : {Metric::euclidean, Metric::cityblock, Metric::cosine}) {
    for (const bool once : {false, true}) {
      Problem p = problem({{metric}, 300, kSelf, 24, Dtype::float32, Data::duplicates});
      p.options.each_pair_once = once;
      const RadiusNeighbors result = radius_neighbors(p.x, {}, 0, p.options);
      EXPECT_GT(result.indices.numel(), 300);
      EXPECT_TRUE(is_radius(result, p, 0));
    }
  }
}

TEST_P(Radius, InfinityFindsEveryPair) {
  const Problem p = problem({{}, 70, 1500, 9});
  const RadiusNeighbors result = radius_neighbors(p.x, p.y, kInf, p.options);
  EXPECT_EQ(result.indices.numel(), 70 * 1500);
  EXPECT_TRUE(is_radius(result, p, kInf));
}

TEST_P(Radius, EmptyInputsAndResults) {
  EXPECT_TRUE(radius_is_right(problem({{}, 0, 9, 3}), 0.5));
  EXPECT_TRUE(radius_is_right(problem({{}, 9, 0, 3}), 0.5));
  EXPECT_TRUE(radius_is_right(problem({{}, 1, kSelf, 3}), 0.5));
  const Problem p = problem({{}, 3, 40, 12, Dtype::float32, Data::uniform});
  EXPECT_TRUE(holds(radius_neighbors(p.x, p.y, 1e-9, p.options).offsets, {0, 0, 0, 0}));
}

TEST_P(Radius, ExcludedRowsAreLeftOut) {
  for (const std::int64_t columns : {kSelf, std::int64_t{700}}) {
    Problem p = problem({{}, 140, columns, 10});
    p.options.exclude = random_exclusions(p, 100);
    EXPECT_TRUE(radius_is_right(p, 0.3));
    p.options.each_pair_once = p.is_self();
    EXPECT_TRUE(radius_is_right(p, 0.6));
  }
}

TEST_P(Radius, CountsThePairsBeforeAllocatingThem) {
  Problem p = problem({{}, 300, 400, 2});
  p.options.max_pairs = 300 * 400 - 1;
  const auto search = [&] { return radius_neighbors(p.x, p.y, kInf, p.options); };
  const auto too_many = out_of_memory(search);
  ASSERT_TRUE(too_many);
  EXPECT_EQ(too_many->limit(), Limit::max_pairs);

  p.options.max_pairs = 300 * 400;
  EXPECT_EQ(search().indices.numel(), 300 * 400);

  p.options.context.limits.max_elements = 300 * 400 - 1;
  const auto too_long = out_of_memory(search);
  ASSERT_TRUE(too_long);
  EXPECT_EQ(too_long->limit(), Limit::max_elements);
}

SUITE_ON_EVERY_DEVICE(Rank);

TEST_P(Rank, CountsCloserRowsAndTiesApart) {
  const Tensor base = put(tensor({1, -2, 2, 2, 3, kNaN}, {6, 1}));
  const Ranks result =
      rank(put(tensor({0}, {1, 1})), base, put(indices({0, 2, 4, 5}).view({1, 4})), options());
  EXPECT_EQ(result.closer.device(), home());
  EXPECT_TRUE(holds(result.closer, {0, 1, 4, 5}));
  EXPECT_TRUE(holds(result.ties, {0, 2, 0, 0}));
}

TEST_P(Rank, EveryMetric) {
  for (const Measure measure : all_measures()) {
    for (const Dtype dtype : {Dtype::int8, Dtype::float16, Dtype::float32, Dtype::float64}) {
      EXPECT_TRUE(rank_is_right(problem({measure, 7, 130, 10, dtype}), 3));
    }
    Recipe recipe{measure, 7, 130, 10, Dtype::float32, Data::grid};
    EXPECT_TRUE(rank_is_right(problem(recipe), 3));
    if (!takes_weights(measure.metric)) continue;
    recipe.dtype = Dtype::complex64;
    recipe.weighted = true;
    EXPECT_TRUE(rank_is_right(problem(recipe), 3));
  }
}

TEST_P(Rank, HardDataWithThousandsOfRows) {
  for (const Metric metric : {Metric::euclidean, Metric::correlation, Metric::inner_product}) {
    for (const Data data : kHardData) {
      EXPECT_TRUE(rank_is_right(problem({{metric}, 33, 4001, 33, Dtype::float32, data}), 1));
    }
  }
}

TEST_P(Rank, TheResultHasTheShapeOfTheTargets) {
  const Problem p = problem({{}, 131, 90, 9});
  for (const std::int64_t count : {0, 1, 2, 37}) EXPECT_TRUE(rank_is_right(p, count));
  const Tensor strided = random_targets(p, 2).to(Device::cpu()).to(Dtype::int32).select(1, 1);
  EXPECT_TRUE(is_rank(rank(p.x, p.y, strided, p.options), p, strided));
  EXPECT_TRUE(rank_is_right(problem({{}, 0, 90, 9}), 2));
}

TEST_P(Rank, OfTheKthNeighbourIsK) {
  const Problem p = problem({{}, 1, 2000, 16, Dtype::float32, Data::uniform});
  const Ranks result = rank(p.x, p.y, knn(p.x, p.y, 5, p.options).indices, p.options);
  EXPECT_TRUE(holds(result.closer, {0, 1, 2, 3, 4}));
}

// As in filtered ranking, the targets are often among the excluded rows.
TEST_P(Rank, ExcludedRowsAndTheQueryItselfDoNotCount) {
  for (const std::int64_t columns : {kSelf, std::int64_t{300}}) {
    for (const Data data : {Data::typical, Data::grid}) {
      Problem p = problem({{}, 140, columns, 10, Dtype::float32, data});
      EXPECT_TRUE(rank_is_right(p, 2));
      p.options.exclude = random_exclusions(p, 200);
      EXPECT_TRUE(rank_is_right(p, 2));
    }
  }
}

TEST_P(Rank, NanDistancesTieWithEachOther) {
  const Ranks result = rank(put(tensor({0, kNaN}, {2, 1})), put(tensor({kNaN, 1, kNaN}, {3, 1})),
                            put(indices({0, 1})), options());
  EXPECT_TRUE(holds(result.closer, {1, 0}));
  EXPECT_TRUE(holds(result.ties, {1, 2}));
}

}  // namespace
}  // namespace gunwale::test
