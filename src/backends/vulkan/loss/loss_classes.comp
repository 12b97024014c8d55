// Writes a value for each class of each row: a gradient or a softmax.
#version 460
#include "backends/vulkan/glsl/common.glsl"
#include "backends/vulkan/glsl/float_math.glsl"
#include "backends/vulkan/glsl/wide.glsl"
#include "backends/vulkan/loss/loss_math.glsl"
#include "backends/vulkan/loss/loss_fours.glsl"

void write_class(Share share, int column, float value) {
  store_float(share.result + column * args.result.strides[2], args.result.element, value);
}

/// Writes lift * exp(-drop) to the fours from `begin` to `end`, but for the one at `skipped`.
void write_fours(Share share, int begin, int end, int skipped, float top, float lift) {
  [[dont_unroll]] for (int first = begin + share.lane; first < end; first += kDepth * args.lanes) {
    uvec4 words[kDepth];
    [[unroll]] for (int d = 0; d < kDepth; ++d) {
      words[d] = load_four(share, min(first + d * args.lanes, end - 1));
    }
    [[unroll]] for (int d = 0; d < kDepth; ++d) {
      const int four = first + d * args.lanes;
      const vec4 values = lift * shares_of(decoded(words[d]), top) * args.scale;
      if (four < end && four != skipped) store_four(share, four, values);
    }
  }
}

void write_gradient(Share share) {
  Target target = target_of(share.row);
  // A row whose loss nothing uses is as an ignored one, even if it is NaN.
  if (upstream_of(share.row) == 0) target.ignored = true;
  const int64_t target_column =
      target.index < 0 ? -1l : target.index - args.first_class - args.column;
  const Slopes row = slopes_of(share.row, target);
  const float pull = row.pull * TotalsAt(args.totals).value.gradient_scale;
  const float top_probability = exponential(-row.rest);
  const float lift = pull * (target.hard + row.spread) * top_probability;
  // Of a plain row, only three fours are left to go one by one: the first, the last, the target's.
  const bool by_fours = kPlain != 0 && !target.ignored;
  const int last = fours_of(share, share.columns) - 1;
  const bool has_target = target_column >= 0 && target_column < share.columns;
  const int targets = has_target ? (int(target_column) + lead_of(share)) / 4 : 0;
  if (by_fours) write_fours(share, 1, last, targets, row.top.value, lift);
  [[dont_unroll]] for (int i = share.lane; i < (by_fours ? 12 : share.columns); i += args.lanes) {
    int j = i;
    if (by_fours) {
      const int four = i < 4 ? 0 : i < 8 ? last : targets;
      j = 4 * four + i % 4 - lead_of(share);
      const bool repeats = (i >= 4 && four == 0) || (i >= 8 && four == last);
      if (repeats || j < 0 || j >= share.columns) continue;
    }
    float value = target.bad ? NAN : j == target_column ? -pull * target.hard : 0;
    if (kStep == kGradient) {
      const Score score = score_of(logit_at(share, j));
      const float fall = 2 * half_drop(row.top, score);
      const float soft = soft_mass(share, j);
      value = lift * exponential(-fall) - (soft == 0 ? 0 : pull * soft);
      if (j == target_column) {
        // This form keeps the digits of a probability near 1; see target_gradient in loss_math.hpp.
        const float own = row.rest < 0.5 && fall < 0.2 ? 0 : fall;
        value = pull * (target.hard * exponential_less_one(-own - row.rest) +
                        row.spread * exponential(-own) * top_probability - soft);
      }
      value *= score.slope;
    }
    write_class(share, j, target.ignored ? 0 : value);
  }
}

void write_softmax(Share share) {
  const ClassSums row = summary_at(share.row).value;
  const float rest = log_rest(row);
  const float top_probability = exponential(-rest);
  // Of a plain row, only the first and the last four are left to go one by one.
  const int last = fours_of(share, share.columns) - 1;
  const bool by_fours = kPlain != 0 && kStep == kSoftmax && last > 0;
  if (by_fours) write_fours(share, 1, last, 0, row.max, top_probability);
  [[dont_unroll]] for (int i = share.lane; i < (by_fours ? 8 : share.columns); i += args.lanes) {
    const int j = by_fours ? (i < 4 ? 0 : 4 * last) + i % 4 - lead_of(share) : i;
    if (j < 0 || j >= share.columns) continue;
    const float given = logit_at(share, j);
    precise float fall = given - row.max;
    precise float value = fall - rest;
    if (kStep == kSoftmax) value = exponential(fall) * top_probability;
    if (kStep == kSoftmaxBackward || kStep == kLogSoftmaxBackward) {
      const float pull = probability_at(share, j);
      value = kStep == kSoftmaxBackward ? given * (pull - row.mass)
                                        : pull - exponential(given) * row.mass;
      if (pull == 0 && row.mass == 0) value = 0;
    }
    write_class(share, j, value);
  }
}

void main() {
  const Share share = own_share();
  if (share.columns == 0) return;
  if (kStep <= kNllGradient) {
    write_gradient(share);
  } else {
    write_softmax(share);
  }
}
