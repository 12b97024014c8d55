// Bounds one pair an invocation, by the formulas of shared/index/codes.hpp: from the high four bits
// of the row's code, and then from all eight.
#version 460
#include "backends/vulkan/glsl/common.glsl"

layout(local_size_x = kGroupSize) in;
ARGUMENTS(ScanArguments);

struct CodeMarks {
  float step;
  float term;
  float size;
  uint losses;
};

struct QueryMarks {
  float step;
  float base;
  float slope;
  float reach;
  float loss;
  float slack;
  int sum;
  int unused;
};

POINTER(CodeMarksAt, CodeMarks, 16);
POINTER(QueryMarksAt, QueryMarks, 16);
POINTER(SurvivorAt, Survivor, 16);

int plane_product(uint64_t plane, int row, int query) {
  const int half_depth = args.depth / 2;
  const uint64_t nibbles = plane + int64_t(row) * half_depth;
  const uint64_t bytes = args.query_bytes + query * args.depth;
  int sum = 0;
  [[dont_unroll]] for (int at = 0; at < half_depth; at += 4) {
    const uint pairs = WordAt(nibbles + at).value;
    const int first = int(WordAt(bytes + at).value);
    const int second = int(WordAt(bytes + half_depth + at).value);
    [[unroll]] for (int bit = 0; bit < 32; bit += 8) {
      sum += int(bitfieldExtract(pairs, bit, 4)) * bitfieldExtract(first, bit, 8) +
             int(bitfieldExtract(pairs, bit + 4, 4)) * bitfieldExtract(second, bit, 8);
    }
  }
  return sum;
}

float estimate(QueryMarks query, CodeMarks row, int product) {
  precise float key = query.base + query.slope * row.term - query.step * (row.step * float(product));
  return key;
}

void main() {
  if (item_index() >= args.rows * args.queries) return;
  const int row = args.first_row + int(item_index()) / args.queries;
  const int query = int(item_index()) % args.queries;
  if (args.allowed != 0 && (WordAt(args.allowed + row / 32 * 4).value >> row % 32 & 1) == 0) return;
  const CodeMarks marks = CodeMarksAt(args.marks + 16l * row).value;
  const QueryMarks own = QueryMarksAt(args.query_marks + 32 * query).value;
  const float limit = FloatAt(args.limits + 4 * query).value;

  const int high = 16 * plane_product(args.high, row, query);
  const float coarse = own.reach * uintBitsToFloat(marks.losses << 16) + own.loss * marks.size;
  if (!(estimate(own, marks, high - 120 * own.sum) - coarse <= limit)) return;

  const float key = estimate(own, marks, high + plane_product(args.low, row, query) - 128 * own.sum);
  const float loss = uintBitsToFloat(marks.losses & 0xffff0000u);
  const float fine = own.reach * loss + own.loss * marks.size;
  if (!(key - fine <= limit)) return;
  const float upper = key + fine + (own.slack + abs(own.slope * marks.term) / 262144);
  SurvivorAt(args.survivors + 16l * atomic_add(WordAt(args.count), 1)).value =
      Survivor(key - fine, loss > 1e38 ? INFINITY : upper, query, row);
}
