// Products of short numbers with signed bytes, summed four to a 32-bit lane. Included once for
// each instruction set that has vectors, inside its namespace.

/// Otherwise GCC gathers all the products before it adds any, and runs out of registers.
template <class V>
HWY_INLINE V kept(V sums) {
#if HWY_ARCH_X86
  asm("" : "+v"(sums.raw));
#endif
  return sums;
}

/// `kFused` takes one instruction for it: VNNI's, which Highway has only in a further target, or
/// Arm's dot product. Otherwise pairs are summed in 16 bits, and widened after kMostSteps at most.
template <class Words, bool kFused>
struct NibbleProducts {
  using Bytes = hn::Vec<hn::Repartition<std::int8_t, Words>>;
  using Halves = hn::Repartition<std::int16_t, Words>;
  using Partial = hn::Vec<std::conditional_t<kFused, Words, Halves>>;
  /// A step adds at most 2 * 15 * 127. Numbers of seven bits must be widened after each.
  static constexpr int kMostSteps = 8;

  HWY_INLINE static Partial zero() { return hn::Zero(hn::DFromV<Partial>()); }

  HWY_INLINE static hn::Vec<Halves> multiply(Bytes numbers, Bytes query) {
#if HWY_ARCH_X86
    return {pair_sums(numbers.raw, query.raw)};
#else
    const int16x8_t first = vmull_s8(vget_low_s8(numbers.raw), vget_low_s8(query.raw));
    return hn::Vec<Halves>(vpaddq_s16(first, vmull_high_s8(numbers.raw, query.raw)));
#endif
  }

  HWY_INLINE static Partial add(Partial sums, Bytes numbers, Bytes query) {
    if constexpr (kFused) {
#if HWY_ARCH_X86
      asm("vpdpbusd %2, %1, %0" : "+v"(sums.raw) : "v"(numbers.raw), "v"(query.raw));
#elif defined(__ARM_FEATURE_DOTPROD)
      sums.raw = vdotq_s32(sums.raw, numbers.raw, query.raw);
#endif
      return sums;
    } else {
      return kept(hn::Add(sums, multiply(numbers, query)));
    }
  }

  HWY_INLINE static hn::Vec<Words> widen(Partial sums) {
    if constexpr (kFused) {
      return sums;
    } else {
      auto rest = hn::Zero(Words());
      const auto part = hn::ReorderWidenMulAccumulate(Words(), sums, hn::Set(Halves(), 1),
                                                      hn::Zero(Words()), rest);
      return hn::RearrangeToOddPlusEven(part, rest);
    }
  }

#if HWY_ARCH_X86
 private:
  HWY_INLINE static __m128i pair_sums(__m128i a, __m128i b) { return _mm_maddubs_epi16(a, b); }
#if HWY_TARGET <= HWY_AVX2
  HWY_INLINE static __m256i pair_sums(__m256i a, __m256i b) { return _mm256_maddubs_epi16(a, b); }
#endif
#if HWY_TARGET <= HWY_AVX3
  HWY_INLINE static __m512i pair_sums(__m512i a, __m512i b) { return _mm512_maddubs_epi16(a, b); }
#endif
#endif
};

using FourWords = hn::FixedTag<std::int32_t, 4>;

/// The sum of the blocks of four lanes.
template <class Words>
HWY_INLINE hn::Vec<FourWords> sum_blocks(Words /*words*/, hn::Vec<Words> lanes) {
  if constexpr (hn::MaxLanes(Words()) == 4) {
    return lanes;
  } else {
    const hn::Half<Words> half;
    return sum_blocks(half, hn::Add(hn::LowerHalf(half, lanes), hn::UpperHalf(half, lanes)));
  }
}

/// Lane i is the sum of the lanes of vector i.
template <class Words>
HWY_INLINE hn::Vec<FourWords> sum_each(Words words, const hn::Vec<Words> (&four)[4]) {
  const hn::Repartition<std::int64_t, Words> pairs;
  const auto join = [&](int i) HWY_ATTR {
    return hn::BitCast(pairs, hn::Add(hn::InterleaveLower(words, four[i], four[i + 1]), hn::InterleaveUpper(words, four[i], four[i + 1])));
  };
  return sum_blocks(words, hn::Add(hn::BitCast(words, hn::InterleaveLower(pairs, join(0), join(2))),
                                   hn::BitCast(words, hn::InterleaveUpper(pairs, join(0), join(2)))));
}

/// Over bytes [at, end) of the rows, which are whole vectors.
template <bool kFused, int kRows, class Words>
HWY_INLINE hn::Vec<FourWords> sum_planes(Words words, const std::array<const std::uint8_t*, kRows>& rows,
                                         const std::int8_t* query, int64_t half, int64_t at, int64_t end) {
  using Products = NibbleProducts<Words, kFused>;
  const hn::Repartition<std::uint8_t, Words> packed;
  const hn::Repartition<std::int8_t, Words> bytes;
  constexpr int64_t kStep = hn::MaxLanes(bytes);
  hn::Vec<Words> totals[4] = {hn::Zero(words), hn::Zero(words), hn::Zero(words), hn::Zero(words)};
  const auto add_steps = [&](auto steps) HWY_ATTR {
    HWY_UNROLL(4)
    for (int r = 0; r < kRows; ++r) {
      auto part = Products::zero();
      HWY_UNROLL(4)
      for (int64_t j = at; j < at + steps() * kStep; j += kStep) {
        const auto pairs = hn::LoadU(packed, rows[r] + j);
        part = Products::add(part, hn::BitCast(bytes, hn::And(pairs, hn::Set(packed, 15))), hn::LoadU(bytes, query + j));
        part = Products::add(part, hn::BitCast(bytes, hn::ShiftRight<4>(pairs)), hn::LoadU(bytes, query + half + j));
      }
      totals[r] = hn::Add(totals[r], Products::widen(part));
    }
    at += steps() * kStep;
  };
  while (at + 3 * kStep <= end) add_steps(std::integral_constant<int, 3>());
  while (at < end) add_steps(std::integral_constant<int, 1>());
  return sum_each(words, totals);
}

/// Up to four rows of a plane, of `half` bytes each, times one query.
template <bool kFused, int kRows>
HWY_INLINE std::array<int, 4> plane_products(const std::array<const std::uint8_t*, kRows>& rows, const std::int8_t* query, int half) {
  const hn::ScalableTag<std::int32_t> words;
  const int whole = half & -static_cast<int>(4 * hn::MaxLanes(words));
  auto total = sum_planes<kFused, kRows>(words, rows, query, half, 0, whole);
  if (whole < half) total = hn::Add(total, sum_planes<kFused, kRows>(FourWords(), rows, query, half, whole, half));
  std::array<int, 4> sums;  // NOLINT(*-member-init): filled here
  hn::StoreU(total, FourWords(), sums.data());
  return sums;
}

/// A tile of unpacked rows of kBits times a panel, or with one vector its first half. `sums` has a line for each row.
template <bool kFused, int kBits, int kVectors>
HWY_INLINE void multiply_tile(const std::uint8_t* rows, const std::int8_t* panel, int depth, std::int32_t* sums) {
  const hn::ScalableTag<std::int32_t> words;
  const hn::Repartition<std::int8_t, decltype(words)> bytes;
  using Products = NibbleProducts<hn::ScalableTag<std::int32_t>, kFused>;
  constexpr int kLanes = hn::MaxLanes(words);
  // Sums of 16 bits are widened into memory, and those of 32 stay in their registers.
  constexpr bool kIsWide = kFused || kBits > 4;
  using Sum = std::conditional_t<kIsWide, hn::Vec<decltype(words)>, typename Products::Partial>;
  std::fill_n(sums, kIsWide ? 0 : 2 * kLanes * kTileRows, 0);
  for (const std::uint8_t* end = rows + depth * kTileRows; rows < end;) {
    Sum tile[kTileRows][2];
    HWY_UNROLL(12)
    for (auto& line : tile) line[0] = line[1] = hn::Zero(hn::DFromV<Sum>());
    do {
      HWY_UNROLL(8)
      for (int step = 0; step < Products::kMostSteps; ++step, panel += 8 * kLanes) {
        const typename Products::Bytes queries[2] = {hn::LoadU(bytes, panel), hn::LoadU(bytes, panel + 4 * kLanes)};
        HWY_UNROLL(12)
        for (int r = 0; r < kTileRows; ++r) {
          std::int32_t four = 0;
          std::memcpy(&four, rows + (step / 4 * kTileRows + r) * 16 + step % 4 * 4, 4);
          const auto numbers = hn::BitCast(bytes, hn::Set(words, four));
          HWY_UNROLL(2)
          for (int c = 0; c < kVectors; ++c) {
            if constexpr (kIsWide && !kFused) {
              tile[r][c] = kept(hn::Add(tile[r][c], Products::widen(Products::multiply(numbers, queries[c]))));
            } else {
              tile[r][c] = Products::add(tile[r][c], numbers, queries[c]);
            }
          }
        }
      }
      rows += 32 * kTileRows;
    } while (kIsWide && rows < end);
    HWY_UNROLL(12)
    for (int r = 0; r < kTileRows; ++r) {
      HWY_UNROLL(2)
      for (int c = 0; c < kVectors; ++c) {
        std::int32_t* at = sums + (2 * r + c) * kLanes;
        if constexpr (kIsWide) {
          hn::StoreU(tile[r][c], words, at);
        } else {
          hn::StoreU(hn::Add(hn::LoadU(words, at), Products::widen(tile[r][c])), words, at);
        }
      }
    }
  }
}
