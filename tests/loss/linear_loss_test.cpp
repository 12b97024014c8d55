// linear_cross_entropy and its gradients, however they are tiled.
#include "support/losses.hpp"

namespace gunwale::test {
namespace {

GUNWALE_INSTANTIATE(LinearProducts, resident(kernel_placements()));
GUNWALE_INSTANTIATE(LinearLoss, resident(device_placements()));

LinearLogits random_layer(Shape rows, std::int64_t features, std::int64_t classes, Dtype dtype,
                          Device device) {
  rows.push_back(features);
  return {random_values(rows, dtype).to(device),
          random_values({classes, features}, dtype, 0.3).to(device),
          random_values({classes}, dtype).to(device)};
}

Verdict meets_all(const LinearGradients& got, const parity::LinearLossValues& want) {
  if (Verdict verdict = meets(got.hidden, want.hidden); !verdict) return verdict << " by hidden";
  if (Verdict verdict = meets(got.weight, want.weight); !verdict) return verdict << " by weight";
  return got.bias.defined() ? meets(got.bias, want.bias) : Verdict(want.bias.values.empty());
}

Verdict two_calls_are_right(const LinearLogits& layer, const LossCase& drawn) {
  const auto& [target, upstream, options] = drawn;
  const auto want = parity::linear_cross_entropy(layer, target, upstream, options);
  const Loss loss = linear_cross_entropy(layer, target, options);
  if (Verdict verdict = meets(loss.value, want.loss); !verdict) return verdict << " in the loss";
  return meets_all(linear_cross_entropy_backward(upstream, layer, target, loss.state, {}, options),
                   want);
}

Verdict one_call_is_right(const LinearLogits& layer, const LossCase& drawn) {
  if (drawn.options.reduction == Reduction::none) return Verdict(true);
  const auto want = parity::linear_cross_entropy(layer, drawn.target, {}, drawn.options);
  const auto got = linear_cross_entropy_with_gradients(layer, drawn.target, {}, drawn.options);
  if (Verdict verdict = meets(got.value, want.loss); !verdict) return verdict << " in the loss";
  return meets_all(got.gradients, want);
}

PlanRequest request_for(const LinearLogits& layer) {
  return {Operand::of(layer.hidden), Operand::of(layer.weight)};
}

/// What a call holds whatever its tile, which depends on the device and its threads.
std::int64_t fixed_scratch(Dtype dtype, Device device) {
  const Operand one{{1, 1}, dtype, device};
  return plan_loss("linear_cross_entropy", {one, one}).scratch_bytes;
}

TEST_P(LinearLoss, RowsThatNothingUsesAddNothingEvenIfNaN) {
  for (const Dtype dtype : floating_dtypes(device())) {
    const LinearLogits layer = random_layer({4}, 5, 70, dtype, device());
    const Tensor target = indices({3, -100, 7, 9}).to(device());
    const Tensor upstream = tensor({1, 1, 0, 2}, {4}, dtype).to(device());
    const LossOptions options{.reduction = Reduction::none};
    const auto want = parity::linear_cross_entropy(layer, target, upstream, options);
    layer.hidden.slice(0, 1, 3).copy_from(
        tensor({kNaN, kInf}, {2, 1}, dtype).expand({2, 5}).contiguous());
    const Loss loss = linear_cross_entropy(layer, target, options);
    EXPECT_TRUE(meets_all(
        linear_cross_entropy_backward(upstream, layer, target, loss.state, {}, options), want));
  }
}

TEST_P(LinearProducts, SizesAroundBlocksWithEitherFactorTransposed) {
  for (const Dtype dtype : floating_dtypes(device())) {
    for (const auto& [rows, features, classes] :
         {std::tuple{197, 5, 13}, {7, 261, 19}, {13, 3, 301}}) {
      LinearLogits layer = random_layer({rows}, features, classes, dtype, device());
      if (below(2) == 0) layer.hidden = with_layout(layer.hidden, Layout::transposed);
      if (below(2) == 0) layer.weight = with_layout(layer.weight, Layout::transposed);
      ASSERT_TRUE(two_calls_are_right(layer, LossCase(64, {rows, classes}, 1, dtype, device())));
    }
  }
}

TEST_P(LinearLoss, EveryCombinationOfOptions) {
  for (const Dtype dtype : floating_dtypes(device())) {
    for (int number = 0; number < LossCase::kCount; ++number) {
      const Shape shape{2, 1 + below(3), 1 + below(20)};
      LinearLogits layer = random_layer({2, shape[1]}, 1 + below(9), shape[2], dtype, device());
      if (below(2) == 0) layer.bias = {};
      const LossCase drawn(number, shape, 2, dtype, device());
      ASSERT_TRUE(two_calls_are_right(layer, drawn));
      ASSERT_TRUE(one_call_is_right(layer, drawn));
    }
  }
}

TEST_P(LinearLoss, EveryBudgetAndLayout) {
  for (const Dtype dtype : floating_dtypes(device())) {
    for (const Layout layout : {Layout::padded_rows, Layout::stepped, Layout::negated}) {
      for (const std::int64_t spare : {12000, 30000}) {
        LinearLogits layer = random_layer({41}, 6, 83, dtype, device());
        layer.hidden = with_layout(layer.hidden, layout);
        layer.weight = with_layout(layer.weight, layout);
        LossCase drawn(below(LossCase::kCount), {41, 83}, 1, dtype, device());
        drawn.options.memory = fixed_scratch(dtype, device()) + spare;
        ASSERT_TRUE(two_calls_are_right(layer, drawn));
        ASSERT_TRUE(one_call_is_right(layer, drawn));
      }
    }
  }
}

TEST_P(LinearLoss, ABudgetTooSmallForAllSumsOfHiddenRows) {
  const LinearLogits layer = random_layer({90}, 40, 70, Dtype::bfloat16, device());
  LossCase drawn(2, {90, 70}, 1, Dtype::bfloat16, device());
  drawn.options.memory = fixed_scratch(Dtype::bfloat16, device()) + 9000;
  EXPECT_TRUE(two_calls_are_right(layer, drawn));
}

TEST_P(LinearLoss, ATileOfSeveralStripsOfLogits) {
  const LinearLogits layer = random_layer({1100}, 8, 70, Dtype::bfloat16, device());
  LossCase drawn(0, {1100, 70}, 1, Dtype::bfloat16, device());
  drawn.options.reduction = Reduction::mean;
  EXPECT_TRUE(one_call_is_right(layer, drawn));
}

TEST_P(LinearLoss, AGradientIsScaledBeforeItIsRounded) {
  const Tensor tiny = put(filled(0x1p-30, {3, 7}));
  const Tensor scaled = scale_gradient(tiny, put(filled(0x3p20, {})), Dtype::float16);
  EXPECT_TRUE(same_bits(scaled, filled(0x3p-10, {3, 7}, Dtype::float16)));
  EXPECT_ERROR(InvalidArgument, "a scalar of its dtype",
               scale_gradient(tiny, tiny, Dtype::float16));
}

TEST_P(LinearLoss, Float16KeepsGradientsBelowItsLeastNumber) {
  // Each row's slope by class 1 is 2e-9 / 4096, and the bias's gradient their sum times 2^16.
  const LinearLogits layer{put(filled(0, {4096, 1}, Dtype::float16)),
                           put(filled(0, {2, 1}, Dtype::float16)),
                           put(tensor({20, 0}, {2}, Dtype::float16))};
  const Tensor target = put(indices(std::vector<std::int64_t>(4096, 0)));
  const Tensor fused = linear_cross_entropy_with_gradients(layer, target).gradients.bias;
  EXPECT_NEAR(fused.to_vector<double>()[1], 2.06115e-9, 4e-12);
  const Tensor state = linear_cross_entropy(layer, target).state;
  const Tensor scaled =
      linear_cross_entropy_backward(put(filled(65536, {})), layer, target, state).bias;
  EXPECT_NEAR(scaled.to_vector<double>()[1], 65536 * 2.06115e-9, 3e-7);
}

TEST_P(LinearLoss, NoFeaturesLeaveTheBias) {
  const LinearLogits layer{put(filled(0, {1, 0})), put(filled(0, {2, 0})),
                           put(tensor({0, 5}, {2}))};
  EXPECT_NEAR(linear_cross_entropy(layer, put(indices({1}))).value.to_vector<double>()[0],
              0.006715348, 1e-8);
  EXPECT_NEAR(linear_cross_entropy(layer, put(indices({0}))).value.to_vector<double>()[0],
              5.006715348, 1e-6);
  EXPECT_TRUE(two_calls_are_right(layer, LossCase(128, {1, 2}, 1, Dtype::float32, device())));
}

TEST_P(LinearLoss, NoRowsAndNoBatchAxis) {
  for (const Shape& rows : {Shape{0}, Shape{}}) {
    Shape shape = rows;
    shape.push_back(5);
    const LossCase drawn(65, shape, static_cast<int>(rows.size()), Dtype::float16, device());
    const LinearLogits layer = random_layer(rows, 3, 5, Dtype::float16, device());
    EXPECT_TRUE(two_calls_are_right(layer, drawn));
    EXPECT_TRUE(one_call_is_right(layer, drawn));
  }
}

TEST_P(LinearLoss, OnlyTheNeededGradientsAreMade) {
  const LinearLogits layer = random_layer({9}, 4, 11, Dtype::bfloat16, device());
  const auto [target, upstream, options] = LossCase(128, {9, 11}, 1, Dtype::bfloat16, device());
  const auto want = parity::linear_cross_entropy(layer, target, upstream, options);
  const Tensor state = linear_cross_entropy(layer, target, options).state;
  for (int mask = 0; mask < 8; ++mask) {
    const LinearNeeds needs{(mask & 1) != 0, (mask & 2) != 0, (mask & 4) != 0};
    const auto got = linear_cross_entropy_backward(upstream, layer, target, state, needs, options);
    EXPECT_TRUE(needs.hidden ? meets(got.hidden, want.hidden) : Verdict(!got.hidden.defined()));
    EXPECT_TRUE(needs.weight ? meets(got.weight, want.weight) : Verdict(!got.weight.defined()));
    EXPECT_TRUE(needs.bias ? meets(got.bias, want.bias) : Verdict(!got.bias.defined()));
  }
}

TEST_P(LinearLoss, ACallHoldsWhatItsPlanSays) {
  LinearLogits layer = random_layer({300}, 16, 2000, Dtype::float16, device());
  layer.bias = {};
  const Tensor target = put(indices(std::vector<std::int64_t>(300, 7)));
  const LossOptions options{.memory = fixed_scratch(Dtype::float16, device()) + 400'000};
  const Tensor state = linear_cross_entropy(layer, target, options).state;
  const Tensor upstream = put(filled(1, {}));
  const auto expect_peak = [&](const char* op, const std::function<void()>& call) {
    const Plan cost = plan_loss(op, request_for(layer), options);
    reset_peak_memory(device());
    call();
    const MemoryStats stats = memory_stats(device());
    EXPECT_EQ(stats.peak_bytes - stats.current_bytes, cost.peak_bytes) << op;
    EXPECT_LE(cost.scratch_bytes, *options.memory) << op;
    EXPECT_GT(cost.tiles, 4) << op;
  };
  expect_peak("linear_cross_entropy", [&] { linear_cross_entropy(layer, target, options); });
  expect_peak("linear_cross_entropy_backward",
              [&] { linear_cross_entropy_backward(upstream, layer, target, state, {}, options); });
  expect_peak("linear_cross_entropy_with_gradients",
              [&] { linear_cross_entropy_with_gradients(layer, target, {}, options); });
}

TEST_P(LinearLoss, BadArgumentsAreNamed) {
  const LinearLogits layer = random_layer({2}, 4, 3, Dtype::float32, device());
  const Tensor target = put(indices({0, 1}));
  EXPECT_ERROR(OutOfRange, "target 3 in row 1", linear_cross_entropy(layer, put(indices({0, 3}))));
  EXPECT_ERROR(InvalidArgument, "got 2 x 4 and 4 x 3",
               linear_cross_entropy({layer.hidden, layer.weight.transpose(0, 1)}, target));
  EXPECT_ERROR(InvalidArgument, "the weight is float16",
               linear_cross_entropy({layer.hidden, layer.weight.to(Dtype::float16)}, target));
  EXPECT_ERROR(InvalidArgument, "the bias must be 3",
               linear_cross_entropy({layer.hidden, layer.weight, put(filled(0, {2}))}, target));
  EXPECT_ERROR(
      InvalidArgument, "a sum or a mean",
      linear_cross_entropy_with_gradients(layer, target, {}, {.reduction = Reduction::none}));
  EXPECT_ERROR(OutOfMemory, "memory budget", linear_cross_entropy(layer, target, {.memory = 100}));
}

}  // namespace
}  // namespace gunwale::test
