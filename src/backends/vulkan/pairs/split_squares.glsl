// Sums of squared differences in pieces of float32, which is several times faster than in Wide
// numbers and still at least as exact as float64.

/// The first 12 bits. A product of two such parts is exact.
vec4 leading_part(vec4 values) { return uintBitsToFloat(floatBitsToUint(values) & 0xfffff000u); }

/// Adds `terms` to `sums`, and gives what rounding took.
vec4 add_exactly(inout vec4 sums, vec4 terms) {
  precise vec4 next = sums + terms;
  precise vec4 taken = next - sums;
  precise vec4 lost = (sums - (next - taken)) + (terms - taken);
  sums = next;
  return lost;
}

/// Adds the squared distance of two aligned rows of `count` values, a multiple of 4. False, with
/// nothing done, unless all those are 0 or from 2^-30 to 2^30, where no product leaves the normal
/// numbers.
bool add_split_squares(inout Wide total, uint64_t a, uint64_t b, int count) {
  const int kBlock = 128;
  Wide sum = total;
  uvec4 least = uvec4(~0u);
  uvec4 most = uvec4(0);
  [[dont_unroll]] for (int first = 0; first < count; first += kBlock) {
    // Their terms are about 1, 2^-10, 2^-21 and 2^-33 of a square. Only the last are rounded.
    vec4 levels[4] = vec4[](vec4(0), vec4(0), vec4(0), vec4(0));
    [[dont_unroll]] for (int k = first; k < min(count, first + kBlock); k += 4) {
      vec4 gap = FourAt(a + 4 * k).value;
      const vec4 other = FourAt(b + 4 * k).value;
      const uvec4 sizes[2] = uvec4[](floatBitsToUint(gap) & 0x7fffffff, floatBitsToUint(other) & 0x7fffffff);
      least = min(least, min(sizes[0] - 1, sizes[1] - 1));
      most = max(most, max(sizes[0], sizes[1]));
      // The difference is high + middle + low.
      const vec4 low = add_exactly(gap, -other);
      const vec4 high = leading_part(gap);
      precise vec4 middle = gap - high;
      const vec4 twice = 2 * high;
      const vec4 of_low = leading_part(low);
      precise vec4 rest = twice * (low - of_low) + (2 * middle + low) * low;
      rest += add_exactly(levels[2], add_exactly(levels[0], high * high));
      rest += add_exactly(levels[1], twice * middle);
      rest += add_exactly(levels[2], middle * middle);
      rest += add_exactly(levels[2], twice * of_low);
      precise vec4 last = levels[3] + rest;
      levels[3] = last;
    }
    [[dont_unroll]] for (int lane = 0; lane < 4; ++lane) {
      [[unroll]] for (int level = 3; level >= 0; --level) {
        sum = add(sum, widened(levels[level].x));
        levels[level] = levels[level].yzwx;
      }
    }
  }
  if (any(lessThan(least, uvec4((127 - 30 << 23) - 1))) || any(greaterThan(most, uvec4(127 + 30 << 23)))) return false;
  total = sum;
  return true;
}
