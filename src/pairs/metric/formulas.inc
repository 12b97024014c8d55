// Every metric's arithmetic, written once for scalars, SIMD vectors and GPU threads.
//
// There is no include guard: Highway compiles a copy for each instruction set. The enclosing
// namespace supplies GUNWALE_FORMULA, and for its number types V the operators, Scalar<V>, mul_add,
// magnitude, larger, choose, unless, square_root, logarithm, power, arctangent and differing_bits.
//
// A formula is a struct here and a case of visit_formula. `add` takes one feature of each row, real
// or Complex, and two zeros of padding must not change the distance.

/// Or, with `is_sum`, the real number real + imag, which holds any int64 exactly.
template <class V>
struct Complex {
  V real;
  V imag;
  bool is_sum;
};

template <class V>
GUNWALE_FORMULA Complex<V> operator+(Complex<V> a, Complex<V> b) {
  return {a.real + b.real, a.imag + b.imag, a.is_sum};
}

template <class V>
GUNWALE_FORMULA Complex<V> operator-(Complex<V> a, Complex<V> b) {
  return {a.real - b.real, a.imag - b.imag, a.is_sum};
}

template <class V>
GUNWALE_FORMULA auto operator==(Complex<V> a, Complex<V> b) {
  return both(a.real == b.real, a.imag == b.imag);
}

template <class V>
GUNWALE_FORMULA V magnitude(Complex<V> z) {
  return z.is_sum ? magnitude(z.real + z.imag) : modulus(z.real, z.imag);
}

template <class V>
GUNWALE_FORMULA auto is_zero(V value) {
  return value == V(0);
}

template <class V>
GUNWALE_FORMULA auto is_zero(Complex<V> z) {
  return z == Complex<V>{V(0), V(0), z.is_sum};
}

template <class V>
struct Sums {
  V first;
  V second;
};

template <class V>
struct FourSums {
  V first;
  V second;
  V third;
  V fourth;
};

template <class F, class V>
using SumsOf = std::conditional_t<F::kSums == 4, FourSums<V>, Sums<V>>;

template <class V>
struct Parameters {
  V p;
  V inverse_p;
  V scale;
  V divisor;
  V lowest;
  V highest;
  bool root;
  bool split_integers;
  bool counts_features;
  Coefficient coefficient;

  GUNWALE_FORMULA static Parameters from(const FormulaConstants& constants, double scale) {
    using T = Scalar<V>;
    return {V(static_cast<T>(constants.p)),
            V(static_cast<T>(1 / constants.p)),
            V(static_cast<T>(scale)),
            V(static_cast<T>(constants.divisor)),
            V(static_cast<T>(constants.lowest)),
            V(static_cast<T>(constants.highest)),
            constants.root,
            constants.split_integers,
            constants.divisor >= 0,
            constants.coefficient};
  }
};

/// What a formula has unless it says otherwise. No Rescue suits all, so each states its kRescue.
struct Summed {
  static constexpr int kSums = 1;
  /// Real numbers in a feature.
  static constexpr int kStep = 1;
  static constexpr Cost kCost = Cost::plain;

  template <class V>
  GUNWALE_FORMULA static V merge(V a, V b) {
    return a + b;
  }
  template <class V>
  GUNWALE_FORMULA static V finish(Sums<V> sums, const Parameters<V>& /*parameters*/) {
    return sums.first;
  }
};

struct Squares : Summed {
  static constexpr Rescue kRescue = Rescue::scale_differences;

  template <class V>
  GUNWALE_FORMULA static void add(Sums<V>& sums, V a, V b, V /*weight*/, const Parameters<V>&) {
    sums.first = mul_add(a - b, a - b, sums.first);
  }
  template <class V>
  GUNWALE_FORMULA static V finish(Sums<V> sums, const Parameters<V>& parameters) {
    return parameters.root ? square_root(sums.first) : sums.first / parameters.divisor;
  }
};

struct WeightedSquares : Squares {
  template <class V>
  GUNWALE_FORMULA static void add(Sums<V>& sums, V a, V b, V root_weight, const Parameters<V>&) {
    const V difference = (a - b) * root_weight;
    sums.first = mul_add(difference, difference, sums.first);
  }
};

struct Products : Summed {
  static constexpr Rescue kRescue = Rescue::scale_each_row;

  template <class V>
  GUNWALE_FORMULA static void add(Sums<V>& sums, V a, V b, V /*weight*/, const Parameters<V>&) {
    sums.first = mul_add(a, b, sums.first);
  }
};

struct Absolute : Summed {
  static constexpr Rescue kRescue = Rescue::scale_differences;

  template <class V, class E>
  GUNWALE_FORMULA static void add(Sums<V>& sums, E a, E b, V weight, const Parameters<V>&) {
    sums.first = mul_add(magnitude(a - b), weight, sums.first);
  }
};

struct Largest : Summed {
  static constexpr Rescue kRescue = Rescue::scale_differences;

  template <class V, class E>
  GUNWALE_FORMULA static void add(Sums<V>& sums, E a, E b, V /*weight*/, const Parameters<V>&) {
    sums.first = larger(sums.first, magnitude(a - b));
  }
  template <class V>
  GUNWALE_FORMULA static V merge(V a, V b) {
    return larger(a, b);
  }
};

/// A fast power loses accuracy with the logarithm of its base, so differences are scaled to near 1.
/// Only squares go without a root.
struct Powers : Summed {
  static constexpr Rescue kRescue = Rescue::scale_differences;
  static constexpr Cost kCost = Cost::heavy;

  template <class V, class E>
  GUNWALE_FORMULA static void add(Sums<V>& sums, E a, E b, V weight,
                                  const Parameters<V>& parameters) {
    const V size = magnitude(a - b);
    const V base = size * parameters.scale;
    // Under a small p, even a base that the scale has pushed into underflow would count.
    const V least(sizeof(Scalar<V>) == 4 ? 0x1p-126 : 0x1p-1022);
    const V term = choose(both(base < least, base < size), V(static_cast<Scalar<V>>(kNaN)),
                          power(base, parameters.p));
    sums.first = mul_add(term, weight, sums.first);
  }
  template <class V>
  GUNWALE_FORMULA static V finish(Sums<V> sums, const Parameters<V>& parameters) {
    if (!parameters.root) return sums.first / parameters.scale / parameters.scale;
    return power(sums.first, parameters.inverse_p) / parameters.scale;
  }
};

struct Mismatches : Summed {
  static constexpr Rescue kRescue = Rescue::none;

  template <class V, class E>
  GUNWALE_FORMULA static void add(Sums<V>& sums, E a, E b, V weight, const Parameters<V>&) {
    sums.first = sums.first + unless(a == b, weight);
  }
  template <class V>
  GUNWALE_FORMULA static V finish(Sums<V> sums, const Parameters<V>& parameters) {
    return sums.first / parameters.divisor;
  }
};

struct Jaccard : Summed {
  static constexpr int kSums = 2;
  static constexpr Rescue kRescue = Rescue::none;

  template <class V, class E>
  GUNWALE_FORMULA static void add(Sums<V>& sums, E a, E b, V weight, const Parameters<V>&) {
    const V in_a = unless(is_zero(a), weight);
    const V in_b = unless(is_zero(b), weight);
    sums = {sums.first + magnitude(in_a - in_b), sums.second + larger(in_a, in_b)};
  }
  template <class V>
  GUNWALE_FORMULA static V finish(Sums<V> sums, const Parameters<V>& /*parameters*/) {
    return unless(is_zero(sums.second), sums.first / sums.second);
  }
};

/// In these two a number is a byte, and each of its bits a feature.
struct BitMismatches : Mismatches {
  template <class V>
  GUNWALE_FORMULA static void add(Sums<V>& sums, V a, V b, V /*weight*/, const Parameters<V>&) {
    sums.first = sums.first + differing_bits(a, b);
  }
};

struct BitJaccard : Jaccard {
  template <class V>
  GUNWALE_FORMULA static void add(Sums<V>& sums, V a, V b, V /*weight*/, const Parameters<V>&) {
    const V in_one = differing_bits(a, b);
    const V twice_in_either = differing_bits(a, V(0)) + differing_bits(b, V(0)) + in_one;
    sums = {sums.first + in_one, mul_add(twice_in_either, V(0.5), sums.second)};
  }
};

struct Canberra : Summed {
  static constexpr Cost kCost = Cost::divides;
  static constexpr Rescue kRescue = Rescue::scale_both_rows;

  template <class V, class E>
  GUNWALE_FORMULA static void add(Sums<V>& sums, E a, E b, V weight, const Parameters<V>&) {
    const V size = magnitude(a) + magnitude(b);
    sums.first = mul_add(unless(is_zero(size), magnitude(a - b) / size), weight, sums.first);
  }
};

struct BrayCurtis : Summed {
  static constexpr int kSums = 2;
  static constexpr Rescue kRescue = Rescue::scale_both_rows;

  template <class V, class E>
  GUNWALE_FORMULA static void add(Sums<V>& sums, E a, E b, V weight, const Parameters<V>&) {
    sums = {mul_add(magnitude(a - b), weight, sums.first),
            mul_add(magnitude(a + b), weight, sums.second)};
  }
  template <class V>
  GUNWALE_FORMULA static V finish(Sums<V> sums, const Parameters<V>& /*parameters*/) {
    return sums.first / sums.second;
  }
};

/// A feature adds a log(a / m) + b log(b / m), with m their mean. The two cancel when a is near b,
/// so there it is m times the series of t^2n / (n (2n - 1)), with t = (a - b) / (a + b).
struct JensenShannon : Summed {
  static constexpr Cost kCost = Cost::heavy;
  static constexpr Rescue kRescue = Rescue::none;

  template <class V>
  GUNWALE_FORMULA static void add(Sums<V>& sums, V a, V b, V /*weight*/, const Parameters<V>&) {
    constexpr bool kSingle = sizeof(Scalar<V>) == 4;
    const V least(kSingle ? 0x1p-124 : 0x1p-1020);
    const V mean = larger((a + b) * V(0.5), least);
    const V inverse = V(1) / mean;
    const V t = (a - b) * inverse * V(0.5);
    const V near = mean * t * t * series < 1, kSingle ? 6 : 12 > (t * t);
    // Fusing one of the two products would tell a from b.
    const V far =
        a * logarithm(larger(a * inverse, least)) + b * logarithm(larger(b * inverse, least));
    sums.first = sums.first + choose(magnitude(t) < V(0.25), near, far);
  }
  template <class V>
  GUNWALE_FORMULA static V finish(Sums<V> sums, const Parameters<V>& /*parameters*/) {
    return square_root(larger(sums.first, V(0)) * V(0.5));
  }

 private:
  template <int kTerm, int kLast, class V>
  GUNWALE_FORMULA static V series(V square) {
    const V coefficient(static_cast<Scalar<V>>(1.0 / (kTerm * (2 * kTerm - 1))));
    if constexpr (kTerm == kLast) {
      return coefficient;
    } else {
      return mul_add(series<kTerm + 1, kLast>(square), square, coefficient);
    }
  }
};

/// The weights of the features that are set in both rows, in only one or the other, and in neither.
/// Without weights the last sum would count the padding, so it is found from the others.
struct Contingency : Summed {
  static constexpr int kSums = 4;
  static constexpr Cost kCost = Cost::heavy;
  static constexpr Rescue kRescue = Rescue::none;

  template <class V>
  GUNWALE_FORMULA static void add(FourSums<V>& sums, V a, V b, V weight, const Parameters<V>&) {
    const V in_a = unless(is_zero(a), weight);
    const V in_both = unless(is_zero(b), in_a);
    const V only_in_b = unless(is_zero(b), weight - in_a);
    sums = {sums.first + in_both, sums.second + (in_a - in_both), sums.third + only_in_b,
            sums.fourth + (weight - in_a - only_in_b)};
  }
  template <class V>
  GUNWALE_FORMULA static V finish(FourSums<V> sums, const Parameters<V>& parameters) {
    const V shared = sums.first;
    const V apart = sums.second + sums.third;
    const V neither =
        parameters.counts_features ? parameters.divisor - (shared + apart) : sums.fourth;
    const V twice = apart + apart;
    const V crossed = sums.second * sums.third;
    switch (parameters.coefficient) {
      case Coefficient::dice: return apart / (shared + shared + apart);
      case Coefficient::rogerstanimoto: return twice / (shared + neither + twice);
      case Coefficient::russellrao: return (apart + neither) / (apart + neither + shared);
      case Coefficient::sokalsneath: return twice / (shared + twice);
      case Coefficient::yule: break;
    }
    return unless(is_zero(crossed), (crossed + crossed) / (shared * neither + crossed));
  }
};

/// The angle between two unit rows. Its half has the tangent |a - b| / |a + b|, which loses no
/// digits at either end.
struct Arc : Summed {
  static constexpr int kSums = 2;
  static constexpr Cost kCost = Cost::heavy;
  static constexpr Rescue kRescue = Rescue::none;

  template <class V>
  GUNWALE_FORMULA static void add(Sums<V>& sums, V a, V b, V /*weight*/, const Parameters<V>&) {
    sums = {mul_add(a - b, a - b, sums.first), mul_add(a + b, a + b, sums.second)};
  }
  template <class V>
  GUNWALE_FORMULA static V finish(Sums<V> sums, const Parameters<V>& /*parameters*/) {
    return arctangent(square_root(sums.first / sums.second)) * V(2);
  }
};

/// The shorter way between two values within `half` a period of 0. The way around is a sum of two
/// distances to the box's faces, so nothing cancels.
template <class V>
GUNWALE_FORMULA V wrapped_gap(V a, V b, V half) {
  const V around = (half - magnitude(a)) + (half - magnitude(b));
  return choose(around < magnitude(a - b), around, magnitude(a - b));
}

template <class F>
struct Periodic : F {
  using Norm = F;
  static constexpr Cost kCost = Cost::heavy;

  template <class V>
  GUNWALE_FORMULA static void add(Sums<V>& sums, V a, V b, V half, const Parameters<V>& parameters) {
    F::add(sums, wrapped_gap(a, b, half), V(0), V(1), parameters);
  }
};

/// A formula over complex features.
template <class F>
struct OnPairs : F {
  static constexpr int kStep = 2;
  static constexpr Cost kCost = Cost::heavy;
};

/// Adds the feature whose F::kStep numbers start at `a` and `b`.
template <class F, class V>
GUNWALE_FORMULA void add_feature(SumsOf<F, V>& sums, const V* a, const V* b, V weight,
                                 const Parameters<V>& parameters) {
  if constexpr (F::kStep == 2) {
    const bool is_sum = parameters.split_integers;
    F::add(sums, Complex<V>{a[0], a[1], is_sum}, Complex<V>{b[0], b[1], is_sum}, weight, parameters);
  } else {
    F::add(sums, a[0], b[0], weight, parameters);
  }
}

template <class F, class V>
GUNWALE_FORMULA Sums<V> merge_sums(Sums<V> a, Sums<V> b) {
  return {F::merge(a.first, b.first), F::kSums == 2 ? a.second + b.second : V(0)};
}

template <class F, class V>
GUNWALE_FORMULA FourSums<V> merge_sums(FourSums<V> a, FourSums<V> b) {
  return {a.first + b.first, a.second + b.second, a.third + b.third, a.fourth + b.fourth};
}

/// False if overflow, underflow or a value that is not finite may have spoiled the sums. `floors`
/// is the sum of the two rows' floors (see row_summary.hpp).
template <class F, class V>
GUNWALE_FORMULA auto is_trusted(Sums<V> sums, V floors, const Parameters<V>& parameters) {
  const V size = magnitude(sums.first);
  const V reach = F::kSums == 2 ? size + sums.second : size;
  return both(floors + parameters.lowest <= size, reach <= parameters.highest);
}

/// Whether a product of two such sums cannot underflow.
template <class V>
GUNWALE_FORMULA auto is_safe_factor(V sum) {
  return unless(is_zero(sum), V(0x1p-50)) <= sum;
}

template <class F, class V>
GUNWALE_FORMULA auto is_trusted(FourSums<V> sums, V floors, const Parameters<V>& /*parameters*/) {
  return both(both(both(is_safe_factor(sums.first), is_safe_factor(sums.second)),
                   both(is_safe_factor(sums.third), is_safe_factor(sums.fourth))),
              floors < V(1));
}

/// Calls `visitor` with the struct of the recipe's formula. Those for rows that are always held as
/// doubles exist only where kWide is set.
template <bool kWide, class Visitor>
constexpr auto visit_formula(const MetricRecipe& recipe, Visitor&& visitor) {
  const auto real_or_pairs = [&](auto formula) {
    if constexpr (kWide) {
      if (recipe.complex) return visitor(OnPairs<decltype(formula)>{});
    }
    return visitor(formula);
  };
  // clang-format off
  switch (recipe.formula) {
    case Formula::weighted_squares: return visitor(WeightedSquares{});
    case Formula::products: return visitor(Products{});
    case Formula::absolute: return real_or_pairs(Absolute{});
    case Formula::largest: return real_or_pairs(Largest{});
    case Formula::powers: return real_or_pairs(Powers{});
    case Formula::mismatches: return real_or_pairs(Mismatches{});
    case Formula::jaccard: return real_or_pairs(Jaccard{});
    case Formula::canberra: return real_or_pairs(Canberra{});
    case Formula::braycurtis: return real_or_pairs(BrayCurtis{});
    case Formula::jensenshannon: return visitor(JensenShannon{});
    case Formula::bit_mismatches: return visitor(BitMismatches{});
    case Formula::bit_jaccard: return visitor(BitJaccard{});
    case Formula::contingency: return visitor(Contingency{});
    case Formula::arc:
      if constexpr (kWide) return visitor(Arc{});
      break;
    case Formula::periodic:
      if constexpr (kWide) {
        if (recipe.wrapped == Formula::absolute) return visitor(Periodic<Absolute>{});
        if (recipe.wrapped == Formula::largest) return visitor(Periodic<Largest>{});
        if (recipe.wrapped == Formula::powers) return visitor(Periodic<Powers>{});
        return visitor(Periodic<Squares>{});
      }
      break;
    case Formula::squares: break;
  }
  // clang-format on
  return visitor(Squares{});
}
