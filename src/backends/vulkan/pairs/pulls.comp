// Adds the pull of other rows to the gradients of 16 rows x 64 features, as slopes.inc does.
#version 460
#include "backends/vulkan/glsl/common.glsl"
#include "backends/vulkan/glsl/float_math.glsl"

layout(local_size_x = 256) in;
layout(constant_id = 0) const int kSlope = 0;
ARGUMENTS(PullArguments);

/// For 16 other rows: their features, and each pair's weight and `second` (see gradient_math.hpp).
shared vec4 others[16][16];
shared vec2 coefficients[16][16];

float pair_value(View values, int64_t element, int64_t i, int64_t j) {
  const uint64_t at =
      args.condensed_rows == 0
          ? address_in(values, element, i, j)
          : address_in(values, 0, 0, condensed_index(args.condensed_rows, min(i, j), max(i, j)));
  return load_any_float(at, values.element);
}

vec2 coefficients_of(int64_t element, int64_t i, int64_t j) {
  const float upstream = args.factor * pair_value(args.upstream, element, i, j);
  if (kSlope != Slope_euclidean && kSlope < Slope_largest) return vec2(upstream, 0);
  const float distance = pair_value(args.distances, element, i, j);
  if (distance == 0) return vec2(0);
  // The reciprocal of a huge distance would be flushed, so a negative one stands for 16 times it.
  return vec2(is_finite(distance) || upstream == 0 ? upstream : NAN,
              kSlope >= Slope_largest ? distance
              : distance > 1e30       ? -1 / (distance * 0.0625)
                                      : 1 / distance);
}

vec4 slope(vec4 a, vec4 b, vec2 pair) {
  // A pair that nothing uses adds nothing, even if it is NaN.
  if (pair.x == 0) return vec4(0);
  precise vec4 gap = a - b;
  precise vec4 share = gap * (pair.y < 0 ? -0.0625 : 1.0) * pair.y;
  vec4 pull = mix(vec4(pair.x), vec4(-pair.x), lessThan(a, b));
  switch (kSlope) {
    CASE(Slope, products) return pair.x * b;
    CASE(Slope, squares) return pair.x * gap;
    CASE(Slope, euclidean) return pair.x * share;
    CASE(Slope, absolute) break;
    CASE(Slope, largest)
      pull = mix(pull, vec4(0), lessThan(abs(gap), vec4(pair.y)));
      break;
    CASE(Slope, powers) {
      // The gap's share of the distance may underflow, so the exponents are subtracted apart.
      ivec4 above;
      int below;
      const vec4 fractions = frexp(abs(gap), above) / frexp(pair.y, below);
      pull *= power(fractions, above - below, args.power);
      break;
    }
    COVERS(GUNWALE_VULKAN_SLOPES)
  }
  return mix(pull, vec4(0), equal(gap, vec4(0)));
}

void main() {
  const int64_t across = (args.pitch + 63) / 64;
  const int64_t down = (args.count + 15) / 16;
  const int64_t in_dispatch = group_index() / (across * down);
  const int64_t band = group_index() / across;
  const int64_t element = args.element + in_dispatch;
  const int line = int(gl_LocalInvocationIndex) / 16;
  const int lane = int(gl_LocalInvocationIndex) % 16;
  const int64_t row = (band - in_dispatch * down) * 16 + line;
  const int64_t feature = (group_index() - band * across) * 64 + 4 * lane;
  const bool works = row < args.count && feature < args.pitch;

  vec4 own = vec4(0);
  if (works) own = FourAt(address_in(args.rows, element, row, feature)).value;
  vec4 total = vec4(0);
  vec4 sum = vec4(0);
  [[dont_unroll]] for (int first = 0; first < args.other_count; first += 16) {
    const int64_t other = args.first_other + first;
    const int count = min(16, args.other_count - first);
    vec4 four = vec4(0);
    if (line < count && feature < args.pitch) {
      four = FourAt(address_in(args.others, element, other + line, feature)).value;
    }
    vec2 pair = vec2(0);
    if (lane < count && row < args.count && (args.condensed_rows == 0 || row != other + lane)) {
      pair = coefficients_of(element, row, other + lane);
    }
    barrier();
    others[line][lane] = four;
    coefficients[line][lane] = pair;
    barrier();
    [[dont_unroll]] for (int j = 0; j < (works ? count : 0); ++j) {
      sum += slope(own, others[j][lane], coefficients[line][j]);
    }
    if (first % 64 == 48) {
      total += sum;
      sum = vec4(0);
    }
  }
  if (works) FourAt(address_in(args.sums, element, row, feature)).value += total + sum;
}
