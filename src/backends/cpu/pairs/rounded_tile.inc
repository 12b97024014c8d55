// The products of rounded rows (rounded_rows.hpp), stored as those of float32 rows would be.
// Included once for each instruction set, inside its namespace, after register_tile.inc.

#if HWY_TARGET == HWY_SCALAR || HWY_TARGET == HWY_EMU128

inline constexpr bool kHasRoundedProducts = false;
inline void sum_rounded_block(const Block<float>& /*block*/, int64_t /*width*/) {}

#else

inline constexpr bool kHasRoundedProducts = true;

/// `kFused` takes VNNI's one instruction for the products and their sum. Highway has it only in a
/// further target, for which every kernel would be compiled again.
template <bool kFused>
HWY_INLINE void sum_rounded_tile(const float* x, const float* panel, float* sums, int64_t width,
                                 int64_t pitch) {
  constexpr int kRows = tile_rows<Products>();
  const hn::ScalableTag<float> floats;
  const hn::RebindToSigned<decltype(floats)> words;
  const hn::Repartition<std::int16_t, decltype(floats)> halves;
  constexpr int64_t kLanes = hn::MaxLanes(floats);

  hn::Vec<decltype(words)> tile[kRows][kPanelVectors];
  HWY_UNROLL(12)
  for (int r = 0; r < kRows; ++r) tile[r][0] = tile[r][1] = hn::Zero(words);
  const float* const end = x + rounded_words(width) * kRows;
  for (; x < end; x += kRows, panel += kPanelVectors * kLanes) {
    const auto low = hn::BitCast(halves, hn::LoadU(floats, panel));
    const auto high = hn::BitCast(halves, hn::LoadU(floats, panel + kLanes));
    HWY_UNROLL(12)
    for (int r = 0; r < kRows; ++r) {
      const auto pair = hn::BitCast(halves, hn::Set(floats, x[r]));
      HWY_UNROLL(2)
      for (int c = 0; c < kPanelVectors; ++c) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3
        if constexpr (kFused) {
          asm("vpdpwssd %2, %1, %0"
              : "+v"(tile[r][c].raw)
              : "v"(pair.raw), "v"((c == 0 ? low : high).raw));
          continue;
        }
#endif
        auto rest = hn::Zero(words);
        const auto part =
            hn::ReorderWidenMulAccumulate(words, pair, c == 0 ? low : high, hn::Zero(words), rest);
        tile[r][c] = hn::Add(tile[r][c], hn::RearrangeToOddPlusEven(part, rest));
#if HWY_ARCH_X86
        // Otherwise GCC gathers all the products before it adds any, and runs out of registers.
        asm("" : "+v"(tile[r][c].raw));
#endif
      }
    }
  }
  HWY_UNROLL(12)
  for (int r = 0; r < kRows; ++r) {
    HWY_UNROLL(2)
    for (int c = 0; c < kPanelVectors; ++c) {
      const auto by_row = hn::Mul(hn::ConvertTo(floats, tile[r][c]), hn::Set(floats, x[r]));
      hn::StoreU(hn::Mul(by_row, hn::LoadU(floats, panel + c * kLanes)), floats,
                 sums + r * pitch + c * kLanes);
    }
  }
}

template <bool kFused>
HWY_NOINLINE void sum_rounded_tiles(const Block<float> block, int64_t width) {
  constexpr int64_t kPanel = kPanelVectors * hn::MaxLanes(hn::ScalableTag<float>());
  for (int64_t column = 0; column < block.columns; column += kPanel) {
    for (int64_t row = 0; row < block.rows; row += tile_rows<Products>()) {
      sum_rounded_tile<kFused>(block.x + row * width, block.y + column * width,
                               block.sums + row * block.pitch + column, width, block.pitch);
    }
  }
}

inline void sum_rounded_block(const Block<float>& block, int64_t width) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3
  if (__builtin_cpu_supports("avx512vnni")) return sum_rounded_tiles<true>(block, width);
#endif
  sum_rounded_tiles<false>(block, width);
}

#endif
