// Strides, lazy flags, batches and `out`: how values are stored never changes a distance.
#include "support/fixture.hpp"

namespace gunwale::test {
namespace {

SUITE_ON_EVERY_DEVICE(Layouts);

Tensor random_batch(Shape batch, std::int64_t rows, std::int64_t features) {
  std::int64_t count = rows;
  for (const std::int64_t size : batch) count *= size;
  batch.insert(batch.end(), {rows, features});
  return random_rows(count, features).view(batch);
}

/// Judges each matrix of a result against the broadcast inputs.
Verdict is_batched_cdist(const Tensor& result, const Tensor& x, const Tensor& y,
                         const DistanceOptions& options) {
  if (result.rank() == 2) return is_cdist(result, make_problem(x, y, options));
  for (std::int64_t i = 0; i < result.size(0); ++i) {
    const auto part = [&](const Tensor& input) {
      return input.rank() < result.rank() ? input : input.select(0, i % input.size(0));
    };
    Verdict verdict = is_batched_cdist(result.select(0, i), part(x), part(y), options);
    if (!verdict) return verdict << ", in batch " << i;
  }
  return Verdict(true);
}

TEST_P(Layouts, StridedInputsGiveTheSameBits) {
  for (const Measure measure : sample_measures()) {
    for (const Dtype dtype :
         {Dtype::int8, Dtype::float16, Dtype::float32, Dtype::float64, Dtype::complex64}) {
      const Problem p = problem({measure, 13, 37, 18, dtype});
      if (!p.is_supported) continue;
      const Tensor expected = cdist(p.x, p.y, p.options);
      const Neighbors nearest = knn(p.x, p.y, 3, p.options);
      EXPECT_TRUE(is_cdist(expected, p));
      for (const Layout layout : kStridedLayouts) {
        const Layout other = one_of(kStridedLayouts);
        begin_variant(to_string(layout) + " against " + to_string(other));
        const Tensor x = with_layout(p.x, layout);
        const Tensor y = with_layout(p.y, other);
        EXPECT_TRUE(same_bits(cdist(x, y, p.options), expected));
        EXPECT_TRUE(same_bits(knn(x, y, 3, p.options), nearest));
      }
    }
  }
}

// A GPU reads small and thin problems where they lie, and prepares rows that it is sent.
TEST_P(Layouts, InputsOnTheHostGiveTheSameBits) {
  constexpr std::int64_t kShapes[][3] = {{1, 700, 100}, {300, 3, 68}, {17, 65, 200}, {70, 130, 7}};
  constexpr Dtype kDtypes[] = {Dtype::bfloat16, Dtype::float32, Dtype::float32, Dtype::int16};
  for (const Measure measure : all_measures()) {
    for (const auto& [rows, columns, features] : kShapes) {
      const Dtype dtype = one_of(kDtypes);
      const Data data = is_floating(dtype) ? one_of(kHardData) : Data::typical;
      const bool weighted = takes_weights(measure.metric) && below(2) == 0;
      const bool is_slow = measure.metric == Metric::mahalanobis;
      Problem p =
          problem({measure, rows, columns, is_slow ? 9 : features, dtype, data, 1, weighted});
      if (!p.is_supported) continue;
      p.options.device = device();
      const Tensor expected = cdist(p.x, p.y, p.options);
      EXPECT_TRUE(is_cdist(expected, p));
      EXPECT_TRUE(same_bits(cdist(copy_of(p.x), copy_of(p.y), p.options), expected));
    }
  }
}

TEST_P(Layouts, StridedInputsAndResultsAtTensorCoreSize) {
  Problem p = problem({{}, 133, 331, 97, Dtype::float32, Data::clusters});
  const Tensor expected = cdist(p.x, p.y, p.options);
  EXPECT_TRUE(is_cdist(expected, p));
  for (const Layout layout : kStridedLayouts) {
    begin_variant(to_string(layout));
    p.options.out = with_layout(put(filled(kNaN, expected.shape())), layout);
    cdist(with_layout(p.x, layout), with_layout(p.y, layout), p.options);
    EXPECT_TRUE(same_bits(p.options.out, expected));
  }
}

TEST_P(Layouts, ZeroStridesRepeatRowsAndFeatures) {
  const Tensor row = random_rows(1, 20);
  const Tensor column = random_rows(35, 1);
  for (const Measure measure : sample_measures()) {
    const Problem p = problem(row.expand({9, 20}), column.expand({35, 20}), options(measure));
    EXPECT_TRUE(
        is_cdist(cdist(put(row).expand({9, 20}), put(column).expand({35, 20}), p.options), p));
  }
}

TEST_P(Layouts, LazyFlagsAreApplied) {
  for (const Measure measure : all_measures()) {
    for (const Dtype dtype : {Dtype::float32, Dtype::complex32, Dtype::complex128}) {
      const Problem p = problem({measure, 6, 19, 7, dtype});
      if (!p.is_supported) continue;
      const Tensor negated = with_layout(p.x, Layout::negated);
      const Tensor conjugated = with_layout(p.y, Layout::conjugated);
      EXPECT_TRUE(is_cdist(cdist(negated, p.y, p.options), p));
      EXPECT_TRUE(is_cdist(cdist(p.x, conjugated, p.options), p));
    }
  }
}

// The same storage under other flags or strides is not the same matrix.
TEST_P(Layouts, ViewsOfOneTensorAreToldApart) {
  const Tensor host = random_rows(12, 12, Dtype::complex64);
  const Tensor x = put(host);
  EXPECT_TRUE(is_cdist(cdist(x, x.conj(), options()), problem(host, host.conj(), options())));
  EXPECT_TRUE(
      is_cdist(cdist(x, x.neg_view(), options()), problem(host, host.neg_view(), options())));
  EXPECT_TRUE(is_cdist(cdist(x, x.transpose(0, 1), options()),
                       problem(host, host.transpose(0, 1), options())));
}

TEST_P(Layouts, ParametersMayBeStridedAndOnTheHost) {
  for (const Metric metric : {Metric::cityblock, Metric::seuclidean, Metric::mahalanobis}) {
    Problem p =
        problem({{metric}, 5, 9, 6, Dtype::float32, Data::typical, 1, takes_weights(metric)});
    for (Tensor* parameter :
         {&p.options.weights, &p.options.variances, &p.options.inverse_covariance}) {
      if (parameter->defined()) *parameter = with_layout(copy_of(*parameter), Layout::stepped);
    }
    EXPECT_TRUE(cdist_is_right(p));
  }
}

TEST_P(Layouts, BatchesBroadcast) {
  struct Batches {
    Shape x, y, result;
  };
  const Batches cases[] = {{{3}, {3}, {3}},
                           {{}, {4}, {4}},
                           {{4}, {}, {4}},
                           {{1}, {5}, {5}},
                           {{2, 1}, {3}, {2, 3}},
                           {{1, 1}, {1}, {1, 1}},
                           {{2, 1, 2}, {3, 1}, {2, 3, 2}},
                           {{0}, {1}, {0}}};
  for (const Measure measure : sample_measures()) {
    for (const Batches& batches : cases) {
      begin_case(to_string(measure) + ", " + to_string(batches.x) + " with " +
                 to_string(batches.y));
      const Tensor x = random_batch(batches.x, 7, 10);
      const Tensor y = random_batch(batches.y, 18, 10);
      const Tensor result = cdist(put(x), put(y), options(measure));
      Shape shape = batches.result;
      shape.insert(shape.end(), {7, 18});
      ASSERT_TRUE(has_form(result, shape, Dtype::float32));
      EXPECT_TRUE(is_batched_cdist(result, x, y, options(measure)));
    }
  }
}

TEST_P(Layouts, StridedBatches) {
  const Tensor x = random_batch({2, 3}, 5, 9);
  const Tensor y = random_batch({3}, 17, 9);
  for (const Layout layout : kStridedLayouts) {
    begin_case(to_string(layout));
    DistanceOptions chosen = options();
    chosen.out = with_layout(put(filled(kNaN, {2, 3, 5, 17})), layout);
    cdist(with_layout(put(x), layout), with_layout(put(y), layout), chosen);
    EXPECT_TRUE(is_batched_cdist(chosen.out, x, y, options()));
  }
}

TEST_P(Layouts, BatchesAtTensorCoreSize) {
  const Tensor x = random_batch({2}, 129, 64);
  const Tensor y = random_batch({2}, 513, 64);
  EXPECT_TRUE(is_batched_cdist(cdist(put(x), put(y), options()), x, y, options()));
}

TEST_P(Layouts, BatchOfOnesAgainstZerosInCityblock) {
  const Tensor result = cdist(put(filled(1, {4, 512, 32})), put(filled(0, {4, 512, 32})),
                              options({Metric::minkowski, 1}));
  EXPECT_TRUE(same_bits(result, filled(32, {4, 512, 512})));
}

TEST_P(Layouts, OutIsFilledAndReturnedAndSetsTheDtype) {
  for (const Device where : {Device::cpu(), device()}) {
    for (const Dtype dtype : {Dtype::float16, Dtype::float32, Dtype::float64}) {
      if (!takes(Metric::euclidean, dtype)) continue;
      Problem p = problem({{}, 21, 45, 10});
      for (const Layout layout : kStridedLayouts) {
        begin_variant(to_string(layout) + ' ' + to_string(dtype) + " on " + to_string(where));
        DistanceOptions chosen = p.options;
        chosen.out = with_layout(filled(kNaN, {21, 45}, dtype).to(where), layout);
        EXPECT_EQ(cdist(p.x, p.y, chosen).raw_data(), chosen.out.raw_data());
        Problem expected = p;
        expected.options.dtype = dtype;
        EXPECT_TRUE(is_cdist(chosen.out, expected));
      }
    }
  }
}

TEST_P(Layouts, NothingAroundOutIsTouched) {
  for (const Measure measure : sample_measures()) {
    for (const Shape& size : {Shape{5, 7, 3}, Shape{67, 129, 9}, Shape{130, 509, 65}}) {
      Problem p = problem({measure, size[0], size[1], size[2]});
      const Tensor guard = filled(-7, {size[0] + 2, size[1] + 9});
      const Tensor frame = copy_of(guard, home());
      p.options.out = frame.slice(0, 1, size[0] + 1).slice(1, 4, size[1] + 4);
      EXPECT_TRUE(cdist_is_right(p));
      p.options.out.copy_from(filled(-7, p.options.out.shape()));
      EXPECT_TRUE(same_bits(frame, guard));
    }
  }
}

TEST_P(Layouts, InputsAreLeftAsTheyWere) {
  for (const Measure measure : all_measures()) {
    const Problem p = problem({measure, 9, 33, 16});
    if (!p.is_supported) continue;
    const Tensor x = copy_of(p.x);
    const Tensor y = copy_of(p.y);
    cdist(p.x, p.y, p.options);
    knn(p.x, p.y, 2, p.options);
    EXPECT_TRUE(same_bits(p.x, x));
    EXPECT_TRUE(same_bits(p.y, y));
  }
}

TEST_P(Layouts, OneInputOnTheDeviceDrawsTheResultThere) {
  const Problem p = problem({{}, 9, 33, 16});
  const Tensor result = cdist(p.x.to(Device::cpu()), p.y.to(device()), p.options);
  EXPECT_EQ(result.device(), device());
  EXPECT_TRUE(is_cdist(result, p));
}

}  // namespace
}  // namespace gunwale::test
