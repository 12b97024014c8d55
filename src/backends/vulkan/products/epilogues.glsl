// What both tiers of the product share: their place in the grid, and what they do with a sum.

layout(constant_id = 0) const int kEpilogue = 0;
layout(constant_id = 1) const int kLeftLayout = 0;
layout(constant_id = 2) const int kRightLayout = 0;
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
  const uint down = uint((args.m + rows - 1) / rows);
  const int64_t element = group_index() / (int64_t(across) * down);
  const int64_t tile = group_index() - element * across * down;
  const uint top = uint(tile / (int64_t(across) * kBand)) * kBand;
  const uint inside = uint(tile - int64_t(top) * across);
  const uint tall = min(kBand, down - top);
  return Corner(element, int64_t(top + inside % tall) * rows, int64_t(inside / tall) * columns);
}

/// Outside the product, a term keeps a filter from passing the pair.
float row_term(int64_t row) { return row < args.m ? FloatAt(args.row_terms + 4 * row).value : 1e36; }
float column_term(int64_t column) {
  return column < args.n ? FloatAt(args.column_terms + 4 * column).value : -1e36;
}

void take_slot(int64_t row, int64_t column) {
  const uint slot = atomic_add(WordAt(args.slot_counts + 4 * row), 1);
  if (slot < args.slots) WordAt(args.slot_columns + 4 * (row * args.slots + slot)).value = uint(column);
}

/// What a sum is multiplied by, or for distances what their rows were divided by.
float own_factor() {
  if (kEpilogue == kDistances) return uintBitsToFloat((254 << 23) - WordAt(args.scale).value);
  // Mesa 26's lavapipe reads a uniform address even in a branch that is not taken.
  const float late = FloatAt(args.late_factor != 0 ? args.late_factor : args.left.address & ~3ul).value;
  return args.late_factor != 0 ? late : args.factor;
}

/// `lengths` is the sum of the pair's two terms. False if the pair is not settled.
bool write_sum(uint64_t address, float sum, float lengths, float factor) {
  if (kEpilogue == kScaled) {
    precise float value = factor * sum;
    if (args.accumulate != 0) value += FloatAt(address).value;
    FloatAt(address).value = value;
    return true;
  }
  const float square = lengths - 2 * sum;
  precise float value = (args.root != 0 ? sqrt(square) : square * factor) * factor;
  const bool is_trusted = square >= args.least_share * lengths + args.least_square && value > 1e-36 && value < 1e36;
  if (args.result.element.bytes == 4) {
    FloatAt(address).value = is_trusted ? value : NAN;
  } else {
    store_float(address, args.result.element, is_trusted ? value : NAN);
  }
  return is_trusted;
}

void leave_unsettled(int64_t row) { WordAt(args.unsettled + 4 * (uint(row) / args.band_rows)).value = 1; }
