// The condensed form: pdist and squareform.
#include "support/fixture.hpp"

namespace gunwale::test {
namespace {

SUITE_ON_EVERY_DEVICE(Pdist);

TEST_P(Pdist, PairsAreOrderedByFirstRowThenSecond) {
  EXPECT_TRUE(
      holds(pdist(put(tensor({0, 1, 10, 100}, {4, 1})), options()), {1, 10, 100, 9, 99, 90}));
}

TEST_P(Pdist, RowCountsAroundTileWidths) {
  for (const Measure measure : sample_measures()) {
    for (const std::int64_t rows : {0, 1, 2, 3, 5, 7, 16, 17, 63, 64, 65, 127, 129, 256, 257}) {
      const Problem p = problem({measure, rows, kSelf, 9});
      const Tensor result = pdist(p.x, p.options);
      EXPECT_EQ(result.device(), home());
      EXPECT_TRUE(is_pdist(result, p));
    }
  }
}

TEST_P(Pdist, EveryMetricAndDtype) {
  for (const Measure measure : all_measures()) {
    for (const Dtype dtype : all_dtypes()) {
      const Problem p = problem({measure, 19, kSelf, 5, dtype});
      if (!p.is_supported) {
        EXPECT_ERROR(Unsupported, "pdist", pdist(p.x, p.options));
      } else {
        EXPECT_TRUE(is_pdist(pdist(p.x, p.options), p));
      }
    }
  }
}

TEST_P(Pdist, HardDataAtTensorCoreSize) {
  for (const Metric metric : {Metric::euclidean, Metric::correlation, Metric::inner_product}) {
    for (const Data data : kHardData) {
      const Problem p = problem({{metric}, 389, kSelf, 57, Dtype::float32, data});
      EXPECT_TRUE(is_pdist(pdist(p.x, p.options), p));
    }
  }
}

TEST_P(Pdist, EstimatesCountEachRowOnce) {
  for (const Metric metric : {Metric::seuclidean, Metric::mahalanobis}) {
    const Problem p = problem(
        {.measure = {metric}, .rows = 30, .columns = kSelf, .features = 4, .estimated = true});
    if (!p.is_supported) continue;
    EXPECT_TRUE(is_pdist(pdist(p.x, p.options), p));
  }
}

TEST_P(Pdist, StridedInputAndOut) {
  for (const Layout layout : kStridedLayouts) {
    Problem p = problem({{}, 70, kSelf, 11});
    begin_variant(to_string(layout));
    p.options.out = with_layout(put(filled(kNaN, {70 * 69 / 2})), layout);
    pdist(with_layout(p.x, layout), p.options);
    EXPECT_TRUE(is_pdist(p.options.out, p));
  }
}

SUITE_ON_EVERY_DEVICE(Squareform);

TEST_P(Squareform, MirrorsTheVectorAroundAZeroDiagonal) {
  const Tensor matrix = squareform(put(tensor({1, 2, 3}, {3})));
  EXPECT_EQ(matrix.device(), home());
  EXPECT_TRUE(same_bits(matrix, tensor({0, 1, 2, 1, 0, 3, 2, 3, 0}, {3, 3})));
  EXPECT_TRUE(same_bits(squareform(put(tensor({}, {0}))), tensor({0}, {1, 1})));
  EXPECT_TRUE(has_form(squareform(put(tensor({0}, {1, 1}))), {0}, Dtype::float32));
}

TEST_P(Squareform, OfPdistIsCdist) {
  for (const std::int64_t rows : {2, 33, 300}) {
    const Problem p = problem({{Metric::cityblock}, rows, kSelf, 4});
    EXPECT_TRUE(is_cdist(squareform(pdist(p.x, p.options)), p));
  }
}

TEST_P(Squareform, RoundTripsEveryDtypeAndLayout) {
  for (const OpSupport& row : op_table()) {
    if (row.op != "squareform" || row.device != device().type) continue;
    for (const Dtype dtype : row.dtypes) {
      const Tensor vector = put(random_rows(1, 17 * 16 / 2, dtype).select(0, 0));
      for (const Layout layout : kStridedLayouts) {
        begin_case(to_string(dtype) + ", " + to_string(layout));
        const Tensor matrix = squareform(with_layout(vector, layout));
        EXPECT_TRUE(same_bits(matrix, matrix.transpose(0, 1)));
        EXPECT_TRUE(same_bits(squareform(with_layout(matrix, layout)), vector));
      }
    }
    return;
  }
  FAIL() << "the op table has no row for squareform";
}

TEST_P(Squareform, AppliesLazyFlags) {
  EXPECT_TRUE(holds(squareform(put(tensor({-4}, {1})).neg_view()), {0, 4, 4, 0}));
  EXPECT_TRUE(holds(squareform(put(tensor({0, -4, -4, 0}, {2, 2})).neg_view()), {4}));
}

TEST_P(Squareform, ChecksSymmetryAndTheDiagonalUnlessToldNotTo) {
  for (const Tensor& matrix : {tensor({0, 1, 2, 0}, {2, 2}), tensor({0, 1, 1, 5}, {2, 2})}) {
    EXPECT_ERROR(InvalidArgument, "squareform", squareform(put(matrix)));
    EXPECT_TRUE(holds(squareform(put(matrix), {.checks = false}), {1}));
  }
}

TEST_P(Squareform, RefusesOtherShapes) {
  for (const Shape& shape : {Shape{}, Shape{4}, Shape{2, 3}, Shape{2, 2, 2}}) {
    EXPECT_ERROR(InvalidArgument, "squareform", squareform(put(filled(0, shape))));
  }
}

TEST_P(Squareform, KeepsToTheLimits) {
  const Tensor vector = put(filled(1, {45}));
  EXPECT_ERROR(OutOfMemory, "", squareform(vector, {.context = {.limits = {.max_elements = 99}}}));
  EXPECT_EQ(squareform(vector, {.context = {.limits = {.max_elements = 100}}}).numel(), 100);
}

}  // namespace
}  // namespace gunwale::test
