// A feature's share of a pair's gradient. Like formulas.inc, it is included once for each set of
// number types. `size` is the magnitude of a - b, or the modulus that it is a part of; `weight` and
// `second` are the pair's Coefficients.

template <Slope kSlope, bool kPairs, class V>
GUNWALE_FORMULA V add_slope(V sum, V a, V b, V size, V weight, V second, V p_less_one) {
  if constexpr (kSlope == Slope::products) {
    return mul_add(weight, b, sum);
  } else if constexpr (kSlope == Slope::squares) {
    return mul_add(weight, a - b, sum);
  } else if constexpr (kSlope == Slope::euclidean) {
    // The unit direction comes first, since weight / distance could overflow or underflow.
    return mul_add(weight, (a - b) * second, sum);
  } else {
    V pull = kPairs ? weight * ((a - b) / size) : choose(a < b, V(0) - weight, weight);
    if constexpr (kSlope == Slope::largest) pull = unless(size < second, pull);
    if constexpr (kSlope == Slope::powers) {
      // A share that underflows has lost what its power needs. NaN sends the row to repair_row.
      const V share = size * second;
      const V least(std::numeric_limits<Scalar<V>>::min());
      pull = choose(share < least, V(static_cast<Scalar<V>>(kNaN)), pull * power(share, p_less_one));
    }
    return sum + unless(size == V(0), pull);
  }
}

/// Calls `visitor` with the slope as a constant.
template <class Visitor>
constexpr void visit_slope(Slope slope, Visitor&& visitor) {
  // clang-format off
  switch (slope) {
    case Slope::euclidean: return visitor(std::integral_constant<Slope, Slope::euclidean>());
    case Slope::products: return visitor(std::integral_constant<Slope, Slope::products>());
    case Slope::absolute: return visitor(std::integral_constant<Slope, Slope::absolute>());
    case Slope::largest: return visitor(std::integral_constant<Slope, Slope::largest>());
    case Slope::powers: return visitor(std::integral_constant<Slope, Slope::powers>());
    case Slope::squares: return visitor(std::integral_constant<Slope, Slope::squares>());
  }
  // clang-format on
}
