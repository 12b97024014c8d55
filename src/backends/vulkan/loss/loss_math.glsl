// What loss_math.hpp does for a row, in float32. With kWideScores, scores are computed in
// Wide arithmetic, where the other back ends use float64.

layout(local_size_x = kGroupSize) in;
layout(constant_id = 0) const int kStep = 0;
layout(constant_id = 1) const int kWideScores = 0;
ARGUMENTS(LossArguments);
POINTER(SummaryAt, ClassSums, 8);
POINTER(TotalsAt, Totals, 8);
POINTER(TallyAt, Tally, 8);

const int64_t kNoRow = 0x7fffffffffffffffl;

SummaryAt summary_at(int64_t row) { return SummaryAt(args.summaries + kSummaryBytes * row); }
TallyAt tally_at(int slot) { return TallyAt(args.totals + 48 + 24 * slot); }

struct Score {
  float value;
  Wide wide;
  /// Its derivative by the logit.
  float slope;
};

/// Without a cap it is the logit itself: logits are subtracted before they are scaled, so that a
/// common offset costs no digits.
Score score_of(float logit) {
  Score score = Score(logit, widened(logit), args.scale);
  if (args.cap == 0) return score;
  float fall = exponential(-2 * abs(args.bend * logit));
  if (kWideScores == 0) {
    score.value = args.cap * hyperbolic_tangent(args.bend * logit);
  } else {
    const Wide exponent = multiply(magnitude(score.wide), from_double(args.wide_bend));
    const Wide exact_fall = exp_2(negated(exponent));
    const Wide size = multiply(from_double(args.wide_cap),
                               divide(subtract(kWideOne, exact_fall), add(kWideOne, exact_fall)));
    // So near 0, tanh x is x to 40 bits, and the quotient has fewer.
    const bool straight = exponent.exponent < -20 && is_finite(logit);
    score.wide = choose(straight, multiply(score.wide, from_double(args.wide_scale)),
                        choose(logit < 0, negated(size), size));
    score.value = narrowed(score.wide);
    fall = narrowed(exact_fall);
  }
  score.slope *= 4 * fall / ((1 + fall) * (1 + fall));
  return score;
}

Wide wide_drop(Score top, Score score) {
  const Wide gap = kWideScores != 0 ? subtract(top.wide, score.wide)
                                    : subtract(widened(top.value), widened(score.value));
  return choose(args.cap != 0, gap, multiply(gap, from_double(args.wide_scale)));
}

/// Halved, the difference of two logits cannot overflow.
float half_drop(Score top, Score score) {
  if (kWideScores != 0) return narrowed(doubled(wide_drop(top, score), -1));
  precise float gap = top.value * 0.5 - score.value * 0.5;
  return gap * (args.cap != 0 ? 1 : args.scale);
}

float logsumexp(Score top, float rest) {
  return top.value * (args.cap != 0 ? 1 : args.scale) + rest;
}

float log_rest(ClassSums row) {
  if (args.cap == 0 && isinf(row.max)) return NAN;
  return logarithm_past_one(row.below + (row.ties - 1));
}

float class_weight(int64_t index) {
  if (args.weights.address == 0) return 1;
  return load_any_float(address_in(args.weights, 0, 0, index), args.weights.element);
}

struct Target {
  /// -1 where there is no class to read.
  int64_t index;
  float hard;
  float share;
  bool ignored;
  bool bad;
};

Target target_of(int64_t row) {
  if (args.indices == 0) return Target(-1l, 0, 1, false, false);
  const int64_t index = LongAt(args.indices + 8 * row).value;
  if (index == args.ignore_index) return Target(-1l, 0, 0, true, false);
  if (index < 0 || index >= args.all_classes) return Target(-1l, NAN, 0, false, true);
  const float weight = class_weight(index);
  return Target(index, args.keep * weight, weight, false, false);
}

/// The gradient by a class's score is lift * exp(-drop) - pull * (its soft mass), except at the
/// target.
struct Slopes {
  Score top;
  float rest;
  float pull;
  float mass;
  float spread;
};

float upstream_of(int64_t row) {
  if (args.upstream.address == 0) return 1;
  return load_any_float(address_in(args.upstream, 0, 0, row), args.upstream.element);
}

Slopes slopes_of(int64_t row, Target target) {
  TotalsAt totals = TotalsAt(args.totals);
  Slopes slopes = Slopes(Score(0, kWideZero, 0), 0, 1, 0, 0);
  slopes.pull = upstream_of(row);
  if (args.averages != 0) slopes.pull /= totals.value.denominator;
  if (args.normalises == 0) return slopes;
  slopes.top = score_of(FloatAt(args.state + 8 * row).value);
  slopes.rest = FloatAt(args.state + 8 * row + 4).value;
  slopes.mass = args.floor * totals.value.class_weight;
  if (args.summaries != 0) slopes.mass = summary_at(row).value.mass;
  slopes.spread = slopes.mass;
  if (args.z_loss != 0) {
    slopes.spread += 2 * args.z_loss * target.share * logsumexp(slopes.top, slopes.rest);
  }
  return slopes;
}

/// An invocation's share of a row: columns `lane`, `lane + lanes` and so on, below `columns`.
struct Share {
  int64_t row;
  int lane;
  int columns;
  uint64_t logits;
  uint64_t probabilities;
  uint64_t result;
};

Share own_share() {
  const int64_t in_dispatch = item_index() >> findLSB(args.lanes);
  const int64_t row = args.row + in_dispatch;
  const int64_t outer = row / args.inner;
  const int64_t inner = row - outer * args.inner;
  return Share(row, int(gl_LocalInvocationIndex) & (args.lanes - 1),
               in_dispatch < args.rows ? args.columns : 0,
               address_in(args.logits, outer, inner, args.column),
               address_in(args.probabilities, outer, inner, args.column),
               address_in(args.result, outer, inner, args.column));
}

float logit_at(Share share, int column) {
  return load_float(share.logits + column * args.logits.strides[2], args.logits.element);
}

float probability_at(Share share, int column) {
  return load_any_float(share.probabilities + column * args.probabilities.strides[2],
                        args.probabilities.element);
}

float soft_mass(Share share, int column) {
  if (args.probabilities.address == 0 && args.floor == 0) return 0;
  float mass = args.floor;
  if (args.probabilities.address != 0) mass += args.keep * probability_at(share, column);
  return mass * class_weight(args.first_class + args.column + column);
}

Tally merged(Tally a, Tally b, int kind) {
  const Wide sum =
      kind == kLargestGradient ? choose(is_less(a.sum, b.sum), b.sum, a.sum) : add(a.sum, b.sum);
  return Tally(sum, min(a.bad_row, b.bad_row));
}

/// Rounds once, to any floating dtype.
void write_loss(int64_t place, Wide loss) {
  const Element element = args.result.element;
  store_bits(args.result.address + place * element.bytes, element.bytes, bits_of(loss, element));
}
