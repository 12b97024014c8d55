// Moves and compares the elements of a square matrix and its condensed form, as plain bits.
#version 460
#include "backends/vulkan/glsl/common.glsl"
#include "backends/vulkan/glsl/wide.glsl"

layout(local_size_x = kGroupSize) in;
ARGUMENTS(SquareformArguments);

/// By value, except that NaN equals NaN.
bool are_equal(uint64_t a, uint64_t b, Element element) {
  if (element.dtype <= Dtype_int64) return a == b;
  const uint64_t size = ~0ul >> (65 - 8 * element.bytes);
  const uint64_t infinity = size >> fraction_bits_of(element.dtype)
                                        << fraction_bits_of(element.dtype);
  return a == b || ((a | b) & size) == 0 || ((a & size) > infinity && (b & size) > infinity);
}

void main() {
  const int64_t groups_in_row = (args.n + kGroupSize - 1) / kGroupSize;
  const int64_t i = group_index() / groups_in_row;
  const int64_t j = item_index() - i * groups_in_row * kGroupSize;
  if (j >= args.n || (j < i && args.step != kExpand)) return;
  const int bytes = args.matrix.element.bytes;
  const uint64_t own = address_in(args.matrix, 0, i, j);
  const uint64_t pair = args.other + bytes * condensed_index(args.n, min(i, j), max(i, j));
  if (args.step == kCondense) {
    if (i != j) store_bits(pair, bytes, load_bits(own, bytes));
    return;
  }
  uint64_t expected = 0;
  if (i != j) {
    expected = load_bits(args.step == kExpand ? pair : address_in(args.matrix, 0, j, i), bytes);
  }
  if (args.step == kExpand) {
    store_bits(own, bytes, expected);
  } else if (!are_equal(load_bits(own, bytes), expected, args.matrix.element)) {
    if (args.step == kFindRow) {
      atomic_min(WordAt(args.other), uint(i));
    } else if (WordAt(args.other).value == uint(i)) {
      atomic_min(WordAt(args.other + 4), uint(j));
    }
  }
}
