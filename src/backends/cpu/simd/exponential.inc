// exp and tanh over Lanes. Highway's own turn NaN into 0, which would hide a broken row. Included
// once for each instruction set, inside its namespace.

/// exp(x) is power * (1 + fraction).
template <class V>
struct SplitExponential {
  V power;
  V fraction;
};

/// For x up to half the logarithm of the largest number. The power is 0 where the result would not be a normal number.
template <class D>
HWY_INLINE SplitExponential<Lanes<D>> split_exponential(Lanes<D> x) {
  using V = Lanes<D>;
  using T = Scalar<V>;
  constexpr bool kSingle = sizeof(T) == 4;
  const V least(kSingle ? -87.4 : -708.5);
  const auto vanishes = x < least;
  x = choose(vanishes, least, x);

  // Adding 1.5 * 2^digits rounds to a whole number, and leaves its biased exponent in the low bits.
  const V rounder(kSingle ? 0x1.8p23 + 127 : 0x1.8p52 + 1023);
  const V shifted = mul_add(x, V(std::numbers::log2e_v<T>), rounder);
  const V whole = shifted - rounder;
  const hn::RebindToUnsigned<D> bits;
  const V power = hn::BitCast(D(), hn::ShiftLeft<kSingle ? 23 : 52>(hn::BitCast(bits, shifted.raw)));

  // ln 2 in two parts, the first so short that its product with a whole number is exact.
  constexpr long double kHigh = kSingle ? 0x1.62ep-1L : 0x1.62e42feep-1L;
  constexpr long double kLow = kSingle ? 3.1946184945309417e-5L : 1.9082149292705878e-10L;
  const V r = mul_add(whole, V(T(-kLow)), mul_add(whole, V(T(-kHigh)), x));

  // Taylor's series, whose first missing term is below the rounding for |r| <= ln 2 / 2.
  constexpr int kDegree = kSingle ? 7 : 13;
  constexpr auto kInverseFactorials = [] {
    std::array<T, kDegree + 1> inverses{};
    double factorial = 1;
    for (int n = 1; n <= kDegree; ++n) inverses[n] = T(1 / (factorial *= n));
    return inverses;
  }();
  V series(kInverseFactorials[kDegree]);
  HWY_UNROLL(13)
  for (int n = kDegree - 1; n >= 1; --n) series = mul_add(series, r, V(kInverseFactorials[n]));
  return {unless(vanishes, power), series * r};
}

template <class D>
HWY_INLINE Lanes<D> exponential(Lanes<D> x) {
  const auto split = split_exponential(x);
  return mul_add(split.power, split.fraction, split.power);
}

template <class V>
struct Tanh {
  V value;
  V slope;
};

/// From exp(-2|x|) and that less 1, so that the value is accurate near 0 and the slope far from it.
template <class D>
HWY_INLINE Tanh<Lanes<D>> tanh_with_slope(Lanes<D> x) {
  using V = Lanes<D>;
  const auto split = split_exponential(magnitude(x) * V(-2));
  const V decay = mul_add(split.power, split.fraction, split.power);
  const V less_one = mul_add(split.power, split.fraction, split.power - V(1));
  const V inverse = V(1) / (decay + V(1));
  return {hn::CopySign((less_one * inverse).raw, x.raw), V(4) * decay * inverse * inverse};
}
