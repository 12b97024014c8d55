// Bad input raises the same error on every device, and the next call works.
#include <stdexcept>

#include "support/fixture.hpp"
#include "support/streaming.hpp"

namespace gunwale::test {
namespace {

/// Whatever a test broke, the device must then compute, and hold no more memory than before.
class Errors : public DeviceTest {
 protected:
  void SetUp() override {
    DeviceTest::SetUp();
    if (IsSkipped() || HasFatalFailure()) return;
    p_ = problem({{}, 300, 700, 20});
    held_ = memory_stats(device()).current_bytes;
  }

  void TearDown() override {
    if (p_.x.defined()) {
      EXPECT_TRUE(cdist_is_right(problem({{}, 9, 40, 12})));
      EXPECT_EQ(memory_stats(device()).current_bytes, held_);
    }
    DeviceTest::TearDown();
  }

  [[nodiscard]] Tensor distances(const DistanceOptions& chosen) const {
    return cdist(p_.x, p_.y, on_device(chosen));
  }

  static DistanceOptions on_device(DistanceOptions chosen) {
    chosen.device = device();
    return chosen;
  }

  Problem p_;
  std::int64_t held_ = 0;
};

INSTANTIATE_TEST_SUITE_P(, Errors, testing::ValuesIn(device_placements()),
                         testing::PrintToStringParamName());

TEST_P(Errors, Shapes) {
  const Tensor wide = put(filled(1, {2, 100}));
  const Tensor narrow = put(filled(1, {2, 64}));
  const Tensor batch = put(filled(1, {3, 2, 64}));
  EXPECT_ERROR(InvalidArgument, "cdist: x has 100 features but y has 64",
               cdist(wide, narrow, options()));
  EXPECT_ERROR(InvalidArgument, "knn: ", knn(wide, narrow, 1, options()));
  EXPECT_ERROR(InvalidArgument, "cdist: ", cdist(narrow.select(0, 0), narrow, options()));
  EXPECT_ERROR(InvalidArgument, "cdist: ", cdist(batch, batch.slice(0, 0, 2), options()));
  EXPECT_ERROR(InvalidArgument, "cdist: ", cdist({}, narrow, options()));
  EXPECT_ERROR(InvalidArgument, "cdist: ", cdist(narrow, {}, options()));
  EXPECT_ERROR(InvalidArgument, "pdist: ", pdist(batch, options()));
  EXPECT_ERROR(InvalidArgument, "knn: ", knn(batch, batch.slice(0, 0, 2), 1, options()));
  EXPECT_ERROR(InvalidArgument, "cdist", cdist_tiles(batch, narrow, options()));
}

TEST_P(Errors, Exponent) {
  EXPECT_ERROR(InvalidArgument, "-1", distances({.metric = Metric::minkowski, .p = -1}));
  EXPECT_ERROR(InvalidArgument, "cdist: ", distances({.metric = Metric::minkowski, .p = kNaN}));
  EXPECT_ERROR(InvalidArgument, "p = 1 is for the metric minkowski", distances({.p = 1}));
  EXPECT_ERROR(InvalidArgument, "not hamming", distances({.metric = Metric::hamming, .p = 0}));
  EXPECT_TRUE(same_bits(distances({.metric = Metric::cityblock, .p = 1}),
                        distances({.metric = Metric::minkowski, .p = 1})));
}

TEST_P(Errors, Weights) {
  for (const Tensor& weights : {filled(1, {19}), filled(1, {20, 1}), filled(-1, {20}),
                                filled(kNaN, {20}), filled(kInf, {20})}) {
    EXPECT_ERROR(InvalidArgument, "cdist: ", distances({.weights = put(weights)}));
  }
  for (const Metric metric : all_metrics()) {
    if (takes_weights(metric) || !takes(metric)) continue;
    const Tensor places = put(filled(1, {3, 2}));
    DistanceOptions weighted = options({metric});
    weighted.weights = filled(1, {2});
    EXPECT_ERROR(InvalidArgument, "weights", cdist(places, places, weighted));
  }
}

TEST_P(Errors, Variances) {
  for (const Tensor& variances : {filled(1, {19}), filled(-1, {20})}) {
    EXPECT_ERROR(InvalidArgument,
                 "cdist: ", distances({.metric = Metric::seuclidean, .variances = variances}));
  }
}

TEST_P(Errors, Covariance) {
  SKIP_UNLESS_TAKEN(Metric::mahalanobis);
  EXPECT_ERROR(
      InvalidArgument, "cdist: ",
      distances({.metric = Metric::mahalanobis, .inverse_covariance = filled(1, {20, 3})}));
  // Six rows cannot span twenty features.
  EXPECT_ERROR(InvalidArgument,
               "pdist: ", pdist(p_.x.slice(0, 0, 6), options({Metric::mahalanobis})));
}

TEST_P(Errors, OptionsThatTheOpHasNoUseFor) {
  const Exclusions none = {filled(0, {301}, Dtype::int64), indices({})};
  EXPECT_ERROR(InvalidArgument, "cdist: ", distances({.variances = filled(1, {20})}));
  EXPECT_ERROR(InvalidArgument, "cdist: ", distances({.inverse_covariance = filled(1, {20, 20})}));
  EXPECT_ERROR(InvalidArgument, "exclude", distances({.exclude = none}));
  EXPECT_ERROR(InvalidArgument, "max_pairs", distances({.max_pairs = 5}));
  EXPECT_ERROR(InvalidArgument, "each_pair_once",
               radius_neighbors(p_.x, p_.y, 1, on_device({.each_pair_once = true})));
  EXPECT_ERROR(InvalidArgument, "out", knn(p_.x, p_.y, 1, on_device({.out = filled(0, {300, 1})})));
}

TEST_P(Errors, ResultDtypeAndOut) {
  EXPECT_ERROR(Error, "int32", distances({.dtype = Dtype::int32}));
  EXPECT_ERROR(Error, "int32", distances({.out = put(filled(0, {300, 700}, Dtype::int32))}));
  EXPECT_ERROR(InvalidArgument, "cdist: ", distances({.out = put(filled(0, {700, 300}))}));
  EXPECT_ERROR(InvalidArgument,
               "cdist: ", distances({.out = put(filled(0, {1, 700})).expand({300, 700})}));
}

TEST_P(Errors, AnOutThatOverlapsAnInputIsRefusedOrRight) {
  const Problem p = problem({{}, 200, kSelf, 200});
  try {
    EXPECT_TRUE(is_cdist(cdist(p.x, p.x, on_device({.out = p.x})), p));
  } catch (const InvalidArgument& error) {
    EXPECT_TRUE(std::string(error.what()).starts_with("cdist: "));
  }
}

TEST_P(Errors, Exclusions) {
  const auto search = [&](const Tensor& offsets, const Tensor& rows) {
    return knn(p_.x.slice(0, 0, 2), p_.y, 1, on_device({.exclude = {put(offsets), put(rows)}}));
  };
  EXPECT_ERROR(OutOfRange, "700", search(indices({0, 1, 2}), indices({3, 700})));
  EXPECT_ERROR(OutOfRange, "-1", search(indices({0, 1, 2}), indices({-1, 3})));
  EXPECT_ERROR(InvalidArgument, "knn: ", search(indices({0, 2}), indices({3, 4})));
  EXPECT_ERROR(InvalidArgument, "knn: ", search(indices({0, 2, 1}), indices({3, 4})));
  EXPECT_ERROR(InvalidArgument, "knn: ", search(indices({0, 1, 9}), indices({3, 4})));
  EXPECT_ERROR(InvalidArgument, "knn: ", search(indices({0, 1, 2}), filled(3, {2})));
}

TEST_P(Errors, TargetsAndRadius) {
  const auto rank_of = [&](const Tensor& targets) {
    return rank(p_.x.slice(0, 0, 2), p_.y, put(targets), options()).closer.to_vector<double>();
  };
  EXPECT_ERROR(OutOfRange, "700", rank_of(indices({0, 700})));
  EXPECT_ERROR(OutOfRange, "-1", rank_of(indices({-1, 0})));
  EXPECT_ERROR(InvalidArgument, "rank: ", rank_of(indices({0, 1, 2})));
  EXPECT_ERROR(InvalidArgument, "rank: ", rank_of(filled(0, {2})));
  EXPECT_ERROR(InvalidArgument, "radius", radius_neighbors(p_.x, p_.y, kNaN, options()));
}

TEST_P(Errors, AResultPastALimitSaysHowManyRowsFit) {
  constexpr std::int64_t kRowBytes = 700 * 4;
  const std::pair<Limits, Limit> cases[] = {
      {{.max_buffer = 124 * kRowBytes - 1}, Limit::max_buffer},
      {{.max_elements = 123 * 700}, Limit::max_elements}};
  for (const auto& [limits, binding] : cases) {
    const DistanceOptions chosen = on_device({.context = {.limits = limits}});
    const Tensor x = p_.x.to(device());
    const std::int64_t before = memory_stats(device()).current_bytes;
    reset_peak_memory(device());
    const auto error = out_of_memory([&] { cdist(x, p_.y, chosen); });
    ASSERT_TRUE(error);
    EXPECT_EQ(memory_stats(device()).peak_bytes, before);
    EXPECT_EQ(error->limit(), binding);
    EXPECT_EQ(error->needed_bytes(), 300 * kRowBytes);
    EXPECT_EQ(error->max_rows(), 123);
    EXPECT_EQ(cdist(x.slice(0, 0, 123), p_.y, chosen).size(0), 123);
    EXPECT_ERROR(OutOfMemory, "123 rows", cdist(x.slice(0, 0, 124), p_.y, chosen));
  }
}

TEST_P(Errors, TheRowsThatFitInFreeMemoryDoFit) {
  const Tensor x = p_.x.slice(0, 0, 1).to(device()).expand({100'000, 20});
  const DistanceOptions chosen = on_device({.context = {.limits = {.available = 8 << 20}}});
  const auto error = out_of_memory([&] { cdist(x, p_.y, chosen); });
  ASSERT_TRUE(error);
  EXPECT_EQ(error->limit(), Limit::available);
  ASSERT_GT(error->max_rows(), 0);
  EXPECT_EQ(cdist(x.slice(0, 0, error->max_rows()), p_.y, chosen).size(0), error->max_rows());
}

TEST_P(Errors, ResultsBeyondAnyMachineOrAnyInteger) {
  const Tensor one = put(filled(1, {1, 1}));
  for (const int log_rows : {24, 31, 32, 40, 47}) {
    begin_case("2^" + std::to_string(log_rows) + " rows");
    const Tensor rows = one.expand({std::int64_t{1} << log_rows, 1});
    EXPECT_ERROR(OutOfMemory, "cdist: ", cdist(rows, rows, options()));
    EXPECT_ERROR(OutOfMemory, "pdist: ", pdist(rows, options()));
    EXPECT_ERROR(OutOfMemory, "knn: ", knn(rows, rows, rows.size(0), options()));
  }
  EXPECT_ERROR(Error, "pdist: ", pdist(one.expand({std::int64_t{1} << 60, 1}), options()));
}

TEST_P(Errors, ABudgetBelowOneRow) {
  for (const std::int64_t budget : {1, 79}) {
    const DistanceOptions chosen = on_device({.memory = budget});
    const auto error = out_of_memory([&] { cdist(source_of(p_.x), source_of(p_.y), chosen); });
    ASSERT_TRUE(error);
    EXPECT_EQ(error->limit(), Limit::memory);
    EXPECT_GT(error->needed_bytes(), budget);
    EXPECT_ERROR(OutOfMemory, "knn: ", knn(p_.x, p_.y, 3, chosen));
  }
  EXPECT_ERROR(InvalidArgument, "", distances({.memory = -1}));
  EXPECT_ERROR(InvalidArgument, "threads", distances({.context = {.threads = -1}}));
}

TEST_P(Errors, ADeviceThatIsNotThere) {
  EXPECT_ERROR(DeviceError, "cuda",
               cdist(copy_of(p_.x), copy_of(p_.y), {.device = Device::cuda(99)}));
}

TEST_P(Errors, ASourceMayFailAtAnyRead) {
  int reads_left = -1;
  const auto base = source_of(p_.y, [&] {
    if (reads_left-- == 0) throw IoError("the disk failed");
  });
  DistanceOptions chosen = on_device({});
  chosen.memory = tight_budgets("knn", {Operand::of(p_.x), Operand::of(base), 3}, chosen)[1];
  knn(p_.x, base, 3, chosen);
  const int reads = -1 - reads_left;
  for (const int failing : {0, reads / 2, reads - 1}) {
    reads_left = failing;
    EXPECT_ERROR(IoError, "the disk failed", knn(p_.x, base, 3, chosen));
  }
}

TEST_P(Errors, TilesEndAfterAnError) {
  bool broken = false;
  const auto x = source_of(random_rows(5000, 20), [&] {
    if (broken) throw IoError("the disk failed");
  });
  DistanceOptions chosen = on_device({});
  chosen.memory =
      tight_budgets("cdist", {Operand::of(x), Operand::of(p_.y), 1, Delivery::tiles}, chosen)[0];
  CdistTiles tiles = cdist_tiles(x, p_.y, chosen);
  EXPECT_TRUE(tiles.next());
  broken = true;
  EXPECT_TRUE(throws<IoError>(
      [&] {
        while (tiles.next()) continue;
      },
      "the disk failed"));
  EXPECT_FALSE(tiles.next());
}

TEST_P(Errors, ASinksExceptionReachesTheCallerAndARefusedCallNeverBegins) {
  struct FullDisk : TileSink {
    void begin(const Shape& /*shape*/, Dtype /*dtype*/) override { begun = true; }
    void write(std::int64_t /*position*/, const Tensor& /*values*/) override {
      throw std::length_error("the disk is full");
    }
    bool begun = false;
  } sink;
  EXPECT_ERROR(OutOfMemory, "", cdist(p_.x, p_.y, sink, on_device({.memory = 1})));
  EXPECT_FALSE(sink.begun);
  EXPECT_ERROR(std::length_error, "the disk is full", cdist(p_.x, p_.y, sink, options()));
}

}  // namespace
}  // namespace gunwale::test
