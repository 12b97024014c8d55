// A pair's pull on the gradient of a row, as in slopes.inc. The shader has kSlope and args.power.

const bool kReadsDistances = kSlope == Slope_euclidean || kSlope >= Slope_largest;

/// A pair's weight and `second`; see gradient_math.hpp.
vec2 coefficients_of(float upstream, float distance) {
  if (!kReadsDistances) return vec2(upstream, 0);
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
