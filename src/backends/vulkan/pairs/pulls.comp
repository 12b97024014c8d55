// Adds the pull of other rows to the gradients of 16 rows x 64 features.
#version 460
#include "backends/vulkan/glsl/common.glsl"
#include "backends/vulkan/glsl/float_math.glsl"

layout(local_size_x = 256) in;
layout(constant_id = 0) const int kSlope = 0;
ARGUMENTS(PullArguments);

#include "backends/vulkan/pairs/slopes.glsl"

/// For 16 other rows: their features, and each pair's coefficients.
shared vec4 others[16][16];
shared vec2 coefficients[16][16];

float pair_value(View values, int64_t element, int64_t i, int64_t j) {
  const uint64_t at =
      args.condensed_rows == 0
          ? address_in(values, element, i, j)
          : address_in(values, 0, 0, condensed_index(args.condensed_rows, min(i, j), max(i, j)));
  return load_any_float(at, values.element);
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
      pair = coefficients_of(args.factor * pair_value(args.upstream, element, row, other + lane),
                             kReadsDistances ? pair_value(args.distances, element, row, other + lane) : 0);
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
