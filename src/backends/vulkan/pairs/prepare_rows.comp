// What a metric does to each row on its own, as in row_change.hpp, and the row's mark. An
// invocation takes one pass of one row.
#version 460
#include "backends/vulkan/glsl/common.glsl"
#include "backends/vulkan/glsl/wide.glsl"

layout(local_size_x = kGroupSize) in;
layout(constant_id = 0) const int kStep = 0;
ARGUMENTS(RowArguments);
POINTER(SumsAt, RowSums, 8);
POINTER(MarkAt, RowMark, 8);

uint64_t row;
int count;

uint64_t feature_at(int k) { return row + 4 * (args.first + k); }
bool is_last_pass() { return args.first + kPassFeatures >= args.pitch; }

Wide factor(int k) {
  if (args.factors == 0) return kWideOne;
  return from_double(BitsAt(args.factors + 8 * (args.first + k)).value);
}

/// Differences from the first feature are exactly 0 in a constant row, and lose nothing to an
/// offset.
Wide from_origin(RowSums sums, int k) {
  const uint origin = (k & (args.parts - 1)) == 0 ? sums.origin[0] : sums.origin[1];
  return subtract(from_single(WordAt(feature_at(k)).value), from_single(origin));
}

/// The centred and weighted feature, times the sum of the weights, which is normalised away.
Wide changed(RowSums sums, int k) {
  const Wide centre = choose((k & (args.parts - 1)) == 0, sums.weighted[0], sums.weighted[1]);
  return multiply(subtract(multiply(from_origin(sums, k), sums.weight), centre), factor(k));
}

RowSums plain_sums() {
  return RowSums(Wide[](kWideZero, kWideZero), kWideOne, kWideZero, uint[](0, 0));
}

RowSums find_means(RowSums sums) {
  if (args.first == 0) {
    sums.weight = kWideZero;
    sums.origin = uint[](WordAt(row).value, WordAt(row + 4).value);
  }
  [[dont_unroll]] for (int k = 0; k < count; ++k) {
    const bool real = (k & (args.parts - 1)) == 0;
    const Wide root = factor(k);
    const Wide weight = multiply(root, root);
    const Wide sum = add(choose(real, sums.weighted[0], sums.weighted[1]),
                         multiply(from_origin(sums, k), weight));
    sums.weighted =
        Wide[](choose(real, sum, sums.weighted[0]), choose(real, sums.weighted[1], sum));
    if (real) sums.weight = add(sums.weight, weight);
  }
  return sums;
}

/// A row that cannot be given unit length gets a size of NaN, and one that is no distribution
/// minus infinity.
RowSums find_size(RowSums sums) {
  const bool squares = args.change != RowChange_unit_sum;
  [[dont_unroll]] for (int k = 0; k < count; ++k) {
    const Wide value = changed(sums, k);
    Wide term = multiply(value, choose(squares, value, kWideOne));
    if (term.kind < 0) term.kind = -INFINITY;
    const bool stays_improper = sums.size.kind < 0 && !isnan(term.kind);
    if (!stays_improper) sums.size = add(sums.size, term);
  }
  if (!is_last_pass()) return sums;
  const float kind = sums.size.kind;
  sums.size = divide(kWideOne, choose(squares, square_root(sums.size), sums.size));
  if (kind != 1) sums.size.kind = squares || !(kind <= 0) ? NAN : -INFINITY;
  return sums;
}

uint64_t unrounded_at(uint64_t feature) { return args.unrounded + 2 * (feature - args.rows); }

void change_row(RowSums sums) {
  [[dont_unroll]] for (int k = 0; k < count; ++k) {
    Wide value = multiply(changed(sums, k), sums.size);
    if (sums.size.kind < 0) value = Wide(kOne, 0, INFINITY);
    // Outside a normalisation, factors mask: an infinity of weight 0 counts as 0.
    if (args.change == RowChange_none && isinf(FloatAt(feature_at(k)).value) && factor(k).kind == 0) {
      value = kWideZero;
    }
    WordAt(feature_at(k)).value = to_single(value);
    if (args.unrounded != 0) BitsAt(unrounded_at(feature_at(k))).value = to_double(value);
  }
}

/// Adds one pass of the features from its own on to a whitened one. The row keeps its given values
/// until all are done.
void whiten(int64_t feature) {
  BitsAt at = BitsAt(unrounded_at(row + 4 * feature));
  Wide sum = kWideZero;
  if (args.first > 0) sum = from_double(at.value);
  [[dont_unroll]] for (int k = int(clamp(feature - args.first, 0l, int64_t(count))); k < count; ++k) {
    const Wide origin = from_double(BitsAt(args.origin + 8 * (args.first + k)).value);
    const Wide factor = from_double(BitsAt(args.whitening + 8 * (feature * args.width + args.first + k)).value);
    sum = add(sum, multiply(factor, subtract(from_single(WordAt(feature_at(k)).value), origin)));
  }
  at.value = to_double(sum);
}

void round_row() {
  [[dont_unroll]] for (int k = 0; k < count; ++k) {
    const Wide value = from_double(BitsAt(unrounded_at(feature_at(k))).value);
    const uint single = to_single(value);
    // A value that underflows must still be seen to have done so.
    WordAt(feature_at(k)).value = (single & 0x7fffffff) == 0 && value.kind != 0 ? single | 1 : single;
  }
}

/// The floor is 0 if no difference or product with this row underflows, 2^-70 if one may, infinity
/// if one may be flushed or overflow unseen, and NaN if the row has a NaN.
RowMark mark_row(RowMark mark) {
  // Magnitudes order like their bits, with NaN on top. Taking 1 away sends zero to the top too.
  uint top = 0;
  uint bottom = ~0u;
  [[dont_unroll]] for (int k = 0; k < count; ++k) {
    const uint size = WordAt(feature_at(k)).value & 0x7fffffff;
    top = max(top, size);
    bottom = min(bottom, size - 1);
    mark.squared_length += uintBitsToFloat(size) * uintBitsToFloat(size);
  }
  if (is_last_pass()) {
    [[dont_unroll]] for (int64_t k = args.width; k < args.pitch; ++k) {
      WordAt(row + 4 * k).value = 0;
      if (args.unrounded != 0) BitsAt(unrounded_at(row + 4 * k)).value = 0;
    }
  }
  const bool fine = bottom < (127 - 26) << 23;
  const bool unsafe =
      top > (127 + 60) << 23 || bottom < (127 - 100) << 23 || (fine && args.takes_pairs != 0);
  const bool has_no_angle = args.width == 0 && (args.change == RowChange_unit_length || args.change == RowChange_centred_unit_length);
  uint floor = unsafe ? floatBitsToUint(INFINITY) : fine ? (127 - 70) << 23 : 0;
  if (top > floatBitsToUint(INFINITY) || has_no_angle) floor = floatBitsToUint(NAN);
  mark.floor = uintBitsToFloat(max(floor, floatBitsToUint(mark.floor)));
  // Rounding two whitened rows moves a distance above this floor by less than 1e-6 of itself.
  if (args.change == RowChange_whiten && is_last_pass()) mark.floor += 0.0072 * mark.squared_length;
  return mark;
}

void main() {
  const int64_t index = kStep == kWhiten ? item_index() / args.width : item_index();
  if (index >= args.count) return;
  row = args.rows + 4 * index * args.pitch;
  count = int(clamp(args.width - args.first, 0l, int64_t(kPassFeatures)));
  if (kStep == kMarkRows) {
    MarkAt at = MarkAt(args.marks + 8 * index);
    RowMark mark = RowMark(0.0, 0.0);
    if (args.first > 0) mark = at.value;
    at.value = mark_row(mark);
    return;
  }
  if (args.change == RowChange_whiten) {
    if (kStep == kWhiten) whiten(item_index() - index * args.width);
    if (kStep == kChangeRows) round_row();
    return;
  }
  SumsAt at = SumsAt(args.sums + 72 * index);
  RowSums sums = plain_sums();
  const int first_step = args.change == RowChange_centred_unit_length ? kFindMeans : kFindSize;
  if (args.change == RowChange_none) {
    sums.size = kWideOne;
  } else if (kStep != first_step || args.first > 0) {
    sums = at.value;
  }
  if (kStep == kFindMeans) at.value = find_means(sums);
  if (kStep == kFindSize) at.value = find_size(sums);
  if (kStep == kChangeRows) change_row(sums);
}
