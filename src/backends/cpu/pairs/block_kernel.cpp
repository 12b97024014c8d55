// Compiled once for each instruction set: foreach_target.h includes this file again.
#include "backends/cpu/pairs/block_kernel.hpp"

#include <bit>

#include "backends/cpu/pairs/rounded_rows.hpp"
#include "backends/cpu/simd/simd_targets.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/pairs/block_kernel.cpp"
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
// clang-format off
#include "backends/cpu/simd/lanes.inc"
#include "pairs/metric/formulas.inc"
#include "backends/cpu/pairs/register_tile.inc"
#include "backends/cpu/pairs/rounded_tile.inc"
// clang-format on

/// Appends the set bits of a vector's mask, as columns, short of `end`.
HWY_INLINE int list_columns(unsigned bits, int64_t first, int64_t end, std::uint16_t* open,
                            int count) {
  for (; bits != 0; bits &= bits - 1) {
    const int64_t column = first + std::countr_zero(bits);
    if (column < end) open[count++] = static_cast<std::uint16_t>(column);
  }
  return count;
}

/// What does not depend on the formula.
template <class P>
class KernelBase : public BlockKernel<P> {
 public:
  explicit KernelBase(const BlockSpec& spec)
      : spec_(spec),
        constants_(formula_constants<P>(spec.recipe, spec.width)),
        exact_constants_(formula_constants<double>(spec.recipe, spec.width)),
        direct_margin_(static_cast<P>(direct_margin<P>(spec.recipe, spec.width))) {}

  [[nodiscard]] int64_t panel_width() const final { return kPanelVectors * V::kCount; }

 protected:
  using V = Lanes<hn::ScalableTag<P>>;
  static constexpr unsigned kAllLanes = (1U << V::kCount) - 1;

  /// A key, and how far from it the exact one can be.
  struct Estimate {
    V key;
    V margin;
  };

  template <class Estimator>
  HWY_INLINE static int screen(P* row, int64_t columns, P low, P high, OpenPairs<P>& open,
                               int64_t& closer, Estimator estimate_at) {
    int count = 0;
    for (int64_t j = 0; j < columns; j += V::kCount) {
      const Estimate estimate = estimate_at(j);
      const V lower = estimate.key - estimate.margin;
      lower.store(row + j);
      unsigned near = bits_of(V(high) < lower) ^ kAllLanes;
      if (near == 0) continue;
      if (columns - j < V::kCount) near &= (1U << (columns - j)) - 1;
      const V upper = estimate.key + estimate.margin;
      upper.store(open.uppers.data() + j);
      const unsigned below = near & bits_of(upper < V(low));
      closer += std::popcount(below);
      count = list_columns(near ^ below, j, columns, open.columns.data(), count);
    }
    return count;
  }

  template <class Estimator>
  HWY_INLINE static scalar::Leader lead(int64_t columns, OpenPairs<P>& room,
                                        Estimator estimate_at) {
    constexpr P kFar = std::numeric_limits<P>::infinity();
    const hn::ScalableTag<P> tag;
    V first(kFar);
    V second(kFar);
    V column = hn::Iota(tag, 0);
    V place = column;
    for (int64_t j = 0; j < columns; j += V::kCount) {
      const Estimate estimate = estimate_at(j);
      (estimate.key + estimate.margin).store(room.uppers.data() + j);
      V lower = estimate.key - estimate.margin;
      // A pair with no bound could be the nearest.
      lower = choose(lower == lower, lower, V(-kFar));  // NOLINT(misc-redundant-expression)
      lower = choose(column < V(static_cast<P>(columns)), lower, V(kFar));
      second = hn::Min(second.raw, larger(first, lower).raw);
      place = choose(lower < first, column, place);
      first = hn::Min(first.raw, lower.raw);
      column = column + V(V::kCount);
    }
    const auto least = [&](V values)
                           HWY_ATTR { return hn::GetLane(hn::MinOfLanes(tag, values.raw)); };
    const P lower = least(first);
    const P leader = least(choose(first == V(lower), place, V(kFar)));
    const P rival = least(choose(place == V(leader), second, first));
    const auto at = static_cast<int64_t>(leader);
    return {lower, room.uppers[at], lower > -kFar ? rival : -kFar, at};
  }

  template <class F, class T>
  [[nodiscard]] double exact_by(const scalar::RowPair<T>& pair) const {
    // The scalar power is exact on whole numbers, so that equal distances tie.
    if constexpr (F::kStep == 1 && !std::is_base_of_v<Powers, F>) {
      const double value = sum_pair_wide<F>(pair, exact_constants_);
      if (!std::isnan(value)) return value;
    }
    return exact_by_scalars(pair, spec_.recipe, exact_constants_);
  }

  BlockSpec spec_;
  FormulaConstants constants_;
  FormulaConstants exact_constants_;
  P direct_margin_;
};

/// Sums the formula itself.
template <class P, class F>
class DirectKernel final : public KernelBase<P> {
  using Base = KernelBase<P>;
  using typename Base::Estimate;
  using typename Base::V;

 public:
  using Base::Base;

  [[nodiscard]] int64_t panel_height() const override { return tile_rows<F>(); }
  [[nodiscard]] int sums_per_pair() const override { return F::kSums; }

  void accumulate(const Block<P>& block) const override {
    sum_block<F>(block, this->spec_.width, Parameters<V>::from(this->constants_, block.scale));
  }

  int finish_row(const Block<P>& block, int64_t row, const RowMarks<P>& marks, P* to,
                 std::uint16_t* open) const override {
    const auto parameters = Parameters<V>::from(this->constants_, block.scale);
    const P* first = block.sums + row * block.pitch;
    int count = 0;
    for (int64_t j = 0; j < block.columns; j += V::kCount) {
      const auto sums = load_sums<F, V>(first + j, block.plane);
      const auto trusted =
          is_trusted<F>(sums, V(marks.x_mark) + V::load(marks.y_marks + j), parameters);
      choose(trusted, F::finish(sums, parameters), V(static_cast<P>(kNaN))).store(to + j);
      count = list_columns(bits_of(trusted) ^ Base::kAllLanes, j, block.columns, open, count);
    }
    return count;
  }

  int screen_row(const Block<P>& block, int64_t row, const RowMarks<P>& marks, P low, P high,
                 OpenPairs<P>& open, int64_t& closer) const override {
    P* values = block.sums + row * block.pitch;
    finish_row(block, row, marks, values, open.columns.data());
    const V margin(this->direct_margin_);
    return Base::screen(values, block.columns, low, high, open, closer, [&](int64_t j) HWY_ATTR {
      const V value = V::load(values + j);
      if constexpr (std::is_same_v<F, Products>) {
        return Estimate{V(0) - value, V(marks.x_length) * V::load(marks.y_lengths + j) * margin};
      } else if constexpr (std::is_same_v<F, JensenShannon> && sizeof(P) == 4) {
        const V rounding(static_cast<P>(rounded_rows_margin(this->spec_.recipe, 0)));
        return Estimate{value, mul_add(value, margin, rounding)};
      } else {
        return Estimate{value, value * margin};
      }
    });
  }

  [[nodiscard]] scalar::Leader lead_row(const Block<P>& block, int64_t row,
                                        const RowMarks<P>& marks,
                                        OpenPairs<P>& open) const override {
    if constexpr (!std::is_same_v<F, Squares>) return {.rival = -kInfinity};
    P* values = block.sums + row * block.pitch;
    finish_row(block, row, marks, values, open.columns.data());
    return Base::lead(block.columns, open, [&](int64_t j) HWY_ATTR {
      return Estimate{V::load(values + j), V::load(values + j) * V(this->direct_margin_)};
    });
  }

  [[nodiscard]] double exact(const scalar::RowPair<float>& pair) const override {
    return this->template exact_by<F>(pair);
  }
  [[nodiscard]] double exact(const scalar::RowPair<double>& pair) const override {
    return this->template exact_by<F>(pair);
  }
};

/// Euclidean distances from products: one multiply-add for a feature, where the formula needs two
/// operations. The price is an error that follows the rows' lengths, not their distance.
template <class P>
class MatrixKernel final : public KernelBase<P> {
  using Base = KernelBase<P>;
  using typename Base::Estimate;
  using typename Base::V;

 public:
  using Base::Base;

  [[nodiscard]] int64_t panel_height() const override { return tile_rows<Products>(); }
  [[nodiscard]] int sums_per_pair() const override { return 1; }

  void accumulate(const Block<P>& block) const override {
    if constexpr (sizeof(P) == 4) {
      if (this->spec_.rounded) return sum_rounded_block(block, this->spec_.width);
    }
    sum_block<Products>(block, this->spec_.width, Parameters<V>::from(this->constants_, 1));
  }

  int finish_row(const Block<P>& block, int64_t row, const RowMarks<P>& marks, P* to,
                 std::uint16_t* open) const override {
    const BlockSpec& spec = this->spec_;
    const bool root = spec.recipe.root;
    const V share(static_cast<P>(spec.matrix_error / spec.matrix_tolerance));
    const V unscale(static_cast<P>(1 / block.scale));
    const V unscale_again(static_cast<P>(1 / block.scale / spec.recipe.divisor));
    const P* values = block.sums + row * block.pitch;
    const RowMarks<P> lengths = marks;
    const int64_t columns = block.columns;
    int count = 0;
    for (int64_t j = 0; j < columns; j += V::kCount) {
      const Estimate square = estimate(values, lengths, j, share);
      const V value = root ? square_root(square.key) : square.key * unscale_again;
      (value * unscale).store(to + j);
      const unsigned accurate = bits_of(square.margin <= square.key);
      count = list_columns(accurate ^ Base::kAllLanes, j, columns, open, count);
    }
    return count;
  }

  int screen_row(const Block<P>& block, int64_t row, const RowMarks<P>& marks, P low, P high,
                 OpenPairs<P>& open, int64_t& closer) const override {
    P* products = block.sums + row * block.pitch;
    const V share(static_cast<P>(this->spec_.matrix_error));
    const RowMarks<P> lengths = marks;
    return Base::screen(products, block.columns, low, high, open, closer,
                        [&](int64_t j) HWY_ATTR { return estimate(products, lengths, j, share); });
  }

  [[nodiscard]] scalar::Leader lead_row(const Block<P>& block, int64_t row,
                                        const RowMarks<P>& marks,
                                        OpenPairs<P>& open) const override {
    const P* products = block.sums + row * block.pitch;
    const V share(static_cast<P>(this->spec_.matrix_error));
    const RowMarks<P> lengths = marks;
    return Base::lead(block.columns, open,
                      [&](int64_t j) HWY_ATTR { return estimate(products, lengths, j, share); });
  }

  [[nodiscard]] double exact(const scalar::RowPair<float>& pair) const override {
    return exact_euclidean(pair);
  }
  [[nodiscard]] double exact(const scalar::RowPair<double>& pair) const override {
    return exact_euclidean(pair);
  }

 private:
  /// The squared distance, with `share` of the squared lengths as its margin.
  HWY_INLINE static Estimate estimate(const P* products, const RowMarks<P>& marks, int64_t j,
                                      V share) {
    const V lengths = V(marks.x_mark) + V::load(marks.y_marks + j);
    return {mul_add(V(-2), V::load(products + j), lengths),
            mul_add(share, lengths, V(static_cast<P>(kSafeSum<P>)))};
  }

  template <class T>
  [[nodiscard]] double exact_euclidean(const scalar::RowPair<T>& pair) const {
    return pair.weights != nullptr ? this->template exact_by<WeightedSquares>(pair)
                                   : this->template exact_by<Squares>(pair);
  }
};

template <class P>
BlockKernel<P>* new_kernel(const BlockSpec& spec) {
  if (spec.matrix_form) return new MatrixKernel<P>(spec);
  return visit_formula<sizeof(P) == 8>(spec.recipe, [&](auto formula) HWY_ATTR -> BlockKernel<P>* {
    return new DirectKernel<P, decltype(formula)>(spec);
  });
}

BlockKernel<float>* new_float_kernel(const BlockSpec& spec) { return new_kernel<float>(spec); }
BlockKernel<double>* new_double_kernel(const BlockSpec& spec) { return new_kernel<double>(spec); }
bool rounds_products() { return kHasRoundedProducts; }
const char* target_name() { return hwy::TargetName(HWY_TARGET); }

}  // namespace
}  // namespace gunwale::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace gunwale::detail::cpu {

HWY_EXPORT(new_float_kernel);
HWY_EXPORT(new_double_kernel);
HWY_EXPORT(rounds_products);
HWY_EXPORT(target_name);

template <>
std::unique_ptr<BlockKernel<float>> make_block_kernel(const BlockSpec& spec) {
  return std::unique_ptr<BlockKernel<float>>(HWY_DYNAMIC_DISPATCH(new_float_kernel)(spec));
}

template <>
std::unique_ptr<BlockKernel<double>> make_block_kernel(const BlockSpec& spec) {
  return std::unique_ptr<BlockKernel<double>>(HWY_DYNAMIC_DISPATCH(new_double_kernel)(spec));
}

std::string simd_target() { return HWY_DYNAMIC_DISPATCH(target_name)(); }
bool has_rounded_products() { return HWY_DYNAMIC_DISPATCH(rounds_products)(); }

}  // namespace gunwale::detail::cpu
#endif
