// The formulas of shared/formulas.inc in float32, four numbers at a time. With kPairs those are two
// complex features, and each gives its term twice, at half the weight.

const bool kTwoSums = kFormula == kJaccard || kFormula == kBrayCurtis || kFormula == kUnitSquares;
const float kSafeSum = 8.470329472543003e-22;  // 2^-70

vec4 size_of(vec4 values) {
  if (kPairs == 0) return abs(values);
  precise vec4 squares = values * values;
  precise vec2 sums = squares.xz + squares.yw;
  return sqrt(sums).xxyy;
}

vec4 unless_zero(vec4 size, vec4 value) { return mix(value, vec4(0), equal(size, vec4(0))); }

/// 1 where a feature is not zero.
vec4 is_set(vec4 values) {
  const vec4 flags = vec4(notEqual(values, vec4(0)));
  return kPairs == 0 ? flags : max(flags, flags.yxwz);
}

/// a log(a / m) + b log(b / m), with m their mean; a series where the two would cancel.
vec4 divergence(vec4 a, vec4 b) {
  const vec4 mean = max((a + b) * 0.5, 1e-36);
  const vec4 inverse = 1 / mean;
  const vec4 t = (a - b) * inverse * 0.5;
  vec4 series = vec4(0);
  [[unroll]] for (int n = 10; n > 0; --n) series =
      fma(series, t * t, vec4(1.0 / (n * (2 * n - 1))));
  // Fusing one of the two products would tell a from b.
  precise vec4 far = a * log(max(a * inverse, 1e-36)) + b * log(max(b * inverse, 1e-36));
  return mix(far, mean * t * t * series, lessThan(abs(t), vec4(0.5)));
}

float add_products(float sum, vec4 a, vec4 b) {
  precise float result = fma(a.w, b.w, fma(a.z, b.z, fma(a.y, b.y, fma(a.x, b.x, sum))));
  return result;
}

vec2 add_features(vec2 sums, vec4 a, vec4 b, vec4 weights) {
  const vec4 gap = a - b;
  switch (kFormula) {
    case kSquares:
      return vec2(add_products(sums.x, gap, gap), 0);
    case kUnitSquares: {
      // No plain float32 sum is sure to keep cosine's absolute bound.
      precise vec4 squares = gap * gap;
      precise float four = (squares.x + squares.y) + (squares.z + squares.w);
      return two_sum(sums.x, four) + vec2(0, sums.y);
    }
    case kWeightedSquares:
      return vec2(add_products(sums.x, gap * weights, gap * weights), 0);
    case kProducts:
      return vec2(add_products(sums.x, a, b), 0);
    case kAbsolute:
      return vec2(add_products(sums.x, size_of(gap), weights), 0);
    case kLargest: {
      const vec4 size = size_of(gap);
      return vec2(max(max(max(sums.x, size.x), size.y), max(size.z, size.w)), 0);
    }
    case kPowers:
      return vec2(add_products(sums.x, power(size_of(gap), args.power), weights), 0);
    case kMismatches:
      return vec2(add_products(sums.x, is_set(gap), weights), 0);
    case kJaccard:
      return vec2(add_products(sums.x, abs(is_set(a) - is_set(b)), weights),
                  add_products(sums.y, max(is_set(a), is_set(b)), weights));
    case kCanberra: {
      const vec4 size = size_of(a) + size_of(b);
      return vec2(add_products(sums.x, unless_zero(size, size_of(gap) / size), weights), 0);
    }
    case kBrayCurtis:
      return vec2(add_products(sums.x, size_of(gap), weights),
                  add_products(sums.y, size_of(a + b), weights));
    default:
      return vec2(add_products(sums.x, divergence(a, b), weights), 0);
  }
}

vec2 merge(vec2 a, vec2 b) {
  if (kFormula == kLargest) return vec2(max(a.x, b.x), 0);
  if (kFormula == kUnitSquares) return two_sum(a.x, b.x) + vec2(0, a.y + b.y);
  precise vec2 sums = a + b;
  return vec2(sums.x, kTwoSums ? sums.y : 0);
}

/// Whole numbers up to 2^24 that divide evenly do so here too, whatever the driver's division.
float quotient(float a, float b) {
  const float rough = a / b;
  return roundEven(rough) * b == a ? roundEven(rough) : rough;
}

/// The distance, or NaN if overflow, underflow or a value that is not finite may have spoiled it.
float finish(vec2 sums, float floors) {
  const float lowest = kFormula == kWeightedSquares || kFormula == kPowers ? kSafeSum : 0;
  if (!(floors + lowest <= abs(sums.x) && abs(sums.x) + abs(sums.y) < 1e36)) return NAN;
  float value = sums.x;
  if (kFormula == kUnitSquares) value = (sums.x + sums.y) * 0.5;
  if (kFormula <= kWeightedSquares && args.root != 0) value = sqrt(sums.x);
  if (kFormula == kPowers) value = power(vec4(sums.x), args.inverse_power).x;
  if (kFormula == kMismatches) value = quotient(sums.x, from_float64(args.divisor));
  if (kFormula == kJaccard) value = sums.y == 0 ? 0 : quotient(sums.x, sums.y);
  if (kFormula == kBrayCurtis) value = sums.y < kSafeSum ? NAN : quotient(sums.x, sums.y);
  if (kFormula == kJensenShannon) value = sqrt(max(sums.x, 0) * 0.5);
  return abs(value) < 1e36 && (abs(value) > 1e-36 || sums.x == 0) ? value : NAN;
}
