// Batches, periodic boxes, the globe, and the sampling and grouping of clouds.
#include <cmath>
#include <numbers>

#include "support/fixture.hpp"

namespace gunwale::test {
namespace {

SUITE_ON_EVERY_DEVICE(Clouds);

Tensor batch_of(std::int64_t clouds, std::int64_t points, std::int64_t features,
                Data data = Data::uniform) {
  return random_rows(clouds * points, features, Dtype::float32, data)
      .view({clouds, points, features});
}

/// The neighbours in one padded element, from a plain search of its real rows.
Neighbors padded_search(const Tensor& x, const Tensor& y, std::int64_t queries, std::int64_t rows,
                        std::int64_t k, const DistanceOptions& options) {
  Neighbors whole{filled(kInf, {x.size(0), k}), filled(-1, {x.size(0), k}, Dtype::int64)};
  const std::int64_t found = std::clamp<std::int64_t>(y.defined() ? rows : queries - 1, 0, k);
  const Neighbors part =
      knn(x.slice(0, 0, queries), y.defined() ? y.slice(0, 0, rows) : y, found, options);
  whole.distances.slice(0, 0, queries).slice(1, 0, found).copy_from(part.distances);
  whole.indices.slice(0, 0, queries).slice(1, 0, found).copy_from(part.indices);
  return whole;
}

TEST_P(Clouds, EachElementOfABatchIsItsOwnSearch) {
  const std::int64_t points = device().type == DeviceType::cuda ? 2500 : 150;
  for (const Metric metric : {Metric::euclidean, Metric::cityblock, Metric::cosine}) {
    for (const bool has_base : {true, false}) {
      const std::int64_t features = one_of(std::array{3, 20});
      const Tensor x = batch_of(5, has_base ? 70 : points, features, Data::grid);
      const Tensor y = has_base ? batch_of(5, points, features) : Tensor();
      const Shape queries{x.size(1), 0, 1, 40, 6};
      const Shape rows{points, 9, 0, 4, 100};
      DistanceOptions padded = options({metric});
      padded.lengths = {put(indices(queries)), has_base ? indices(rows) : Tensor()};
      if (below(2) == 0) padded.memory = device().type == DeviceType::cuda ? 600'000 : 300'000;
      const Neighbors found = knn(put(x), has_base ? put(y) : y, 7, padded);
      for (std::int64_t at = 0; at < 5; ++at) {
        begin_case(to_string(metric) + " element " + std::to_string(at));
        EXPECT_TRUE(
            same_bits(Neighbors{found.distances.select(0, at), found.indices.select(0, at)},
                      padded_search(put(x).select(0, at), has_base ? put(y).select(0, at) : y,
                                    queries[at], rows[at], 7, options({metric}))));
      }
    }
  }
}

TEST_P(Clouds, BatchesBroadcast) {
  const Tensor x = put(batch_of(2, 9, 3).unsqueeze(1));
  const Tensor y = put(batch_of(3, 50, 3));
  const Neighbors found = knn(x, y, 4, options());
  ASSERT_EQ(found.indices.shape(), (Shape{2, 3, 9, 4}));
  for (std::int64_t at = 0; at < 6; ++at) {
    EXPECT_TRUE(same_bits(
        found.indices.select(0, at / 3).select(0, at % 3),
        knn(x.select(0, at / 3).select(0, 0), y.select(0, at % 3), 4, options()).indices));
  }
  DistanceOptions padded = options();
  padded.lengths.base = indices({1, 2, 3});
  EXPECT_THROW(knn(x, y, 4, padded), InvalidArgument);
  EXPECT_THROW(knn(y, y.slice(1, 0, 2), 1, padded), OutOfRange);
  EXPECT_THROW(knn(x, y, 51, options()), InvalidArgument);
  EXPECT_THROW(static_cast<void>(Index(y.select(0, 0)).knn(y, 1)), InvalidArgument);
}

TEST_P(Clouds, ABallHoldsTheFirstRowsWithinItsRadius) {
  SKIP_UNLESS_TAKEN("ball_query", Dtype::float32, "sqeuclidean");
  const Tensor x = put(batch_of(2, 900, 3, Data::grid));
  for (const std::int64_t k : {3, 100}) {
    DistanceOptions within = options({Metric::sqeuclidean});
    if (k == 3) within.memory = 70'000;
    const Neighbors found = ball_query(x, x, 2, k, within);
    const RadiusNeighbors all =
        radius_neighbors(x.select(0, 1), x.select(0, 1), 1.5, options({Metric::sqeuclidean}));
    const auto offsets = all.offsets.to_vector<std::int64_t>();
    const Neighbors expected{filled(0, {900, k}), filled(-1, {900, k}, Dtype::int64)};
    for (std::int64_t query = 0; query < 900; ++query) {
      const std::int64_t end = std::min(offsets[query] + k, offsets[query + 1]);
      const auto copy = [&](const Tensor& to, const Tensor& from) {
        to.select(0, query)
            .slice(0, 0, end - offsets[query])
            .copy_from(from.slice(0, offsets[query], end));
      };
      copy(expected.distances, all.distances);
      copy(expected.indices, all.indices);
    }
    EXPECT_TRUE(
        same_bits(Neighbors{found.distances.select(0, 1), found.indices.select(0, 1)}, expected));
  }
}

TEST_P(Clouds, FarthestPointsAreTheSameAtAnySizeAndMagnitude) {
  SKIP_UNLESS_TAKEN("farthest_points", Dtype::float64);
  const Tensor x = random_rows(50'000, 3, Dtype::float64, Data::uniform);
  const Tensor picks = farthest_points(put(x), 6);
  const auto found = picks.to_vector<std::int64_t>();
  Tensor chosen = x.slice(0, 0, 1);
  for (std::size_t pick = 1; pick < found.size(); ++pick) {
    const auto gaps = knn(x, chosen, 1).distances.to_vector<double>();
    EXPECT_EQ(found[pick], std::ranges::max_element(gaps) - gaps.begin());
    chosen = ops::cat({chosen, x.slice(0, found[pick], found[pick] + 1)});
  }
  for (const double scale : {0x1p-700, 0x1p700})
    EXPECT_TRUE(same_bits(farthest_points(put(ops::mul(x, ops::Scalar(scale))), 6), picks));
  EXPECT_TRUE(
      holds(farthest_points(put(tensor({0, kNaN, 0, 5, kInf}, {5, 1})), 6), {0, 3, 2, 1, 4, -1}));
}

TEST_P(Clouds, PeriodicBoxesMeetTheirBounds) {
  for (const Measure measure : {Measure{Metric::euclidean},
                                {Metric::cityblock},
                                {Metric::chebyshev},
                                {Metric::minkowski, 3}}) {
    for (const Dtype dtype : {Dtype::float32, Dtype::float64}) {
      DistanceOptions boxed = options(measure);
      boxed.period = tensor({0.7, 0, 2, kInf, 1e-3}, {5}, Dtype::float64);
      const Tensor x = random_rows(40, 5, dtype);
      if (device() == kVulkan) {
        EXPECT_THROW(pdist(put(x), boxed), Unsupported);
        continue;
      }
      const Problem periodic = problem(x, random_rows(70, 5, dtype), boxed);
      EXPECT_TRUE(cdist_is_right(periodic));
      EXPECT_TRUE(knn_is_right(periodic, 5));
    }
  }
  if (device() == kVulkan) return;
  DistanceOptions boxed = options();
  boxed.period = filled(1, {});
  EXPECT_TRUE(
      holds(pdist(put(tensor({0.5 - 0x1p-50, -0.5 + 0x1p-53}, {2, 1}, Dtype::float64)), boxed),
            {0x1.2p-50}));
  boxed.metric = Metric::cosine;
  EXPECT_THROW(pdist(random_rows(3, 3), boxed), InvalidArgument);
}

TEST_P(Clouds, HaversineIsAccurateAtAMetreAndAtAntipodes) {
  SKIP_UNLESS_TAKEN(Metric::haversine, Dtype::float64);
  std::vector<double> places;
  for (int i = 0; i < 30; ++i) {
    const double latitude = 3 * uniform() - 1.5;
    const double longitude = 7 * uniform();
    const double metre = 1.57e-7 * uniform();
    places.insert(places.end(), {latitude, longitude, latitude + metre, longitude - metre,
                                 metre - latitude, longitude - std::numbers::pi});
  }
  for (const Dtype dtype : {Dtype::float32, Dtype::float64}) {
    const Tensor x = tensor(places, {90, 2}, dtype);
    const Problem globe = problem(x, x, options({Metric::haversine}));
    EXPECT_TRUE(cdist_is_right(globe));
    EXPECT_TRUE(knn_is_right(globe, 90));
  }
  Index index(put(tensor({std::numbers::pi / 2, 0}, {1, 2})), options({Metric::haversine}));
  EXPECT_THROW(index.add(put(tensor({1.58, 0}, {1, 2}))), InvalidArgument);
  EXPECT_THROW(pdist(random_rows(3, 3), options({Metric::haversine})), InvalidArgument);
}

TEST_P(Clouds, BooleanMetricsMeetTheirBounds) {
  for (const Metric metric :
       {Metric::dice, Metric::rogerstanimoto, Metric::russellrao, Metric::sokalsneath}) {
    for (const bool weighted : {false, true}) {
      EXPECT_TRUE(cdist_is_right(problem({.measure = {metric},
                                          .rows = 20,
                                          .columns = 40,
                                          .features = 131,
                                          .data = Data::grid,
                                          .weighted = weighted})));
    }
  }
}

}  // namespace
}  // namespace gunwale::test
