// A tile of a matrix product in float32, through shared memory and a register tile. An invocation
// holds fours of rows and of columns, which lie 64 apart.
#version 460
#include "backends/vulkan/glsl/common.glsl"
#include "backends/vulkan/glsl/fours.glsl"
#include "backends/vulkan/products/epilogues.glsl"

layout(local_size_x = 256) in;
layout(constant_id = 4) const int kDtype = 0;
// See PlainTile.
layout(constant_id = 5) const int kRows = 4;
layout(constant_id = 6) const int kColumns = 4;
layout(constant_id = 7) const int kDepth = 16;

const int kBytes = kDtype == Dtype_float32 ? 4 : 2;
/// A filter's margin covers one long sum. Otherwise sums of 64 terms join the totals.
const bool kHasTotals = kEpilogue != kFilter;

// A chunk has a line of fours for each k. The spare places spread those over the banks.
const int kLeftPitch = 4 * kRows + 1;
const int kRightPitch = 4 * kColumns + 1;
const int kRightStart = kDepth * kLeftPitch;
const int kLeftLoads = kRows * kDepth / 64;
const int kRightLoads = kColumns * kDepth / 64;
shared vec4 staged[kDepth * (kLeftPitch + kRightPitch)];

bool is_along(int layout_) { return layout_ == kRunsAlong || layout_ == kAlong; }

/// The line and the k at which an invocation's load `i` starts. It brings four values along the
/// faster axis, and its neighbours the next.
ivec2 place_of(int layout_, int lines, int i) {
  const uint fours = is_along(layout_) ? kDepth / 4 : lines / 4;
  const ivec2 place = ivec2(gl_LocalInvocationIndex % fours * 4, gl_LocalInvocationIndex / fours + i * (256 / fours));
  return is_along(layout_) ? place.yx : place;
}

/// `extent` is how many lines and values of k are left from `origin` on.
vec4 load_quad(uint64_t origin, int64_t line_step, int64_t k_step, int layout_, ivec2 place, ivec2 extent) {
  const uint64_t start = origin + place.x * line_step + place.y * k_step;
  if (layout_ == kRunsAlong || layout_ == kRunsAcross) return all(lessThan(place, extent)) ? load_four(start, kDtype) : vec4(0);
  vec4 four = vec4(0);
  [[unroll]] for (int i = 0; i < 4; ++i) {
    if (!all(lessThan(place + (is_along(layout_) ? ivec2(0, i) : ivec2(i, 0)), extent))) continue;
    const uint64_t address = start + i * (is_along(layout_) ? k_step : line_step);
    four[i] = kBytes == 4 ? FloatAt(address).value : load_float(address, Element(kDtype, 2, 1, 0));
  }
  return four;
}

void stage_quad(int start, int layout_, int lines, int i, vec4 four) {
  const ivec2 place = place_of(layout_, lines, i);
  const uint at = start + place.y * (lines / 4 + 1) + place.x / 4;
  if (!is_along(layout_)) staged[at] = four;
  [[unroll]] for (int j = 0; j < (is_along(layout_) ? 4 : 0); ++j) staged[at + j * (lines / 4 + 1)][place.x % 4] = four[j];
}

void main() {
  const Corner corner = own_corner(16 * kRows, 16 * kColumns);
  // Neighbours share a row or a column, so shared memory serves two with one read.
  const int own = int(gl_LocalInvocationIndex);
  const int row = (own >> 1 & 1) | (own >> 3 & 2) | (own >> 4 & 12);
  const int column = (own & 1) | (own >> 1 & 6) | (own >> 2 & 8);
  const int rows = int(min(args.m - corner.row, int64_t(16 * kRows)));
  const int columns = int(min(args.n - corner.column, int64_t(16 * kColumns)));

  uint64_t left_origin = address_in(args.left, corner.element, corner.row, 0);
  uint64_t right_origin = address_in(args.right, corner.element, corner.column, 0);
  vec4 left_next[kLeftLoads];
  vec4 right_next[kRightLoads];
#define FETCH(side, layout_, lines, count, loads, first)                                               \
  [[unroll]] for (int i = 0; i < loads; ++i) {                                                         \
    side##_next[i] = load_quad(side##_origin, args.side.strides[1], args.side.strides[2], layout_,     \
                               place_of(layout_, lines, i), ivec2(count, min(args.k - (first), kDepth))); \
  }                                                                                                    \
  side##_origin += kDepth * args.side.strides[2]
  FETCH(left, kLeftLayout, 16 * kRows, rows, kLeftLoads, 0);
  FETCH(right, kRightLayout, 16 * kColumns, columns, kRightLoads, 0);

  vec4 sums[8][2];
  vec4 totals[8][2];
  [[unroll]] for (int i = 0; i < kRows; ++i) {
    [[unroll]] for (int j = 0; j < kColumns / 4; ++j) sums[i][j] = totals[i][j] = vec4(0);
  }
  [[dont_unroll]] for (int first = 0; first < args.k; first += kDepth) {
    barrier();
    [[unroll]] for (int i = 0; i < kLeftLoads; ++i) stage_quad(0, kLeftLayout, 16 * kRows, i, left_next[i]);
    [[unroll]] for (int i = 0; i < kRightLoads; ++i) stage_quad(kRightStart, kRightLayout, 16 * kColumns, i, right_next[i]);
    FETCH(left, kLeftLayout, 16 * kRows, rows, kLeftLoads, first + kDepth);
    FETCH(right, kRightLayout, 16 * kColumns, columns, kRightLoads, first + kDepth);
    barrier();
    [[unroll]] for (int k = 0; k < kDepth; ++k) {
      vec4 a[2];
      vec4 b[2];
      [[unroll]] for (int i = 0; i < kRows / 4; ++i) a[i] = staged[k * kLeftPitch + row + 16 * i];
      [[unroll]] for (int j = 0; j < kColumns / 4; ++j) b[j] = staged[kRightStart + k * kRightPitch + column + 16 * j];
      [[unroll]] for (int i = 0; i < kRows; ++i) {
        [[unroll]] for (int j = 0; j < kColumns / 4; ++j) sums[i][j] = fma(vec4(a[i / 4][i % 4]), b[j], sums[i][j]);
      }
    }
    if (!kHasTotals || ((first + kDepth) % 64 != 0 && first + kDepth < args.k)) continue;
    [[unroll]] for (int i = 0; i < kRows; ++i) {
      [[unroll]] for (int j = 0; j < kColumns / 4; ++j) {
        totals[i][j] += sums[i][j];
        sums[i][j] = vec4(0);
      }
    }
  }

  const int64_t top = corner.row + 4 * row;
  const int64_t left = corner.column + 4 * column;
  const float factor = own_factor();
  vec4 of_columns[2];
  [[unroll]] for (int j = 0; j < kColumns / 4; ++j) of_columns[j] = column_terms(left + 64 * j);
  // A bit for each pair that passes, eight to a row.
  uvec4 passed = uvec4(0);
  [[unroll]] for (int i = 0; i < kRows; ++i) {
    const int64_t own_row = top + i / 4 * 64 + i % 4;
    const float term = kEpilogue != kScaled ? row_term(own_row) : 0;
    [[unroll]] for (int j = 0; j < kColumns / 4; ++j) {
      if (kEpilogue == kFilter) {
        passed[i / 4] |= passing(sums[i][j], term, of_columns[j]) << i % 4 * 8 + 4 * j;
      } else if (own_row < args.m) {
        write_four(corner.element, own_row, left + 64 * j, kHasTotals ? totals[i][j] : sums[i][j], term + of_columns[j], factor);
      }
    }
  }
  [[dont_unroll]] while (passed != uvec4(0)) {
    const int bit = take_bit(passed);
    take_slot(top + bit / 32 * 64 + bit / 8 % 4, left + bit / 4 % 2 * 64 + bit % 4);
  }
}
