// Folds terms into partial results, several to an output, and then those into the outputs. Floating
// sums are Wide, so they neither overflow nor lose small terms.
#version 460
#include "backends/vulkan/glsl/common.glsl"
#include "backends/vulkan/glsl/wide.glsl"
#include "backends/vulkan/array/complex.glsl"
#include "backends/vulkan/array/elements.glsl"
#include "backends/vulkan/glsl/walk.glsl"

layout(local_size_x = kGroupSize) in;
layout(constant_id = 0) const int kFinishes = 0;
layout(constant_id = 1) const int kWork = 0;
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

void main() {
  const uint item = uint(item_index());
  const uint own_output = kFinishes != 0 ? item : item / args.splits;
  if (own_output >= args.outputs.count) return;
  uint64_t origin[3] = ORIGINS(args.outputs);
  ADVANCE(origin, args.outputs, own_output);
  Complex total = nothing();
  if (kFinishes == 0) {
    PartialAt partial = PartialAt(args.partials + 32 * item);
    if (args.continues != 0) total = partial.value;
    [[dont_unroll]] for (uint term = item % args.splits; term < args.terms.count;
                         term += args.splits) {
      uint64_t at[3] = ORIGINS(args.terms);
      for (int j = 0; j < 3; ++j) at[j] += origin[j];
      ADVANCE(at, args.terms, term);
      total = fold(total, term_at(at));
    }
    partial.value = total;
    return;
  }
  [[dont_unroll]] for (uint split = 0; split < args.splits; ++split) {
    total = fold(total, PartialAt(args.partials + 32 * (item * args.splits + split)).value);
  }
  const Element result = args.outputs.operands[0].element;
  if (kWork == kIntegerWork) {
    store_integer(origin[0], result, int64_t(total.real.digits));
  } else {
    const Wide divisor = from_double(args.divisor);
    store_number(origin[0], result,
                 Complex(divide(total.real, divisor), divide(total.imag, divisor)));
  }
}
