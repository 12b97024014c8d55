// The output layers' passes over a tile of logits, as in logit_steps.hpp and divergence_steps.hpp.
#version 460
#include "backends/vulkan/glsl/common.glsl"
#include "backends/vulkan/glsl/float_math.glsl"
#include "backends/vulkan/glsl/wide.glsl"

layout(local_size_x = kGroupSize) in;
layout(constant_id = 0) const int kStep = 0;
ARGUMENTS(HeadArguments);
POINTER(SumsAt, LineSums, 8);
POINTER(TotalsAt, Totals, 8);

const float kNoMax = -1.70141173e38;
// The float64 fields of a RowPull.
const int kPullMax = 0;
const int kLift = 1;
const int kTilt = 2;
const int kAtTarget = 3;

int line;
int lane;
/// The distance between the invocations that share a line.
int gap;
/// 0 for an invocation past the last line.
int columns;

shared vec2 of_lanes[kGroupSize];

vec2 over_lanes(vec2 value, bool takes_max) {
  const uint own = gl_LocalInvocationIndex;
  [[dont_unroll]] for (int step = 1; step < args.lanes; step *= 2) {
    of_lanes[own] = value;
    barrier();
    const vec2 other = of_lanes[own ^ step * gap];
    value = takes_max ? max(value, other) : value + other;
    barrier();
  }
  return value;
}

/// `value` may be infinite or NaN where it has no weight.
float weighted(float weight, float value) { return weight == 0 ? 0 : weight * value; }

float logit_at(View tile, int column) { return FloatAt(address_in(tile, 0, line, column)).value; }

float top_of(float logit) { return args.cap > 0 ? args.cap * hyperbolic_tangent(args.factor * logit) : logit; }

float fall_of(float logit, float top) {
  precise float fall = top_of(logit) - top;
  return args.cap > 0 ? fall : fall * args.factor;
}

float cap_slope(float logit) {
  if (args.cap == 0) return 1;
  const float decay = exponential(-2 * abs(args.factor * logit));
  return 4 * decay / ((1 + decay) * (1 + decay));
}

/// Those that are gradients come in the totals' scale.
float pull_at(uint64_t pulls, int place, int field) {
  const Wide value = from_double(BitsAt(pulls + 40 * int64_t(place) + 8 * field).value);
  return narrowed(field == kPullMax ? value : multiply(value, widened(TotalsAt(args.totals).value.gradient_scale)));
}

void store_slope(int column, float slope) { store_float(address_in(args.slopes, 0, line, column), args.slopes.element, slope); }

bool is_ignored() { return args.indices != 0 && LongAt(args.indices + 8 * line).value == args.ignore_index; }

/// See Aims::column.
int target_column() {
  const int64_t index = args.indices != 0 ? LongAt(args.indices + 8 * line).value : args.first_row + line;
  if (args.has_targets == 0 || index < args.first_class || is_ignored()) return -1;
  return int(min(index - args.first_class, int64_t(args.columns)));
}

void summarise() {
  const int own = target_column();
  // The largest of the other logits, and of those before the target.
  vec2 largest = vec2(kNoMax);
  [[dont_unroll]] for (int column = lane; column < columns; column += args.lanes) {
    const float logit = logit_at(args.logits, column);
    if (column != own && logit > largest.x) largest.x = logit;
    if (column < own && logit > largest.y) largest.y = logit;
  }
  largest = over_lanes(largest, true);
  const float top = top_of(largest.x);
  vec2 sum = vec2(0);
  vec2 moment = vec2(0);
  [[dont_unroll]] for (int column = lane; column < columns; column += args.lanes) {
    if (column == own) continue;
    const float fall = fall_of(logit_at(args.logits, column), top);
    const float share = exponential(fall);
    sum = two_sum(sum.x, share) + vec2(0, sum.y);
    moment = two_sum(moment.x, weighted(share, fall)) + vec2(0, moment.y);
  }
  const vec2 sums = over_lanes(vec2(sum.x + sum.y, moment.x + moment.y), false);
  if (lane > 0 || columns == 0) return;
  const bool has_target = own >= 0 && own < columns;
  SumsAt(args.sums + 32 * line).value = LineSums(largest.x, sums.x, sums.y, logit_at(args.logits, has_target ? own : 0),
                                                 largest.y, int(has_target), int(is_ignored()), 0);
}

void write_slopes() {
  const float top = top_of(pull_at(args.row_pulls, line, kPullMax));
  const float lift = pull_at(args.row_pulls, line, kLift);
  const float tilt = pull_at(args.row_pulls, line, kTilt);
  [[dont_unroll]] for (int column = lane; column < columns; column += args.lanes) {
    const float logit = logit_at(args.logits, column);
    const float fall = fall_of(logit, top);
    float slope = weighted(exponential(fall), lift + tilt * fall) * cap_slope(logit);
    if (lift == 0 && tilt == 0) slope = 0;
    if (args.column_pulls != 0) {
      const float down = fall_of(logit, pull_at(args.column_pulls, column, kPullMax));
      slope += weighted(pull_at(args.column_pulls, column, kLift), exponential(down));
    }
    store_slope(column, slope);
  }
}

/// A class's cost, the student's own part of it, and its slope. `rise` is log(q / p).
vec3 divergence_terms(float p, float q, float rise, float centre) {
  if (args.beta == 0) return vec3(weighted(q, rise) + (p - q), 0, p - q);
  if (args.beta == 1) {
    const float own = weighted(p, -rise);
    return vec3(vec2(own + (q - p)), own - weighted(p, centre));
  }
  // The logarithm of the mixture over the larger of the two is log(1 - lack).
  const vec2 weights = rise > 0 ? vec2(1 - args.beta, args.beta) : vec2(args.beta, 1 - args.beta);
  const float lack = -weights.x * exponential_less_one(-abs(rise));
  const float mixed = -logarithm_past_one(lack / (weights.y + weights.x * exponential(-abs(rise))));
  const float own = weighted(p, -(rise > 0 ? mixed + rise : mixed));
  const float other = weighted(q, -(rise > 0 ? mixed : mixed - rise));
  return vec3((1 - args.beta) * own + args.beta * other, own, (1 - args.beta) * (own - p * centre));
}

void diverge() {
  // See DivergenceState.
  float state[5];
  [[unroll]] for (int field = 0; field < 5; ++field) state[field] = FloatAt(args.state + 20 * line + 4 * field).value;
  const float lift = args.row_pulls != 0 ? pull_at(args.row_pulls, line, kLift) : 0;
  vec2 sums = vec2(0);
  [[dont_unroll]] for (int column = lane; column < columns; column += args.lanes) {
    const float log_p = fall_of(logit_at(args.logits, column), state[0]) - state[1];
    const float log_q = fall_of(logit_at(args.teacher, column), state[2]) - state[3];
    const vec3 terms = divergence_terms(exponential(log_p), exponential(log_q), log_q - log_p, state[4]);
    sums += terms.xy;
    if (args.row_pulls != 0) store_slope(column, weighted(lift, terms.z));
  }
  sums = over_lanes(sums, false);
  if (lane > 0 || columns == 0 || args.sums == 0) return;
  SumsAt(args.sums + 32 * line).value = LineSums(0, sums.x, sums.y, 0, 0, 0, int(is_ignored()), 0);
}

void main() {
  const int own = int(gl_LocalInvocationIndex);
  const int in_group = kGroupSize / args.lanes;
  gap = args.is_across != 0 ? in_group : 1;
  lane = own / gap % args.lanes;
  line = int(group_index()) * in_group + (args.is_across != 0 ? own % in_group : own / args.lanes);
  columns = line < args.lines ? args.columns : 0;
  line = min(line, args.lines - 1);
  if (kStep == kSummariseLines) summarise();
  if (kStep == kWriteSlopes) write_slopes();
  if (kStep == kDiverge) diverge();
  if (kStep == kWriteTargets) {
    const int column = target_column();
    if (column >= 0 && column < columns) store_slope(column, pull_at(args.row_pulls, line, kAtTarget));
  }
}
