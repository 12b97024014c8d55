// A 64 x 64 tile of a matrix product, through shared memory and a 4 x 4 register tile.
#version 460
#include "backends/vulkan/glsl/common.glsl"

layout(local_size_x = 256) in;
ARGUMENTS(ProductArguments);

/// 16 values of k for each line of either factor.
shared vec4 chunks[2][4][64];

/// Neighbouring invocations read along whichever axis is contiguous.
void load_chunk(int side, View factor, int64_t element, int64_t first_line, int64_t lines,
                int first) {
  const int lane = int(gl_LocalInvocationIndex);
  const bool along_k = factor.strides[2] == factor.element.bytes;
  const int line = along_k ? lane / 4 : lane % 64;
  const int quad = along_k ? lane % 4 : lane / 64;
  vec4 four = vec4(0);
  [[unroll]] for (int i = 0; i < 4; ++i) {
    const int k = first + 4 * quad + i;
    if (k < args.k && first_line + line < lines) {
      four[i] = load_float(address_in(factor, element, first_line + line, k), factor.element);
    }
  }
  chunks[side][quad][line] = four;
}

void main() {
  const int64_t across = (args.n + 63) / 64;
  const int64_t down = (args.m + 63) / 64;
  const int64_t element = group_index() / (across * down);
  const int64_t band = group_index() / across;
  const int64_t first_row = (band - element * down) * 64;
  const int64_t first_column = (group_index() - band * across) * 64;
  const int row = int(gl_LocalInvocationIndex) / 16;
  const int column = int(gl_LocalInvocationIndex) % 16;

  // Row i, column j is element [i][j]. Sums of 64 terms join the totals.
  mat4 totals = mat4(0);
  mat4 sums = mat4(0);
  [[dont_unroll]] for (int first = 0; first < args.k; first += 16) {
    barrier();
    load_chunk(0, args.left, element, first_row, args.m, first);
    load_chunk(1, args.right, element, first_column, args.n, first);
    barrier();
    const int quads = first_row + row < args.m ? min(4, (args.k - first + 3) / 4) : 0;
    [[dont_unroll]] for (int quad = 0; quad < quads; ++quad) {
      const mat4 b = transpose(mat4(chunks[1][quad][column], chunks[1][quad][column + 16],
                                    chunks[1][quad][column + 32], chunks[1][quad][column + 48]));
      [[unroll]] for (int i = 0; i < 4; ++i) {
        const vec4 a = chunks[0][quad][row + 16 * i];
        [[unroll]] for (int k = 0; k < 4; ++k) sums[i] = fma(vec4(a[k]), b[k], sums[i]);
      }
    }
    if (first % 64 == 48 || first + 16 >= args.k) {
      totals += sums;
      sums = mat4(0);
    }
  }

  float factor = args.factor;
  if (args.late_factor != 0) factor = FloatAt(args.late_factor).value;
  [[dont_unroll]] for (int i = 0; i < 4 && first_row + row + 16 * i < args.m; ++i) {
    const vec4 line = factor * (i == 0   ? totals[0]
                                : i == 1 ? totals[1]
                                : i == 2 ? totals[2]
                                         : totals[3]);
    [[unroll]] for (int j = 0; j < 4; ++j) {
      const int64_t at = first_column + column + 16 * j;
      if (at >= args.n) continue;
      FloatAt result = FloatAt(address_in(args.result, element, first_row + row + 16 * i, at));
      float value = line[j];
      if (args.accumulate != 0) value += result.value;
      result.value = value;
    }
  }
}
