// The matrix form and the searches' filter, at the least sizes from which a device takes them.
#include "gunwale/ops.hpp"
#include "support/fixture.hpp"

namespace gunwale::test {
namespace {

GUNWALE_INSTANTIATE(VulkanProducts, (std::vector{Placement{"vulkan", kVulkan, kVulkan}}));

constexpr std::array kHardData{Data::uniform,   Data::grid,     Data::offset, Data::clusters,
                               Data::near_ties, Data::outliers, Data::sorted, Data::magnitudes};

/// A GPU needs 128 times the work of a software driver.
std::int64_t for_device(std::int64_t software, std::int64_t hardware) {
  return device_info(kVulkan).architecture.starts_with("software") ? software : hardware;
}

TEST_P(VulkanProducts, DistancesKeepTheirBound) {
  for (const Data data : kHardData) {
    const Metric metric = one_of(std::array{Metric::euclidean, Metric::sqeuclidean});
    EXPECT_TRUE(cdist_is_right(problem({{metric},
                                        for_device(130, 1030),
                                        for_device(250, 2050),
                                        for_device(131, 259),
                                        Dtype::float32,
                                        data})));
  }
}

TEST_P(VulkanProducts, SearchesLoseNoNeighbour) {
  for (const Data data : kHardData) {
    const Metric metric =
        one_of(std::array{Metric::euclidean, Metric::cosine, Metric::inner_product});
    EXPECT_TRUE(knn_is_right(problem({{metric},
                                      for_device(66, 530),
                                      for_device(2100, 16'500),
                                      for_device(33, 65),
                                      Dtype::float32,
                                      data}),
                             5));
  }
}

// A group of the cooperative filter then takes several tiles, and more pairs pass than can wait.
TEST_P(VulkanProducts, ALargeSearchEqualsTheCpus) {
  const Problem p = problem(
      {{}, for_device(130, 9000), for_device(2100, 33'000), 40, Dtype::float32, Data::grid});
  const Neighbors want = knn(p.x.to(Device::cpu()), p.y.to(Device::cpu()), 60);
  EXPECT_TRUE(same_bits(knn(p.x, p.y, 60).indices, want.indices));
}

TEST_P(VulkanProducts, ListsEqualTheCpus) {
  const Problem p = problem({{},
                             for_device(66, 530),
                             for_device(2100, 16'500),
                             for_device(33, 65),
                             Dtype::float32,
                             Data::grid});
  const Tensor x = p.x.to(Device::cpu());
  const Tensor y = p.y.to(Device::cpu());
  for (const std::int64_t place : {3, 400}) {
    const double radius = knn(x.slice(0, 0, 1), y, place).distances.to_vector<float>().back();
    const auto found = radius_neighbors(p.x, p.y, radius);
    const auto want = radius_neighbors(x, y, radius);
    EXPECT_TRUE(same_bits(found.offsets, want.offsets));
    EXPECT_TRUE(same_bits(found.indices, want.indices));
  }
}

// Whole numbers make every order of summation exact.
TEST_P(VulkanProducts, MatmulOfEveryShapeAndLayoutEqualsTheCpus) {
  const auto whole = [&](std::int64_t rows, std::int64_t columns, Dtype dtype) {
    return problem({{}, rows, 1, columns, dtype, Data::grid}).x;
  };
  for (const Dtype dtype : {Dtype::float32, Dtype::float16}) {
    for (const auto [m, n, k] : {std::array<std::int64_t, 3>{1, 300, 70},
                                 {300, 2, 70},
                                 {1, 44, 1100},
                                 {45, 1, 1100},
                                 {128, 64, 64},
                                 {131, 77, 201},
                                 {for_device(72, 1104), for_device(88, 1032), 136},
                                 {for_device(70, 1100), for_device(90, 1027), 136}}) {
      const Tensor a = below(2) == 0 ? whole(m, k, dtype) : whole(k, m, dtype).transpose(0, 1);
      const Tensor b = below(2) == 0 ? whole(k, n, dtype) : whole(n, k, dtype).transpose(0, 1);
      EXPECT_TRUE(
          same_bits(ops::matmul(a, b), ops::matmul(a.to(Device::cpu()), b.to(Device::cpu()))))
          << m << " x " << n;
    }
  }
}

}  // namespace
}  // namespace gunwale::test
