// An element-wise op, as in element_math.hpp. Complex and rare real values are computed as Wide
// numbers and rounded once, so subnormal ones are right on a device that flushes them.
#version 460
#include "backends/vulkan/glsl/common.glsl"
#include "backends/vulkan/glsl/wide.glsl"
#include "backends/vulkan/array/complex.glsl"
#include "backends/vulkan/array/elements.glsl"
#include "backends/vulkan/glsl/walk.glsl"
#include "backends/vulkan/glsl/float_math.glsl"
#include "backends/vulkan/glsl/fours.glsl"

layout(local_size_x = kGroupSize) in;
layout(constant_id = 0) const int kOp = 0;
layout(constant_id = 1) const int kWork = 0;
layout(constant_id = 2) const int kMode = 0;
ARGUMENTS(MapArguments);

#include "backends/vulkan/array/hardware.glsl"

const bool kComplex = kWork == kComplexWork;

int64_t integer_operand(int which, uint64_t address) {
  if (args.walk.operands[which].address == 0) return args.numbers[which].integer;
  return load_integer(address, args.walk.operands[which].element);
}

Complex given_number(int which) {
  return Complex(from_single(args.numbers[which].real),
                 choose(kComplex, from_single(args.numbers[which].imag), kWideZero));
}

Complex operand(int which, uint64_t address) {
  if (args.walk.operands[which].address == 0) return given_number(which);
  const Element element = args.walk.operands[which].element;
  const Complex value = load_number(address, element, kComplex);
  if (element.bytes < 4 || element.dtype == Dtype_float32) return value;
  return Complex(from_single(to_single(value.real)), from_single(to_single(value.imag)));
}

/// Dividing by zero gives 0.
int64_t whole_quotient(int64_t a, int64_t b, bool floors) {
  if (b == 0) return 0l;
  const uint64_t size = uint64_t(abs(a)) / uint64_t(abs(b));
  if (a < 0 == b < 0) return int64_t(size);
  return -int64_t(size) - (floors && size * uint64_t(abs(b)) != uint64_t(abs(a)) ? 1 : 0);
}

// Each switch ends with the ops that never come with its kind of number.

int64_t on_integers(int64_t a, int64_t b) {
  switch (args.op) {
    CASE(MapOp, add) return a + args.numbers[0].integer * b;
    CASE(MapOp, mul) return a * b;
    CASE(MapOp, div_trunc) CASE(MapOp, div_floor) return whole_quotient(a, b, args.op == MapOp_div_floor);
    CASE(MapOp, neg) return -a;
    CASE(MapOp, abs) return abs(a);
    CASE(MapOp, sgn) return sign(a);
    CASE(MapOp, div) CASE(MapOp, exp) CASE(MapOp, log) CASE(MapOp, sqrt) CASE(MapOp, finite_or_zero)
    CASE(MapOp, isfinite) CASE(MapOp, isinf) CASE(MapOp, isreal)
    COVERS(GUNWALE_VULKAN_MAP_OPS)
  }
  return 0l;
}

/// Python's a // b.
Wide floor_quotient(Wide a, Wide b) {
  Wide exact = divide(a, b);
  if (isinf(a.kind) && b.kind != 0) exact.kind = NAN;
  const Wide whole = truncated(exact);
  const bool down = exact.kind == -1 ? is_less(exact, whole)
                                     : isinf(b.kind) && exact.kind == 0 && a.kind * b.kind < 0;
  return choose(down, subtract(whole, kWideOne), whole);
}

Wide on_reals(Wide a, Wide b) {
  switch (kOp) {
    CASE(MapOp, add) return add(a, multiply(given_number(0).real, b));
    CASE(MapOp, mul) return multiply(a, b);
    CASE(MapOp, div) return divide(a, b);
    CASE(MapOp, div_trunc) return truncated(from_single(to_single(divide(a, b))));
    CASE(MapOp, div_floor) return floor_quotient(a, b);
    CASE(MapOp, neg) return negated(a);
    CASE(MapOp, abs) return magnitude(a);
    CASE(MapOp, sgn) return with_sign(flag(a.kind < 0 || a.kind > 0), a.kind < 0);
    CASE(MapOp, exp) return exp_e(a);
    CASE(MapOp, log) return log_e(a);
    CASE(MapOp, sqrt) return square_root(a);
    CASE(MapOp, finite_or_zero) return choose(is_finite(a.kind), a, kWideZero);
    CASE(MapOp, isfinite) return flag(is_finite(a.kind));
    CASE(MapOp, isinf) return flag(isinf(a.kind));
    CASE(MapOp, isreal)
    COVERS(GUNWALE_VULKAN_MAP_OPS)
  }
  return a;
}

Complex scaled(Complex z, Wide factor) {
  return Complex(multiply(z.real, factor), multiply(z.imag, factor));
}

Complex on_complex(Complex a, Complex b) {
  switch (kOp) {
    CASE(MapOp, add) {
      // A real alpha scales each part alone, so that an infinite part leaves the other a number.
      const Complex alpha = given_number(0);
      const Complex term = alpha.imag.kind == 0 ? scaled(b, alpha.real) : product(alpha, b);
      return Complex(add(a.real, term.real), add(a.imag, term.imag));
    }
    CASE(MapOp, mul) return product(a, b);
    CASE(MapOp, div) return quotient(a, b);
    CASE(MapOp, neg) return Complex(negated(a.real), negated(a.imag));
    CASE(MapOp, abs) return Complex(square_root(squared_modulus(a)), kWideZero);
    CASE(MapOp, sgn) {
      const Wide size = square_root(squared_modulus(a));
      return scaled(a, divide(kWideOne, choose(size.kind == 0, kWideOne, size)));
    }
    CASE(MapOp, exp) return complex_exp(a);
    CASE(MapOp, log) return Complex(doubled(log_e(squared_modulus(a)), -1), angle_of(a));
    CASE(MapOp, sqrt) return complex_root(a);
    CASE(MapOp, isfinite) return Complex(flag(is_finite(a.real.kind) && is_finite(a.imag.kind)), kWideZero);
    CASE(MapOp, isinf) return Complex(flag(isinf(a.real.kind) || isinf(a.imag.kind)), kWideZero);
    CASE(MapOp, isreal) return Complex(flag(a.imag.kind == 0), kWideZero);
    CASE(MapOp, div_trunc) CASE(MapOp, div_floor) CASE(MapOp, finite_or_zero)
    COVERS(GUNWALE_VULKAN_MAP_OPS)
  }
  return a;
}

vec4 float_operand(int which, uint64_t address) {
  if (args.walk.operands[which].address == 0) return vec4(uintBitsToFloat(args.numbers[which].real));
  if (kMode == kFours) return LOAD_FOUR(args.walk, which, address);
  return vec4(load_float(address, args.walk.operands[which].element));
}

uvec4 map_floats(vec4 a, vec4 b) {
  uvec4 bits = uvec4(0);
  uint rare = 0;
  [[unroll]] for (int i = 0; i < (kMode == kFours ? 4 : 1); ++i) {
    float result;
    if (!on_floats(a[i], b[i], result)) rare |= 1 << i;
    bits[i] = floatBitsToUint(result);
  }
  [[dont_unroll]] for (; rare != 0; rare &= rare - 1) {
    const int i = findLSB(rare);
    const Wide result = on_reals(from_single(floatBitsToUint(a)[i]), from_single(floatBitsToUint(b)[i]));
    bits = mix(bits, uvec4(to_single(result)), equal(ivec4(0, 1, 2, 3), ivec4(i)));
  }
  return bits;
}

void main() {
  if (item_index() >= args.walk.count) return;
  uint64_t at[3] = ORIGINS(args.walk);
  ADVANCE(at, args.walk, uint(item_index()));
  const Element result = args.walk.operands[0].element;
  if (kWork == kIntegerWork) {
    store_integer(at[0], result, on_integers(integer_operand(1, at[1]), integer_operand(2, at[2])));
    return;
  }
  if (kMode != kAnyElements) {
    const uvec4 bits = map_floats(float_operand(1, at[1]), kOp <= MapOp_div_floor ? float_operand(2, at[2]) : vec4(0));
    if (kMode == kFours) store_four(at[0], result.dtype, bits);
    if (kMode == kFloats) store_single(at[0], result, bits.x);
    return;
  }
  const Complex a = operand(1, at[1]);
  Complex b = a;
  if (kOp <= MapOp_div_floor) b = operand(2, at[2]);
  store_number(at[0], result,
               kComplex ? on_complex(a, b) : Complex(on_reals(a.real, b.real), kWideZero));
}
