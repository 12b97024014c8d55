// duplicates, dbscan and hdbscan, against plain loops over lists and matrices of distances.
#include <cmath>
#include <numeric>

#include "cluster/budgets.hpp"

namespace gunwale::test {
namespace {

SUITE_ON_EVERY_DEVICE(Density);

using Integers = std::vector<std::int64_t>;

std::int64_t rows_on(Device device) { return device.type == DeviceType::cuda ? 3000 : 330; }

/// scikit-learn's loop. With `min_samples` of 1 its clusters are the groups of duplicates.
Integers plain_dbscan(const RadiusNeighbors& lists, std::int64_t min_samples) {
  const auto offsets = lists.offsets.to_vector<std::int64_t>();
  const auto others = lists.indices.to_vector<std::int64_t>();
  const auto is_core = [&](std::int64_t row) {
    return offsets[row + 1] - offsets[row] + 1 >= min_samples;
  };
  Integers labels(offsets.size() - 1, -1);
  for (std::int64_t first = 0, cluster = 0; first < std::ssize(labels); ++first) {
    if (labels[first] >= 0 || !is_core(first)) continue;
    labels[first] = cluster;
    for (Integers stack{first}; !stack.empty();) {
      const std::int64_t row = stack.back();
      stack.pop_back();
      for (std::int64_t at = offsets[row]; at < offsets[row + 1] && is_core(row); ++at) {
        if (labels[others[at]] >= 0) continue;
        labels[others[at]] = cluster;
        stack.push_back(others[at]);
      }
    }
    ++cluster;
  }
  return labels;
}

Integers first_rows(Integers labels) {
  Integers firsts;
  for (std::int64_t row = 0; row < std::ssize(labels); ++row) {
    if (labels[row] == std::ssize(firsts)) firsts.push_back(row);
    labels[row] = firsts[labels[row]];
  }
  return labels;
}

TEST_P(Density, DuplicatesAndDbscanFollowTheListsOfNeighbors) {
  for (const Data data : kHardData) {
    const Measure measure = one_of(sample_measures());
    if (measure.metric == Metric::inner_product) continue;
    begin_case(to_string(data) + " " + to_string(measure));
    const Tensor host =
        random_rows(rows_on(device()), one_of(std::array{3, 24}), Dtype::float32, data);
    host.data<float>()[50] = static_cast<float>(kNaN);
    const Tensor x = put(host);
    // A radius that some rows' third neighbours are within, and one that most rows' are.
    auto radii = knn(x, {}, 3, options(measure)).distances.select(1, 2).to_vector<double>();
    std::erase_if(radii, [](double radius) { return std::isnan(radius); });
    std::ranges::sort(radii);
    for (const double radius : {radii[radii.size() / 4], radii[radii.size() * 9 / 10]}) {
      const RadiusNeighbors lists = radius_neighbors(x, {}, radius, options(measure));
      EXPECT_EQ(duplicates(x, radius, options(measure)).to_vector<std::int64_t>(),
                first_rows(plain_dbscan(lists, 1)));
      EXPECT_EQ(dbscan(x, radius, {4}, options(measure)).labels.to_vector<std::int64_t>(),
                plain_dbscan(lists, 4));
    }
  }
}

TEST_P(Density, AMillionEqualRowsAreOneGroup) {
  const std::int64_t rows = device().type == DeviceType::vulkan ? 10'000 : 1'000'000;
  const Tensor x = put(filled(2, {1, 3})).expand({rows, 3});
  EXPECT_EQ(duplicates(x, 0, options()).to_vector<std::int64_t>(), Integers(rows));
}

/// Prim's algorithm.
std::vector<double> plain_heights(const Tensor& x, std::int64_t min_samples,
                                  DistanceOptions options) {
  options.device = Device::cpu();
  const Tensor wide = x.to(Device::cpu()).to(Dtype::float64);
  const std::int64_t rows = x.size(0);
  const Tensor cores =
      knn(wide, wide, min_samples, options).distances.select(1, min_samples - 1).contiguous();
  const Tensor all = cdist(wide, wide, options);
  const double* core = cores.data<double>();
  std::vector<double> least(rows, kInf);
  Integers outside(rows - 1);
  std::iota(outside.begin(), outside.end(), 1);
  std::vector<double> heights;
  for (std::int64_t newest = 0; !outside.empty();) {
    const double* distances = all.data<double>() + newest * rows;
    for (const std::int64_t row : outside)
      least[row] = std::min(least[row], std::max({distances[row], core[row], core[newest]}));
    const auto next =
        std::ranges::min_element(outside, {}, [&](std::int64_t row) { return least[row]; });
    newest = *next;
    heights.push_back(least[newest]);
    outside.erase(next);
  }
  std::ranges::sort(heights);
  return heights;
}

TEST_P(Density, HdbscanHasAMinimumSpanningTree) {
  for (const Data data : kHardData) {
    const std::int64_t min_samples = one_of(std::array{1, 5, 25});
    const Measure measure{
        one_of(std::array{Metric::euclidean, Metric::euclidean, Metric::cityblock})};
    begin_case(to_string(data) + " " + to_string(measure) + " " + std::to_string(min_samples));
    const Tensor x = put(random_rows(std::min<std::int64_t>(1500, rows_on(device())),
                                     one_of(std::array{2, 24}), Dtype::float32, data));
    const Tensor tree = hdbscan(x, {5, min_samples}, options(measure)).tree.to(Device::cpu());
    const std::vector<double> expected = plain_heights(x, min_samples, options(measure));
    const auto heights = tree.select(1, 2).to_vector<double>();
    for (std::size_t i = 0; i < expected.size(); ++i)
      ASSERT_NEAR(heights[i], expected[i], 1e-11 * expected[i]) << i;
  }
}

TEST_P(Density, RowsWithNoFiniteDistanceAreNoise) {
  const Tensor x = put(tensor({kNaN, 0, 1, 2, kInf, 50, 51, 52}, {8, 1}));
  const Hdbscan found = hdbscan(x, {3}, options());
  EXPECT_TRUE(holds(found.labels, {-1, 0, 0, 0, -1, 1, 1, 1}));
  EXPECT_TRUE(holds(found.tree.to(Device::cpu()).select(1, 2), {2, 2, 2, 2, 48, kInf, kInf}));
  EXPECT_TRUE(holds(dbscan(x, 1, {3}, options()).labels, {-1, 0, 0, 0, -1, 1, 1, 1}));
  EXPECT_TRUE(holds(duplicates(x, 1, options()), {0, 1, 1, 1, 4, 5, 5, 5}));
}

TEST_P(Density, NoRowsAndOneRow) {
  for (const std::int64_t rows : {0, 1}) {
    const Tensor x = put(filled(1, {rows, 2}));
    EXPECT_TRUE(holds(duplicates(x, 1, options()), std::vector<double>(rows, 0)));
    EXPECT_TRUE(holds(dbscan(x, 1, {}, options()).labels, std::vector<double>(rows, -1)));
    EXPECT_TRUE(holds(hdbscan(x, {2, 1}, options()).labels, std::vector<double>(rows, -1)));
  }
}

TEST_P(Density, KeepToTheirPlansAndTheirBits) {
  const Tensor x = put(random_rows(rows_on(device()), 40, Dtype::float32, Data::clusters));
  expect_the_same_everywhere("duplicates", 1, x, options(),
                             [](const Rows& rows, const DistanceOptions& how) {
                               return std::vector{duplicates(rows, 0.07, how)};
                             });
  expect_the_same_everywhere("dbscan", 1, x, options(),
                             [](const Rows& rows, const DistanceOptions& how) {
                               return std::vector{dbscan(rows, 0.075, {}, how).labels};
                             });
  expect_the_same_everywhere("hdbscan", 5, x, options(),
                             [](const Rows& rows, const DistanceOptions& how) {
                               const Hdbscan found = hdbscan(rows, {}, how);
                               return std::vector{found.labels, found.probabilities, found.tree};
                             });
}

}  // namespace
}  // namespace gunwale::test
