// Whole elements of any dtype, with their lazy flags applied.

/// Unless `complex`, the imaginary part is taken for 0.
Complex load_number(uint64_t address, Element element, bool complex) {
  Complex value = Complex(wide_of(load_bits(address, element.bytes), element), kWideZero);
  if ((element.negated & 1) != 0) value.real = negated(value.real);
  if (complex && element.parts == 2) {
    value.imag = wide_of(load_bits(address + element.bytes, element.bytes), element);
    if ((element.negated & 2) != 0) value.imag = negated(value.imag);
  }
  return value;
}

void store_number(uint64_t address, Element element, Complex value) {
  [[dont_unroll]] for (int part = 0; part < element.parts; ++part) {
    Wide own = choose(part == 0, value.real, value.imag);
    if ((element.negated >> part & 1) != 0) own = negated(own);
    store_bits(address + part * element.bytes, element.bytes, bits_of(own, element));
  }
}

int64_t load_integer(uint64_t address, Element element) {
  const int64_t value = integer_of(load_bits(address, element.bytes), element);
  if ((element.negated & 1) == 0) return value;
  const int unused = 64 - 8 * element.bytes;
  return integer_of(uint64_t(-value) << unused >> unused, element);
}

/// Wraps.
void store_integer(uint64_t address, Element element, int64_t value) {
  if ((element.negated & 1) != 0) value = -value;
  store_bits(address, element.bytes, element.dtype == Dtype_boolean && value != 0 ? 1ul : uint64_t(value));
}
