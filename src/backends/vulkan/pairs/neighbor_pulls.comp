// The gradient of knn's distances. Each row sums its own pairs in their order, so nothing is atomic.
#version 460
#include "backends/vulkan/glsl/common.glsl"
#include "backends/vulkan/glsl/float_math.glsl"

layout(local_size_x = kGroupSize) in;
layout(constant_id = 0) const int kStep = 0;
layout(constant_id = 1) const int kSlope = 0;
ARGUMENTS(NeighborArguments);

#include "backends/vulkan/pairs/slopes.glsl"

int64_t base_row(int64_t pair) { return LongAt(args.rows + 8 * pair).value; }
FourAt quad_at(uint64_t matrix, int64_t row, int quad) { return FourAt(matrix + 4 * (row * args.pitch + 4 * quad)); }

shared float of_lanes[kGroupSize];

/// Sizes order like their bits, which puts NaN above all.
float larger_size(float a, float b) { return uintBitsToFloat(max(floatBitsToUint(a), floatBitsToUint(b))); }

float over_lanes(float value, bool takes_max) {
  const uint own = gl_LocalInvocationIndex;
  [[dont_unroll]] for (int step = 1; step < args.lanes; step *= 2) {
    of_lanes[own] = value;
    barrier();
    value = takes_max ? larger_size(value, of_lanes[own ^ step]) : value + of_lanes[own ^ step];
    barrier();
  }
  return value;
}

vec4 gaps_of(int64_t pair, int quad) {
  precise vec4 gaps = quad_at(args.queries, pair / args.k, quad).value - quad_at(args.base, base_row(pair), quad).value;
  return abs(gaps);
}

/// Gaps are taken as shares of the largest, so that no power of them leaves the range.
void measure() {
  const int lane = int(gl_LocalInvocationIndex) % args.lanes;
  const int64_t item = item_index() / args.lanes;
  const int64_t pair = args.first + item;
  const int quads = item < args.count && base_row(pair) >= 0 ? args.pitch / 4 : 0;
  float largest = 0;
  [[dont_unroll]] for (int quad = lane; quad < quads; quad += args.lanes) {
    const vec4 gaps = gaps_of(pair, quad);
    largest = larger_size(largest, larger_size(larger_size(gaps.x, gaps.y), larger_size(gaps.z, gaps.w)));
  }
  largest = over_lanes(largest, true);
  const bool has_shares = kSlope != Slope_largest && largest > 0 && is_finite(largest);
  int below;
  const float fraction = frexp(largest, below);
  vec2 sum = vec2(0);
  [[dont_unroll]] for (int quad = lane; quad < (has_shares ? quads : 0); quad += args.lanes) {
    ivec4 above;
    const vec4 shares = frexp(gaps_of(pair, quad), above) / fraction;
    const vec4 terms = power(shares, above - below, args.whole_power);
    sum = two_sum(sum.x, (terms.x + terms.y) + (terms.z + terms.w)) + vec2(0, sum.y);
  }
  const float total = over_lanes(sum.x + sum.y, false);
  if (lane > 0 || quads == 0) return;
  FloatAt(args.distances + 4 * pair).value = has_shares ? largest * power(vec4(total), args.inverse_power).x : largest;
}

int64_t pair_at(int64_t place) { return kStep == kPullBase ? LongAt(args.order + 8 * place).value : place; }
int64_t owner_of(int64_t pair) { return kStep == kPullBase ? base_row(pair) : pair / args.k; }

/// An invocation has a place and four features. It works if a row's pairs start there.
void pull() {
  const int quads = args.pitch / 4;
  const int64_t item = item_index() / quads;
  const int quad = int(item_index() - item * quads);
  if (item >= args.count) return;
  const int64_t row = owner_of(pair_at(args.first + item));
  if (row < 0 || (item > 0 && owner_of(pair_at(args.first + item - 1)) == row)) return;
  const vec4 own = quad_at(kStep == kPullBase ? args.base : args.queries, row, quad).value;
  vec4 total = vec4(0);
  vec4 sum = vec4(0);
  [[dont_unroll]] for (int place = int(item); place < args.count; ++place) {
    const int64_t pair = pair_at(args.first + place);
    if (owner_of(pair) != row) break;
    if (place % 64 == 0) {
      total += sum;
      sum = vec4(0);
    }
    const int64_t other = kStep == kPullBase ? pair / args.k : base_row(pair);
    if (other < -1) sum = vec4(NAN);
    if (other < 0) continue;
    const float distance = kReadsDistances ? FloatAt(args.distances + 4 * pair).value : 0;
    sum += slope(own, quad_at(kStep == kPullBase ? args.queries : args.base, other, quad).value,
                 coefficients_of(args.factor * FloatAt(args.upstream + 4 * pair).value, distance));
  }
  quad_at(args.sums, row, quad).value += total + sum;
}

void main() {
  if (kStep == kMeasureNeighbors) measure();
  if (kStep != kMeasureNeighbors) pull();
}
