// What the shaders that work on a block of pairs share. Rows and columns count from the tile's
// start.

#include "backends/vulkan/glsl/candidates.glsl"

ARGUMENTS(PairArguments);
POINTER(MarkAt, RowMark, 8);
POINTER(QueryAt, Query, 8);

QueryAt query_at(int64_t row) { return QueryAt(args.queries + 16 * row); }
CandidateAt limit_at(int64_t row) { return CandidateAt(args.limits + 16 * row); }

uint64_t working_row(RowsView rows, int64_t element, int64_t row) {
  return rows.working + 4 * ((element * rows.count + row) * args.pitch + args.feature);
}

MarkAt mark_at(RowsView rows, int64_t element, int64_t row) {
  return MarkAt(rows.marks + 8 * (element * rows.count + row));
}

int64_t name_of(int64_t column) {
  return args.y.ids != 0 ? LongAt(args.y.ids + 8 * column).value : args.y.first + column;
}

bool is_last_pass() { return args.feature + args.features == args.pitch; }

uint64_t result_at(int64_t element, int64_t row, int64_t column) {
  if (args.condensed_rows == 0) return address_in(args.values, element, row, column);
  return address_in(
      args.values, 0, 0,
      condensed_index(args.condensed_rows, args.x.first + row, args.y.first + column));
}

/// The word with the bit of a pair of the block.
WordAt measured_at(uint row, uint column) {
  return WordAt(args.measured + 4 * (row * ((args.columns + 31) / 32) + column / 32));
}

const uint64_t kSignBit = 1ul << 63;

/// A float64 key as an integer in the same order, with the two zeros equal and NaN last.
uint64_t ordinal_of(uint64_t bits) {
  if ((bits & ~kSignBit) > 0x7ff0000000000000ul) return ~1ul;
  return bits > kSignBit ? ~bits : bits | kSignBit;
}

uint64_t key_of(uint64_t ordinal) { return ordinal >= kSignBit ? ordinal ^ kSignBit : ~ordinal; }

bool is_skipped(int64_t query, int64_t row) {
  if (args.self_rule != SelfRule_none && row == query) return true;
  if (args.skip_offsets == 0) return false;
  int64_t low = LongAt(args.skip_offsets + 8 * query).value;
  int64_t high = LongAt(args.skip_offsets + 8 * query + 8).value;
  bool found = false;
  while (low < high) {
    const int64_t middle = low + high >> 1;
    const int64_t skipped = LongAt(args.skip_indices + 8 * middle).value;
    found = found || skipped == row;
    if (skipped < row) {
      low = middle + 1;
    } else {
      high = middle;
    }
  }
  return found;
}

/// The key of a slot whose pair a search leaves out.
const uint64_t kSkipped = ~0ul;

WordAt slot_column_at(uint slot) { return WordAt(args.slot_columns + 4 * slot); }
