// A set against itself, with each pair computed once, beside the searches that compute it twice.
#include <cstdlib>

#include "support/fixture.hpp"
#include "support/streaming.hpp"

namespace gunwale::test {
namespace {

SUITE_ON_EVERY_DEVICE(Halved);

/// Empty lists, which only the plain searches take.
DistanceOptions with_exclusions(DistanceOptions options, std::int64_t rows) {
  options.exclude = {filled(0, {rows + 1}, Dtype::int64), indices({})};
  return options;
}

/// Enough rows for the graph to pay, which takes more on a faster device.
struct Size {
  std::int64_t rows;
  std::int64_t k;
};
Size size_on(Device device) {
  if (device.type == DeviceType::vulkan) return {2400, 1};
  return device.is_cpu() ? Size{600, 4} : Size{19'000, 2};
}

void expect_plain_graph(const Tensor& x, std::int64_t k, const DistanceOptions& options) {
  DistanceOptions watched = options;
  std::int64_t announced = 0;
  watched.context.progress = [&](std::int64_t /*done*/, std::int64_t total) { announced = total; };
  EXPECT_TRUE(
      same_bits(knn(x, {}, k, watched), knn(x, {}, k, with_exclusions(options, x.size(0)))));
  // A GPU that chooses its own kernels needs more rows than these for most graphs.
  const char* kernels = std::getenv("GUNWALE_CUDA_KERNELS");  // NOLINT(concurrency-mt-unsafe)
  const bool is_forced = kernels != nullptr && std::string_view(kernels) != "auto";
  if (options.device.value_or(x.device()).type == DeviceType::cuda && !is_forced) return;
  // Only the graph counts a sample's pairs too.
  EXPECT_GT(announced, x.size(0) * x.size(0));
}

TEST_P(Halved, GraphInEveryMetric) {
  const auto [rows, k] = size_on(device());
  const bool is_slow = device().type == DeviceType::vulkan;
  for (const Measure measure : is_slow ? product_measures() : all_measures()) {
    for (const Dtype dtype : {Dtype::float16, Dtype::float64, Dtype::complex64}) {
      if (!takes(measure.metric, dtype) || (is_slow && is_complex(dtype))) continue;
      begin_case(to_string(measure) + " " + to_string(dtype));
      expect_plain_graph(put(random_rows(rows, 17, dtype, Data::typical, 1, true)), k,
                         options(measure));
    }
  }
}

TEST_P(Halved, GraphOfHardRows) {
  const auto [rows, k] = size_on(device());
  for (const Data data : kHardData) {
    begin_case(to_string(data));
    const Tensor x = random_rows(rows, 20, Dtype::float32, data);
    x.data<float>()[45] = static_cast<float>(kNaN);
    x.data<float>()[90] = static_cast<float>(kInf);
    expect_plain_graph(with_layout(put(x), one_of(kStridedLayouts)), k, options());
    if (device().type == DeviceType::vulkan && data == Data::clusters) break;
  }
}

TEST_P(Halved, ManyLongRows) {
  if (!device().is_cpu()) GTEST_SKIP() << "only the CPU has a pass over bytes for these shapes";
  std::vector<Data> kinds(std::begin(kHardData), std::end(kHardData));
  kinds.insert(kinds.end(), 3, Data::uniform);
  for (const Data data : kinds) {
    const DistanceOptions how =
        options({one_of(std::array{Metric::euclidean, Metric::sqeuclidean, Metric::cosine})});
    const Tensor x = put(random_rows(1300, one_of(std::array{64, 75}),
                                     one_of(std::array{Dtype::float32, Dtype::float64}), data));
    begin_case(to_string(data) + " " + to_string(how.metric) + " " + to_string(x.dtype()));
    const Neighbors plain = knn(x, {}, 2, with_exclusions(how, 1300));
    EXPECT_TRUE(same_bits(knn(x, {}, 2, how), plain));
    DistanceOptions wide = with_exclusions(how, 1300);
    wide.dtype = Dtype::float64;
    const double radius =
        std::ranges::min(knn(x, {}, 2, wide).distances.select(1, 1).to_vector<double>());
    DistanceOptions tight = with_exclusions(how, 1300);
    // Its tiles are too small for a pass over bytes.
    tight.memory = 400'000;
    EXPECT_TRUE(
        same_bits(radius_neighbors(x, {}, radius, how), radius_neighbors(x, {}, radius, tight)));
  }
}

TEST_P(Halved, GraphKeepsToItsPlan) {
  const auto [rows, k] = size_on(device());
  const Tensor x = put(random_rows(rows, 64));
  DistanceOptions tight = options();
  tight.memory = rows * 400;
  expect_plain_graph(x, k, tight);
  const std::int64_t before = memory_stats(device()).current_bytes;
  reset_peak_memory(device());
  knn(x, {}, k, tight);
  EXPECT_EQ(memory_stats(device()).peak_bytes - before,
            plan("knn", {.x = Operand::of(x), .k = k}, tight).peak_bytes);
}

TEST_P(Halved, RadiusSearchWhetherOrNotThePairsFit) {
  for (const Measure measure : sample_measures()) {
    for (const double share : {0.003, 0.2}) {
      const Problem p =
          problem({measure, 300, kSelf, 20, share < 0.1 ? Dtype::float16 : Dtype::float32});
      if (!p.is_supported) continue;
      const double radius = radius_holding(share, p);
      const RadiusNeighbors found = radius_neighbors(p.x, {}, radius, p.options);
      EXPECT_TRUE(is_radius(found, p, radius));
      EXPECT_TRUE(
          same_bits(radius_neighbors(p.x, {}, radius, with_exclusions(p.options, 300)), found));
      EXPECT_TRUE(same_bits(
          collect_pairs(
              300, [&](PairSink& sink) { radius_neighbors(p.x, {}, radius, sink, p.options); }),
          found));
    }
  }
}

TEST_P(Halved, RadiusSearchReadsTheRowsOnce) {
  const Tensor x = random_rows(400, 64);
  const auto reads = [&](double radius) {
    std::int64_t count = 0;
    DistanceOptions tiled = options();
    tiled.memory = 200 << 10;
    radius_neighbors(source_of(x.slice(0, 0, 390), [&] { ++count; }), x, radius, tiled);
    return count;
  };
  // Each query finds itself, or else every row, which leaves no room to keep the pairs.
  EXPECT_LT(reads(0), reads(kInf));
}

}  // namespace
}  // namespace gunwale::test
