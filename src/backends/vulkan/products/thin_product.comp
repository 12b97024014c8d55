// A product whose right factor has few lines, which is bound by reading the left. A group finds 16
// sums, and neighbouring invocations read along the left's faster axis.
#version 460
#include "backends/vulkan/glsl/common.glsl"
#include "backends/vulkan/glsl/fours.glsl"
#include "backends/vulkan/products/epilogues.glsl"

layout(local_size_x = 256) in;
layout(constant_id = 4) const int kDtype = 0;

const bool kIsAcross = kLeftLayout == kAcross || kLeftLayout == kRunsAcross;
/// A load brings so many rows and so many values of k.
const int kRows = kLeftLayout == kRunsAcross ? 4 : 1;
const int kTerms = kLeftLayout == kRunsAlong ? 4 : 1;
/// The invocations that share a sum.
const int kParts = 16 * kRows;

shared float parts[kParts][17];

float value_at(uint64_t address) { return load_float(address, Element(kDtype, kDtype == Dtype_float32 ? 4 : 2, 1, 0)); }

void main() {
  const int kDepth = 8;
  const int own = int(gl_LocalInvocationIndex);
  const int part = kIsAcross ? own / (16 / kRows) : own % 16;
  const int line = kIsAcross ? own % (16 / kRows) * kRows : own / 16;
  const Corner corner = own_corner(16, 1);
  const uint64_t left = address_in(args.left, corner.element, min(corner.row + line, args.m - kRows), 0);
  const uint64_t right = address_in(args.right, corner.element, corner.column, 0);
  vec4 total = vec4(0);
  [[dont_unroll]] for (int first = part * kTerms; first < args.k; first += kParts * kTerms * kDepth) {
    vec4 a[kDepth];
    vec4 b[kDepth];
    [[unroll]] for (int d = 0; d < kDepth; ++d) {
      const int k = min(first + kParts * kTerms * d, args.k - kTerms);
      const uint64_t from = left + k * args.left.strides[2];
      a[d] = kRows * kTerms == 4 ? load_four(from, kDtype) : vec4(value_at(from));
      [[unroll]] for (int i = 0; i < 4; ++i) b[d][i] = i < kTerms ? value_at(right + (k + i) * args.right.strides[2]) : b[d].x;
    }
    vec4 sum = vec4(0);
    [[unroll]] for (int d = 0; d < kDepth; ++d) {
      if (first + kParts * kTerms * d < args.k) sum = fma(a[d], b[d], sum);
    }
    total += sum;
  }
  if (kTerms == 4) total.x = (total.x + total.y) + (total.z + total.w);
  [[unroll]] for (int i = 0; i < kRows; ++i) parts[part][line + i] = total[i];
  barrier();
  if (own >= 16 || corner.row + own >= args.m) return;
  float sum = 0;
  [[unroll]] for (int other = 0; other < kParts; ++other) sum += parts[other][own];
  FloatAt result = FloatAt(address_in(args.result, corner.element, corner.row + own, corner.column));
  precise float value = own_factor() * sum;
  result.value = args.accumulate != 0 ? value + result.value : value;
}
