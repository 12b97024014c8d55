// The formulas of pairs/metric/formulas.inc, written once for both pair shaders. Each first includes
// its arithmetic, fast_numbers.glsl or exact_numbers.glsl, which says what a Feature of a row, a
// Term made from two of them, and a Sum of terms are.

void add_feature(inout Sum first, inout Sum second, inout Sum third, inout Sum fourth, Feature a, Feature b, Term weight) {
  const Term gap = size_of(minus(a, b));
  switch (kFormula) {
    CASE(Formula, squares) add_square(first, second, gap); break;
    CASE(Formula, weighted_squares) add_square(first, second, multiply(gap, weight)); break;
    CASE(Formula, products) add_product(first, real_of(a), real_of(b)); break;
    CASE(Formula, absolute) add_product(first, gap, weight); break;
    CASE(Formula, largest) first = larger(first, gap); break;
    CASE(Formula, powers) add_power(first, second, gap, weight); break;
    CASE(Formula, mismatches) add_product(first, differ(a, b), weight); break;
    CASE(Formula, jaccard)
      add_product(first, magnitude(subtract(is_set(a), is_set(b))), weight);
      add_product(second, larger(is_set(a), is_set(b)), weight);
      break;
    CASE(Formula, canberra)
      const Term size = add(size_of(a), size_of(b));
      add_product(first, unless_zero(size, divide(gap, size)), weight);
      break;
    CASE(Formula, braycurtis)
      add_product(first, gap, weight);
      add_product(second, size_of(plus(a, b)), weight);
      break;
    CASE(Formula, jensenshannon) add_product(first, divergence(real_of(a), real_of(b)), weight); break;
    CASE(Formula, bit_mismatches) add_product(first, count_bits(byte_of(a) ^ byte_of(b)), weight); break;
    CASE(Formula, bit_jaccard)
      add_product(first, count_bits(byte_of(a) ^ byte_of(b)), weight);
      add_product(second, count_bits(byte_of(a) | byte_of(b)), weight);
      break;
    CASE(Formula, contingency)
      const Term in_both = multiply(is_set(a), is_set(b));
      add_product(first, in_both, weight);
      add_product(second, subtract(is_set(a), in_both), weight);
      add_product(third, subtract(is_set(b), in_both), weight);
      add_product(fourth, subtract(kOneTerm, larger(is_set(a), is_set(b))), weight);
      break;
    COVERS(GUNWALE_VULKAN_FORMULAS)
  }
}

Sum coefficient_of(Sum in_both, Sum second, Sum third, Sum fourth) {
  const Sum apart = add(second, third);
  const Sum twice = add(apart, apart);
  Sum neither = fourth;
  if (args.weights == 0) neither = subtract(given(args.divisor), add(in_both, apart));
  Sum above = twice;
  Sum rest = args.coefficient == Coefficient_rogerstanimoto ? add(in_both, neither) : in_both;
  if (args.coefficient == Coefficient_dice) {
    above = apart;
    rest = add(in_both, in_both);
  }
  if (args.coefficient == Coefficient_russellrao) above = add(apart, neither);
  if (args.coefficient != Coefficient_yule) return ratio(above, add(above, rest));
  const Sum crossed = multiply(second, third);
  return unless_zero(crossed, ratio(add(crossed, crossed), add(multiply(in_both, neither), crossed)));
}

Sum distance_of(Sum first, Sum second, Sum third, Sum fourth) {
  switch (kFormula) {
    CASE(Formula, squares) CASE(Formula, weighted_squares) CASE(Formula, mismatches) CASE(Formula, bit_mismatches)
      return args.root != 0 ? square_root(first) : ratio(first, given(args.divisor));
    CASE(Formula, products) CASE(Formula, absolute) CASE(Formula, largest) CASE(Formula, canberra) break;
    CASE(Formula, powers) return root_of_powers(first, second);
    CASE(Formula, jaccard) CASE(Formula, bit_jaccard) return unless_zero(second, ratio(first, second));
    CASE(Formula, contingency) return coefficient_of(first, second, third, fourth);
    CASE(Formula, braycurtis) return ratio(first, second);
    CASE(Formula, jensenshannon) return square_root(half_in_nats(larger(first, given(0ul))));
    COVERS(GUNWALE_VULKAN_FORMULAS)
  }
  return first;
}
