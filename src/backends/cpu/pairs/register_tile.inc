// The inner loops: a few rows against one panel, with every sum in a register. Included once for
// each instruction set, inside its namespace.

/// Vectors across a panel.
inline constexpr int kPanelVectors = 2;
/// Features of a panel that stay in the first-level cache while all of a block's rows pass.
inline constexpr int64_t kCachedFeatures = 256;

/// Rows of the register tile: as many as leave room for the formula's own temporaries.
template <class F>
constexpr int tile_rows() {
  constexpr bool kManyRegisters = HWY_ARCH_ARM_A64 || HWY_TARGET <= HWY_AVX3;
  if (F::kCost == Cost::heavy) return 1;
  if (std::is_same_v<F, Products>) return kManyRegisters ? 12 : 6;
  return (kManyRegisters ? 6 : 4) / F::kSums;
}

/// Each sum has a plane of its own.
template <class F, class V>
HWY_INLINE SumsOf<F, V> load_sums(const Scalar<V>* first, int64_t plane) {
  if constexpr (F::kSums == 4) {
    return {V::load(first), V::load(first + plane), V::load(first + 2 * plane),
            V::load(first + 3 * plane)};
  } else {
    return {V::load(first), F::kSums == 2 ? V::load(first + plane) : V(0)};
  }
}

template <class F, class V>
HWY_INLINE void store_sums(SumsOf<F, V> sums, Scalar<V>* first, int64_t plane) {
  sums.first.store(first);
  if constexpr (F::kSums > 1) sums.second.store(first + plane);
  if constexpr (F::kSums > 2) {
    sums.third.store(first + 2 * plane);
    sums.fourth.store(first + 3 * plane);
  }
}

template <class F, class V>
HWY_INLINE SumsOf<F, V> broadcast_sums(const Scalar<V>* first, int64_t plane) {
  if constexpr (F::kSums == 4) {
    return {V(first[0]), V(first[plane]), V(first[2 * plane]), V(first[3 * plane])};
  } else {
    return {V(first[0]), V(F::kSums == 2 ? first[plane] : 0)};
  }
}

template <class F, class V>
HWY_INLINE SumsOf<F, V> no_sums() {
  const Scalar<V> zero = 0;
  return broadcast_sums<F, V>(&zero, 0);
}

/// Sums features [begin, end) and merges them into `sums`, or stores them there if `begin` is 0.
template <class F, class V, class P>
HWY_INLINE void sum_tile(const Block<P>& block, const P* x, const P* panel, P* sums,
                         int64_t begin, int64_t end, const Parameters<V>& parameters) {
  constexpr int kRows = tile_rows<F>();
  SumsOf<F, V> tile[kRows][kPanelVectors];
  HWY_UNROLL(12)
  for (int r = 0; r < kRows; ++r) {
    for (int c = 0; c < kPanelVectors; ++c) tile[r][c] = no_sums<F, V>();
  }
  HWY_UNROLL(2)
  for (int64_t k = begin; k < end; k += F::kStep) {
    const V weight(block.weights[k]);
    V b[kPanelVectors][F::kStep];
    for (int c = 0; c < kPanelVectors; ++c) {
      for (int part = 0; part < F::kStep; ++part) {
        b[c][part] = V::load(panel + ((k + part) * kPanelVectors + c) * V::kCount);
      }
    }
    HWY_UNROLL(12)
    for (int r = 0; r < kRows; ++r) {
      V a[F::kStep];
      for (int part = 0; part < F::kStep; ++part) a[part] = V(x[(k + part) * kRows + r]);
      for (int c = 0; c < kPanelVectors; ++c) {
        add_feature<F>(tile[r][c], a, b[c], weight, parameters);
      }
    }
  }
  const int64_t pitch = block.pitch;
  const int64_t plane = block.plane;
  HWY_UNROLL(12)
  for (int r = 0; r < kRows; ++r) {
    HWY_UNROLL(2)
    for (int c = 0; c < kPanelVectors; ++c) {
      P* first = sums + r * pitch + c * V::kCount;
      SumsOf<F, V> total = tile[r][c];
      if (begin > 0) total = merge_sums<F>(load_sums<F, V>(first, plane), total);
      store_sums<F, V>(total, first, plane);
    }
  }
}

template <class F, class V, class P>
HWY_INLINE void sum_block(const Block<P> block, int64_t width, const Parameters<V> parameters) {
  constexpr int64_t kPanel = kPanelVectors * V::kCount;
  // One pass is made even with no features, to store the zeros.
  for (int64_t cached = 0; cached == 0 || cached < width; cached += kCachedFeatures) {
    const int64_t stop = std::min(width, cached + kCachedFeatures);
    for (int64_t column = 0; column < block.columns; column += kPanel) {
      for (int64_t row = 0; row < block.rows; row += tile_rows<F>()) {
        int64_t begin = cached;
        do {
          sum_tile<F>(block, block.x + row * width, block.y + column * width,
                      block.sums + row * block.pitch + column, begin,
                      std::min(stop, begin + kSumBlock), parameters);
          begin += kSumBlock;
        } while (begin < stop);
      }
    }
  }
}

/// Adds a vector of a pair's features, from `k` on.
template <class F, class T, class D>
HWY_INLINE void add_wide(SumsOf<F, Lanes<D>>& sums, const scalar::RowPair<T>& pair, int64_t k,
                         const Parameters<Lanes<D>>& parameters) {
  using V = Lanes<D>;
  const V weight = pair.weights != nullptr ? V::load(pair.weights + k) : V(1);
  if constexpr (sizeof(T) == 8) {
    F::add(sums, V::load(pair.a + k), V::load(pair.b + k), weight, parameters);
  } else {
    const hn::Rebind<float, D> narrow;
    F::add(sums, V(hn::PromoteTo(D(), hn::LoadU(narrow, pair.a + k))),
           V(hn::PromoteTo(D(), hn::LoadU(narrow, pair.b + k))), weight, parameters);
  }
}

/// One pair in float64, four features at a time; NaN if the sum cannot be trusted.
template <class F, class T>
HWY_INLINE double sum_pair_wide(const scalar::RowPair<T>& pair, const FormulaConstants& constants) {
  using V = Lanes<hn::CappedTag<double, 4>>;
  const auto parameters = Parameters<V>::from(constants, 1);
  SumsOf<F, V> sums = no_sums<F, V>();
  int64_t k = 0;
  if constexpr (F::kCost == Cost::plain) {
    // A cheap formula would wait for its own last sum.
    SumsOf<F, V> others = sums;
    for (; k + V::kCount < pair.width; k += 2 * V::kCount) {
      add_wide<F>(sums, pair, k, parameters);
      add_wide<F>(others, pair, k + V::kCount, parameters);
    }
    sums = merge_sums<F>(sums, others);
  }
  for (; k < pair.width; k += V::kCount) add_wide<F>(sums, pair, k, parameters);
  double lanes[F::kSums * V::kCount];
  store_sums<F, V>(sums, lanes, V::kCount);
  SumsOf<F, V> total = broadcast_sums<F, V>(lanes, V::kCount);
  for (int lane = 1; lane < V::kCount; ++lane) {
    total = merge_sums<F>(total, broadcast_sums<F, V>(lanes + lane, V::kCount));
  }
  const auto trusted = is_trusted<F>(total, V(pair.exact_floors()), parameters);
  return hn::GetLane(choose(trusted, F::finish(total, parameters), V(kNaN)).raw);
}
