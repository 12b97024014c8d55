// The tree against the scan, whose bits it must give.
#include "cluster/budgets.hpp"

namespace gunwale::test {
namespace {

std::vector<Placement> with_trees() {
  std::vector<Placement> all = kernel_placements();
  std::erase_if(all, [](const Placement& each) { return each.device == kVulkan; });
  return all;
}
GUNWALE_INSTANTIATE(Tree, with_trees());

/// Where the running test computes.
DistanceOptions here(DistanceOptions options = {}) {
  options.device = testing::TestWithParam<Placement>::GetParam().device;
  return options;
}

constexpr Measure kNorms[] = {{Metric::euclidean},      {Metric::sqeuclidean},
                              {Metric::cityblock},      {Metric::chebyshev},
                              {Metric::minkowski, 0.5}, {Metric::minkowski, 1.5},
                              {Metric::minkowski, 3.0}, {Metric::minkowski, 9.0}};

DistanceOptions by(Algorithm algorithm, DistanceOptions options) {
  options.algorithm = algorithm;
  return options;
}

/// With some rows of NaN and of infinities.
Tensor spoiled(const Tensor& rows) {
  const Tensor wide = copy_of(rows.to(Dtype::float64));
  for (const double odd : {kNaN, kInf, -kInf}) {
    for (std::int64_t i = below(70); i > 0; --i) wide.data<double>()[below(wide.numel())] = odd;
  }
  return wide.to(rows.dtype());
}

void for_each_cloud(const std::function<void(const Tensor&, const DistanceOptions&)>& check) {
  std::vector<Data> kinds(std::begin(kHardData), std::end(kHardData));
  kinds.push_back(Data::uniform);
  for (const Data data : kinds) {
    for (const Dtype dtype : {Dtype::float32, Dtype::float64}) {
      const Measure measure = below(2) == 0 ? kNorms[0] : one_of(kNorms);
      const double scale = dtype == Dtype::float64 ? one_of(std::array{1.0, 1e-170, 1e170}) : 1;
      // A GPU orders more rows than a block holds in another way.
      const std::int64_t rows =
          (300 + below(300)) * (here().device->is_cpu() || below(2) == 0 ? 1 : 9);
      const Tensor x = random_rows(rows, one_of(std::array{1, 2, 3, 3, 5, 12}), dtype, data, scale);
      begin_case(to_string(data) + " " + to_string(dtype) + " " + to_string(x.shape()) + " " +
                 to_string(measure));
      DistanceOptions options = here({.metric = measure.metric, .p = measure.p});
      if (below(4) == 0)
        options.period = filled(one_of(std::array{1.0, 3.0}) * scale, {}, Dtype::float64);
      check((below(3) == 0 ? spoiled(x) : x).to(testing::TestWithParam<Placement>::GetParam().home),
            options);
    }
  }
  begin_case("places");
  const Tensor places =
      random_rows(500, 2, Dtype::float64, one_of(std::array{Data::uniform, Data::grid}), 0.5);
  places.select(1, 1).copy_from(ops::mul(places.select(1, 1), ops::Scalar(12)));
  check(places, here({.metric = Metric::haversine}));
}

/// A distance that occurs, so that pairs lie exactly on it.
double radius_of(const Tensor& x, DistanceOptions options) {
  options.dtype = Dtype::float64;
  const double radius = knn(x.slice(0, 9, 10), x, 8, options).distances.to_vector<double>().back();
  return std::isnan(radius) ? kInf : radius;
}

TEST_P(Tree, FindsTheNeighborsOfTheScan) {
  for_each_cloud([](const Tensor& x, const DistanceOptions& options) {
    const Tensor queries = x.slice(0, 0, 90);
    for (const std::int64_t k : {1, 16, 280}) {
      EXPECT_TRUE(same_bits(knn(queries, x, k, by(Algorithm::tree, options)),
                            knn(queries, x, k, by(Algorithm::scan, options))));
    }
    DistanceOptions tight = by(Algorithm::tree, options);
    tight.memory = here().device->is_cpu() ? 30'000 : 100'000;
    EXPECT_TRUE(same_bits(knn(x, {}, 5, tight), knn(x, {}, 5, by(Algorithm::scan, options))));
  });
}

TEST_P(Tree, FindsThePairsOfTheScan) {
  for_each_cloud([](const Tensor& x, DistanceOptions options) {
    const double radius = radius_of(x, options);
    options.each_pair_once = below(2) == 0;
    const RadiusNeighbors expected = radius_neighbors(x, {}, radius, by(Algorithm::scan, options));
    if (below(2) == 0) options.memory = here().device->is_cpu() ? 40'000 : 200'000;
    EXPECT_TRUE(same_bits(radius_neighbors(x, {}, radius, by(Algorithm::tree, options)), expected));
  });
}

TEST_P(Tree, FindsTheClustersOfTheScan) {
  for_each_cloud([](const Tensor& x, const DistanceOptions& options) {
    const double radius = radius_of(x, options);
    const DistanceOptions tree = by(Algorithm::tree, options);
    const DistanceOptions scan = by(Algorithm::scan, options);
    EXPECT_TRUE(same_bits(duplicates(x, radius, tree), duplicates(x, radius, scan)));
    EXPECT_TRUE(
        same_bits(dbscan(x, radius, {8}, tree).labels, dbscan(x, radius, {8}, scan).labels));
    EXPECT_TRUE(same_bits(hdbscan(x, {}, tree).tree, hdbscan(x, {}, scan).tree));
  });
}

TEST_P(Tree, SkipsExcludedRows) {
  const Tensor x = random_rows(400, 2, Dtype::float32, Data::grid);
  DistanceOptions options = here();
  options.exclude = {indices({0, 40, 80}), knn(x.slice(0, 0, 2), x, 40).indices.view({80})};
  EXPECT_TRUE(same_bits(knn(x.slice(0, 0, 2), x, 30, by(Algorithm::tree, options)),
                        knn(x.slice(0, 0, 2), x, 30, by(Algorithm::scan, options))));
}

TEST_P(Tree, KeepsToItsPlanAndItsBits) {
  const Tensor x = random_rows(2000, 3, Dtype::float32, Data::clusters);
  const DistanceOptions options = by(Algorithm::tree, here());
  expect_the_same_everywhere("knn", 7, x, options,
                             [](const Rows& rows, const DistanceOptions& how) {
                               const Neighbors found = knn(rows, {}, 7, how);
                               return std::vector{found.distances, found.indices};
                             });
  expect_the_same_everywhere("hdbscan", 5, x, options,
                             [](const Rows& rows, const DistanceOptions& how) {
                               return std::vector{hdbscan(rows, {}, how).tree};
                             });
}

TEST_P(Tree, SettlesHeapsOfEqualRowsAtOnce) {
  const Tensor x = put(random_rows(1500, 2, Dtype::float32, Data::grid));
  DistanceOptions tree = by(Algorithm::tree, here());
  const DistanceOptions scan = by(Algorithm::scan, here());
  for (const std::int64_t memory : {kUnlimited, std::int64_t{90'000}}) {
    tree.memory = memory;
    for (const double radius : {0.0, 1.0}) {
      EXPECT_TRUE(same_bits(duplicates(x, radius, tree), duplicates(x, radius, scan)));
      for (const std::int64_t least : {20, 95, 400})
        EXPECT_TRUE(same_bits(dbscan(x, radius, {least}, tree).labels,
                              dbscan(x, radius, {least}, scan).labels));
    }
  }
  EXPECT_TRUE(
      same_bits(hdbscan(x, {}, by(Algorithm::tree, here())).tree, hdbscan(x, {}, scan).tree));
}

// A scan of these rows would measure every pair.
TEST(TreeOfManyRows, EqualRowsAndNaNTieByIndex) {
  constexpr std::int64_t kRows = 60'000;
  for (const double value : {1.5, kNaN, kInf}) {
    const Tensor x = filled(value, {kRows, 3});
    for (const Tensor& queries : {x, filled(0, {kRows, 3})}) {
      EXPECT_TRUE(holds(knn(queries, x, 3).indices.select(0, kRows - 1), {0, 1, 2}));
    }
  }
}

TEST(TreeOfManyRows, AnIndexTiesByIdAfterChanges) {
  const Tensor x = random_rows(3000, 2, Dtype::float32, Data::grid);
  Index index(x);
  index.remove(indices({0, 1, 2}));
  index.add(x.slice(0, 0, 3), {indices({0, 1, 2})});
  EXPECT_TRUE(same_bits(index.knn(x, 4), knn(x, x, 4, by(Algorithm::scan, {}))));
}

TEST(TreeOfManyRows, IsRefusedWhereItCannotServe) {
  const Tensor x = random_rows(9, 3);
  EXPECT_THROW(knn(x, x, 1, by(Algorithm::tree, {.metric = Metric::cosine})), Unsupported);
  EXPECT_THROW(knn(x, x, 1, by(Algorithm::tree, {.weights = filled(2, {3})})), Unsupported);
  EXPECT_THROW(knn(random_rows(9, 3, Dtype::complex64), x, 1, by(Algorithm::tree, {})),
               Unsupported);
  EXPECT_THROW(cdist(x, x, by(Algorithm::scan, {})), InvalidArgument);
}

}  // namespace
}  // namespace gunwale::test
