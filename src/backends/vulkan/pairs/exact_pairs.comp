// Measures listed pairs in Wide arithmetic, which is right at any magnitude: one pair an
// invocation.
#version 460
#include "backends/vulkan/glsl/common.glsl"
#include "backends/vulkan/glsl/wide.glsl"
#include "backends/vulkan/pairs/pairs.glsl"

layout(local_size_x = kGroupSize) in;
layout(constant_id = 0) const int kFormula = 0;
layout(constant_id = 1) const int kPairs = 0;

#include "backends/vulkan/pairs/exact_numbers.glsl"
#include "backends/vulkan/pairs/formulas.glsl"
#include "backends/vulkan/pairs/split_squares.glsl"

POINTER(SumsAt, WideSums, 8);

Feature feature_at(RowsView rows, uint64_t address) {
  if (rows.unrounded != 0) {
    const uint64_t bits = BitsAt(rows.unrounded + 2 * (address - rows.working)).value;
    return Feature(from_double(bits), kWideZero);
  }
  const Wide real = from_single(WordAt(address).value);
  if (kPairs == 0) return Feature(real, kWideZero);
  return Feature(real, from_single(WordAt(address + 4).value));
}

void main() {
  const uint item = uint(item_index());
  uint pair = 0;
  int64_t element = args.element;
  int64_t row = args.row + item;
  int64_t column = -1;
  if (args.epilogue == kMeasure) {
    if (item < args.rows) column = LongAt(args.indices + 8 * row).value - args.y.first;
  } else if (item < WordAt(args.list + 12).value) {
    pair = WordAt(args.list + 4 * (kListHeader + item)).value;
    element += pair / (args.rows * args.columns);
    row = args.row + pair / args.columns % args.rows;
    column = args.slots != 0 ? slot_column_at(pair).value : args.column + pair % args.columns;
  }
  if (column < 0 || column >= args.y.count) return;
  if (args.slots != 0) {
    const int64_t query = args.x.first + row;
    const int64_t other = args.y.first + column;
    if (is_skipped(query, other) || (args.self_rule == SelfRule_skip_up_to_same && other <= query)) {
      BitsAt(args.keys + 8 * pair).value = kSkipped;
      return;
    }
  }

  const uint64_t a = working_row(args.x, element, row);
  const uint64_t b = working_row(args.y, element, column);
  const bool has_four = kFormula == Formula_contingency;
  SumsAt carried = SumsAt(args.carried + (has_four ? 64 : 32) * item);
  SumsAt carried_too = SumsAt(args.carried + 64 * item + 32);
  WideSums sums = WideSums(kWideZero, kWideZero);
  WideSums more = sums;
  if (args.feature > 0) sums = carried.value;
  if (args.feature > 0 && has_four) more = carried_too.value;
  const bool is_plain = kFormula == Formula_squares && kPairs == 0 && (args.x.unrounded | args.y.unrounded) == 0;
  const bool is_done = is_plain && args.features >= 32 && add_split_squares(sums.first, a, b, args.features);
  [[dont_unroll]] for (int k = 0; k < args.features && !is_done; k += 1 + kPairs) {
    Wide weight = kWideOne;
    if (args.weights != 0)
      weight = from_double(BitsAt(args.weights + 8 * (args.feature + k)).value);
    add_feature(sums.first, sums.second, more.first, more.second,
                feature_at(args.x, a + 4 * k), feature_at(args.y, b + 4 * k), weight);
  }
  if (!is_last_pass()) {
    carried.value = sums;
    if (has_four) carried_too.value = more;
    return;
  }

  const RowMark of_a = mark_at(args.x, element, row).value;
  const RowMark of_b = mark_at(args.y, element, column).value;
  Wide distance = distance_of(sums.first, sums.second, more.first, more.second);
  // A row that is no distribution has become infinite.
  if (args.change == RowChange_unit_sum && isinf(of_a.squared_length + of_b.squared_length)) {
    distance = Wide(kOne, 0, INFINITY);
  }
  if (isnan(of_a.floor + of_b.floor)) distance = Wide(0ul, 0, NAN);
  if (args.epilogue == kStore) {
    const uint bits = distance.kind == 0 ? 0 : to_single(distance);
    store_single(result_at(element, row, column), args.values.element, bits);
    return;
  }
  const uint64_t key = to_double(choose(args.sign < 0, negated(distance), distance));
  if (args.epilogue == kMeasure) {
    limit_at(row).value = Candidate(ordinal_of(key), name_of(column));
  } else if (args.epilogue == kVisit) {
    BitsAt(args.keys + 8 * item_index()).value = ordinal_of(key);
  } else {
    BitsAt(args.keys + 8 * pair).value = ordinal_of(key);
    if (args.slots != 0) return;
    const uint in_block = uint(column - args.column);
    atomic_or(measured_at(uint(row - args.row), in_block), 1u << in_block % 32);
  }
}
