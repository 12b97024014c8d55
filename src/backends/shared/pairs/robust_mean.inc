// The centre of a feature, for scalars and for SIMD vectors of features. It is included as
// formulas.inc is, and needs the same vocabulary.

/// The median of the means of seven interleaved groups of a sample's finite `value(row)`: nearly as
/// steady as the mean, and unmoved by three outliers. It is 0 if no group has a mean.
template <class Value>
GUNWALE_FORMULA auto robust_mean(int64_t rows, Value value) {
  using V = decltype(value(int64_t{0}));
  constexpr int kGroups = 7;
  const V far(kInfinity);
  // Groups with no mean come last.
  V sorted[kGroups];
  for (V& place : sorted) place = far;
  for (int group = 0; group < kGroups; ++group) {
    V sum(0);
    V members(0);
    for (int64_t row = group; row < rows; row += kGroups) {
      const V entry = value(row);
      const auto is_finite = magnitude(entry) < far;
      sum = sum + choose(is_finite, entry, V(0));
      members = members + choose(is_finite, V(1), V(0));
    }
    V mean = sum / members;
    mean = choose(magnitude(mean) < far, mean, far);
    for (V& place : sorted) {
      const V lower = choose(mean < place, mean, place);
      mean = larger(mean, place);
      place = lower;
    }
  }
  V median = choose(sorted[0] < far, sorted[0], V(0));
  for (int at = 1; 2 * at <= kGroups; ++at)
    median = choose(sorted[2 * at - 1] < far, sorted[at], median);
  return median;
}

template <class Value, class V>
GUNWALE_FORMULA V robust_spread(int64_t rows, Value value, V centre) {
  struct Gap {
    Value value;
    V centre;
    GUNWALE_FORMULA V operator()(int64_t row) const { return magnitude(value(row) - centre); }
  };
  return robust_mean(rows, Gap{value, centre});
}
