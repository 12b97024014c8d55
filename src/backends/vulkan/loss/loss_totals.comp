// Takes the groups' tallies into the call's totals, or writes the reduced loss. One invocation
// works.
#version 460
#include "backends/vulkan/glsl/common.glsl"
#include "backends/vulkan/glsl/float_math.glsl"
#include "backends/vulkan/glsl/wide.glsl"
#include "backends/vulkan/loss/loss_math.glsl"

void set_gradient_scale(int exponent) {
  TotalsAt totals = TotalsAt(args.totals);
  totals.value.gradient_scale = intBitsToFloat((127 + exponent) << 23);
  totals.value.late_factor = float[](intBitsToFloat((127 - exponent) << 23), 0, 1, 0);
}

void main() {
  if (item_index() != 0) return;
  if (args.step == kConclude) {
    write_loss(0, divide(tally_at(kLosses).value.sum,
                         choose(args.averages != 0, tally_at(kShares).value.sum, kWideOne)));
    return;
  }
  Tally tally = Tally(kWideZero, kNoRow);
  if (args.step == kShares) tally_at(kLosses).value = tally;
  if (args.row > 0 || args.step == kLosses) tally = tally_at(args.step).value;
  [[dont_unroll]] for (int group = 0; group < args.groups; ++group) {
    tally = merged(tally, tally_at(kTallyKinds + group).value, args.step);
  }
  tally_at(args.step).value = tally;

  TotalsAt totals = TotalsAt(args.totals);
  if (args.step == kShares) {
    totals.value.denominator = narrowed(tally.sum);
    totals.value.class_weight = 0;
    totals.value.bad_row = tally.bad_row;
    if (tally.bad_row != kNoRow)
      totals.value.bad_target = LongAt(args.indices + 8 * tally.bad_row).value;
    set_gradient_scale(0);
  } else if (args.step == kClassWeights) {
    totals.value.class_weight = narrowed(tally.sum);
  } else if (args.step == kLargestGradient) {
    // Takes the largest to between 2^13 and 2^14, below float16's limit of 2^16.
    set_gradient_scale(tally.sum.kind > 0 ? clamp(13 - tally.sum.exponent, -120, 120) : 0);
  }
}
