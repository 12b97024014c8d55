// Vectors of floats, loaded from and stored as any floating type. Included once for each
// instruction set, inside its namespace.

/// Only here does every version of Highway convert float16 as IEEE 754 asks.
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2 && !defined(HWY_DISABLE_F16C)
[[maybe_unused]] constexpr bool kLoadsShortFloats = true;
#else
[[maybe_unused]] constexpr bool kLoadsShortFloats = false;
#endif

template <class D, class T>
HWY_INLINE hn::Vec<D> load_as(D d, const T* from) {
  using Lane = hn::TFromD<D>;
  if constexpr (std::is_same_v<T, Lane>) {
    return hn::LoadU(d, from);
  } else if constexpr (std::is_same_v<Lane, double>) {
    return hn::PromoteTo(d, load_as(hn::Rebind<float, D>(), from));
  } else {
    const auto bits = hn::LoadU(hn::Rebind<std::uint16_t, D>(), &from->bits);
    if constexpr (std::is_same_v<T, Float16>) {
      return hn::PromoteTo(d, hn::BitCast(hn::Rebind<hwy::float16_t, D>(), bits));
    } else {
      return hn::BitCast(d, hn::ShiftLeft<16>(hn::PromoteTo(hn::RebindToUnsigned<D>(), bits)));
    }
  }
}

/// Rounds as half.hpp does.
template <class D, class T>
HWY_INLINE void store_short(D /*d*/, hn::Vec<D> values, T* to) {
  const hn::Rebind<std::uint16_t, D> halves;
  if constexpr (std::is_same_v<T, Float16>) {
    const auto rounded = hn::DemoteTo(hn::Rebind<hwy::float16_t, D>(), values);
    hn::StoreU(hn::BitCast(halves, rounded), halves, &to->bits);
  } else {
    const hn::RebindToUnsigned<D> words;
    const auto bits = hn::BitCast(words, values);
    const auto odd = hn::And(hn::ShiftRight<16>(bits), hn::Set(words, 1));
    const auto rounded = hn::Add(bits, hn::Add(odd, hn::Set(words, 0x7fff)));
    const auto is_number = hn::RebindMask(words, hn::Eq(values, values));
    const auto kept = hn::IfThenElse(is_number, rounded, hn::Or(bits, hn::Set(words, 0x400000)));
    const auto upper = hn::BitCast(hn::Rebind<std::int32_t, D>(), hn::ShiftRight<16>(kept));
    hn::StoreU(hn::DemoteTo(halves, upper), halves, &to->bits);
  }
}

template <class T>
HWY_INLINE auto value_of(T stored) {
  if constexpr (std::is_same_v<T, Float16>) {
    return float16_to_float(stored.bits);
  } else if constexpr (std::is_same_v<T, BFloat16>) {
    return bfloat16_to_float(stored.bits);
  } else {
    return stored;
  }
}
