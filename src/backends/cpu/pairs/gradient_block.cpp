// Compiled once for each instruction set: foreach_target.h includes this file again.
#include "backends/cpu/pairs/gradient_block.hpp"

#include "backends/cpu/simd/simd_targets.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/pairs/gradient_block.cpp"
// clang-format off
#include <hwy/foreach_target.h>
#include <hwy/highway.h>
#include <hwy/contrib/math/math-inl.h>
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace gunwale::detail::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

#undef GUNWALE_FORMULA
#define GUNWALE_FORMULA HWY_INLINE
#include "backends/cpu/simd/lanes.inc"
#include "pairs/metric/slopes.inc"

template <Slope kSlope, class T>
void add_block_by(const GradientBlock<T>& block) {
  using V = Lanes<hn::CappedTag<T, kGradientPack>>;
  const int64_t pitch = block.pitch;
  const V p_less_one(block.p_less_one);
  for (int64_t k = 0; k < pitch; k += V::kCount) {
    V a[kGradientRows];
    V sums[kGradientRows];
    for (int64_t r = 0; r < kGradientRows; ++r) {
      a[r] = V::load(block.rows + std::min(r, block.count - 1) * pitch + k);
      sums[r] = V(0);
    }
    for (int64_t j = 0; j < block.columns; ++j) {
      const V b = V::load(block.others + j * pitch + k);
      HWY_UNROLL(4)
      for (int r = 0; r < kGradientRows; ++r) {
        const auto& pair = block.coefficients[j * kGradientRows + r];
        sums[r] = add_slope<kSlope, false>(sums[r], a[r], b, magnitude(a[r] - b), V(pair.weight),
                                           V(pair.second), p_less_one);
      }
    }
    HWY_UNROLL(4)
    for (int r = 0; r < kGradientRows; ++r) {
      if (r >= block.count) break;
      T* total = block.sums + r * pitch + k;
      (V::load(total) + sums[r]).store(total);
    }
  }
}

template <class T>
void add_any_block(const GradientBlock<T>& block) {
  visit_slope(block.slope, [&](auto slope) HWY_ATTR { add_block_by<slope()>(block); });
}

void add_float_block(const GradientBlock<float>& block) { add_any_block(block); }
void add_double_block(const GradientBlock<double>& block) { add_any_block(block); }

}  // namespace
}  // namespace gunwale::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace gunwale::detail::cpu {

HWY_EXPORT(add_float_block);
HWY_EXPORT(add_double_block);

void add_block(const GradientBlock<float>& block) { HWY_DYNAMIC_DISPATCH(add_float_block)(block); }
void add_block(const GradientBlock<double>& block) {
  HWY_DYNAMIC_DISPATCH(add_double_block)(block);
}

}  // namespace gunwale::detail::cpu
#endif
