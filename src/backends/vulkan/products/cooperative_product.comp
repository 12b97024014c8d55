// A tile of a product of float16 factors on a device's matrix units, through shared memory. Which
// invocation holds which sum is the driver's secret, so the epilogue reads them from there too.
#version 460
#pragma use_vulkan_memory_model
#extension GL_EXT_shader_explicit_arithmetic_types_float16 : require
#extension GL_KHR_cooperative_matrix : require
#extension GL_KHR_memory_scope_semantics : require
#extension GL_KHR_shader_subgroup_basic : require
#include "backends/vulkan/glsl/common.glsl"
#include "backends/vulkan/glsl/fours.glsl"
#include "backends/vulkan/products/epilogues.glsl"

// See MatrixShape and CooperativeTile.
layout(local_size_x_id = 4) in;
layout(constant_id = 5) const int kM = 16;
layout(constant_id = 6) const int kN = 16;
layout(constant_id = 7) const int kK = 16;
layout(constant_id = 8) const int kDown = 2;
layout(constant_id = 9) const int kAcrossGroup = 2;
layout(constant_id = 10) const int kTall = 2;
layout(constant_id = 11) const int kWide = 2;
layout(constant_id = 12) const int kSubgroupSize = 32;

#define Sums coopmat<float, gl_ScopeSubgroup, kM, kN, gl_MatrixUseAccumulator>
#define Left coopmat<float16_t, gl_ScopeSubgroup, kM, kK, gl_MatrixUseA>
#define Right coopmat<float16_t, gl_ScopeSubgroup, kK, kN, gl_MatrixUseB>

/// The values of k in a chunk.
const int kDepth = 64;
const int kInvocations = kDown * kAcrossGroup * kSubgroupSize;
const int kRows = kDown * kTall * kM;
const int kColumns = kAcrossGroup * kWide * kN;
/// For distances the factors are split, as kInTwoHalves says. Since matrix units round toward zero,
/// the sums of each chunk join the totals.
const bool kIsSplit = kEpilogue == kDistances;

// A chunk lies as its factor does, in runs of eight values, with a spare run after each line.
const bool kLeftAlong = kLeftLayout == kRunsAlong;
const bool kRightAlong = kRightLayout == kRunsAlong;
const int kLeftRuns = (kLeftAlong ? kDepth : kRows) / 8;
const int kRightRuns = (kRightAlong ? kDepth : kColumns) / 8;
const int kLeftLoads = kRows * kDepth / 8 / kInvocations;
const int kRightLoads = kColumns * kDepth / 8 / kInvocations;
const int kRightStart = (kLeftAlong ? kRows : kDepth) * (kLeftRuns + 1);
const int kChunkRuns = kRightStart + (kRightAlong ? kColumns : kDepth) * (kRightRuns + 1);

// Afterwards, each subgroup has room there for one row of its matrices, in fours.
const int kFoursAcross = kWide * kN / 4;
const int kRoomPitch = kFoursAcross + 2;
const int kRooms = kDown * kAcrossGroup * kM * kRoomPitch;
shared uvec4 staged[kChunkRuns > kRooms ? kChunkRuns : kRooms];
shared float row_terms[kRows];

// Pairs that pass a filter wait here, so that the group asks for all their slots at once.
const int kMostWaiting = 512;
shared uint waiting[kMostWaiting];
shared uint waiting_count;

/// An invocation's part in bringing a factor's chunks. Its runs lie `step` bytes apart.
struct Feed {
  uint64_t address;
  int64_t step;
  int64_t chunk_step;
  int lines_left;
  int k_left;
};

Feed feed_of(uint64_t origin, int64_t pitch, bool is_along, int runs, int lines) {
  const int slow = int(gl_LocalInvocationIndex / runs);
  const int fast = int(gl_LocalInvocationIndex % runs) * 8;
  return Feed(origin + slow * pitch + 2 * fast, kInvocations / runs * pitch, is_along ? 2 * kDepth : kDepth * pitch,
              lines - (is_along ? slow : fast), args.k - (is_along ? fast : slow));
}

uvec4 load_run(Feed feed, bool is_along, int runs, int i) {
  const int further = i * (kInvocations / runs);
  const bool is_inside = feed.lines_left > (is_along ? further : 0) && feed.k_left > (is_along ? 0 : further);
  return is_inside ? FourWordsAt(feed.address + i * feed.step).value : uvec4(0);
}

Feed left_feed;
Feed right_feed;
uvec4 left_next[kLeftLoads];
uvec4 right_next[kRightLoads];

void fetch_chunk() {
  [[unroll]] for (int i = 0; i < kLeftLoads; ++i) left_next[i] = load_run(left_feed, kLeftAlong, kLeftRuns, i);
  [[unroll]] for (int i = 0; i < kRightLoads; ++i) right_next[i] = load_run(right_feed, kRightAlong, kRightRuns, i);
  left_feed.address += left_feed.chunk_step;
  right_feed.address += right_feed.chunk_step;
  left_feed.k_left -= kDepth;
  right_feed.k_left -= kDepth;
}

/// After the last chunk of a tile, turns to the first of the next along the rows.
void turn_to_next_tile() {
  const int chunks = (args.k + kDepth - 1) / kDepth;
  left_feed.address -= chunks * left_feed.chunk_step;
  right_feed.address += kColumns * args.right.strides[kRightAlong ? 1 : 2] - chunks * right_feed.chunk_step;
  left_feed.k_left += chunks * kDepth;
  right_feed.k_left += chunks * kDepth;
  right_feed.lines_left -= kColumns;
}

void stage_chunk() {
  const uint own = gl_LocalInvocationIndex;
  [[unroll]] for (int i = 0; i < kLeftLoads; ++i) {
    staged[own + own / kLeftRuns + i * (kInvocations + kInvocations / kLeftRuns)] = left_next[i];
  }
  [[unroll]] for (int i = 0; i < kRightLoads; ++i) {
    staged[kRightStart + own + own / kRightRuns + i * (kInvocations + kInvocations / kRightRuns)] = right_next[i];
  }
}

/// The corner of the subgroup's part of a tile.
int top;
int left;
Sums sums[kTall * kWide];
Sums totals[kTall * kWide];

Left left_matrix(int i, int k) {
  const int line = top + i * kM;
  Left matrix;
  if (kLeftAlong) {
    coopMatLoad(matrix, staged, line * (kLeftRuns + 1) + k / 8, kLeftRuns + 1, gl_CooperativeMatrixLayoutRowMajor);
  } else {
    coopMatLoad(matrix, staged, k * (kLeftRuns + 1) + line / 8, kLeftRuns + 1, gl_CooperativeMatrixLayoutColumnMajor);
  }
  return matrix;
}

Right right_matrix(int j, int k) {
  const int line = left + j * kN;
  Right matrix;
  if (kRightAlong) {
    coopMatLoad(matrix, staged, kRightStart + line * (kRightRuns + 1) + k / 8, kRightRuns + 1, gl_CooperativeMatrixLayoutColumnMajor);
  } else {
    coopMatLoad(matrix, staged, kRightStart + k * (kRightRuns + 1) + line / 8, kRightRuns + 1, gl_CooperativeMatrixLayoutRowMajor);
  }
  return matrix;
}

/// Adds kK terms, from `k` on in the chunk.
void multiply(int k) {
  Right b[kWide];
  Right b_low[kWide];
  [[unroll]] for (int j = 0; j < kWide; ++j) {
    b[j] = right_matrix(j, k);
    if (kIsSplit) b_low[j] = right_matrix(j, k + 16);
  }
  [[unroll]] for (int i = 0; i < kTall; ++i) {
    const Left a = left_matrix(i, k);
    if (kIsSplit) {
      const Left a_low = left_matrix(i, k + 16);
      [[unroll]] for (int j = 0; j < kWide; ++j) sums[i * kWide + j] = coopMatMulAdd(a_low, b[j], sums[i * kWide + j]);
      [[unroll]] for (int j = 0; j < kWide; ++j) sums[i * kWide + j] = coopMatMulAdd(a, b_low[j], sums[i * kWide + j]);
    }
    [[unroll]] for (int j = 0; j < kWide; ++j) sums[i * kWide + j] = coopMatMulAdd(a, b[j], sums[i * kWide + j]);
  }
}

/// A tile's first chunk has been fetched.
void multiply_tile() {
  [[unroll]] for (int i = 0; i < kTall * kWide; ++i) sums[i] = totals[i] = Sums(0);
  [[dont_unroll]] for (int first = 0; first < args.k; first += kDepth) {
    barrier();
    stage_chunk();
    barrier();
    if (kEpilogue == kFilter && first + kDepth >= args.k) turn_to_next_tile();
    // Before the barrier, NVIDIA's compiler would load into more registers and wait to move them.
    fetch_chunk();
    [[unroll]] for (int k = 0; k < kDepth; k += kK) {
      const bool is_spare = kIsSplit ? k % 32 >= 16 : kEpilogue == kFilter && k > 0 && first + k >= args.k;
      if (!is_spare) multiply(k);
    }
    [[unroll]] for (int i = 0; i < (kIsSplit ? kTall * kWide : 0); ++i) {
      totals[i] += sums[i];
      sums[i] = Sums(0);
    }
  }
  barrier();
}

/// `subgroupBarrier` would also wait for the stores to global memory.
void share_in_subgroup() {
  controlBarrier(gl_ScopeSubgroup, gl_ScopeSubgroup, gl_StorageSemanticsShared,
                 gl_SemanticsAcquireRelease | gl_SemanticsMakeAvailable | gl_SemanticsMakeVisible);
}

/// An invocation finishes four columns from `column` on, in rows that lie kRowStep apart.
void finish_tile(Corner corner, int rows, int column, vec4 of_columns) {
  const int kRowStep = kSubgroupSize / kFoursAcross;
  const int kSteps = kM / kRowStep;
  const int own_row = int(gl_SubgroupInvocationID / kFoursAcross);
  const int room = int(gl_SubgroupID) * kM * kRoomPitch;
  const int own_four = room + own_row * kRoomPitch + int(gl_SubgroupInvocationID % kFoursAcross);
  const float factor = own_factor();
  // A bit for each pair that passes, four to a row.
  uvec4 passed = uvec4(0);
  [[unroll]] for (int i = 0; i < kTall; ++i) {
    share_in_subgroup();
    [[unroll]] for (int j = 0; j < kWide; ++j) {
      coopMatStore(kIsSplit ? totals[i * kWide + j] : sums[i * kWide + j], staged, room + j * kN / 4, kRoomPitch, gl_CooperativeMatrixLayoutRowMajor);
    }
    share_in_subgroup();
    [[unroll]] for (int step = 0; step < kSteps; ++step) {
      const vec4 found = uintBitsToFloat(staged[own_four + step * kRowStep * kRoomPitch]);
      const int number = i * kSteps + step;
      const int row = top + own_row + number * kRowStep;
      const float term = kEpilogue != kScaled ? row_terms[row] : 0;
      if (kEpilogue == kFilter) {
        passed[number / 8] |= passing(found, term, of_columns) << number % 8 * 4;
      } else if (row < rows) {
        write_four(corner.element, corner.row + row, corner.column + column, found, term + of_columns, factor);
      }
    }
  }
  [[dont_unroll]] while (passed != uvec4(0)) {
    const int bit = take_bit(passed);
    const ivec2 pair = ivec2(top + own_row + bit / 4 * kRowStep, column + bit % 4);
    const uint place = atomicAdd(waiting_count, 1);
    if (place < kMostWaiting) waiting[place] = pair.x << 16 | pair.y;
    if (place >= kMostWaiting) take_slot(corner.row + pair.x, corner.column + pair.y);
  }
}

void main() {
  const int own = int(gl_LocalInvocationIndex);
  const int width = kColumns * (kEpilogue == kFilter ? args.tiles_across : 1);
  const Corner corner = own_corner(kRows, width);
  const int rows = int(min(args.m - corner.row, int64_t(kRows)));
  const int columns = int(min(args.n - corner.column, int64_t(width)));
  top = int(gl_SubgroupID / kAcrossGroup) * kTall * kM;
  left = int(gl_SubgroupID % kAcrossGroup) * kWide * kN;
  left_feed = feed_of(address_in(args.left, corner.element, corner.row, 0), args.left.strides[kLeftAlong ? 1 : 2], kLeftAlong, kLeftRuns, rows);
  right_feed = feed_of(address_in(args.right, corner.element, corner.column, 0), args.right.strides[kRightAlong ? 1 : 2], kRightAlong, kRightRuns, columns);
  fetch_chunk();
  for (int i = own; i < kRows && kEpilogue != kScaled; i += kInvocations) row_terms[i] = row_term(corner.row + i);
  if (kEpilogue == kFilter && own == 0) waiting_count = 0;

  [[dont_unroll]] for (int first = 0; first < (kEpilogue == kFilter ? columns : 1); first += kColumns) {
    const int column = first + left + 4 * int(gl_SubgroupInvocationID % kFoursAcross);
    const vec4 of_columns = column_terms(corner.column + column);
    multiply_tile();
    finish_tile(corner, rows, column, of_columns);
  }
  if (kEpilogue != kFilter) return;
  barrier();
  for (int i = own; i < min(waiting_count, kMostWaiting); i += kInvocations) {
    take_slot(corner.row + (waiting[i] >> 16), corner.column + (waiting[i] & 0xffff));
  }
}
