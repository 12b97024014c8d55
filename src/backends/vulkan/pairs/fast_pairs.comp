// Sums a tile of pairs in float32, through shared memory and a register tile. A pair that it cannot
// vouch for, or that a search must look at closely, joins the list for exact_pairs.comp.
#version 460
#include "backends/vulkan/glsl/common.glsl"
#include "backends/vulkan/glsl/float_math.glsl"

layout(local_size_x = 256) in;
layout(constant_id = 0) const int kFormula = 0;
layout(constant_id = 1) const int kPairs = 0;
layout(constant_id = 2) const int kUnitRows = 0;
/// An invocation holds kHeld x kHeld pairs, 16 rows and 16 columns apart, with kSums sums each.
layout(constant_id = 3) const int kHeld = 4;
layout(constant_id = 4) const int kSums = 1;

#include "backends/vulkan/pairs/pairs.glsl"
#include "backends/vulkan/pairs/fast_numbers.glsl"
#include "backends/vulkan/pairs/formulas.glsl"

const int kSide = 16 * kHeld;
/// Shared memory holds 4 groups of 4 features, and 4 such chunks are summed before they join the
/// total.
const int kChunk = 16;

/// The spare places spread a row's groups over the banks.
shared vec4 x_chunk[4][66];
shared vec4 y_chunk[4][66];
shared float weight_chunk[kChunk];
shared bool has_repairs;

/// Weights beyond 2^±24 become NaN, which sends every pair to the exact shader.
float fast_weight(int k) {
  const float share = kPairs != 0 ? 0.5 : 1.0;
  if (args.weights == 0 || k >= args.features) return share;
  const uint64_t bits = BitsAt(args.weights + 8 * (args.feature + k)).value;
  const float weight = from_float64(bits);
  return bits == 0 || (weight > 6e-8 && weight < 1.6e7) ? weight * share : NAN;
}

vec4 merge(vec4 a, vec4 b) {
  if (kFormula == Formula_largest) return vec4(max(a.x, b.x), 0, 0, 0);
  if (kUnitRows != 0) return vec4(two_sum(a.x, b.x) + vec2(0, a.y + b.y), 0, 0);
  precise vec4 sums = a + b;
  return vec4(sums.x, kSums > 1 ? sums.y : 0, kSums > 2 ? sums.zw : vec2(0));
}

/// The distance, or NaN if overflow, underflow or a value that is not finite may have spoiled it.
float finish(vec4 sums, float floors) {
  if (!(floors + args.lowest <= abs(sums.x) && abs(sums.x) + abs(sums.y) < 1e36)) return NAN;
  const float value = distance_of(kUnitRows != 0 ? sums.x + sums.y : sums.x, sums.y, sums.z, sums.w);
  return abs(value) < 1e36 && (abs(value) > 1e-36 || sums.x == 0) ? value : NAN;
}

void list_pair(uint pair) {
  const uint slot = atomic_add(WordAt(args.list + 12), 1);
  WordAt(args.list + 4 * (kListHeader + slot)).value = pair;
  if (slot % kGroupSize == 0) atomic_add(WordAt(args.list), 1);
}

bool needs_repair(int64_t row, int64_t column) {
  return isnan(load_float(result_at(0, args.row + row, args.column + column), args.values.element));
}

void conclude(vec4 sums, int element_in_block, int row_in_block, int column_in_block) {
  const int64_t element = args.element + element_in_block;
  const int64_t row = args.row + row_in_block;
  const int64_t column = args.column + column_in_block;
  if (args.self_rule == SelfRule_skip_up_to_same && args.y.first + column <= args.x.first + row) return;
  if (args.repairs != 0 && !needs_repair(row_in_block, column_in_block)) return;
  const uint pair = (element_in_block * args.rows + row_in_block) * args.columns + column_in_block;
  FourAt carried = FourAt(args.carried + 16 * pair);
  if (args.feature > 0) sums = merge(carried.value, sums);
  if (!is_last_pass()) {
    carried.value = sums;
    return;
  }
  const RowMark a = mark_at(args.x, element, row).value;
  const RowMark b = mark_at(args.y, element, column).value;
  const float value = finish(sums, a.floor + b.floor);
  bool open = isnan(value);
  if (args.epilogue == kStore) {
    open = open && !isnan(a.floor + b.floor);
    if (!open) store_float(result_at(element, row, column), args.values.element, value);
  } else {
    QueryAt query = query_at(row);
    float limit = args.epilogue == kList ? args.rounded_limit : query.value.limit;
    if (args.epilogue == kKeep && query.value.size < args.k) limit = NAN;
    if (args.epilogue == kCount || args.epilogue == kVisit) {
      limit = from_float64(key_of(limit_at(row).value.key));
    }
    // The constants cover squares that were flushed, and the exact shader's own cancellation.
    // Normalised rows have also been rounded: see rounded_rows_margin in formula_constants.hpp.
    const float scale = kFormula == Formula_products
                            ? (sqrt(a.squared_length) + 1e-15) * (sqrt(b.squared_length) + 1e-15)
                            : value;
    float rounding = args.change == RowChange_unit_sum ? 1.5e-7 : 1e-36;
    if (kUnitRows != 0) rounding = 1.8e-7 * sqrt(value) + 2e-14;
    const float slack = args.margin * scale + rounding;
    const float key = args.sign * value;
    if (key - slack > limit || is_skipped(args.x.first + row, args.y.first + column)) return;
    open = !(args.epilogue == kCount && key + slack < limit);
    if (!open) atomicAdd(query.value.closer, 1);
  }
  if (open) list_pair(pair);
}

void main() {
  const int across = (args.columns + kSide - 1) / kSide;
  const int down = (args.rows + kSide - 1) / kSide;
  const int group = int(group_index());
  const int element = group / (across * down);
  const int first_row = group / across % down * kSide;
  const int first_column = group % across * kSide;
  const int lane = int(gl_LocalInvocationIndex);
  const bool unwanted =
      args.self_rule == SelfRule_skip_up_to_same &&
      args.y.first + args.column + first_column + kSide <= args.x.first + args.row + first_row;
  const int features = unwanted ? 0 : args.features;
  if (args.repairs != 0) {
    if (lane == 0) has_repairs = false;
    barrier();
    [[dont_unroll]] for (int at = lane; at < kSide * kSide; at += 256) {
      if (needs_repair(min(first_row + at / kSide, args.rows - 1), min(first_column + at % kSide, args.columns - 1))) has_repairs = true;
    }
    barrier();
    if (!has_repairs) return;
  }

  // Each invocation brings four features of one row of each side.
  const int line = lane / 4;
  const int quad = lane % 4;
  const bool has_row = line < kSide && first_row + line < args.rows;
  const bool has_column = line < kSide && first_column + line < args.columns;
  const uint64_t x_line = working_row(args.x, args.element + element, args.row + first_row + line);
  const uint64_t y_line =
      working_row(args.y, args.element + element, args.column + first_column + line);

  vec4 totals[16];
  vec4 sums[16];
  [[unroll]] for (int i = 0; i < 16; ++i) totals[i] = sums[i] = vec4(0);
  [[dont_unroll]] for (int first = 0; first < features; first += kChunk) {
    const int k = first + 4 * quad;
    vec4 x_four = vec4(0);
    vec4 y_four = vec4(0);
    if (has_row && k < features) x_four = FourAt(x_line + 4 * k).value;
    if (has_column && k < features) y_four = FourAt(y_line + 4 * k).value;
    barrier();
    x_chunk[quad][line] = x_four;
    y_chunk[quad][line] = y_four;
    if (lane < kChunk) weight_chunk[lane] = fast_weight(first + lane);
    barrier();

    const int quads = first_row + lane / 16 < args.rows ? min(4, (features - first) / 4) : 0;
    [[dont_unroll]] for (int q = 0; q < quads; ++q) {
      const vec4 weights = vec4(weight_chunk[4 * q], weight_chunk[4 * q + 1],
                                weight_chunk[4 * q + 2], weight_chunk[4 * q + 3]);
      vec4 b[4];
      [[unroll]] for (int j = 0; j < kHeld; ++j) b[j] = y_chunk[q][lane % 16 + 16 * j];
      [[unroll]] for (int i = 0; i < kHeld; ++i) {
        const vec4 a = x_chunk[q][lane / 16 + 16 * i];
        [[unroll]] for (int j = 0; j < kHeld; ++j) {
          const int at = 4 * i + j;
          add_feature(sums[at].x, sums[at].y, sums[at].z, sums[at].w, a, b[j], weights);
        }
      }
    }
    if (first % 64 == 64 - kChunk || first + kChunk >= features) {
      [[unroll]] for (int i = 0; i < 16; ++i) {
        totals[i] = merge(totals[i], sums[i]);
        sums[i] = vec4(0);
      }
    }
  }

  // Most tiles of a float32 result are whole, and need none of conclude's questions.
  if (args.epilogue == kStore && args.self_rule == SelfRule_none && args.repairs == 0 && args.features == args.pitch &&
      args.values.element.dtype == Dtype_float32 && args.values.element.negated == 0 &&
      first_row + kSide <= args.rows && first_column + kSide <= args.columns) {
    const int64_t row = args.row + first_row + lane / 16;
    const int64_t column = args.column + first_column + lane % 16;
    const uint64_t corner = address_in(args.values, args.element + element, row, column);
    float y_floors[4];
    [[unroll]] for (int j = 0; j < kHeld; ++j) {
      y_floors[j] = mark_at(args.y, args.element + element, column + 16 * j).value.floor;
    }
    bool settled = true;
    [[unroll]] for (int i = 0; i < kHeld; ++i) {
      const float x_floor = mark_at(args.x, args.element + element, row + 16 * i).value.floor;
      [[unroll]] for (int j = 0; j < kHeld; ++j) {
        const float value = finish(totals[4 * i + j], x_floor + y_floors[j]);
        FloatAt(corner + 16 * (i * args.values.strides[1] + j * args.values.strides[2])).value =
            value;
        settled = settled && !isnan(value);
      }
    }
    if (settled) return;
  }

  // The totals are picked by comparisons, since an index would move them out of their registers.
  const int rows = (min(kSide, args.rows - first_row) - lane / 16 + 15) / 16;
  const int columns = (min(kSide, args.columns - first_column) - lane % 16 + 15) / 16;
  [[dont_unroll]] for (int i = 0; i < rows; ++i) {
    vec4 in_row[4];
    [[unroll]] for (int j = 0; j < 4; ++j) {
      in_row[j] = i == 0   ? totals[j]
                  : i == 1 ? totals[4 + j]
                  : i == 2 ? totals[8 + j]
                           : totals[12 + j];
    }
    [[dont_unroll]] for (int j = 0; j < columns; ++j) {
      conclude(j == 0   ? in_row[0]
               : j == 1 ? in_row[1]
               : j == 2 ? in_row[2]
                        : in_row[3],
               element, first_row + lane / 16 + 16 * i, first_column + lane % 16 + 16 * j);
    }
  }
}
