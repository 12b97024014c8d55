// Adds a run of classes to each row's ClassSums.
#version 460
#include "backends/vulkan/glsl/common.glsl"
#include "backends/vulkan/glsl/float_math.glsl"
#include "backends/vulkan/glsl/wide.glsl"
#include "backends/vulkan/loss/loss_math.glsl"
#include "backends/vulkan/loss/loss_fours.glsl"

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

/// In one pass, with a maximum of the invocation's own. Classes outside the share count as masked.
ClassSums sum_fours(Share share, int columns) {
  const int fours = fours_of(share, columns);
  float most = -INFINITY;
  float ties = 0;
  vec2 below = vec2(0);
  [[dont_unroll]] for (int first = share.lane; first < fours; first += kDepth * args.lanes) {
    uvec4 words[kDepth];
    [[unroll]] for (int d = 0; d < kDepth; ++d) {
      words[d] = load_four(share, min(first + d * args.lanes, fours - 1));
    }
    vec4 logits[kDepth];
    [[unroll]] for (int d = 0; d < kDepth; ++d) logits[d] = decoded(words[d]);
    if (first == 0 || first + (kDepth - 1) * args.lanes >= fours - 1) {
      [[unroll]] for (int d = 0; d < kDepth; ++d) {
        const uvec4 places = 4 * (first + d * args.lanes) - lead_of(share) + uvec4(0, 1, 2, 3);
        logits[d] = mix(vec4(-INFINITY), logits[d], lessThan(places, uvec4(columns)));
      }
    }
    // With a NaN the sums are NaN, whatever the maximum becomes.
    vec4 tops = vec4(most);
    [[unroll]] for (int d = 0; d < kDepth; ++d) tops = max(tops, logits[d]);
    const float top = max(max(tops.x, tops.y), max(tops.z, tops.w));
    if (top > most) {
      below = vec2((total_of(below) + ties) * exponential((most - top) * args.scale), 0);
      ties = 0;
      most = top;
    }
    vec4 tied = vec4(0);
    vec4 shares = vec4(0);
    [[unroll]] for (int d = 0; d < kDepth; ++d) {
      const bvec4 at_top = equal(logits[d], vec4(most));
      tied += vec4(at_top);
      shares += mix(shares_of(logits[d], most), vec4(0), at_top);
    }
    ties += (tied.x + tied.y) + (tied.z + tied.w);
    accumulate(below, (shares.x + shares.y) + (shares.z + shares.w));
  }
  return ClassSums(most, ties, total_of(below), 0, 0, 0);
}

ClassSums summarise(Share share, ClassSums row) {
  Target target = Target(-1l, 0, 0, true, false);
  if (share.columns > 0) target = target_of(share.row);
  const int64_t at = target.index - args.first_class - args.column;
  if (target.index >= 0 && at >= 0 && at < share.columns) row.target = logit_at(share, int(at));
  const int columns = target.ignored || args.normalises == 0 ? 0 : share.columns;

  const int one_by_one = kPlain != 0 ? 0 : columns;
  ClassSums own = ClassSums(-INFINITY, 0, 0, 0, 0, 0);
  if (kPlain != 0) own = sum_fours(share, columns);
  float most = max(row.max, own.max);
  [[dont_unroll]] for (int j = share.lane; j < one_by_one; j += args.lanes) {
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

  float ties = own.max == most ? own.ties : 0;
  vec2 below = vec2(own.below, 0), mass = vec2(0), gap = vec2(0);
  if (kPlain != 0 && own.max < most) {
    below.x = (own.below + own.ties) * exponential((own.max - most) * args.scale);
  }
  [[dont_unroll]] for (int j = share.lane; j < one_by_one; j += args.lanes) {
    const float logit = logit_at(share, j);
    const float half_fall = logit == most ? 0 : half_drop(top, score_of(logit));
    ties += logit == most ? 1 : 0;
    accumulate(below, logit == most ? 0 : exponential(-2 * half_fall));
    const float soft = soft_mass(share, j);
    if (soft == 0) continue;
    accumulate(mass, soft);
    accumulate(gap, soft * half_fall);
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
      const float pull = probability_at(share, j);
      accumulate(sum, pull * (kStep == kSumProducts && pull != 0 ? logit_at(share, j) : 1));
    }
    row.mass += across_lanes(vec4(total_of(sum)), false).x;
  }
  if (share.columns > 0 && share.lane == 0) summary_at(share.row).value = row;
}
