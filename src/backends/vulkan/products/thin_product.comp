// A product whose right factor has few lines, which is bound by reading the left. Sixteen
// invocations share each sum.
#version 460
#include "backends/vulkan/glsl/common.glsl"
#include "backends/vulkan/products/epilogues.glsl"

layout(local_size_x = 256) in;

shared float parts[256];

void main() {
  const int kDepth = 8;
  // Neighbouring invocations read along the left's faster axis.
  const uint own = gl_LocalInvocationIndex;
  const uint gap = kLeftLayout == kAcross ? 16 : 1;
  const int part = int(own / gap % 16);
  const Corner corner = own_corner(16, 1);
  const int64_t row = corner.row + (kLeftLayout == kAcross ? own % 16 : own / 16);
  const uint64_t left = address_in(args.left, corner.element, min(row, args.m - 1), 0);
  const uint64_t right = address_in(args.right, corner.element, corner.column, 0);
  float total = 0;
  [[dont_unroll]] for (int first = part; first < args.k; first += 16 * kDepth) {
    vec2 factors[kDepth];
    [[unroll]] for (int d = 0; d < kDepth; ++d) {
      const int k = min(first + 16 * d, args.k - 1);
      factors[d] = vec2(load_float(left + k * args.left.strides[2], args.left.element),
                        load_float(right + k * args.right.strides[2], args.right.element));
    }
    float sum = 0;
    [[unroll]] for (int d = 0; d < kDepth; ++d) {
      if (first + 16 * d < args.k) sum = fma(factors[d].x, factors[d].y, sum);
    }
    total += sum;
  }
  parts[own] = total;
  barrier();
  if (part > 0 || row >= args.m) return;
  [[unroll]] for (uint other = 1; other < 16; ++other) total += parts[own + other * gap];
  FloatAt result = FloatAt(address_in(args.result, corner.element, row, corner.column));
  precise float value = own_factor() * total;
  result.value = args.accumulate != 0 ? value + result.value : value;
}
