// Adds up one number for each row or class, in a fixed order, and leaves a Tally for each group.
#version 460
#include "backends/vulkan/glsl/common.glsl"
#include "backends/vulkan/glsl/float_math.glsl"
#include "backends/vulkan/glsl/wide.glsl"
#include "backends/vulkan/loss/loss_math.glsl"

shared Tally tallies[kGroupSize];

/// Also writes the row's state and loss, where they are wanted.
Wide finish_row(int64_t index, Target target) {
  const ClassSums row = summary_at(index).value;
  const float rest = log_rest(row);
  if (args.state != 0) {
    FloatAt(args.state + 8 * index).value = target.ignored ? 0 : row.max;
    FloatAt(args.state + 8 * index + 4).value = target.ignored ? 0 : rest;
  }
  const Score top = score_of(row.max);
  Wide loss = kWideZero;
  Wide fall = widened(-row.target);
  if (args.normalises != 0) {
    const float whole = logsumexp(top, rest);
    loss = widened((target.hard + row.mass) * rest +
                   (args.z_loss != 0 ? args.z_loss * target.share * whole * whole : 0));
    loss = add(loss, doubled(widened(row.half_gap), 1));
    fall = wide_drop(top, score_of(row.target));
  }
  // A class with no mass adds nothing even if its logit is masked.
  if (target.hard != 0) loss = add(loss, multiply(widened(target.hard), fall));
  loss = choose(target.ignored, kWideZero, loss);
  if (args.result.address != 0) write_loss(index, loss);
  return loss;
}

/// No gradient of the row is larger. Rows that are not finite have no say in the scale.
float largest_gradient(int64_t index, Target target) {
  const Slopes row = slopes_of(index, target);
  const float bound =
      abs(row.pull) * args.scale * (abs(target.hard) + abs(row.spread) + abs(row.mass));
  return target.ignored || !is_finite(bound) ? 0 : bound;
}

Tally tally_of(int64_t index) {
  if (kStep == kClassWeights) return Tally(widened(class_weight(index)), kNoRow);
  const Target target = target_of(index);
  if (kStep == kShares) return Tally(widened(target.share), target.bad ? index : kNoRow);
  if (kStep == kLosses) return Tally(finish_row(index, target), kNoRow);
  return Tally(widened(largest_gradient(index, target)), kNoRow);
}

void main() {
  Tally tally = Tally(kWideZero, kNoRow);
  [[dont_unroll]] for (int i = int(item_index()); i < args.rows; i += args.groups * kGroupSize) {
    tally = merged(tally, tally_of(args.row + i), kStep);
  }
  const uint own = gl_LocalInvocationIndex;
  [[dont_unroll]] for (uint step = 1; step < args.lanes; step *= 2) {
    tallies[own] = tally;
    barrier();
    tally = merged(tally, tallies[own ^ step], kStep);
    barrier();
  }
  if (own == 0) tally_at(kTallyKinds + int(group_index())).value = tally;
}
