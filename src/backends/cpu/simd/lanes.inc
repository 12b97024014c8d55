// A Highway vector with the vocabulary that formulas.inc is written in. Included once for each
// instruction set, inside its namespace.

template <class D>
struct LaneMask {
  hn::Mask<D> raw;
};

template <class D>
struct Lanes {
  using Element = hn::TFromD<D>;
  static constexpr int64_t kCount = hn::MaxLanes(D());

  hn::Vec<D> raw;

  Lanes() = default;
  HWY_INLINE explicit Lanes(Element value) : raw(hn::Set(D(), value)) {}
  HWY_INLINE Lanes(hn::Vec<D> vector) : raw(vector) {}

  HWY_INLINE static Lanes load(const Element* from) { return hn::LoadU(D(), from); }
  HWY_INLINE void store(Element* to) const { hn::StoreU(raw, D(), to); }

  // clang-format off
  HWY_INLINE Lanes operator+(Lanes other) const { return hn::Add(raw, other.raw); }
  HWY_INLINE Lanes operator-(Lanes other) const { return hn::Sub(raw, other.raw); }
  HWY_INLINE Lanes operator*(Lanes other) const { return hn::Mul(raw, other.raw); }
  HWY_INLINE Lanes operator/(Lanes other) const { return hn::Div(raw, other.raw); }
  HWY_INLINE LaneMask<D> operator==(Lanes other) const { return {hn::Eq(raw, other.raw)}; }
  HWY_INLINE LaneMask<D> operator<(Lanes other) const { return {hn::Lt(raw, other.raw)}; }
  HWY_INLINE LaneMask<D> operator<=(Lanes other) const { return {hn::Le(raw, other.raw)}; }
  // clang-format on
};

template <class V>
using Scalar = typename V::Element;

template <class D>
HWY_INLINE Lanes<D> mul_add(Lanes<D> a, Lanes<D> b, Lanes<D> c) {
  return hn::MulAdd(a.raw, b.raw, c.raw);
}

template <class D>
HWY_INLINE Lanes<D> magnitude(Lanes<D> a) {
  return hn::Abs(a.raw);
}

template <class D>
HWY_INLINE Lanes<D> larger(Lanes<D> a, Lanes<D> b) {
  return hn::Max(a.raw, b.raw);
}

template <class D>
HWY_INLINE LaneMask<D> both(LaneMask<D> a, LaneMask<D> b) {
  return {hn::And(a.raw, b.raw)};
}

template <class D>
HWY_INLINE Lanes<D> choose(LaneMask<D> which, Lanes<D> a, Lanes<D> b) {
  return hn::IfThenElse(which.raw, a.raw, b.raw);
}

template <class D>
HWY_INLINE Lanes<D> unless(LaneMask<D> zeroed, Lanes<D> a) {
  return hn::IfThenZeroElse(zeroed.raw, a.raw);
}

template <class D>
HWY_INLINE Lanes<D> square_root(Lanes<D> a) {
  return hn::Sqrt(a.raw);
}

/// Rows whose parts could overflow or underflow here have an infinite floor.
template <class D>
HWY_INLINE Lanes<D> modulus(Lanes<D> real, Lanes<D> imag) {
  return square_root(mul_add(real, real, imag * imag));
}

template <class D>
HWY_INLINE Lanes<D> logarithm(Lanes<D> a) {
  return hn::Log(D(), a.raw);
}

template <class D>
HWY_INLINE Lanes<D> arctangent(Lanes<D> a) {
  return hn::Atan(D(), a.raw);
}

/// Exp is wrong past its range, so a power that would overflow stops above every trusted sum.
template <class D>
HWY_INLINE Lanes<D> power(Lanes<D> base, Lanes<D> p) {
  using V = Lanes<D>;
  const V most(sizeof(Scalar<V>) == 4 ? 88 : 700);
  const V exponent = p * logarithm(base);
  const V bounded = larger(V(0) - most - most, V(hn::Min(exponent.raw, most.raw)));
  return unless(base == V(0), V(hn::Exp(D(), bounded.raw)));
}

/// Of whole numbers below 256.
template <class D>
HWY_INLINE Lanes<D> differing_bits(Lanes<D> a, Lanes<D> b) {
  // Beside this power of two, a whole number is the low bits of a lane.
  const Lanes<D> offset(sizeof(Scalar<Lanes<D>>) == 4 ? 0x1p23 : 0x1p52);
  const auto bits = hn::BitCast(hn::RebindToUnsigned<D>(), hn::Xor((a + offset).raw, (b + offset).raw));
  return Lanes<D>(hn::Or(hn::BitCast(D(), hn::PopulationCount(bits)), offset.raw)) - offset;
}

/// Bit i is lane i.
template <class D>
HWY_INLINE unsigned bits_of(LaneMask<D> mask) {
  std::uint8_t bytes[8] = {};
  hn::StoreMaskBits(D(), mask.raw, bytes);
  return bytes[0] | (static_cast<unsigned>(bytes[1]) << 8);
}
