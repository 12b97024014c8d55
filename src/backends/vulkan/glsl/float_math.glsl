// Float32 functions to a few units in the last place. Vulkan's own lose digits as their arguments
// grow, and near 1 it promises only an absolute error.

/// 2^whole: 0 below the normal numbers, and infinity above.
vec4 power_of_two(vec4 whole) {
  return intBitsToFloat((ivec4(clamp(whole, -127.0, 128.0)) + 127) << 23);
}

/// (base 2^shift)^(p[0] + p[1]), and 0 for a base of 0. The base's exponent times p[0] is exact.
vec4 power(vec4 base, ivec4 shift, float p[2]) {
  const ivec4 bits = floatBitsToInt(base);
  const ivec4 own = (bits - 0x3f3504f3) >> 23;
  const ivec4 exponent = own + shift;
  const vec4 logarithm = log2(intBitsToFloat(bits - (own << 23)));
  precise vec4 coarse = p[0] * vec4(exponent);
  precise vec4 fine =
      (coarse - roundEven(coarse)) + (p[1] * vec4(exponent) + (p[0] + p[1]) * logarithm);
  precise vec4 fraction = fine - roundEven(fine);
  const vec4 result = exp2(fraction) * power_of_two(roundEven(coarse) + roundEven(fine));
  const bvec4 stays = greaterThanEqual(uvec4(bits & 0x7fffffff) - 1, uvec4(0x7f7fffff));
  return mix(result, base, stays);
}

vec4 power(vec4 base, float p[2]) { return power(base, ivec4(0), p); }

float exponential(float x) {
  const float bounded = clamp(x, -100.0, 100.0);
  const float whole = roundEven(bounded * 1.44269504);
  // ln 2 in two parts, the first short enough that its multiples are exact.
  precise float rest = (bounded - whole * 0.693359375) + whole * 2.12194440e-4;
  precise float result = (2 * exp(rest)) * power_of_two(vec4(whole - 1)).x;
  return isnan(x) ? x : result;
}

float exponential_less_one(float x) {
  float series = 1;
  [[unroll]] for (int n = 10; n > 1; --n) series = 1 + series * x * (1.0 / n);
  return abs(x) < 0.7 ? x * series : exponential(x) - 1;
}

/// log(1 + x), for x from 0 on.
float logarithm_past_one(float x) {
  const float ratio = x / (2 + x);
  float series = 0;
  [[unroll]] for (int n = 15; n > 0; n -= 2) series = series * ratio * ratio + 2.0 / n;
  return x < 1 ? ratio * series : is_finite(x) ? log(1 + x) : x;
}

float hyperbolic_tangent(float x) {
  const float fall = exponential_less_one(-2 * abs(x));
  return (x < 0 ? fall : -fall) / (fall + 2);
}
