// Planning is arithmetic on shapes, so these tests need neither the device nor the memory.
#include "support/fixture.hpp"

namespace gunwale::test {
namespace {

constexpr std::int64_t kMiB = 1 << 20;
constexpr const char* kOps[] = {"cdist", "pdist", "knn", "radius_neighbors", "rank"};

PlanRequest request(std::int64_t rows, std::int64_t columns, std::int64_t features,
                    Delivery delivery = Delivery::array, Dtype dtype = Dtype::float32) {
  PlanRequest result{.x = {{rows, features}, dtype}, .delivery = delivery, .hypothetical = true};
  if (columns != kSelf) result.y = Operand{{columns, features}, dtype};
  return result;
}

DistanceOptions under(const Limits& limits) { return {.context = {.limits = limits}}; }

TEST(Plans, TheMpsProfileBindsOnElements) {
  const DistanceOptions mps = under(Limits::profile("mps"));
  const Plan planned = plan("cdist", request(100'000, 200'000, 100), mps);
  EXPECT_EQ(format_bytes(planned.output_bytes), "74.51 GiB");
  EXPECT_EQ(planned.max_rows, 21'474);
  EXPECT_EQ(planned.binding_limit, Limit::max_elements);
  for (const std::int64_t rows : {21'474, 21'475, 27'179, 27'180, 100'000}) {
    EXPECT_EQ(plan("cdist", request(rows, 200'000, 100), mps).fits, rows == 21'474) << rows;
  }
}

TEST(Plans, TheBufferAloneAdmitsMoreRows) {
  const DistanceOptions options = under({.max_buffer = parse_bytes("20.25GiB")});
  const Plan planned = plan("cdist", request(100'000, 200'000, 100), options);
  EXPECT_EQ(planned.max_rows, 27'179);
  EXPECT_EQ(planned.binding_limit, Limit::max_buffer);
  EXPECT_TRUE(plan("cdist", request(27'179, 200'000, 100), options).fits);
  EXPECT_FALSE(plan("cdist", request(27'180, 200'000, 100), options).fits);
}

TEST(Plans, OnlyARealPlanCountsThisMachinesMemory) {
  PlanRequest huge = request(10'000'000, 10'000'000, 8);
  const Plan unbound = plan("cdist", huge);
  EXPECT_TRUE(unbound.fits);
  EXPECT_EQ(unbound.max_rows, kUnlimited);
  EXPECT_EQ(unbound.binding_limit, Limit::none);
  huge.hypothetical = false;
  const Plan here = plan("cdist", huge);
  EXPECT_FALSE(here.fits);
  EXPECT_EQ(here.binding_limit, Limit::available);
}

TEST(Plans, OutputBytesFollowTheOpAndTheDtypes) {
  const auto bytes = [](const char* op, PlanRequest asked, const DistanceOptions& options = {}) {
    asked.k = 7;
    return plan(op, asked, options).output_bytes;
  };
  EXPECT_EQ(bytes("cdist", request(10, 30, 5)), 10 * 30 * 4);
  EXPECT_EQ(bytes("cdist", request(10, 30, 5), {.dtype = Dtype::float16}), 10 * 30 * 2);
  EXPECT_EQ(bytes("cdist", request(10, 30, 5, Delivery::sink, Dtype::uint8)), 10 * 30 * 4);
  EXPECT_EQ(bytes("cdist", request(10, 30, 5, Delivery::tiles, Dtype::int32)), 10 * 30 * 8);
  EXPECT_EQ(bytes("cdist", request(10, 30, 5, Delivery::array, Dtype::complex64)), 10 * 30 * 4);
  EXPECT_EQ(bytes("cdist", {.x = {{2, 1, 10, 5}}, .y = Operand{{3, 30, 5}}}), 6 * 10 * 30 * 4);
  EXPECT_EQ(bytes("cdist", request(0, 30, 5)), 0);
  EXPECT_EQ(bytes("pdist", request(46'342, kSelf, 1)), 1'073'767'311LL * 4);
  EXPECT_EQ(bytes("knn", request(10, 30, 5)), 10 * 7 * (4 + 8));
  EXPECT_EQ(bytes("rank", request(10, 30, 5)), 10 * 7 * (8 + 8));
  EXPECT_EQ(bytes("radius_neighbors", request(10, 30, 5)), 11 * 8);
}

TEST(Plans, ThePeakHoldsTheResultOnlyWhereTheCallAllocatesIt) {
  const Plan whole = plan("cdist", request(5000, 6000, 50));
  EXPECT_EQ(whole.peak_bytes, whole.scratch_bytes + whole.output_bytes);
  const Plan tiles = plan("cdist", request(5000, 6000, 50, Delivery::tiles));
  EXPECT_EQ(tiles.peak_bytes, tiles.scratch_bytes);
  const Plan into_out = plan("cdist", request(50, 60, 5), {.out = filled(0, {50, 60})});
  EXPECT_EQ(into_out.peak_bytes, into_out.scratch_bytes);
}

TEST(Plans, MaxRowsIsTheLastCountThatFits) {
  for (int trial = 0; trial < 200; ++trial) {
    const std::string op = trial % 3 == 0 ? "cdist" : trial % 3 == 1 ? "pdist" : "knn";
    Limits limits;
    std::int64_t* fields[] = {&limits.available, &limits.max_buffer, &limits.max_elements};
    *one_of(fields) = 64 * kMiB + below(4096 * kMiB);
    PlanRequest asked = request(1'000'000'000, op == "pdist" ? kSelf : 100 + below(100'000), 16);
    asked.k = 50;
    begin_case(op + ", trial " + std::to_string(trial));
    const std::int64_t most = plan(op, asked, under(limits)).max_rows;
    asked.x.shape[0] = most;
    EXPECT_TRUE(plan(op, asked, under(limits)).fits);
    asked.x.shape[0] = most + 1;
    EXPECT_FALSE(plan(op, asked, under(limits)).fits);
  }
}

TEST(Plans, ScratchKeepsToTheBudgetAtAnySize) {
  for (int trial = 0; trial < 500; ++trial) {
    const std::string op = one_of(kOps);
    const std::int64_t rows = 2 + below(std::int64_t{1} << below(30));
    const std::int64_t columns = op == "pdist" ? kSelf : 1 + below(std::int64_t{1} << below(30));
    const bool streams = op != "rank" && below(2) == 0;
    PlanRequest asked = request(rows, columns, 1 + below(1000),
                                streams ? Delivery::sink : Delivery::array, one_of(all_dtypes()));
    asked.x.streamed = below(2) == 0;
    if (asked.y) asked.y->streamed = below(2) == 0;
    DistanceOptions options{.metric = one_of(sample_measures()).metric};
    options.memory = 32 * kMiB + below(1024 * kMiB);
    begin_case(op + ", trial " + std::to_string(trial));
    const Plan planned = plan(op, asked, options);
    EXPECT_LE(planned.scratch_bytes, *options.memory);
    EXPECT_GE(planned.peak_bytes, planned.scratch_bytes);
    ASSERT_GE(planned.tile_rows, 1);
    ASSERT_GE(planned.tile_columns, 1);
    const double pairs = op == "pdist" ? 0.5 * rows * (rows - 1) : 1.0 * rows * columns;
    EXPECT_GE(1.0 * planned.tiles * planned.tile_rows * planned.tile_columns, pairs * (1 - 1e-12));
  }
}

TEST(Plans, TheTighterOfTheTwoBudgetsHolds) {
  const PlanRequest asked = request(100'000, 200'000, 100, Delivery::tiles);
  DistanceOptions options = under({.memory = 8 * kMiB});
  options.memory = 1024 * kMiB;
  EXPECT_LE(plan("cdist", asked, options).scratch_bytes, 8 * kMiB);
  std::swap(*options.memory, options.context.limits.memory);
  EXPECT_LE(plan("cdist", asked, options).scratch_bytes, 8 * kMiB);
}

TEST(Plans, ASearchNeverHoldsTheMatrix) {
  PlanRequest asked = request(100'000, 200'000, 100);
  asked.k = 10;
  for (const char* op : {"knn", "radius_neighbors", "rank"}) {
    EXPECT_LE(plan(op, asked).peak_bytes, 512 * kMiB) << op;
  }
}

TEST(Plans, SizesSaturateInsteadOfWrapping) {
  const Plan planned =
      plan("cdist", request(1LL << 40, 1LL << 40, 1), under(Limits::profile("mps")));
  EXPECT_EQ(planned.output_bytes, kUnlimited);
  EXPECT_FALSE(planned.fits);
  EXPECT_EQ(planned.max_rows, 0);
}

TEST(Plans, RejectWhatTheOpWould) {
  PlanRequest asked = request(10, 30, 100);
  EXPECT_ERROR(InvalidArgument, "fft", plan("fft", asked));
  EXPECT_ERROR(InvalidArgument, "-5", plan("cdist", request(-5, 30, 100)));
  EXPECT_ERROR(OutOfMemory, "cdist", plan("cdist", asked, {.memory = 16}));
  EXPECT_ERROR(Unsupported, "complex64",
               plan("cdist", request(10, 30, 4, Delivery::array, Dtype::complex64),
                    {.metric = Metric::jensenshannon}));
  asked.k = 31;
  EXPECT_ERROR(InvalidArgument, "31", plan("knn", asked));
  asked.y->shape[1] = 64;
  EXPECT_ERROR(InvalidArgument, "x has 100 features but y has 64", plan("cdist", asked));
}

}  // namespace
}  // namespace gunwale::test
