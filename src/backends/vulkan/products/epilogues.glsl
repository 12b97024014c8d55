// What both tiers of the product share: their place in the grid, and what they do with a sum.

layout(constant_id = 0) const int kEpilogue = 0;
layout(constant_id = 1) const int kLeftLayout = 0;
layout(constant_id = 2) const int kRightLayout = 0;
/// Whether the result's rows are aligned fours of float32 values.
layout(constant_id = 3) const int kWritesFours = 0;
ARGUMENTS(ProductArguments);

struct Corner {
  int64_t element;
  int64_t row;
  int64_t column;
};

/// Groups go down a band of tiles before they go across, so the band's rows stay in the cache.
Corner own_corner(int rows, int columns) {
  const uint kBand = 16;
  const uint across = uint((args.n + columns - 1) / columns);
  const uint down = uint(uint64_t(args.m + rows - 1) / rows);
  const int64_t element = group_index() / (int64_t(across) * down);
  const int64_t tile = group_index() - element * across * down;
  const uint top = uint(tile / (int64_t(across) * kBand)) * kBand;
  const uint inside = uint(tile - int64_t(top) * across);
  const uint tall = min(kBand, down - top);
  return Corner(element, int64_t(top + inside % tall) * rows, int64_t(inside / tall) * columns);
}

/// Outside the product, a term keeps a filter from passing the pair.
float row_term(int64_t row) { return row < args.m ? FloatAt(args.row_terms + 4 * row).value : 1e36; }

/// Of four columns from this one on.
vec4 column_terms(int64_t column) {
  vec4 terms = vec4(0);
  [[unroll]] for (int i = 0; i < (kEpilogue != kScaled ? 4 : 0); ++i) {
    terms[i] = column + i < args.n ? FloatAt(args.column_terms + 4 * (column + i)).value : -1e36;
  }
  return terms;
}

/// A bit for each of four pairs that passes a filter.
uint passing(vec4 sums, float of_row, vec4 of_columns) {
  const uvec4 bits = mix(uvec4(0), uvec4(1, 2, 4, 8), greaterThanEqual(sums + of_columns, vec4(of_row)));
  return bits.x | bits.y | bits.z | bits.w;
}

/// Clears the first bit that is set, and gives its place.
int take_bit(inout uvec4 bits) {
  const int word = bits.x != 0 ? 0 : bits.y != 0 ? 1 : bits.z != 0 ? 2 : 3;
  const uvec4 chosen = mix(uvec4(0), bits, equal(ivec4(0, 1, 2, 3), ivec4(word)));
  bits ^= chosen & -chosen;
  return 32 * word + findLSB(chosen.x | chosen.y | chosen.z | chosen.w);
}

void take_slot(int64_t row, int64_t column) {
  const uint slot = atomic_add(WordAt(args.slot_counts + 4 * row), 1);
  if (slot < args.slots) WordAt(args.slot_columns + 4 * (row * args.slots + slot)).value = uint(column);
}

/// What a sum is multiplied by, or for distances what their rows were divided by.
float own_factor() {
  if (kEpilogue == kFilter) return 1;
  if (kEpilogue == kDistances) return uintBitsToFloat((254 << 23) - WordAt(args.scale).value);
  // Mesa 26's lavapipe reads a uniform address even in a branch that is not taken.
  const float late = FloatAt(args.late_factor != 0 ? args.late_factor : args.left.address & ~3ul).value;
  return args.late_factor != 0 ? late : args.factor;
}

/// NaN where a distance might miss its bound. `lengths` has the sum of each pair's two terms.
vec4 distances_of(vec4 sums, vec4 lengths, float factor) {
  const vec4 squares = lengths - 2 * sums;
  precise vec4 values = (args.root != 0 ? sqrt(squares) : squares * factor) * factor;
  const vec4 least = args.least_share * lengths + args.least_square;
  [[unroll]] for (int i = 0; i < 4; ++i) {
    if (!(squares[i] >= least[i] && values[i] > 1e-36 && values[i] < 1e36)) values[i] = NAN;
  }
  return values;
}

void leave_unsettled(int64_t row) { WordAt(args.unsettled + 4 * (uint(row) / args.band_rows)).value = 1; }

/// The results of a row from `column` on, as far as the product has them.
void write_four(int64_t element, int64_t row, int64_t column, vec4 sums, vec4 lengths, float factor) {
  if (column >= args.n) return;
  precise vec4 values = kEpilogue == kScaled ? factor * sums : distances_of(sums, lengths, factor);
  const bool accumulates = kEpilogue == kScaled && args.accumulate != 0;
  const uint64_t start = address_in(args.result, element, row, 0);
  bool is_settled = true;
  if (kWritesFours != 0) {
    FourAt place = FourAt(start + 4 * column);
    if (accumulates) values += place.value;
    place.value = values;
    is_settled = !any(isnan(values));
  } else {
    [[dont_unroll]] for (int64_t next = column; next < min(column + 4, args.n); ++next, values = values.yzwx) {
      const uint64_t address = start + next * args.result.strides[2];
      if (accumulates) values.x += FloatAt(address).value;
      if (kEpilogue == kScaled) FloatAt(address).value = values.x;
      if (kEpilogue != kScaled) store_float(address, args.result.element, values.x);
      is_settled = is_settled && !isnan(values.x);
    }
  }
  if (kEpilogue == kDistances && !is_settled) leave_unsettled(row);
}
