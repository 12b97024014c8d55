// Cross-entropy over more than 2^32 logits.
#include "support/losses.hpp"

namespace gunwale::test {
namespace {

GUNWALE_INSTANTIATE(LargeLoss, resident(device_placements()));

TEST_P(LargeLoss, IsRightToTheLastRowPastTwoToTheThirtyTwo) {
  constexpr std::int64_t kRows = 85'901;
  constexpr std::int64_t kClasses = 50'000;
  const Tensor logits = Tensor::empty({kRows, kClasses}, Dtype::float16, device());
  logits.copy_from(put(filled(0, {kClasses}, Dtype::float16)).expand(logits.shape()));
  const Tensor last = logits.select(0, kRows - 1);
  last.slice(0, kClasses - 1, kClasses).copy_from(filled(10, {1}));
  const Tensor target = put(indices(std::vector<std::int64_t>(kRows, kClasses - 1)));

  LossOptions options{.reduction = Reduction::none, .dtype = Dtype::float32};
  const Loss loss = cross_entropy(logits, target, options);
  const std::vector<double> losses = loss.value.to_vector<double>();
  for (std::int64_t row = 0; row < kRows; ++row) {
    ASSERT_NEAR(losses[row], row == kRows - 1 ? 1.184775027 : 10.819778284, 1e-5) << row;
  }

  const Tensor upstream = put(filled(1024, {kRows}));
  const Tensor tail = logits.slice(0, kRows - 3, kRows);
  const parity::LossValues want =
      parity::cross_entropy(tail, target.slice(0, 0, 3), upstream.slice(0, 0, 3), options);
  options.overwrite = true;
  cross_entropy_backward(upstream, logits, target, loss.state, options);
  EXPECT_TRUE(meets(tail, want.gradient));
}

}  // namespace
}  // namespace gunwale::test
