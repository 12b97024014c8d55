// Takes a block's measured pairs into each query's result, by rising index: one query an
// invocation.
#version 460
#include "backends/vulkan/glsl/common.glsl"
#include "backends/vulkan/glsl/wide.glsl"
#include "backends/vulkan/pairs/pairs.glsl"

layout(local_size_x = kGroupSize) in;

int64_t row;
Query query;
Heap heap;

void write_neighbor(int64_t place, Candidate found) {
  const Wide key = from_double(key_of(found.key));
  const uint bits = key.kind == 0 ? 0 : to_single(choose(args.sign < 0, negated(key), key));
  LongAt(args.indices + 8 * place).value = found.index;
  store_single(args.values.address + place * args.values.element.bytes, args.values.element, bits);
}

/// Moves the farthest neighbours that are left from the heap to their places.
void sort_some() {
  for (int done = 0; done < args.columns && heap.size > 0; ++done) {
    const Candidate farthest = pop(heap);
    write_neighbor(row * args.k + heap.size, farthest);
  }
}

int64_t count = 0;
int64_t ties = 0;
Candidate limit;

void take(uint pair, int64_t column) {
  const Candidate found = Candidate(BitsAt(args.keys + 8 * pair).value, name_of(column));
  if (found.key == kSkipped) return;
  if (args.epilogue == kKeep) {
    offer(heap, args.k, found);
  } else if (args.epilogue == kList) {
    if (found.key > limit.key) return;
    // The bound holds even if the rows have changed since they were counted.
    if (count < args.capacity) write_neighbor(count, found);
    ++count;
  } else if (found.index != limit.index) {
    count += found.key < limit.key ? 1 : 0;
    ties += found.key == limit.key ? 1 : 0;
  }
}

void take_measured(uint row_in_block) {
  for (uint first = 0; first < args.columns; first += 32) {
    uint bits = measured_at(row_in_block, first).value;
    if (bits != 0) measured_at(row_in_block, first).value = 0;
    for (; bits != 0; bits &= bits - 1) {
      const uint column = first + findLSB(bits);
      take(row_in_block * args.columns + column, args.column + column);
    }
  }
}

/// Slots are in no order, so for a list each step looks for the next column.
void take_slots(uint row_in_block) {
  const uint first = row_in_block * args.slots;
  const uint end = first + WordAt(args.slot_counts + 4 * row_in_block).value;
  uint floor = 0;
  for (uint step = first; step < end; ++step) {
    uint slot = step;
    uint least = args.epilogue == kList ? ~0u : slot_column_at(slot).value;
    for (uint other = first; other < end && args.epilogue == kList; ++other) {
      const uint column = slot_column_at(other).value;
      if (column < floor || column >= least) continue;
      slot = other;
      least = column;
    }
    floor = least + 1;
    take(slot, least);
  }
}

void settle_block() {
  limit = Candidate(args.limit, -1l);
  if (args.epilogue != kKeep) count = LongAt(args.counts + 8 * row).value;
  if (args.epilogue == kCount) limit = limit_at(row).value;
  if (args.slots != 0) {
    take_slots(uint(row - args.row));
  } else {
    take_measured(uint(row - args.row));
  }
  if (args.epilogue == kCount) {
    count += query.closer;
    query.closer = 0;
    LongAt(args.ties + 8 * row).value += ties;
  }
  if (args.epilogue != kKeep) {
    LongAt(args.counts + 8 * row).value = count;
  } else if (heap.size > 0) {
    query.limit = from_float64(key_of(entry_at(heap, 0).value.key));
  }
}

void main() {
  if (item_index() >= args.rows) return;
  row = args.row + item_index();
  query = query_at(row).value;
  heap = Heap(args.heaps + 16 * row * args.k, query.size);
  if (args.epilogue == kSortKept) {
    sort_some();
  } else {
    settle_block();
  }
  query.size = heap.size;
  query_at(row).value = query;
}
