// kmeans against a plain Lloyd loop in float64.
#include <cmath>

#include "cluster/budgets.hpp"

namespace gunwale::test {
namespace {

SUITE_ON_EVERY_KERNEL(KMeans);

std::int64_t rows_on(Device device) { return device.type == DeviceType::cuda ? 5000 : 420; }

Tensor nearest_in_float64(const Tensor& x, const Tensor& centres, Metric metric) {
  return knn(x.to(Device::cpu()), centres.to(Device::cpu()).to(Dtype::float64), 1,
             {.metric = metric})
      .indices.select(1, 0);
}

/// Nothing if a cluster is empty.
Tensor plain_means(const Tensor& x, const Tensor& labels, std::int64_t k) {
  const std::int64_t features = x.size(1);
  const auto values = x.to_vector<double>();
  const auto of = labels.to_vector<std::int64_t>();
  std::vector<double> sums(k * features);
  std::vector<double> counts(k);
  for (std::int64_t at = 0; at < x.numel(); ++at)
    sums[of[at / features] * features + at % features] += values[at];
  for (const std::int64_t label : of) ++counts[label];
  for (std::int64_t at = 0; at < k * features; ++at) sums[at] /= counts[at / features];
  return std::ranges::min(counts) > 0 ? tensor(sums, {k, features}, Dtype::float64) : Tensor();
}

TEST_P(KMeans, EachRoundIsThatOfFloat64) {
  int rounds = 0;
  for (const Data data : kHardData) {
    const Dtype dtype =
        takes(Metric::euclidean, Dtype::float64) && below(3) == 0 ? Dtype::float64 : Dtype::float32;
    const std::int64_t k = one_of(std::array{1, 6, 140});
    const Tensor x = random_rows(rows_on(device()), one_of(std::array{3, 17, 70}), dtype, data);
    begin_case(to_string(data) + " " + to_string(dtype) + " " + to_string(x.shape()) + " k " +
               std::to_string(k));
    Tensor centres = x.slice(0, 0, k);
    for (int round = 0; round < 2; ++round) {
      const Tensor means = plain_means(x, nearest_in_float64(x, centres, Metric::euclidean), k);
      const Kmeans found = kmeans(put(x), k, {.init = centres, .max_iter = 1}, options());
      EXPECT_TRUE(!means.defined() || same_bits(found.centers, means));
      EXPECT_TRUE(same_bits(found.labels, nearest_in_float64(x, found.centers, Metric::euclidean)));
      rounds += means.defined() ? 1 : 0;
      centres = found.centers.to(Device::cpu());
    }
  }
  EXPECT_GT(rounds, 4);
}

TEST_P(KMeans, LabelsAreExactForCentresThatFloat32CannotTellApart) {
  for (const Metric metric : {Metric::euclidean, Metric::cosine}) {
    for (const std::int64_t features : {4, 40}) {
      const Tensor x = random_rows(rows_on(device()), features, Dtype::float16, Data::uniform);
      const Tensor centres = copy_of(x.slice(0, 0, 12).to(Dtype::float64));
      for (std::int64_t at = 6 * features; at < centres.numel(); ++at) {
        centres.data<double>()[at] = centres.data<double>()[at - 6 * features] + 1e-9 * normal();
      }
      const Kmeans found = kmeans(with_layout(put(x), one_of(kStridedLayouts)), 12,
                                  {.init = centres, .max_iter = 0}, options({metric}));
      EXPECT_TRUE(same_bits(found.labels, nearest_in_float64(x, found.centers, metric)));
    }
  }
}

TEST_P(KMeans, LabelsAreExactAmongHundredsOfLongCentres) {
  if (device().type == DeviceType::vulkan) GTEST_SKIP() << "it has one kernel for every shape";
  for (const Data data : kHardData) {
    const Dtype dtype = one_of(std::array{Dtype::float32, Dtype::float32, Dtype::float64});
    const std::int64_t k = one_of(std::array{259, 259, 1030});
    const Tensor x = random_rows(1100, one_of(std::array{64, 75, 130}), dtype, data);
    begin_case(to_string(data) + " " + to_string(dtype) + " " + to_string(x.shape()));
    const Kmeans found = kmeans(put(x), k, {.init = x.slice(0, 0, k), .max_iter = 1}, options());
    EXPECT_TRUE(same_bits(found.labels, nearest_in_float64(x, found.centers, Metric::euclidean)));
  }
}

TEST_P(KMeans, AnEmptyClusterTakesTheFarthestRow) {
  const Tensor x = put(tensor({0, 1, 2, 10, 30}, {5, 1}));
  const Kmeans found =
      kmeans(x, 3, {.init = tensor({1, 900, 901}, {3, 1}), .max_iter = 1}, options());
  EXPECT_TRUE(holds(found.centers, {1, 30, 10}));
  EXPECT_TRUE(holds(found.labels, {0, 0, 0, 2, 1}));
  EXPECT_EQ(found.inertia, 2);
}

TEST_P(KMeans, EmptyClustersTakeTheRowsThatASearchFindsFarthest) {
  for (const Metric metric : {Metric::euclidean, Metric::cosine}) {
    for (const Data data : {Data::uniform, Data::grid, Data::near_ties}) {
      begin_case(to_string(metric) + " " + to_string(data));
      const Tensor x = random_rows(rows_on(device()), 20, Dtype::float32, data);
      // The last three repeat the first, and lose every tie.
      const Tensor init = copy_of(x.slice(0, 0, 4));
      for (const int i : {1, 2, 3}) init.select(0, i).copy_from(x.select(0, 0));
      const auto distances = knn(x, init, 1, {.metric = metric, .dtype = Dtype::float64})
                                 .distances.to_vector<double>();
      const auto farthest = std::ranges::max_element(distances) - distances.begin();
      const Kmeans found = kmeans(put(x), 4, {.init = init, .max_iter = 1}, options({metric}));
      EXPECT_LT(cdist(found.centers.to(Device::cpu()).slice(0, 1, 2),
                      x.slice(0, farthest, farthest + 1), {.metric = metric})
                    .to_vector<double>()[0],
                1e-12);
    }
  }
}

TEST_P(KMeans, SpareCentresGetNoRows) {
  const Tensor x = put(random_rows(300, 20, Dtype::float32, Data::duplicates));
  const Kmeans found = kmeans(x, 12, {.tol = 0}, options());
  EXPECT_EQ(found.inertia, 0);
  EXPECT_EQ(found.iterations, 1);
  EXPECT_EQ(std::ranges::max(found.labels.to_vector<std::int64_t>()), 6);
}

TEST_P(KMeans, KeepsToItsPlanAndItsBits) {
  const Tensor x = put(random_rows(rows_on(device()), 40, Dtype::float32, Data::uniform));
  for (const Metric metric : {Metric::euclidean, Metric::cosine}) {
    expect_the_same_everywhere(
        "kmeans", 9, x, options({metric}), [](const Rows& rows, const DistanceOptions& how) {
          const Kmeans found = kmeans(rows, 9, {.max_iter = 3, .seed = 5}, how);
          return std::vector{found.centers, found.labels,
                             tensor({found.inertia}, {1}, Dtype::float64)};
        });
  }
}

}  // namespace
}  // namespace gunwale::test
