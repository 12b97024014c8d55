// A tile of a matrix product in float32, through shared memory and a register tile. An invocation
// holds rows and columns that lie 16 apart.
#version 460
#include "backends/vulkan/glsl/common.glsl"
#include "backends/vulkan/glsl/fours.glsl"
#include "backends/vulkan/products/epilogues.glsl"

layout(local_size_x = 256) in;
layout(constant_id = 3) const int kDtype = 0;
layout(constant_id = 4) const int kRows = 4;
layout(constant_id = 5) const int kColumns = 4;

const int kBytes = kDtype == Dtype_float32 ? 4 : 2;
/// A filter's margin covers one long sum. Otherwise sums of 64 terms join the totals.
const bool kHasTotals = kEpilogue != kFilter;

/// 16 values of k for each line. The spare places spread a line's quads over the banks.
const int kLeftPitch = 16 * kRows + 2;
const int kRightPitch = 16 * kColumns + 2;
shared vec4 left_chunk[4 * kLeftPitch];
shared vec4 right_chunk[4 * kRightPitch];

// An invocation brings one quad of each 64 lines. Its neighbours read along the faster axis.
int own_line(int layout_) { return int(layout_ == kAcross ? gl_LocalInvocationIndex % 64 : gl_LocalInvocationIndex / 4); }
int own_quad(int layout_) { return int(layout_ == kAcross ? gl_LocalInvocationIndex / 64 : gl_LocalInvocationIndex % 4); }

vec4 load_quad(uint64_t line, int64_t step, int layout_, int first) {
  const int k = first + 4 * own_quad(layout_);
  if (layout_ == kRunsAlong) return k < args.k ? load_four(line + kBytes * k, kDtype) : vec4(0);
  vec4 four = vec4(0);
  const uint64_t start = line + k * step;
  [[unroll]] for (int i = 0; i < 4; ++i) {
    if (k + i >= args.k) continue;
    four[i] = kBytes == 4 ? FloatAt(start + i * step).value : load_float(start + i * step, Element(kDtype, 2, 1, 0));
  }
  return four;
}

void main() {
  const Corner corner = own_corner(16 * kRows, 16 * kColumns);
  // Neighbours share a row or a column, so shared memory serves two with one read.
  const int own = int(gl_LocalInvocationIndex);
  const int row = (own >> 1 & 1) | (own >> 3 & 2) | (own >> 4 & 12);
  const int column = (own & 1) | (own >> 1 & 6) | (own >> 2 & 8);

  // Lines past the end repeat the last.
  uint64_t left_lines[2];
  uint64_t right_lines[2];
  vec4 left_next[2];
  vec4 right_next[2];
  [[unroll]] for (int i = 0; i < kRows / 4; ++i) {
    left_lines[i] = address_in(args.left, corner.element, min(corner.row + own_line(kLeftLayout) + 64 * i, args.m - 1), 0);
    left_next[i] = load_quad(left_lines[i], args.left.strides[2], kLeftLayout, 0);
  }
  [[unroll]] for (int i = 0; i < kColumns / 4; ++i) {
    right_lines[i] = address_in(args.right, corner.element, min(corner.column + own_line(kRightLayout) + 64 * i, args.n - 1), 0);
    right_next[i] = load_quad(right_lines[i], args.right.strides[2], kRightLayout, 0);
  }

  float sums[8][8];
  float totals[8][8];
  [[unroll]] for (int i = 0; i < kRows; ++i) {
    [[unroll]] for (int j = 0; j < kColumns; ++j) sums[i][j] = totals[i][j] = 0;
  }
  [[dont_unroll]] for (int first = 0; first < args.k; first += 16) {
    barrier();
    [[unroll]] for (int i = 0; i < kRows / 4; ++i) {
      left_chunk[own_quad(kLeftLayout) * kLeftPitch + own_line(kLeftLayout) + 64 * i] = left_next[i];
      left_next[i] = load_quad(left_lines[i], args.left.strides[2], kLeftLayout, first + 16);
    }
    [[unroll]] for (int i = 0; i < kColumns / 4; ++i) {
      right_chunk[own_quad(kRightLayout) * kRightPitch + own_line(kRightLayout) + 64 * i] = right_next[i];
      right_next[i] = load_quad(right_lines[i], args.right.strides[2], kRightLayout, first + 16);
    }
    barrier();
    const int quads = min(4, (args.k - first + 3) / 4);
    [[dont_unroll]] for (int quad = 0; quad < quads; ++quad) {
      vec4 b[8];
      [[unroll]] for (int j = 0; j < kColumns; ++j) b[j] = right_chunk[quad * kRightPitch + column + 16 * j];
      [[unroll]] for (int i = 0; i < kRows; ++i) {
        const vec4 a = left_chunk[quad * kLeftPitch + row + 16 * i];
        [[unroll]] for (int k = 0; k < 4; ++k) {
          [[unroll]] for (int j = 0; j < kColumns; ++j) sums[i][j] = fma(a[k], b[j][k], sums[i][j]);
        }
      }
    }
    if (!kHasTotals || (first % 64 != 48 && first + 16 < args.k)) continue;
    [[unroll]] for (int i = 0; i < kRows; ++i) {
      [[unroll]] for (int j = 0; j < kColumns; ++j) {
        totals[i][j] += sums[i][j];
        sums[i][j] = 0;
      }
    }
  }

  const int64_t top = corner.row + row;
  const int64_t left = corner.column + column;
  float of_columns[8];
  [[unroll]] for (int j = 0; j < kColumns; ++j) of_columns[j] = kEpilogue != kScaled ? column_term(left + 16 * j) : 0;
  if (kEpilogue == kFilter) {
    uvec2 passed = uvec2(0);
    [[unroll]] for (int i = 0; i < kRows; ++i) {
      const float term = row_term(top + 16 * i);
      [[unroll]] for (int j = 0; j < kColumns; ++j) {
        if (sums[i][j] + of_columns[j] >= term) passed[i / 4] |= 1u << i % 4 * 8 + j;
      }
    }
    [[dont_unroll]] while (passed != uvec2(0)) {
      const int bit = passed.x != 0 ? findLSB(passed.x) : 32 + findLSB(passed.y);
      passed &= passed.x != 0 ? uvec2(passed.x - 1, ~0u) : uvec2(0, passed.y - 1);
      take_slot(top + 16 * (bit / 8), left + 16 * (bit % 8));
    }
    return;
  }
  const float factor = own_factor();
  const int columns = int(min(args.n - left, 128l));
  [[unroll]] for (int i = 0; i < kRows; ++i) {
    if (top + 16 * i >= args.m) continue;
    const uint64_t start = address_in(args.result, corner.element, top + 16 * i, left);
    const float term = kEpilogue != kScaled ? row_term(top + 16 * i) : 0;
    bool is_settled = true;
    [[unroll]] for (int j = 0; j < kColumns; ++j) {
      if (16 * j < columns && !write_sum(start + 16 * j * args.result.strides[2], totals[i][j], term + of_columns[j], factor)) is_settled = false;
    }
    if (!is_settled) leave_unsettled(top + 16 * i);
  }
}
