// A tile of a product of float16 factors on a device's matrix units, through shared memory. Which
// invocation holds which sum is the driver's secret, so the epilogue reads them from there too.
#version 460
#pragma use_vulkan_memory_model
#extension GL_EXT_shader_explicit_arithmetic_types_float16 : require
#extension GL_KHR_cooperative_matrix : require
#extension GL_KHR_memory_scope_semantics : require
#extension GL_KHR_shader_subgroup_basic : require
#extension GL_KHR_shader_subgroup_vote : require
#include "backends/vulkan/glsl/common.glsl"
#include "backends/vulkan/glsl/fours.glsl"
#include "backends/vulkan/products/epilogues.glsl"

// See MatrixShape and CooperativeTile.
layout(local_size_x_id = 3) in;
layout(constant_id = 4) const int kM = 16;
layout(constant_id = 5) const int kN = 16;
layout(constant_id = 6) const int kK = 16;
layout(constant_id = 7) const int kDown = 2;
layout(constant_id = 8) const int kAcrossGroup = 2;
layout(constant_id = 9) const int kTall = 2;
layout(constant_id = 10) const int kWide = 2;
layout(constant_id = 11) const int kDepth = 32;
layout(constant_id = 12) const int kSubgroupSize = 32;

#define Sums coopmat<float, gl_ScopeSubgroup, kM, kN, gl_MatrixUseAccumulator>
#define Left coopmat<float16_t, gl_ScopeSubgroup, kM, kK, gl_MatrixUseA>
#define Right coopmat<float16_t, gl_ScopeSubgroup, kK, kN, gl_MatrixUseB>

const int kInvocations = kDown * kAcrossGroup * kSubgroupSize;
const int kRows = kDown * kTall * kM;
const int kColumns = kAcrossGroup * kWide * kN;
/// For distances, sums of 64 terms join the totals, since matrix units round toward zero.
const bool kHasTotals = kEpilogue == kDistances;

// A chunk lies as its factor does, in runs of eight values, with a spare run after each line.
const bool kLeftAlong = kLeftLayout == kRunsAlong;
const bool kRightAlong = kRightLayout == kRunsAlong;
const int kLeftRuns = (kLeftAlong ? kDepth : kRows) / 8;
const int kRightRuns = (kRightAlong ? kDepth : kColumns) / 8;
const int kLeftLoads = (kRows * kDepth / 8 + kInvocations - 1) / kInvocations;
const int kRightLoads = (kColumns * kDepth / 8 + kInvocations - 1) / kInvocations;
shared uvec4 left_chunk[(kLeftAlong ? kRows : kDepth) * (kLeftRuns + 1)];
shared uvec4 right_chunk[(kRightAlong ? kColumns : kDepth) * (kRightRuns + 1)];
shared float row_terms[kRows];
shared float column_terms[kColumns];
shared float staged[kDown * kAcrossGroup * kM * kN];

/// Run `number` of the chunk from `first` on, of a tile that starts at `origin` and has `lines`.
uvec4 load_run(uint64_t origin, int64_t pitch, bool is_along, int runs, int lines, int number, int first) {
  const int slow = number / runs;
  const int fast = number % runs * 8;
  const int line = is_along ? slow : fast;
  const int k = first + (is_along ? fast : slow);
  if (line >= lines || k >= min(args.k, first + kDepth)) return uvec4(0);
  return FourWordsAt(origin + (is_along ? line : k) * pitch + 2 * (is_along ? k : line)).value;
}

/// `subgroupBarrier` would also wait for the stores to global memory.
void share_in_subgroup() {
  controlBarrier(gl_ScopeSubgroup, gl_ScopeSubgroup, gl_StorageSemanticsShared,
                 gl_SemanticsAcquireRelease | gl_SemanticsMakeAvailable | gl_SemanticsMakeVisible);
}

void main() {
  const Corner corner = own_corner(kRows, kColumns);
  const int own = int(gl_LocalInvocationIndex);
  const int top = int(gl_SubgroupID) / kAcrossGroup * kTall * kM;
  const int left = int(gl_SubgroupID) % kAcrossGroup * kWide * kN;
  const int rows = int(min(args.m - corner.row, int64_t(kRows)));
  const int columns = int(min(args.n - corner.column, int64_t(kColumns)));
  const uint64_t left_origin = address_in(args.left, corner.element, corner.row, 0);
  const uint64_t right_origin = address_in(args.right, corner.element, corner.column, 0);
#define LOAD_LEFT(i, first) \
  load_run(left_origin, args.left.strides[kLeftAlong ? 1 : 2], kLeftAlong, kLeftRuns, rows, own + (i) * kInvocations, first)
#define LOAD_RIGHT(i, first) \
  load_run(right_origin, args.right.strides[kRightAlong ? 1 : 2], kRightAlong, kRightRuns, columns, own + (i) * kInvocations, first)

  uvec4 left_next[kLeftLoads];
  uvec4 right_next[kRightLoads];
  [[unroll]] for (int i = 0; i < kLeftLoads; ++i) left_next[i] = LOAD_LEFT(i, 0);
  [[unroll]] for (int i = 0; i < kRightLoads; ++i) right_next[i] = LOAD_RIGHT(i, 0);
  if (kEpilogue != kScaled) {
    for (int i = own; i < kRows; i += kInvocations) row_terms[i] = row_term(corner.row + i);
    for (int i = own; i < kColumns; i += kInvocations) column_terms[i] = column_term(corner.column + i);
  }

  Sums sums[kTall * kWide];
  Sums totals[kTall * kWide];
  [[unroll]] for (int i = 0; i < kTall * kWide; ++i) sums[i] = totals[i] = Sums(0);
  [[dont_unroll]] for (int first = 0; first < args.k; first += kDepth) {
    barrier();
    [[unroll]] for (int i = 0; i < kLeftLoads; ++i) {
      const int number = own + i * kInvocations;
      if (number < kRows * kDepth / 8) left_chunk[number + number / kLeftRuns] = left_next[i];
      left_next[i] = LOAD_LEFT(i, first + kDepth);
    }
    [[unroll]] for (int i = 0; i < kRightLoads; ++i) {
      const int number = own + i * kInvocations;
      if (number < kColumns * kDepth / 8) right_chunk[number + number / kRightRuns] = right_next[i];
      right_next[i] = LOAD_RIGHT(i, first + kDepth);
    }
    barrier();
    [[unroll]] for (int k = 0; k < kDepth; k += kK) {
      Right b[kWide];
      [[unroll]] for (int j = 0; j < kWide; ++j) {
        const int line = left + j * kN;
        if (kRightAlong) {
          coopMatLoad(b[j], right_chunk, line * (kRightRuns + 1) + k / 8, kRightRuns + 1, gl_CooperativeMatrixLayoutColumnMajor);
        } else {
          coopMatLoad(b[j], right_chunk, k * (kRightRuns + 1) + line / 8, kRightRuns + 1, gl_CooperativeMatrixLayoutRowMajor);
        }
      }
      [[unroll]] for (int i = 0; i < kTall; ++i) {
        const int line = top + i * kM;
        Left a;
        if (kLeftAlong) {
          coopMatLoad(a, left_chunk, line * (kLeftRuns + 1) + k / 8, kLeftRuns + 1, gl_CooperativeMatrixLayoutRowMajor);
        } else {
          coopMatLoad(a, left_chunk, k * (kLeftRuns + 1) + line / 8, kLeftRuns + 1, gl_CooperativeMatrixLayoutColumnMajor);
        }
        [[unroll]] for (int j = 0; j < kWide; ++j) sums[i * kWide + j] = coopMatMulAdd(a, b[j], sums[i * kWide + j]);
      }
    }
    if (!kHasTotals || ((first + kDepth) % 64 != 0 && first + kDepth < args.k)) continue;
    [[unroll]] for (int i = 0; i < kTall * kWide; ++i) {
      totals[i] += sums[i];
      sums[i] = Sums(0);
    }
  }

  const float factor = own_factor();
  const int room = int(gl_SubgroupID) * kM * kN;
  [[unroll]] for (int i = 0; i < kTall; ++i) {
    [[unroll]] for (int j = 0; j < kWide; ++j) {
      Sums found = kHasTotals ? totals[i * kWide + j] : sums[i * kWide + j];
      bool is_wanted = true;
      if (kEpilogue == kFilter) {
        // A stride of 0 repeats a term along its line.
        Sums of_rows;
        Sums of_columns;
        coopMatLoad(of_rows, row_terms, top + i * kM, 0, gl_CooperativeMatrixLayoutColumnMajor);
        coopMatLoad(of_columns, column_terms, left + j * kN, 0, gl_CooperativeMatrixLayoutRowMajor);
        found = found + of_columns - of_rows;
        float most = found[0];
        [[unroll]] for (int at = 1; at < found.length(); ++at) most = max(most, found[at]);
        is_wanted = subgroupAny(most >= 0);
      }
      // Lavapipe loses work unless all the subgroups of a group pass equally many barriers.
      share_in_subgroup();
      if (is_wanted) coopMatStore(found, staged, room, kN, gl_CooperativeMatrixLayoutRowMajor);
      share_in_subgroup();
      if (!is_wanted) continue;
      [[dont_unroll]] for (int at = int(gl_SubgroupInvocationID); at < kM * kN; at += kSubgroupSize) {
        const int row = top + i * kM + at / kN;
        const int column = left + j * kN + at % kN;
        const float sum = staged[room + at];
        if (kEpilogue == kFilter) {
          if (sum >= 0) take_slot(corner.row + row, corner.column + column);
        } else if (row < rows && column < columns) {
          const uint64_t address = address_in(args.result, corner.element, corner.row + row, corner.column + column);
          const float lengths = kEpilogue != kScaled ? row_terms[row] + column_terms[column] : 0;
          if (!write_sum(address, sum, lengths, factor)) leave_unsettled(corner.row + row);
        }
      }
    }
  }
}
