#include "support/fixture.hpp"

namespace gunwale::test {
namespace {

SUITE_ON_EVERY_DEVICE(Knn);

TEST_P(Knn, ClosestFirstThenLowestIndex) {
  const Neighbors result =
      knn(put(tensor({0}, {1, 1})), put(tensor({5, -2, 9, 2, 1}, {5, 1})), 4, options());
  EXPECT_TRUE(holds(result.indices, {4, 1, 3, 0}));
  EXPECT_TRUE(holds(result.distances, {1, 2, 2, 5}));
}

TEST_P(Knn, InnerProductPutsTheLargestFirst) {
  const Neighbors result = knn(put(tensor({2}, {1, 1})), put(tensor({-5, 3, kNaN, 1}, {4, 1})), 4,
                               options({Metric::inner_product}));
  EXPECT_TRUE(holds(result.indices, {1, 3, 0, 2}));
  EXPECT_TRUE(holds(result.distances, {6, 2, -10, kNaN}));
}

TEST_P(Knn, RanksByTheDistanceBeforeRounding) {
  for (const Dtype dtype : {Dtype::float16, Dtype::float32}) {
    const Tensor base = put(tensor({1024, 0x1p-4, 1024, 0x1p-5, 1024, 0}, {3, 2}, dtype));
    const Neighbors result = knn(put(filled(0, {1, 2}, dtype)), base, 3, options());
    EXPECT_TRUE(holds(result.indices, {2, 1, 0}));
    EXPECT_TRUE(holds(result.distances, {1024, 1024, 1024}));
  }
}

TEST_P(Knn, EveryKOfASmallBase) {
  for (const Data data : {Data::typical, Data::grid}) {
    const Problem p = problem({{}, 5, 70, 10, Dtype::float32, data});
    for (std::int64_t k = 0; k <= 70; ++k) EXPECT_TRUE(knn_is_right(p, k));
  }
}

TEST_P(Knn, KUpToThousandsOfRows) {
  for (const Measure measure : sample_measures()) {
    const Problem p = problem({measure, 6, 5003, 12});
    for (const std::int64_t k : {1, 2, 31, 32, 33, 100, 128, 129, 1024, 1025, 4097, 5002, 5003}) {
      EXPECT_TRUE(knn_is_right(p, k));
    }
  }
}

TEST_P(Knn, ShapesAroundTileWidths) {
  constexpr std::int64_t kQueries[] = {1, 5, 7, 17, 63, 65, 129, 257};
  for (const std::int64_t features : {0, 1, 3, 8, 9, 63, 64, 65, 100, 768}) {
    for (const std::int64_t rows : {1, 15, 64, 127, 257}) {
      const Metric metric = below(2) == 0 ? Metric::euclidean : Metric::cityblock;
      const Problem p = problem({{metric}, one_of(kQueries), rows, features});
      EXPECT_TRUE(knn_is_right(p, 1 + below(rows)));
    }
  }
  EXPECT_TRUE(knn_is_right(problem({{}, 3, 300, 4096, Dtype::float32, Data::uniform}), 5));
}

TEST_P(Knn, EveryMetricAndDtype) {
  for (const Measure measure : all_measures()) {
    for (const Dtype dtype : all_dtypes()) {
      EXPECT_TRUE(knn_is_right(problem({measure, 3, 90, 10, dtype}), 7));
    }
  }
}

TEST_P(Knn, EveryMetricOnHardData) {
  for (const Measure measure : all_measures()) {
    for (const Data data : kHardData) {
      EXPECT_TRUE(knn_is_right(problem({measure, 3, 500, 9, Dtype::float32, data}), 12));
      EXPECT_TRUE(knn_is_right(problem({measure, 2, 200, 9, Dtype::float64, data}), 12));
    }
  }
}

TEST_P(Knn, HardDataWithThousandsOfRows) {
  for (const Measure measure : product_measures()) {
    for (const Data data : kHardData) {
      const Problem p = problem({measure, 20, 6007, 36, Dtype::float32, data});
      EXPECT_TRUE(knn_is_right(p, below(2) == 0 ? 10 : 100));
    }
  }
}

TEST_P(Knn, ThousandsOfNeighboursOnHardData) {
  for (const Data data : kHardData) {
    const Metric metric = below(2) == 0 ? Metric::euclidean : Metric::inner_product;
    EXPECT_TRUE(knn_is_right(problem({{metric}, 3, 4001, 10, Dtype::float32, data}), 3000));
  }
}

TEST_P(Knn, AFewQueriesFindWhatTheyFindAmongMany) {
  for (const Measure measure : sample_measures()) {
    for (const Data data : {Data::typical, Data::near_ties, Data::sorted}) {
      const Problem p = problem({measure, 40, 3001, 70, Dtype::float32, data});
      const std::int64_t k = 1 + below(20);
      const Neighbors all = knn(p.x, p.y, k, p.options);
      EXPECT_TRUE(is_knn(all, p, k));
      for (const std::int64_t few : {1, 5, 17, 32}) {
        EXPECT_TRUE(same_bits(knn(p.x.slice(0, 0, few), p.y, k, p.options),
                              {all.distances.slice(0, 0, few), all.indices.slice(0, 0, few)}));
      }
    }
  }
}

TEST_P(Knn, ManyQueriesAgainstThousandsOfRows) {
  for (const Data data : {Data::uniform, Data::clusters}) {
    EXPECT_TRUE(knn_is_right(problem({{}, 261, 4099, 20, Dtype::float32, data}), 10));
  }
}

// With so many, a GPU gives each query a warp instead of a block.
TEST_P(Knn, AThousandQueries) {
  for (const Data data : {Data::duplicates, Data::sorted}) {
    EXPECT_TRUE(knn_is_right(problem({{}, 1001, 700, 12, Dtype::float32, data}), 40));
  }
}

TEST_P(Knn, VeryLargeAndVerySmallMagnitudes) {
  for (const Measure measure : sample_measures()) {
    for (const double scale : {1e-30, 1e30}) {
      EXPECT_TRUE(
          knn_is_right(problem({measure, 5, 3000, 16, Dtype::float32, Data::typical, scale}), 8));
    }
  }
  for (const double scale : {1e-300, 1e300}) {
    EXPECT_TRUE(knn_is_right(problem({{}, 5, 300, 16, Dtype::float64, Data::typical, scale}), 8));
  }
}

TEST_P(Knn, WeightsAndEstimates) {
  for (const Measure measure : all_measures()) {
    Recipe recipe{measure, 9, 400, 10};
    recipe.weighted = takes_weights(measure.metric);
    recipe.estimated =
        measure.metric == Metric::seuclidean || measure.metric == Metric::mahalanobis;
    EXPECT_TRUE(knn_is_right(problem(recipe), 6));
  }
}

TEST_P(Knn, ABaseOfEqualRowsComesInIndexOrder) {
  const Neighbors result = knn(put(filled(1, {3, 16})), put(filled(2, {9000, 16})), 5, options());
  EXPECT_TRUE(same_bits(result.indices, indices({0, 1, 2, 3, 4}).expand({3, 5})));
  EXPECT_TRUE(same_bits(result.distances, filled(4, {3, 5})));
}

TEST_P(Knn, SquaresThatLeaveFloat64TieInIndexOrder) {
  SKIP_UNLESS_TAKEN(Metric::sqeuclidean, Dtype::float64);
  for (const double scale : {1e200, 1e-200}) {
    const Tensor y = random_rows(700, 20, Dtype::float64, Data::uniform);
    for (double& value : std::span(y.data<double>(), y.numel())) value *= scale;
    const Neighbors found =
        knn(put(filled(0, {1, 20}, Dtype::float64)), put(y), 3, options({Metric::sqeuclidean}));
    EXPECT_TRUE(holds(found.indices, {0, 1, 2})) << scale;
  }
}

TEST_P(Knn, InfinityThenNanRankLast) {
  for (const std::int64_t rows : {20, 3000}) {
    const Tensor queries = random_rows(4, 12, Dtype::float32, Data::uniform);
    const Tensor base = random_rows(rows, 12, Dtype::float32, Data::uniform);
    queries.select(0, 2).copy_from(filled(kNaN, {12}));
    for (std::int64_t row = 0; row < rows; row += 3) {
      base.data<float>()[row * 12 + 5] = static_cast<float>(row % 2 == 0 ? kNaN : kInf);
    }
    for (const Measure measure : sample_measures()) {
      const Problem p = problem(queries, base, options(measure));
      for (const std::int64_t k : {std::int64_t{3}, rows - 2}) EXPECT_TRUE(knn_is_right(p, k));
    }
  }
}

TEST_P(Knn, SelfSearchSkipsTheQueryButNotItsCopies) {
  const Neighbors result = knn(put(tensor({7, 7, 9}, {3, 1})), {}, 2, options());
  EXPECT_TRUE(holds(result.indices, {1, 2, 0, 2, 0, 1}));
  EXPECT_TRUE(holds(result.distances, {0, 2, 0, 2, 2, 2}));
  for (const Measure measure : sample_measures()) {
    for (const Data data : {Data::typical, Data::duplicates}) {
      const Problem p = problem({measure, 270, kSelf, 10, Dtype::float32, data});
      EXPECT_TRUE(knn_is_right(p, 4));
      EXPECT_TRUE(knn_is_right(p, 269));
    }
  }
}

TEST_P(Knn, ExcludedRowsAreLeftOut) {
  for (const Measure measure : sample_measures()) {
    for (const std::int64_t columns : {kSelf, std::int64_t{60}, std::int64_t{2500}}) {
      Problem p = problem({measure, 45, columns, 10});
      p.options.exclude = random_exclusions(p, p.reference->columns() / 2);
      EXPECT_TRUE(knn_is_right(p, 20));
    }
  }
}

TEST_P(Knn, ExcludingTheNearestRowsRevealsTheNext) {
  Problem p = problem({{}, 3, 4000, 16});
  const Neighbors first = knn(p.x, p.y, 310, p.options);
  const Tensor nearest = first.indices.slice(1, 0, 300).contiguous().view({900});
  p.options.exclude = {indices({0, 300, 600, 900}).to(Dtype::int32), nearest.to(Dtype::int16)};
  EXPECT_TRUE(same_bits(knn(p.x, p.y, 10, p.options),
                        {first.distances.slice(1, 300, 310), first.indices.slice(1, 300, 310)}));
}

TEST_P(Knn, RepeatedExclusionsCountOnce) {
  const Tensor rows = put(tensor({0, 1, 2, 4}, {4, 1}));
  DistanceOptions chosen = options();
  chosen.exclude = {indices({0, 4, 4, 4, 4}), indices({1, 0, 1, 1})};
  EXPECT_TRUE(holds(knn(rows, {}, 2, chosen).indices, {2, 3, 0, 2, 1, 0, 2, 1}));
  EXPECT_ERROR(InvalidArgument, "knn", knn(rows, {}, 3, chosen));
}

TEST_P(Knn, MergedSearchesOfPartsGiveTheBitsOfOne) {
  for (const Metric metric : {Metric::euclidean, Metric::inner_product}) {
    SKIP_UNLESS_TAKEN(metric, Dtype::float64);
    const Problem p = problem({{metric}, 9, 200, 10, Dtype::float16, Data::grid});
    DistanceOptions wide = p.options;
    wide.dtype = Dtype::float64;
    const Neighbors late = knn(p.x, p.y.slice(0, 70, 200), 12, wide);
    const Neighbors early = knn(p.x, p.y.slice(0, 0, 70), 12, wide);
    const Neighbors both{ops::cat({late.distances, early.distances}, 1),
                         ops::cat({ops::add(late.indices, 70), early.indices}, 1)};
    EXPECT_TRUE(
        same_bits(merge_neighbors(both, 12, metric, Dtype::float16), knn(p.x, p.y, 12, p.options)));
    EXPECT_ERROR(InvalidArgument, "k = 25", merge_neighbors(both, 25, metric));
  }
}

TEST_P(Knn, NoQueriesGiveAnEmptyResult) { EXPECT_TRUE(knn_is_right(problem({{}, 0, 9, 4}), 3)); }

TEST_P(Knn, KMustBeBetweenZeroAndTheRowsLeft) {
  const Problem p = problem({{}, 4, 9, 3});
  EXPECT_ERROR(InvalidArgument, "-1", knn(p.x, p.y, -1, p.options));
  EXPECT_ERROR(InvalidArgument, "10", knn(p.x, p.y, 10, p.options));
  EXPECT_ERROR(InvalidArgument, "knn", knn(p.x, p.y, kUnlimited, p.options));
  EXPECT_ERROR(InvalidArgument, "knn", knn(p.x, {}, 4, p.options));
  EXPECT_TRUE(knn_is_right(p, 9));
}

TEST_P(Knn, AnEmptyBaseIsTheSameErrorForAnyNumberOfQueries) {
  const auto message = [](std::int64_t queries) -> std::string {
    try {
      knn(put(filled(1, {queries, 4})), put(filled(1, {0, 4})), 1, options());
    } catch (const InvalidArgument& error) {
      return error.what();
    }
    return "";
  };
  EXPECT_TRUE(message(19).starts_with("knn: "));
  EXPECT_EQ(message(19), message(20));
}

}  // namespace
}  // namespace gunwale::test
