// Folds terms into partial results, several to an output, and then those into the outputs. Partial
// sums are Wide, so they neither overflow nor lose small terms.
#version 460
#include "backends/vulkan/glsl/common.glsl"
#include "backends/vulkan/glsl/wide.glsl"
#include "backends/vulkan/array/complex.glsl"
#include "backends/vulkan/array/elements.glsl"
#include "backends/vulkan/glsl/walk.glsl"
#include "backends/vulkan/glsl/fours.glsl"

layout(local_size_x = kGroupSize) in;
layout(constant_id = 0) const int kFinishes = 0;
layout(constant_id = 1) const int kWork = 0;
layout(constant_id = 2) const int kMode = 0;
/// For floats that lie on one line and have no factors, their dtype. Otherwise 0.
layout(constant_id = 3) const int kLineDtype = 0;
ARGUMENTS(ReduceArguments);
POINTER(PartialAt, Complex, 8);

const bool kComplex = kWork == kComplexWork;

// An integer is carried in the digits of the real part.
Complex from_whole(int64_t value) { return Complex(Wide(uint64_t(value), 0, 0.0), kWideZero); }

Complex nothing() {
  const bool takes_max = args.fold == Fold_max;
  if (kWork == kIntegerWork) return from_whole(takes_max ? -0x7fffffffffffffffl - 1 : 0l);
  return Complex(choose(takes_max, Wide(kOne, 0, -INFINITY), kWideZero), kWideZero);
}

Complex fold(Complex a, Complex b) {
  const int64_t x = int64_t(a.real.digits);
  const int64_t y = int64_t(b.real.digits);
  switch (args.fold) {
    CASE(Fold, sum)
      if (kWork == kIntegerWork) return from_whole(x + y);
      return Complex(add(a.real, b.real), choose(kComplex, add(a.imag, b.imag), kWideZero));
    CASE(Fold, max)
      if (kWork == kIntegerWork) return from_whole(max(x, y));
      return Complex(choose(isnan(b.real.kind), b.real, larger(a.real, b.real)), kWideZero);
    COVERS(EVERY_Fold)
  }
  return a;
}

Complex term_at(uint64_t at[3]) {
  const Element values = args.terms.operands[1].element;
  const Element factors = args.terms.operands[2].element;
  const bool multiplies = args.outputs.operands[2].address != 0;
  if (kWork == kIntegerWork) {
    int64_t value = load_integer(at[1], values);
    if (multiplies) value *= load_integer(at[2], factors);
    return from_whole(value);
  }
  const Complex value = load_number(at[1], values, kComplex);
  if (!multiplies) return value;
  const Complex factor = load_number(at[2], factors, kComplex);
  return kComplex ? product(value, factor) : Complex(multiply(value.real, factor.real), kWideZero);
}

shared Complex of_lanes[kGroupSize];

/// Gives the first of a team the fold of all its values.
Complex fold_team(Complex value) {
  const uint own = gl_LocalInvocationIndex;
  [[dont_unroll]] for (uint step = args.team / 2; step > 0; step /= 2) {
    of_lanes[own] = value;
    barrier();
    if (own % args.team < step) value = fold(value, of_lanes[own + step]);
    barrier();
  }
  return value;
}

void locate(out uint64_t at[3], uint64_t origin[3], uint term) {
  at = ORIGINS(args.terms);
  for (int j = 0; j < 3; ++j) at[j] += origin[j];
  ADVANCE(at, args.terms, term);
}

vec4 floats_at(int which, uint64_t address) {
  if (kMode == kFours) return LOAD_FOUR(args.terms, which, address);
  return vec4(load_float(address, args.terms.operands[which].element));
}

/// Magnitudes order like their bits. Taking 1 away sends zero to the top.
uvec4 size_less_one(vec4 values) { return (floatBitsToUint(values) & 0x7fffffff) - 1; }

/// An invocation's terms in the device's own floats, with each sum's rounding carried beside it.
/// False if they have a value that it might flush, or one that is not finite.
bool fold_floats(uint64_t origin[3], uint first, uint end, out Complex total) {
  const int kCount = kMode == kFours ? 4 : 1;
  const int kDepth = kMode == kFours ? 4 : 8;
  const uint step = args.team;
  const bool multiplies = kLineDtype == 0 && args.outputs.operands[2].address != 0;
  const bool takes_max = args.fold == Fold_max;
  vec2 sums[4] = vec2[](vec2(0), vec2(0), vec2(0), vec2(0));
  float most = -INFINITY;
  uvec4 least = uvec4(~0u);
  [[dont_unroll]] for (uint term = first; term < end; term += kDepth * step) {
    vec4 values[kDepth];
    [[unroll]] for (uint d = 0; d < kDepth; ++d) {
      const uint own = term + d * step < end ? term + d * step : term;
      if (kLineDtype != 0) {
        const uint64_t address = origin[1] + args.terms.operands[1].address + own * args.terms.operands[1].strides[0];
        const Element element = Element(kLineDtype, kLineDtype == Dtype_float32 ? 4 : 2, 1, 0);
        values[d] = kMode == kFours ? load_four(address, kLineDtype) : vec4(load_float(address, element));
        continue;
      }
      uint64_t at[3];
      locate(at, origin, own);
      values[d] = floats_at(1, at[1]);
      if (!multiplies) continue;
      const vec4 factors = floats_at(2, at[2]);
      least = min(least, min(size_less_one(values[d]), size_less_one(factors)));
      precise vec4 products = values[d] * factors;
      values[d] = products;
    }
    [[unroll]] for (uint d = 0; d < kDepth; ++d) {
      if (term + d * step >= end) continue;
      least = min(least, size_less_one(values[d]));
      [[unroll]] for (int i = 0; i < kCount; ++i) {
        sums[i] = two_sum(sums[i].x, values[d][i]) + vec2(0, sums[i].y);
        most = max(most, values[d][i]);
      }
    }
  }
  vec2 sum = sums[0];
  [[unroll]] for (int i = 1; i < kCount; ++i) sum = two_sum(sum.x, sums[i].x) + vec2(0, sum.y + sums[i].y);
  total = Complex(choose(takes_max, widened(most), add(widened(sum.x), widened(sum.y))), kWideZero);
  return is_finite(sum.x) && is_finite(sum.y) && all(greaterThanEqual(least, uvec4(127 - 60 << 23)));
}

/// A part is a stretch of the terms, through which its team goes side by side.
Complex fold_terms(uint64_t origin[3], uint part, uint lane) {
  const uint step = args.team;
  const uint length = (args.terms.count - 1) / (args.parts * step) * step + step;
  const uint first = part * length + lane;
  const uint end = min(part * length + length, args.terms.count);
  Complex total;
  if (kMode != kAnyElements && fold_floats(origin, first, end, total)) return total;
  total = nothing();
  const uint each = kMode == kFours ? 4 : 1;
  [[dont_unroll]] for (uint i = 0; first + i / each * step < end; ++i) {
    uint64_t at[3];
    locate(at, origin, first + i / each * step);
    for (int j = 1; j < 3; ++j) at[j] += i % each * (args.terms.operands[j].strides[args.terms.rank - 1] / 4);
    total = fold(total, term_at(at));
  }
  return total;
}

void main() {
  const uint lane = uint(item_index()) % args.team;
  // Teams go through the outputs, and then through their parts.
  const uint team = uint(item_index()) / args.team;
  const uint own_output = team % args.outputs.count;
  const uint part = team / args.outputs.count;
  const bool works = part < (kFinishes != 0 ? 1 : args.parts);
  uint64_t origin[3] = ORIGINS(args.outputs);
  ADVANCE(origin, args.outputs, own_output);
  Complex total = nothing();
  if (works && kFinishes == 0) total = fold_terms(origin, part, lane);
  [[dont_unroll]] for (uint next = lane; works && kFinishes != 0 && next < args.parts; next += args.team) {
    total = fold(total, PartialAt(args.partials + 32 * (next * args.outputs.count + own_output)).value);
  }
  total = fold_team(total);
  if (!works || lane > 0) return;
  const Element result = args.outputs.operands[0].element;
  if (kFinishes == 0) {
    PartialAt partial = PartialAt(args.partials + 32 * team);
    if (args.continues != 0) total = fold(partial.value, total);
    partial.value = total;
  } else if (kWork == kIntegerWork) {
    store_integer(origin[0], result, int64_t(total.real.digits));
  } else {
    const Wide divisor = from_double(args.divisor);
    store_number(origin[0], result,
                 Complex(divide(total.real, divisor), divide(total.imag, divisor)));
  }
}
