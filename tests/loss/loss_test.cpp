// cross_entropy, nll_loss and softmax, against plain loops and against known answers.
#include <cmath>

#include "support/losses.hpp"

namespace gunwale::test {
namespace {

GUNWALE_INSTANTIATE(LossValues, resident(kernel_placements()));
GUNWALE_INSTANTIATE(LossCalls, resident(device_placements()));

Verdict is_right(const Tensor& logits, const Tensor& target, const Tensor& upstream,
                 const LossOptions& options) {
  const parity::LossValues want = parity::cross_entropy(logits, target, upstream, options);
  const Loss loss = cross_entropy(logits, target, options);
  if (Verdict verdict = meets(loss.value, want.loss); !verdict) return verdict << " in the loss";
  return meets(cross_entropy_backward(upstream, logits, target, loss.state, options),
               want.gradient);
}

Verdict is_right(const Tensor& logits, const LossCase& drawn) {
  return is_right(logits, drawn.target, drawn.upstream, drawn.options);
}

double only(const Tensor& values) { return values.to_vector<double>().at(0); }

TEST_P(LossValues, EveryCombinationOfOptions) {
  for (const Dtype dtype : floating_dtypes(device())) {
    for (int number = 0; number < LossCase::kCount; ++number) {
      const Shape shape{1 + below(4), 1 + below(40)};
      const LossCase drawn(number, shape, 1, dtype, device());
      ASSERT_TRUE(is_right(put(random_values(shape, dtype, 4)), drawn));
    }
  }
}

TEST_P(LossValues, ClassCountsAroundChunksAndPacks) {
  for (const std::int64_t classes : {15, 16, 17, 63, 65, 255, 257, 512, 513, 1025, 4099, 9001}) {
    for (const Dtype dtype : floating_dtypes(device())) {
      const LossCase drawn(below(LossCase::kCount), {3, classes}, 1, dtype, device());
      ASSERT_TRUE(is_right(put(random_values({3, classes}, dtype, 4)), drawn));
    }
  }
}

// Rows with no further option have kernels of their own, which read aligned packs.
TEST_P(LossValues, PlainRowsWithTheTargetAtEachPlaceInAPack) {
  for (const std::int64_t classes : {64, 67, 4101}) {
    std::vector<std::int64_t> aims{-100};
    for (std::int64_t i = 0; i < 10; ++i) aims.insert(aims.end(), {i, classes - 1 - i});
    const Tensor target = put(indices(aims));
    const Tensor upstream = put(random_values({std::ssize(aims)}, Dtype::float32));
    for (const Dtype dtype : floating_dtypes(device())) {
      const Tensor logits = put(random_values({std::ssize(aims), classes}, dtype, 4));
      LossOptions options{.reduction = Reduction::none};
      ASSERT_TRUE(is_right(logits, target, upstream, options));
      const Tensor state = cross_entropy(logits, target, options).state;
      const Tensor apart = cross_entropy_backward(upstream, logits, target, state, options);
      options.overwrite = true;
      ASSERT_TRUE(
          same_bits(cross_entropy_backward(upstream, logits, target, state, options), apart));
    }
  }
}

TEST_P(LossValues, OffsetsMasksAndConfidentRows) {
  constexpr std::int64_t kClasses = 1500;
  for (const Dtype dtype : floating_dtypes(device())) {
    for (const int number : {0, 1, 2, 4, 8, 16, 32, 33}) {
      const LossCase drawn(number, {6, kClasses}, 1, dtype, device());
      std::vector<double> values = random_values({6, kClasses}, dtype, 3).to_vector<double>();
      const double offset = dtype == Dtype::float16 ? 3e4 : 1e7;
      const std::vector<double> aims = drawn.target.to_vector<double>();
      for (std::int64_t j = 0; j < kClasses; ++j) {
        values[j] += offset;
        values[kClasses + j] -= offset;
        if (j < 1100) values[2 * kClasses + j] = -kInf;
        if (j % 2 == 0) values[3 * kClasses + j] = -kInf;
        values[4 * kClasses + j] = static_cast<double>(j) / 32;
        if (static_cast<double>(j) == aims[5]) values[5 * kClasses + j] = 40;
      }
      ASSERT_TRUE(is_right(put(tensor(values, {6, kClasses}, dtype)), drawn));
    }
  }
}

// A score's error is that share of its probability, down to the least that float32 holds.
TEST_P(LossValues, ScaledAndCappedScoresKeepSmallProbabilities) {
  const Tensor target = put(indices({0, 1, 2, 3}));
  for (const double cap : {0.0, 0.7, 30.0, 41.3, 250.0, 1e4}) {
    for (const double scale : {1e-13, 0.3, 1.7}) {
      LossOptions options{.reduction = Reduction::none, .logit_scale = scale};
      if (cap > 0) options.softcap = cap;
      const Tensor logits = put(random_values({4, 3000}, Dtype::float32, 14 / scale, 9 / scale));
      ASSERT_TRUE(is_right(logits, target, put(filled(1, {4})), options)) << cap << ", " << scale;
    }
  }
}

TEST_P(LossValues, ABrokenRowSpoilsOnlyItself) {
  for (const Dtype dtype : floating_dtypes(device())) {
    for (const std::int64_t at : {0, 20, 699}) {
      std::vector<double> values(5 * 700, 1);
      values[at] = kNaN;
      values[700 + at] = kInf;
      std::fill_n(&values[1400], 700, -kInf);
      values[2100 + at] = kNaN;  // an ignored row
      const Tensor logits = put(tensor(values, {5, 700}, dtype));
      const Tensor target = put(indices({1, 1, 1, -100, 1}));
      const LossOptions options{.reduction = Reduction::none};
      const auto losses = cross_entropy(logits, target, options).value.to_vector<double>();
      EXPECT_TRUE(std::isnan(losses[0]) && std::isnan(losses[1]) && std::isnan(losses[2]));
      EXPECT_TRUE(is_right(logits, target, put(filled(1, {5})), options));
    }
  }
}

TEST_P(LossValues, SoftmaxAlongEachAxis) {
  for (const Dtype dtype : floating_dtypes(device())) {
    for (const Shape& shape : {Shape{}, Shape{3, 1100}, Shape{2, 5, 3, 17}, Shape{4, 0}}) {
      const Tensor x = put(random_values(shape, dtype, 8, 100));
      const Tensor upstream = put(random_values(shape, dtype));
      for (int axis = -1; axis < x.rank(); ++axis) {
        begin_case(to_string(shape) + ' ' + to_string(dtype) + " axis " + std::to_string(axis));
        const Tensor plain = softmax(x, axis);
        const Tensor logs = log_softmax(x, axis);
        ASSERT_TRUE(meets(plain, parity::softmax(x, axis, false)));
        ASSERT_TRUE(meets(logs, parity::softmax(x, axis, true)));
        ASSERT_TRUE(meets(softmax_backward(upstream, plain, axis),
                          parity::softmax_backward(upstream, plain, axis, false)));
        ASSERT_TRUE(meets(log_softmax_backward(upstream, logs, axis),
                          parity::softmax_backward(upstream, logs, axis, true)));
      }
    }
  }
}

TEST_P(LossCalls, ASoftmaxLineThatNothingUsesHasNoGradient) {
  const Tensor unused = put(tensor({0, 0, 0}, {1, 3}));
  const Tensor output = put(tensor({NAN, NAN, NAN}, {1, 3}));
  EXPECT_EQ(softmax_backward(unused, output, 1).to_vector<double>(), std::vector(3, 0.0));
  EXPECT_EQ(log_softmax_backward(unused, output, 1).to_vector<double>(), std::vector(3, 0.0));
}

TEST_P(LossCalls, AConfidentBfloat16RowKeepsItsLoss) {
  const Tensor logits = put(tensor({8, 0}, {1, 2}, Dtype::bfloat16));
  const Loss loss = cross_entropy(logits, put(indices({0})));
  EXPECT_NEAR(only(loss.value), 0.000335406, 1e-6);
  const auto gradient =
      cross_entropy_backward(put(filled(1, {})), logits, put(indices({0})), loss.state)
          .to_vector<double>();
  EXPECT_NEAR(gradient[0], -0.000335350, 1e-6);
  EXPECT_NEAR(gradient[1], 0.000335350, 1e-6);
}

TEST_P(LossCalls, AFloat16MeanWhoseSumWouldOverflow) {
  const Tensor logits = put(filled(0, {1}, Dtype::float16)).expand({10, 1024, 1000});
  const Tensor target = put(indices({0})).expand({10, 1000});
  EXPECT_EQ(only(cross_entropy(logits, target).value), double(Float16(6.931471806)));
  EXPECT_NEAR(only(cross_entropy(logits, target, {.dtype = Dtype::float32}).value), 6.931471806,
              1e-6);
}

TEST_P(LossCalls, LogitsWhoseDifferenceOverflows) {
  const Tensor logits = put(tensor({3e38, -3e38}, {1, 2}));
  EXPECT_NEAR(only(cross_entropy(logits, put(indices({0})), {.label_smoothing = 0.1}).value), 3e37,
              1e32);
  EXPECT_NEAR(only(log_softmax_backward(put(tensor({1e-30, 0}, {2})), put(tensor({88.5, 0}, {2})))),
              -2.7230878e8, 1e3);
}

TEST_P(LossCalls, AConfidentRowSurvivesALogitThatMovedInItsLastPlace) {
  const Tensor target = put(indices({0}));
  const Tensor state = cross_entropy(put(tensor({30, 7}, {1, 2})), target).state;
  const Tensor moved = put(tensor({std::nextafter(30.F, 31.F), 7}, {1, 2}));
  // The upstream gradient is on the host, where a Python number would be.
  EXPECT_NEAR(only(cross_entropy_backward(filled(1, {}), moved, target, state)), -1.026188e-10,
              1e-15);
}

TEST_P(LossCalls, OnlyIgnoredTargets) {
  const Tensor logits = put(tensor({1, 2, 3}, {1, 3}));
  const Tensor target = put(indices({-100}));
  for (const Reduction reduction : {Reduction::none, Reduction::sum, Reduction::mean}) {
    const LossOptions options{.reduction = reduction};
    const Loss loss = cross_entropy(logits, target, options);
    EXPECT_TRUE(holds(loss.value, {reduction == Reduction::mean ? kNaN : 0}));
    const Tensor upstream = put(filled(1, loss.value.shape()));
    EXPECT_TRUE(
        holds(cross_entropy_backward(upstream, logits, target, loss.state, options), {0, 0, 0}));
  }
}

TEST_P(LossCalls, AnyRankStridesAndBudget) {
  for (const Shape& shape : {Shape{7}, Shape{0, 3}, Shape{5, 33}, Shape{2, 3, 0}, Shape{3, 21, 40},
                             Shape{2, 5, 3, 4, 3}}) {
    for (const Layout layout : {Layout::transposed, Layout::reversed_columns, Layout::padded_rows,
                                Layout::stepped, Layout::negated}) {
      const std::vector<Dtype> dtypes = floating_dtypes(device());
      const Dtype dtype = dtypes[below(std::ssize(dtypes))];
      LossCase drawn(below(LossCase::kCount), shape, shape.size() > 1 ? 1 : 0, dtype, device());
      begin_variant(to_string(layout));
      Tensor logits = put(random_values(shape, dtype, 4));
      if (logits.rank() > 1 && logits.numel() > 0) logits = with_layout(logits, layout);
      if (drawn.target.rank() > 1 && logits.numel() > 0) {
        drawn.target = copy_of(drawn.target.transpose(0, 1), device()).transpose(0, 1);
      }
      ASSERT_TRUE(is_right(logits, drawn));
      drawn.options.memory = 4200;
      ASSERT_TRUE(is_right(logits, drawn));
    }
  }
}

TEST_P(LossCalls, NllLossPicksAndScatters) {
  for (const Dtype dtype : floating_dtypes(device())) {
    for (const int number : {0, 1, 64, 65, 128, 129}) {
      const auto [target, upstream, options] = LossCase(number, {4, 9, 3}, 1, dtype, device());
      const Tensor values = put(random_values({4, 9, 3}, dtype));
      const parity::LossValues want = parity::nll_loss(values, target, upstream, options);
      ASSERT_TRUE(meets(nll_loss(values, target, options), want.loss));
      ASSERT_TRUE(meets(nll_loss_backward(upstream, values, target, options), want.gradient));
    }
  }
}

TEST_P(LossCalls, LogitsAreOverwrittenOnlyWhenAsked) {
  const Tensor logits = put(random_values({5, 777}, Dtype::float16));
  const Tensor before = copy_of(logits);
  const LossCase drawn(131, logits.shape(), 1, Dtype::float16, device());
  const Tensor& target = drawn.target;
  const Tensor& upstream = drawn.upstream;
  LossOptions options = drawn.options;
  const Tensor state = cross_entropy(logits, target, options).state;
  const Tensor gradient = cross_entropy_backward(upstream, logits, target, state, options);
  EXPECT_TRUE(same_bits(logits, before));

  options.overwrite = true;
  EXPECT_ERROR(
      OutOfRange, "target 777",
      cross_entropy_backward(upstream, logits, put(indices({0, 0, 0, 0, 777})), state, options));
  EXPECT_TRUE(same_bits(logits, before));
  EXPECT_ERROR(InvalidArgument, "share memory",
               cross_entropy_backward(upstream, logits.slice(0, 0, 1).expand({5, 777}), target,
                                      state, options));
  EXPECT_EQ(cross_entropy_backward(upstream, logits, target, state, options).raw_data(),
            logits.raw_data());
  EXPECT_TRUE(same_bits(logits, gradient));
}

TEST_P(LossCalls, ABadTargetIsNamedAndTheNextCallWorks) {
  const Tensor logits = put(filled(0, {2, 3, 2, 2}));
  for (const std::int64_t bad : {3, -1}) {
    const Tensor target = put(indices({0, 1, 2, 0, 1, bad, 7, 0}).view({2, 2, 2}));
    const std::string words = "target " + std::to_string(bad) + " in row 5 is outside [0, 3)";
    for (const Reduction reduction : {Reduction::none, Reduction::sum, Reduction::mean}) {
      EXPECT_ERROR(OutOfRange, "cross_entropy: " + words,
                   cross_entropy(logits, target, {.reduction = reduction}));
      EXPECT_ERROR(OutOfRange, "nll_loss: " + words,
                   nll_loss(logits, target, {.reduction = reduction}));
    }
  }
  EXPECT_NEAR(only(cross_entropy(logits, put(indices({2})).expand({2, 2, 2})).value), std::log(3),
              1e-6);
}

TEST_P(LossCalls, ADeferredCheckGivesNaNAndThrowsOnce) {
  const Stream stream(device());
  const LossOptions options{.check = TargetCheck::deferred, .context = {.stream = stream}};
  const Tensor logits = put(filled(0, {2, 3}));
  const Loss loss = cross_entropy(logits, put(indices({0, 3})), options);
  EXPECT_ERROR(OutOfRange, "target 3 in row 1", stream.synchronize());
  EXPECT_TRUE(std::isnan(only(loss.value)));
  const Loss good = cross_entropy(logits, put(indices({0, 2})), options);
  stream.synchronize();
  EXPECT_NEAR(only(good.value), std::log(3), 1e-6);
}

TEST_P(LossCalls, BadArgumentsAreNamed) {
  const Tensor logits = put(filled(0, {2, 3}));
  const Tensor target = put(indices({0, 1}));
  EXPECT_ERROR(InvalidArgument, "need a target of 2, got 3",
               cross_entropy(logits, put(indices({0, 1, 2}))));
  EXPECT_ERROR(InvalidArgument, "holds probabilities", cross_entropy(logits, put(filled(0, {2}))));
  EXPECT_ERROR(InvalidArgument, "ignore_index", cross_entropy(logits, logits, {.ignore_index = 0}));
  EXPECT_ERROR(InvalidArgument, "label_smoothing",
               cross_entropy(logits, target, {.label_smoothing = kNaN}));
  EXPECT_ERROR(InvalidArgument, "softcap", cross_entropy(logits, target, {.softcap = 0}));
  EXPECT_ERROR(InvalidArgument, "class weights",
               cross_entropy(logits, target, {.weight = filled(1, {2})}));
  EXPECT_ERROR(InvalidArgument, "at least one class",
               cross_entropy(put(filled(0, {2, 0})), target));
  EXPECT_ERROR(InvalidArgument, "scalar", cross_entropy(put(filled(0, {})), target));
  EXPECT_ERROR(InvalidArgument, "missing", cross_entropy(logits, {}));
  EXPECT_ERROR(InvalidArgument, "the state",
               cross_entropy_backward(put(filled(1, {})), logits, target, logits));
  EXPECT_ERROR(InvalidArgument, "use cross_entropy", nll_loss(logits, target, {.z_loss = 1}));
  EXPECT_ERROR(Unsupported, "complex64", cross_entropy(logits.to(Dtype::complex64), target));
  EXPECT_ERROR(Unsupported, "int32", softmax(logits.to(Dtype::int32)));
  EXPECT_ERROR(OutOfRange, "axis 2", softmax(logits, 2));
}

TEST_P(LossCalls, AGradientPastTheLimitsIsRefusedUnlessItOverwrites) {
  const Tensor logits = put(filled(0, {100, 50}));
  const Tensor target = put(indices(std::vector<std::int64_t>(100, 1)));
  LossOptions options{.context = {.limits = {.max_elements = 2500}}};
  const Tensor state = cross_entropy(logits, target, options).state;
  const auto backward = [&] {
    cross_entropy_backward(put(filled(1, {})), logits, target, state, options);
  };
  const auto error = out_of_memory(backward);
  ASSERT_TRUE(error);
  EXPECT_EQ(error->max_rows(), 50);
  options.overwrite = true;
  EXPECT_FALSE(out_of_memory(backward));
}

TEST(LossThreads, DoNotChangeTheBits) {
  const Tensor logits = random_values({9000, 12}, Dtype::float64);
  const LossCase drawn(131, logits.shape(), 1, Dtype::float64, Device::cpu());
  LossOptions alone = drawn.options;
  alone.context.threads = 1;
  EXPECT_TRUE(same_bits(cross_entropy(logits, drawn.target, alone).value,
                        cross_entropy(logits, drawn.target, drawn.options).value));
}

}  // namespace
}  // namespace gunwale::test
