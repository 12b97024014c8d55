// The real element-wise ops in the device's own floats, for operands that it cannot flush.

/// 0, or from 2^-60 to 2^60, where no sum, product or quotient of two leaves the normal numbers.
bool is_ordinary(float value) {
  const uint size = floatBitsToUint(value) & 0x7fffffff;
  return size == 0 || size - (127 - 60 << 23) < 120 << 23;
}

int digits_of(float value) { return floatBitsToInt(value) & 0x7fffff | 0x800000; }
int exponent_of(float value) { return floatBitsToInt(value) >> 23 & 0xff; }

// Vulkan's quotients and roots may be a few places off. These two mend them from the remainder,
// whose low 32 bits are all that it has, and so round as the CPU does.

float rounded_quotient(float a, float b) {
  const int above = digits_of(a);
  const int below = digits_of(b);
  const int shift = above < below ? 24 : 23;
  int digits = int(float(above) / float(below) * float(1 << shift));
  digits += int(roundEven(float((above << shift) - digits * below) / float(below)));
  const int twice_left = 2 * ((above << shift) - digits * below);
  digits += int(twice_left > below) - int(twice_left < -below);
  const int size = (exponent_of(a) - exponent_of(b) + 149 - shift << 23) + digits;
  return intBitsToFloat((a == 0 ? 0 : size) | (floatBitsToInt(a) ^ floatBitsToInt(b)) & 1 << 31);
}

float rounded_root(float a) {
  const int shift = 24 - exponent_of(a) % 2;
  const int square = digits_of(a) << shift;
  int digits = int(sqrt(float(digits_of(a)) * float(1 << shift)));
  digits += int(roundEven(float(square - digits * digits) / float(2 * digits)));
  const int left = square - digits * digits;
  digits += int(left > digits) - int(left <= -digits);
  return a == 0 ? a : intBitsToFloat(((exponent_of(a) + 125) / 2 << 23) + digits);
}

/// Of a positive number. With f its digits less 1, the series is that of log(1 + f) - f.
float logarithm(float value) {
  const int exponent = floatBitsToInt(value) - 0x3f3504f3 >> 23;
  const float f = intBitsToFloat(floatBitsToInt(value) - (exponent << 23)) - 1;
  const float ratio = f / (2 + f);
  float series = 0;
  [[unroll]] for (int n = 9; n > 1; n -= 2) series = (series + 2.0 / n) * ratio * ratio;
  precise float result = exponent * 0.693359375 + (f - (ratio * (f - series) + exponent * 2.12194440e-4));
  return result;
}

/// False if the operands are among the rare ones that need Wide numbers.
bool on_floats(float a, float b, out float result) {
  const float alpha = uintBitsToFloat(args.numbers[0].real);
  result = a;
  switch (kOp) {
    case MapOp_add:
      // The product must not underflow either.
      precise float sum = fma(alpha, b, a);
      result = sum;
      return is_ordinary(a) && is_ordinary(b) && is_ordinary(alpha) && is_ordinary(alpha * b);
    case MapOp_mul: result = a * b; return is_ordinary(a) && is_ordinary(b);
    case MapOp_div: result = rounded_quotient(a, b); return is_ordinary(a) && is_ordinary(b) && b != 0;
    case MapOp_neg: result = uintBitsToFloat(floatBitsToUint(a) ^ 1u << 31); return true;
    case MapOp_abs: result = uintBitsToFloat(floatBitsToUint(a) & ~0u >> 1); return true;
    case MapOp_exp: result = a < -105 ? 0 : exponential(a); return abs(a) < 80 || a < -105;
    case MapOp_log: result = logarithm(a); return is_ordinary(a) && a > 0;
    case MapOp_sqrt: result = rounded_root(a); return is_ordinary(a) && a >= 0;
    case MapOp_finite_or_zero: result = uintBitsToFloat(is_finite(a) ? floatBitsToUint(a) : 0); return true;
  }
  return false;
}
