// The first pass over codes: it must rule out most rows, and never one that is wanted.
#include <set>

#include "index/scanner.hpp"
#include "index/state.hpp"
#include "support/fixture.hpp"

namespace gunwale::test {
namespace {

SUITE_ON_EVERY_KERNEL(Codes);

constexpr Metric kCodedMetrics[] = {Metric::euclidean, Metric::cosine, Metric::inner_product};

struct Listed {
  std::set<std::int64_t> ids;
  std::size_t failed = 0;
};

/// The candidates of a scan for the k nearest or, with a k of 0, for the rows within `radius`.
class Coded {
 public:
  /// With rows off the device, none prefers to prepare them.
  Coded(const Tensor& rows, const DistanceOptions& options)
      : state_("Index", rows, options, {.resident = rows.nbytes() / 2}) {
    state_.write("Index", {}, [&](detail::Call& call) { state_.add(call, rows, {}); });
  }

  [[nodiscard]] Listed scan(const Tensor& queries, std::int64_t k, double radius = 0) const {
    const auto snapshot = state_.snapshot();
    const detail::Subset all(*snapshot);
    const detail::Scanner scanner =
        detail::Scanner::plan(all, queries, k, snapshot->schema->options()).value();
    detail::Call call("knn", snapshot->schema->device(), {});
    detail::SubsetBuilder candidates(*snapshot);
    Listed listed;
    for (std::int64_t first = 0; first < queries.size(0); first += scanner.band_rows()) {
      listed.failed +=
          scanner
              .list(call, {first, std::min(scanner.band_rows(), queries.size(0) - first)}, radius,
                    candidates)
              .size();
    }
    const auto rows = candidates.build().lay_out({}).rows;
    std::vector<std::int64_t> ids(rows->rows());
    rows->read_ids(0, rows->rows(), ids.data());
    listed.ids = {ids.begin(), ids.end()};
    return listed;
  }

 private:
  detail::IndexState state_;
};

Verdict has_all(const Listed& listed, const Tensor& wanted) {
  for (const std::int64_t id : wanted.to_vector<std::int64_t>()) {
    if (!listed.ids.contains(id)) return Verdict(false) << "row " << id << " was ruled out";
  }
  return Verdict(true);
}

TEST_P(Codes, RuleOutMostRows) {
  for (const Metric metric : kCodedMetrics) {
    const Tensor rows = random_rows(6000, 70, Dtype::float32, Data::uniform);
    DistanceOptions chosen = options({metric});
    chosen.device = device();
    const Coded coded(put(rows), chosen);
    for (const std::int64_t count : {1, 7, 33}) {
      begin_variant(to_string(metric) + ", " + std::to_string(count) + " queries");
      const Tensor queries = random_rows(count, 70, Dtype::float32, Data::uniform);
      const Listed listed = coded.scan(put(queries), 3);
      EXPECT_EQ(listed.failed, 0);
      EXPECT_LE(std::ssize(listed.ids), 30 * count);
      EXPECT_TRUE(has_all(listed, knn(queries, rows, 3, {.metric = metric}).indices));
    }
  }
}

// So few rows all fit in a list, which puts the bound of each on trial at its own distance.
TEST_P(Codes, NeverRuleOutARowAtTheRadius) {
  for (const Data data : kHardData) {
    for (const Metric metric : kCodedMetrics) {
      begin_variant(to_string(metric) + ", " + to_string(data));
      const Tensor all = random_rows(208, 40, Dtype::float32, data);
      const Tensor rows = all.slice(0, 8, 208);
      DistanceOptions chosen = options({metric});
      chosen.device = device();
      const Coded coded(put(rows), chosen);
      const DistanceOptions exact{.metric = metric, .dtype = Dtype::float64};
      for (const std::int64_t count : {1, 8}) {
        const Tensor queries = all.slice(0, 0, count);
        const auto distances =
            knn(queries.slice(0, 0, 1), rows, 200, exact).distances.to_vector<double>();
        for (std::size_t place = 0; place < distances.size(); place += 1 + place) {
          const Listed listed = coded.scan(put(queries), 0, distances[place]);
          // A query beyond 2^40 is left to the engine.
          if (data == Data::magnitudes && listed.failed > 0) continue;
          ASSERT_EQ(listed.failed, 0);
          EXPECT_TRUE(
              has_all(listed, radius_neighbors(queries, rows, distances[place], exact).indices));
        }
      }
    }
  }
}

TEST_P(Codes, GiveTheBitsOfAPlainSearch) {
  const bool is_slow = device().type == DeviceType::vulkan;
  std::int64_t turn = 0;
  for (const Measure measure : product_measures()) {
    for (const std::int64_t features : {16, 67, 300}) {
      const Dtype dtype = std::array{Dtype::float32, Dtype::float16, Dtype::float32, Dtype::float64,
                                     Dtype::int8}[turn++ % 5];
      const Problem p = problem({measure, is_slow ? 9 : 140, 3000, features, dtype, Data::typical,
                                 1, turn % 4 == 0 && takes_weights(measure.metric)});
      if (!p.is_supported) continue;
      const Index index(p.y, p.options);
      const Neighbors expected = knn(p.x, p.y, 2, p.options);
      for (const std::int64_t count :
           {std::int64_t{1}, std::int64_t{5}, std::int64_t{9}, p.x.size(0) / 3, p.x.size(0)}) {
        EXPECT_TRUE(
            same_bits(index.knn(p.x.slice(0, 0, count), 2),
                      {expected.distances.slice(0, 0, count), expected.indices.slice(0, 0, count)}))
            << count;
      }
    }
  }
}

TEST_P(Codes, RowsAndQueriesThatNoCodeStandsForKeepTheirPlaces) {
  for (const Metric metric : kCodedMetrics) {
    begin_variant(to_string(metric));
    const Tensor rows = random_rows(3000, 32);
    const Tensor queries = random_rows(16, 32);
    std::int64_t at = 0;
    for (const double value : {kNaN, kInf, -kInf, 0.0, 1e30, -1e30, 1e-30}) {
      rows.slice(0, 100 * at, 100 * at + 2).copy_from(filled(value, {2, 32}));
      queries.select(0, 2 * at++).copy_from(filled(value, {32}));
    }
    for (const std::int64_t size : {3000, 650}) {
      const Tensor base = put(rows.slice(0, 0, size));
      const Index index(base, options({metric}));
      EXPECT_TRUE(
          same_bits(index.knn(put(queries), 4), knn(put(queries), base, 4, options({metric}))));
    }
    // With too few others, the rows of NaN are wanted too.
    rows.slice(0, 3, 400).copy_from(filled(kNaN, {397, 32}));
    const Tensor base = put(rows.slice(0, 0, 400));
    const Tensor query = put(queries.slice(0, 1, 2));
    EXPECT_TRUE(same_bits(Index(base, options({metric})).knn(query, 6),
                          knn(query, base, 6, options({metric}))));
  }
}

TEST_P(Codes, AQueryWithTooManyCandidatesIsStillAnswered) {
  const Tensor rows = random_rows(40'000, 16);
  rows.slice(0, 1000, 21'000).copy_from(rows.slice(0, 0, 1).expand({20'000, 16}));
  const Tensor queries = rows.slice(0, 0, 4);
  const Index index(put(rows), options());
  EXPECT_TRUE(same_bits(index.knn(put(queries), 5), knn(put(queries), put(rows), 5, options())));
  EXPECT_TRUE(holds(index.knn(put(queries.select(0, 0)), 3).indices, {0, 1000, 1001}));
}

}  // namespace
}  // namespace gunwale::test
