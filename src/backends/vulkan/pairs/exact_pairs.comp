// Measures listed pairs in Wide arithmetic, which is right at any magnitude: one pair an
// invocation.
#version 460
#include "backends/vulkan/glsl/common.glsl"
#include "backends/vulkan/glsl/wide.glsl"
#include "backends/vulkan/pairs/pairs.glsl"

layout(local_size_x = kGroupSize) in;
layout(constant_id = 0) const int kFormula = 0;
layout(constant_id = 1) const int kPairs = 0;
POINTER(SumsAt, WideSums, 8);

/// Without kPairs, the imaginary part is not looked at.
struct Feature {
  Wide real;
  Wide imag;
};

Feature feature_at(RowsView rows, uint64_t address) {
  if (rows.unrounded != 0) {
    const uint64_t bits = BitsAt(rows.unrounded + 2 * (address - rows.working)).value;
    return Feature(from_double(bits), kWideZero);
  }
  const Wide real = from_single(WordAt(address).value);
  if (kPairs == 0) return Feature(real, kWideZero);
  return Feature(real, from_single(WordAt(address + 4).value));
}

Wide size_of(Wide real, Wide imag) {
  if (kPairs == 0) return magnitude(real);
  Wide size = square_root(add(multiply(real, real), multiply(imag, imag)));
  if (isinf(real.kind) || isinf(imag.kind)) size.kind = INFINITY;
  return size;
}

bool is_zero(Feature value) { return value.real.kind == 0 && value.imag.kind == 0; }

bool differ(Wide a, Wide b) {
  return a.kind != b.kind || a.digits != b.digits || a.exponent != b.exponent;
}

/// The first sum is that of weight * (gap / largest)^p, and the second is log2(largest), so that no
/// exponent is too large.
WideSums add_power(WideSums sums, Wide gap, Wide weight) {
  if (gap.kind == 0) return sums;
  if (!is_finite(gap.kind) || !is_finite(sums.first.kind)) {
    sums.first.kind += gap.kind * weight.kind;
    return sums;
  }
  if (weight.kind == 0) return sums;
  const Wide logarithm = log_2(gap);
  const Wide rise = subtract(logarithm, sums.second);
  const bool leads = rise.kind > 0 || sums.first.kind == 0;
  const Wide shrink = exp_2(negated(multiply(magnitude(rise), from_double(args.p))));
  return WideSums(
      add(multiply(choose(leads, sums.first, weight), shrink), choose(leads, weight, sums.first)),
      choose(leads, logarithm, sums.second));
}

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

WideSums add_feature(WideSums sums, Feature a, Feature b, Wide weight) {
  Wide term = size_of(subtract(a.real, b.real), subtract(a.imag, b.imag));
  if (kFormula == kPowers) return add_power(sums, term, weight);
  if (kFormula == kLargest) {
    return WideSums(choose(is_less(sums.first, term), term, sums.first), kWideZero);
  }
  if (kFormula == kProducts) term = multiply(a.real, b.real);
  if (kFormula == kJensenShannon) term = divergence(a.real, b.real);
  if (kFormula == kMismatches) {
    term = choose(differ(a.real, b.real) || differ(a.imag, b.imag), kWideOne, kWideZero);
  }
  if (kFormula == kJaccard) {
    term = choose(is_zero(a) != is_zero(b), kWideOne, kWideZero);
    sums.second = add(sums.second, choose(is_zero(a) && is_zero(b), kWideZero, weight));
  }
  if (kFormula == kCanberra) {
    const Wide size = add(size_of(a.real, a.imag), size_of(b.real, b.imag));
    term = choose(size.kind == 0, kWideZero, divide(term, size));
  }
  if (kFormula == kBrayCurtis) {
    const Wide size = size_of(add(a.real, b.real), add(a.imag, b.imag));
    sums.second = add(sums.second, multiply(size, weight));
  }
  if (kFormula != kSquares && kFormula != kProducts) term = multiply(term, weight);
  if (kFormula <= kWeightedSquares) term = multiply(term, term);
  return WideSums(add(sums.first, term), sums.second);
}

Wide finish(WideSums sums, float floors, bool improper) {
  if (isnan(floors)) return Wide(0ul, 0, NAN);
  if (kFormula == kJensenShannon) {
    if (improper) return Wide(kOne, 0, INFINITY);
    return square_root(
        choose(sums.first.kind < 0, kWideZero, doubled(multiply(sums.first, kLn2), -1)));
  }
  if (kFormula <= kWeightedSquares && args.root != 0) return square_root(sums.first);
  if (kFormula <= kWeightedSquares || kFormula == kMismatches) {
    return divide(sums.first, from_double(args.divisor));
  }
  if (kFormula == kPowers) {
    return exp_2(add(sums.second, divide(log_2(sums.first), from_double(args.p))));
  }
  if (kFormula == kJaccard && sums.second.kind == 0) return kWideZero;
  if (kFormula == kJaccard || kFormula == kBrayCurtis) return divide(sums.first, sums.second);
  return sums.first;
}

void main() {
  const uint item = uint(item_index());
  uint pair = 0;
  int64_t element = args.element;
  int64_t row = args.row + item;
  int64_t column = -1;
  if (args.task == kTargets) {
    if (item < args.rows) column = LongAt(args.targets + 8 * row).value - args.y.first;
  } else if (item < WordAt(args.list + 12).value) {
    pair = WordAt(args.list + 4 * (kListHeader + item)).value;
    element += pair / (args.rows * args.columns);
    row = args.row + pair / args.columns % args.rows;
    column = args.column + pair % args.columns;
  }
  if (column < 0 || column >= args.y.count) return;

  const uint64_t a = working_row(args.x, element, row);
  const uint64_t b = working_row(args.y, element, column);
  SumsAt carried = SumsAt(args.carried + 32 * item);
  WideSums sums = WideSums(kWideZero, kWideZero);
  if (args.feature > 0) sums = carried.value;
  [[dont_unroll]] for (int k = 0; k < args.features; k += 1 + kPairs) {
    Wide weight = kWideOne;
    if (args.weights != 0)
      weight = from_double(BitsAt(args.weights + 8 * (args.feature + k)).value);
    sums = add_feature(sums, feature_at(args.x, a + 4 * k), feature_at(args.y, b + 4 * k), weight);
  }
  if (!is_last_pass()) {
    carried.value = sums;
    return;
  }

  const RowMark of_a = mark_at(args.x, element, row).value;
  const RowMark of_b = mark_at(args.y, element, column).value;
  const Wide distance =
      finish(sums, of_a.floor + of_b.floor, isinf(of_a.squared_length + of_b.squared_length));
  if (args.task == kDistances) {
    const uint bits = distance.kind == 0 ? 0 : to_single(distance);
    store_single(result_at(element, row, column), args.values.element, bits);
    return;
  }
  const uint64_t key = to_double(choose(args.sign < 0, negated(distance), distance));
  if (args.task == kTargets) {
    query_at(row).value = Query(ordinal_of(key), 0l, from_float64(key), 0);
  } else {
    BitsAt(args.keys + 8 * pair).value = ordinal_of(key);
    const uint in_block = uint(column - args.column);
    atomic_or(measured_at(uint(row - args.row), in_block), 1u << in_block % 32);
  }
}
