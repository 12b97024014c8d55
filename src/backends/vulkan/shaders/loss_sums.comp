// Adds a run of classes to each row's ClassSums.
#version 460
#include "common.glsl"
#include "float_math.glsl"
#include "wide.glsl"
#include "loss_math.glsl"

shared vec4 lane_values[kGroupSize];

/// Gives every lane of a row the sum of their values, or the largest.
vec4 across_lanes(vec4 value, bool largest) {
  const uint own = gl_LocalInvocationIndex;
  [[dont_unroll]] for (uint step = 1; step < args.lanes; step *= 2) {
    lane_values[own] = value;
    barrier();
    const vec4 other = lane_values[own ^ step];
    value = largest ? max(value, other) : value + other;
    barrier();
  }
  return value;
}

/// Compensated, until the sum is no longer finite.
void accumulate(inout vec2 sum, float term) { sum = two_sum(sum.x, term) + vec2(0, sum.y); }

float total_of(vec2 sum) { return is_finite(sum.x) ? sum.x + sum.y : sum.x; }

ClassSums summarise(Share share, ClassSums row) {
  Target target = Target(-1l, 0, 0, true, false);
  if (share.columns > 0) target = target_of(share.row);
  const int64_t at = target.index - args.first_class - args.column;
  if (target.index >= 0 && at >= 0 && at < share.columns) row.target = logit_at(share, int(at));
  const int columns = target.ignored || args.normalises == 0 ? 0 : share.columns;

  float most = row.max;
  [[dont_unroll]] for (int j = share.lane; j < columns; j += args.lanes) {
    const float logit = logit_at(share, j);
    most = logit > most ? logit : most;
  }
  most = across_lanes(vec4(most), true).x;
  const Score top = score_of(most);
  if (most > row.max) {
    const float half_rise = half_drop(top, score_of(row.max));
    row.below = (row.below + row.ties) * exponential(-2 * half_rise);
    row.ties = 0;
    if (row.mass != 0) row.half_gap += row.mass * half_rise;
    row.max = most;
  }

  float ties = 0;
  vec2 below = vec2(0), mass = vec2(0), gap = vec2(0);
  [[dont_unroll]] for (int j = share.lane; j < columns; j += args.lanes) {
    const float logit = logit_at(share, j);
    const float half_fall = logit == most ? 0 : half_drop(top, score_of(logit));
    ties += logit == most ? 1 : 0;
    accumulate(below, logit == most ? 0 : exponential(-2 * half_fall));
    const float own = soft_mass(share, j);
    if (own == 0) continue;
    accumulate(mass, own);
    accumulate(gap, own * half_fall);
  }
  const vec4 sums = across_lanes(vec4(ties, total_of(below), total_of(mass), total_of(gap)), false);
  return ClassSums(row.max, row.ties + sums.x, row.below + sums.y, row.mass + sums.z,
                   row.half_gap + sums.w, row.target);
}

void main() {
  const Share share = own_share();
  ClassSums row = ClassSums(-INFINITY, 0, 0, 0, 0, 0);
  if (share.columns > 0 && args.first_class + args.column > 0) row = summary_at(share.row).value;
  if (kStep == kSummarise) {
    row = summarise(share, row);
  } else {
    vec2 sum = vec2(0);
    [[dont_unroll]] for (int j = share.lane; j < share.columns; j += args.lanes) {
      accumulate(sum, probability_at(share, j) * (kStep == kSumProducts ? logit_at(share, j) : 1));
    }
    row.mass += across_lanes(vec4(total_of(sum)), false).x;
  }
  if (share.columns > 0 && share.lane == 0) summary_at(share.row).value = row;
}
