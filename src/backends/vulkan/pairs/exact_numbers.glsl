// The arithmetic of formulas.glsl in Wide numbers, one feature at a time.

/// Without kPairs, the imaginary part is not looked at.
struct Feature {
  Wide real;
  Wide imag;
};
#define Term Wide
#define Sum Wide
#define kOneTerm kWideOne

#define ratio divide
#define given from_double

Wide real_of(Feature value) { return value.real; }
Feature plus(Feature a, Feature b) { return Feature(add(a.real, b.real), add(a.imag, b.imag)); }
Feature minus(Feature a, Feature b) { return plus(a, Feature(negated(b.real), negated(b.imag))); }

Wide size_of(Feature z) {
  if (kPairs == 0) return magnitude(z.real);
  Wide size = square_root(add(multiply(z.real, z.real), multiply(z.imag, z.imag)));
  if (isinf(z.real.kind) || isinf(z.imag.kind)) size.kind = INFINITY;
  return size;
}

Wide unless_zero(Wide size, Wide value) { return choose(size.kind == 0, kWideZero, value); }
Wide is_set(Feature value) { return flag(value.real.kind != 0 || value.imag.kind != 0); }

bool differ(Wide a, Wide b) {
  return a.kind != b.kind || a.digits != b.digits || a.exponent != b.exponent;
}
Wide differ(Feature a, Feature b) { return flag(differ(a.real, b.real) || differ(a.imag, b.imag)); }

uint byte_of(Feature value) { return uint(uintBitsToFloat(to_single(value.real))); }
Wide count_bits(uint byte) { return from_single(floatBitsToUint(float(bitCount(byte)))); }

/// a log2 a + b log2 b - 2 m log2 m, with m their mean.
Wide divergence(Wide a, Wide b) {
  Wide sum = kWideZero;
  const Wide mean = doubled(add(a, b), -1);
  [[dont_unroll]] for (int i = differ(a, b) ? 0 : 3; i < 3; ++i) {
    const Wide value = choose(i == 0, a, choose(i == 1, b, mean));
    const Wide term = multiply(value, log_2(value));
    if (value.kind != 0) sum = add(sum, choose(i == 2, negated(doubled(term, 1)), term));
  }
  return sum;
}

Wide half_in_nats(Wide sum) { return doubled(multiply(sum, kLn2), -1); }

void add_product(inout Wide sum, Wide a, Wide b) { sum = add(sum, multiply(a, b)); }
void add_square(inout Wide sum, Wide unused, Wide value) { add_product(sum, value, value); }

/// The sum is that of weight * (base / largest)^p, and `top` is log2(largest), so that no exponent
/// is too large.
void add_power(inout Wide sum, inout Wide top, Wide base, Wide weight) {
  if (base.kind == 0) return;
  if (!is_finite(base.kind) || !is_finite(sum.kind)) {
    sum.kind += base.kind * weight.kind;
    return;
  }
  if (weight.kind == 0) return;
  const Wide logarithm = log_2(base);
  const Wide rise = subtract(logarithm, top);
  const bool leads = rise.kind > 0 || sum.kind == 0;
  const Wide shrink = exp_2(negated(multiply(magnitude(rise), from_double(args.p))));
  sum = add(multiply(choose(leads, sum, weight), shrink), choose(leads, weight, sum));
  top = choose(leads, logarithm, top);
}

Wide root_of_powers(Wide sum, Wide top) { return exp_2(add(top, divide(log_2(sum), from_double(args.p)))); }
