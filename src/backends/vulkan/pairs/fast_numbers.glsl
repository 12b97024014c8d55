// The arithmetic of formulas.glsl in float32, four numbers at a time. With kPairs those are two
// complex features, and each gives its term twice, at half the weight.

#define Feature vec4
#define Term vec4
#define Sum float
#define kOneTerm vec4(1)

#define add(a, b) ((a) + (b))
#define subtract(a, b) ((a) - (b))
#define multiply(a, b) ((a) * (b))
#define divide(a, b) ((a) / (b))
#define plus add
#define minus subtract
#define magnitude abs
#define square_root sqrt
#define given from_float64
#define real_of vec4

vec4 size_of(vec4 values) {
  if (kPairs == 0) return abs(values);
  precise vec4 squares = values * values;
  precise vec2 sums = squares.xz + squares.yw;
  return sqrt(sums).xxyy;
}

vec4 unless_zero(vec4 size, vec4 value) { return mix(value, vec4(0), equal(size, vec4(0))); }
float unless_zero(float size, float value) { return size == 0 ? 0 : value; }

vec4 larger(vec4 a, vec4 b) { return max(a, b); }
float larger(float a, float b) { return max(a, b); }
float larger(float a, vec4 b) { return max(max(max(a, b.x), b.y), max(b.z, b.w)); }

/// 1 where a feature is not zero.
vec4 is_set(vec4 values) {
  const vec4 flags = vec4(notEqual(values, vec4(0)));
  return kPairs == 0 ? flags : max(flags, flags.yxwz);
}

vec4 differ(vec4 a, vec4 b) { return is_set(a - b); }

#define byte_of uvec4
vec4 count_bits(uvec4 bytes) { return vec4(bitCount(bytes)); }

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

float half_in_nats(float sum) { return sum * 0.5; }

void add_product(inout float sum, vec4 a, vec4 b) {
  precise float result = fma(a.w, b.w, fma(a.z, b.z, fma(a.y, b.y, fma(a.x, b.x, sum))));
  sum = result;
}

/// No plain float32 sum is sure to keep cosine's absolute bound, so unit rows carry their error.
void add_square(inout float sum, inout float error, vec4 values) {
  if (kUnitRows == 0) {
    add_product(sum, values, values);
    return;
  }
  precise vec4 squares = values * values;
  precise float four = (squares.x + squares.y) + (squares.z + squares.w);
  const vec2 total = two_sum(sum, four) + vec2(0, error);
  sum = total.x;
  error = total.y;
}

void add_power(inout float sum, float unused, vec4 base, vec4 weight) {
  add_product(sum, power(base, args.power), weight);
}

float root_of_powers(float sum, float unused) { return power(vec4(sum), args.inverse_power).x; }

/// Whole numbers up to 2^24 that divide evenly do so here too, whatever the driver's division.
float ratio(float a, float b) {
  const float rough = a / b;
  return b < kLeastSafeSum ? NAN : roundEven(rough) * b == a ? roundEven(rough) : rough;
}
