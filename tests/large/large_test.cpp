// Sizes near 2^16, 2^31 and 2^32, where indices and launches overflow, often only in the tail.
#include <algorithm>
#include <cstring>

#include "support/fixture.hpp"

namespace gunwale::test {
namespace {

constexpr std::int64_t kColumns = 200'000;
constexpr std::int64_t kFeatures = 100;
constexpr std::int64_t kRowCounts[] = {21'474, 21'475, 27'179, 27'180, 100'000};
constexpr std::int64_t kGiB = std::int64_t{1} << 30;

Tensor uniform_rows(std::int64_t rows) {
  return random_rows(rows, kFeatures, Dtype::float32, Data::uniform);
}

Tensor take_rows(const Tensor& matrix, const std::vector<std::int64_t>& rows) {
  Tensor taken = Tensor::empty({std::ssize(rows), matrix.size(1)}, matrix.dtype());
  for (std::int64_t i = 0; i < std::ssize(rows); ++i) {
    taken.select(0, i).copy_from(matrix.select(0, rows[i]));
  }
  return taken;
}

/// Keeps part of a result that passes by in tiles: the last column of every row, and all of the
/// first row, the last, a random one, and those where a count of bytes or elements passes 2^31
/// or 2^32.
class Sample {
 public:
  explicit Sample(std::int64_t rows)
      : chosen_({0, below(rows), rows - 1}), last_column_(filled(kNaN, {rows, 1})) {
    for (const int bits : {29, 30, 31, 32}) {
      const std::int64_t row = (std::int64_t{1} << bits) / kColumns;
      if (row < rows) chosen_.push_back(row);
    }
    whole_rows_ = filled(kNaN, {std::ssize(chosen_), kColumns});
  }

  void add(const Tile& tile) {
    const std::int64_t height = tile.values.size(0);
    const std::int64_t width = tile.values.size(1);
    for (std::int64_t i = 0; i < std::ssize(chosen_); ++i) {
      if (chosen_[i] < tile.row || chosen_[i] >= tile.row + height) continue;
      whole_rows_.select(0, i)
          .slice(0, tile.column, tile.column + width)
          .copy_from(tile.values.select(0, chosen_[i] - tile.row));
    }
    if (tile.column + width < kColumns) return;
    last_column_.slice(0, tile.row, tile.row + height)
        .copy_from(tile.values.slice(1, width - 1, width));
  }

  void expect_right(const Tensor& x, const Tensor& y, const DistanceOptions& options) const {
    EXPECT_TRUE(is_cdist(whole_rows_, make_problem(take_rows(x, chosen_), y, options)))
        << "in rows " << testing::PrintToString(chosen_);
    EXPECT_TRUE(is_cdist(last_column_, make_problem(x, take_rows(y, {kColumns - 1}), options)));
  }

 private:
  std::vector<std::int64_t> chosen_;
  Tensor last_column_;
  Tensor whole_rows_;
};

SUITE_ON_EVERY_DEVICE(Large);

TEST_P(Large, TilesAreRightToTheLastRow) {
  const Tensor y = uniform_rows(kColumns);
  for (const std::int64_t rows : kRowCounts) {
    const Tensor x = uniform_rows(rows);
    for (const double p : {2, 1}) {
      begin_case(std::to_string(rows) + " rows, " + to_string(Measure{Metric::minkowski, p}));
      DistanceOptions chosen = options({Metric::minkowski, p});
      chosen.memory = kGiB;
      chosen.context.limits = Limits::profile("mps");
      Sample sample(rows);
      std::int64_t distances = 0;
      for (auto tiles = cdist_tiles(put(x), put(y), chosen); const auto tile = tiles.next();) {
        sample.add(*tile);
        distances += tile->values.numel();
      }
      EXPECT_EQ(distances, rows * kColumns);
      sample.expect_right(x, y, chosen);
    }
  }
}

TEST_P(Large, OnlyTheFirstSizeFitsOneArrayUnderTheMpsLimits) {
  const Tensor y = uniform_rows(kColumns).to(device());
  DistanceOptions chosen = options();
  chosen.context.limits = Limits::profile("mps");
  for (const std::int64_t rows : std::span(kRowCounts).subspan(1)) {
    const Tensor x = put(uniform_rows(rows));
    const auto error = out_of_memory([&] { cdist(x, y, chosen); });
    ASSERT_TRUE(error) << rows;
    EXPECT_EQ(error->needed_bytes(), rows * kColumns * 4);
    // A machine with little memory runs out before the profile does.
    EXPECT_TRUE(error->limit() == Limit::available ? error->max_rows() < 21'474
                                                   : error->max_rows() == 21'474)
        << error->what();
  }
}

TEST_P(Large, PdistOfMoreThanTwoToTheThirtyPairs) {
  constexpr std::int64_t kRows = 46'342;
  std::vector<double> values(kRows);
  for (std::int64_t i = 0; i < kRows; ++i) values[i] = static_cast<double>(i);
  const Tensor result = pdist(put(tensor(values, {kRows, 1})), options()).to(Device::cpu());
  ASSERT_TRUE(has_form(result, {1'073'767'311}, Dtype::float32));
  const std::vector<float> steps(values.begin() + 1, values.end());
  const float* row = result.data<float>();
  for (std::int64_t length = kRows - 1; length > 0; row += length--) {
    ASSERT_TRUE(std::equal(row, row + length, steps.begin())) << "row " << kRows - 1 - length;
  }
}

TEST_P(Large, MoreBatchesThanAGridAxisHolds) {
  const Tensor x = random_rows(65'537 * 2, 3);
  const Problem p = problem(x, random_rows(4, 3), options());
  EXPECT_TRUE(is_cdist(cdist(p.x.view({65'537, 2, 3}), p.y, p.options).view({65'537 * 2, 4}), p));
}

// More than 65,535 tiles of 128 rows. The rows repeat, so a short reference judges them all.
TEST_P(Large, MillionsOfRowsOnEitherSide) {
  constexpr std::int64_t kPeriod = 1001;
  constexpr std::int64_t kRepeats = 8400;
  for (const Metric metric : {Metric::euclidean, Metric::cityblock}) {
    const Problem p = problem({{metric}, 1, kPeriod, 9});
    const Tensor many =
        p.y.expand({kRepeats, kPeriod, 9}).contiguous().view({kRepeats * kPeriod, 9});
    for (const Tensor& result : {cdist(p.x, many, p.options), cdist(many, p.x, p.options)}) {
      const Tensor periods = result.view({kRepeats, kPeriod});
      const Tensor first = periods.slice(0, 0, 1);
      EXPECT_TRUE(is_cdist(first, p));
      EXPECT_TRUE(periods.to_vector<float>() == first.expand(periods.shape()).to_vector<float>());
    }
  }
}

TEST_P(Large, FiftyThousandNeighbours) {
  for (const Measure measure : sample_measures()) {
    EXPECT_TRUE(knn_is_right(problem({measure, 9, 50'000, 32}), 50'000));
    EXPECT_TRUE(knn_is_right(problem({measure, 9, 200'000, 32}), 50'000));
  }
}

TEST_P(Large, SearchesInHalfAGibibyte) {
  const std::int64_t queries = device().is_cpu() ? 10'000 : 100'000;
  const std::vector<std::int64_t> sampled = {0, below(queries), below(queries), queries - 1};
  for (const Data data : {Data::uniform, Data::clusters}) {
    begin_case(to_string(data));
    const Tensor rows = random_rows(queries + kColumns, kFeatures, Dtype::float32, data);
    const Tensor x = rows.slice(0, 0, queries);
    const Tensor y = rows.slice(0, queries, queries + kColumns);
    DistanceOptions chosen = options();
    chosen.memory = kGiB / 2;
    const Neighbors found = knn(put(x), put(y), 10, chosen);
    EXPECT_TRUE(is_knn({take_rows(found.distances, sampled), take_rows(found.indices, sampled)},
                       make_problem(take_rows(x, sampled), y, chosen), 10));
    const Ranks ranks = rank(put(x), put(y), found.indices.select(1, 9), chosen);
    const auto closer = ranks.closer.to_vector<std::int64_t>();
    const auto ties = ranks.ties.to_vector<std::int64_t>();
    for (std::int64_t i = 0; i < queries; ++i) {
      ASSERT_TRUE(closer[i] <= 9 && closer[i] + ties[i] >= 9) << "query " << i;
    }
  }
}

// A GPU takes so many queries in groups, each of which must find its own rows and scales.
TEST_P(Large, EachOfManyRowsSkipsOnlyItself) {
  constexpr std::int64_t kRows = 60'000;
  const Tensor x = random_rows(kRows, 12);
  const std::vector<std::int64_t> sampled = {0, below(kRows), below(kRows), kRows - 1};
  for (const Metric metric : {Metric::euclidean, Metric::inner_product, Metric::cityblock}) {
    const Neighbors found = knn(put(x), {}, 5, options({metric}));
    DistanceOptions without_self = options({metric});
    without_self.exclude = {indices({0, 1, 2, 3, 4}), indices(sampled)};
    EXPECT_TRUE(is_knn({take_rows(found.distances, sampled), take_rows(found.indices, sampled)},
                       make_problem(take_rows(x, sampled), x, without_self), 5));
  }
}

// A GPU takes so many rows in several parts, and so many others in several runs.
TEST_P(Large, GradientsOfManyRowsMatchFloat64) {
  const Tensor x = uniform_rows(50'001).to(device());
  const Tensor y = uniform_rows(2500).to(device());
  const Tensor upstream = random_rows(50'001, 2500, Dtype::float32, Data::uniform).to(device());
  const CdistGradients got = cdist_backward(upstream, x, y, cdist(x, y, options()), {}, options());
  const Tensor a = x.to(Device::cpu()).to(Dtype::float64);
  const Tensor b = y.to(Device::cpu()).to(Dtype::float64);
  const CdistGradients want = cdist_backward(upstream.to(Device::cpu()), a, b, cdist(a, b));
  for (const auto& [found, expected, terms] :
       {std::tuple{got.x, want.x, 2500}, {got.y, want.y, 50'001}}) {
    const std::vector<double> values = found.to_vector<double>();
    const std::vector<double> right = expected.to_vector<double>();
    // The terms' magnitudes average over 0.02.
    for (std::size_t i = 0; i < values.size(); ++i) {
      ASSERT_NEAR(values[i], right[i], 1e-5 * 0.02 * terms) << "element " << i;
    }
  }
}

TEST_P(Large, ANeighbourPastRowTwoToTheThirtyOne) {
  constexpr std::int64_t kLast = (std::int64_t{1} << 31) + 4;
  const Tensor base = Tensor::empty({kLast + 1, 1}, Dtype::uint8);
  std::memset(base.raw_data(), 200, base.nbytes());
  base.data<std::uint8_t>()[0] = 5;
  base.data<std::uint8_t>()[kLast] = 3;
  const Neighbors found = knn(put(filled(0, {1, 1}, Dtype::uint8)), put(base), 1, options());
  EXPECT_TRUE(holds(found.indices, {kLast}));
  EXPECT_TRUE(holds(found.distances, {3}));
}

using WholeResult = DeviceTest;
INSTANTIATE_TEST_SUITE_P(, WholeResult,
                         testing::Values(Placement{"cuda", Device::cuda(), Device::cuda()}),
                         testing::PrintToStringParamName());

TEST_P(WholeResult, IsRightToTheLastRowOrOutOfMemory) {
  const Tensor y = uniform_rows(kColumns);
  // No GPU holds the last size, so every run sees both outcomes.
  std::vector<std::int64_t> sizes(std::begin(kRowCounts), std::end(kRowCounts));
  sizes.push_back(2'000'000);
  for (const std::int64_t rows : sizes) {
    const Tensor x = uniform_rows(rows);
    for (const double p : {2, 1}) {
      begin_case(std::to_string(rows) + " rows, " + to_string(Measure{Metric::minkowski, p}));
      const DistanceOptions chosen = options({Metric::minkowski, p});
      release_cached_memory(device());
      const std::int64_t available = device_info(device()).limits.available;
      Sample sample(rows);
      if (const auto error = out_of_memory([&] {
            sample.add({0, 0, cdist(put(x), put(y), chosen)});
          })) {
        EXPECT_GT(rows * kColumns * 4 + kGiB, available) << error->what();
        EXPECT_LT(error->max_rows(), rows);
        EXPECT_TRUE(cdist_is_right(problem({{Metric::minkowski, p}, 300, 400, kFeatures})));
      } else {
        sample.expect_right(x, y, chosen);
      }
    }
  }
}

}  // namespace
}  // namespace gunwale::test
