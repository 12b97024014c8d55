// Compiled once for each instruction set: foreach_target.h includes this file again.
#include "backends/cpu/loss/loss_row.hpp"

#include <algorithm>
#include <array>
#include <numbers>

#include "backends/cpu/simd/simd_targets.hpp"
#include "core/half.hpp"
#include "core/parallel.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/loss/loss_row.cpp"
// clang-format off
#include <hwy/foreach_target.h>
#include <hwy/highway.h>
#include <hwy/contrib/math/math-inl.h>
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace gunwale::detail::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

// clang-format off
#include "backends/cpu/simd/lanes.inc"
#include "backends/cpu/simd/exponential.inc"
#include "backends/cpu/simd/short_floats.inc"
#include "backends/cpu/simd/run_lanes.inc"
// clang-format on

/// A row passes through the first-level cache in chunks, so that memory is read once.
template <class T>
class RowKernels final : public LossRowKernels {
  using D = hn::ScalableTag<T>;
  using V = Lanes<D>;
  /// A lane adds 64 terms at most before its sum is widened.
  static constexpr int64_t kChunk = 64 * V::kCount;
  using Chunk = std::array<T, kChunk>;

 public:
  void summarise(const LossRow& row, RowSummary& summary) const override {
    alignas(64) Chunk logits;
    alignas(64) Chunk soft;
    for (int64_t first = 0; first < row.count; first += kChunk) {
      const int64_t count = std::min(kChunk, row.count - first);
      if (first % (4096 * kChunk) == 4095 * kChunk) poll_task();
      load_run(logits.data(), advanced(row.logits, first), count);
      if (row.soft) load_soft(soft, row, first, count);
      if (const int64_t at = row.target.index - first; at >= 0 && at < count) {
        summary.target = logits[at];
      }
      pad(logits, count, logits[0]);
      loss::raise_to<double>(summary, row.rule, largest(logits, count));
      // The padding ties with the maximum, so that it adds to nothing but that count.
      summary.ties -= static_cast<double>(pad(logits, count, static_cast<T>(summary.max)));
      const Run next = advanced(row.logits, first + count);
      if (row.rule.cap > 0) {
        add_chunk<true>(row, logits, soft, count, next, summary);
      } else {
        add_chunk<false>(row, logits, soft, count, next, summary);
      }
    }
  }

  void gradient(const LossRow& row, const loss::RowSlopes& slopes, const Run& out) const override {
    alignas(64) Chunk values;
    alignas(64) Chunk soft;
    for (int64_t first = 0; first < row.count; first += kChunk) {
      const int64_t count = std::min(kChunk, row.count - first);
      load_run(values.data(), advanced(row.logits, first), count);
      pad(values, count, 0);
      if (row.soft) load_soft(soft, row, first, count);
      const int64_t at = row.target.index - first;
      const bool has_target = at >= 0 && at < count;
      const T target_logit = has_target ? values[at] : 0;
      const Run next = advanced(row.logits, first + count);
      if (row.rule.cap > 0) {
        slope_chunk<true>(row, slopes, values, soft, count, next);
      } else {
        slope_chunk<false>(row, slopes, values, soft, count, next);
      }
      if (has_target) {
        values[at] = static_cast<T>(loss::target_gradient(row.rule, row.target, slopes,
                                                          target_logit, row.soft ? soft[at] : 0));
      }
      store_run(advanced(out, first), values.data(), count);
    }
  }

  void log_softmax(const LossRow& row, double max, double rest, const Run& out) const override {
    alignas(64) Chunk values;
    for (int64_t first = 0; first < row.count; first += kChunk) {
      const int64_t count = std::min(kChunk, row.count - first);
      load_run(values.data(), advanced(row.logits, first), count);
      for (int64_t j = 0; j < count; ++j) values[j] = (values[j] - T(max)) - T(rest);
      store_run(advanced(out, first), values.data(), count);
    }
  }

  void softmax_backward(const Run& upstream, const Run& output, int64_t classes, bool logarithm,
                        const Run& out) const override {
    alignas(64) Chunk pulls;
    alignas(64) Chunk values;
    const auto load = [&](int64_t first) HWY_ATTR {
      const int64_t count = std::min(kChunk, classes - first);
      load_run(pulls.data(), advanced(upstream, first), count);
      load_run(values.data(), advanced(output, first), count);
      pad(pulls, count, 0);
      pad(values, count, 0);
      return count;
    };
    double total = 0;
    for (int64_t first = 0; first < classes; first += kChunk) {
      const int64_t count = load(first);
      V sum(0);
      for (int64_t j = 0; j < count; j += V::kCount) {
        const V pull = V::load(&pulls[j]);
        sum = mul_add(pull, logarithm ? V(1) : unless(pull == V(0), V::load(&values[j])), sum);
      }
      total += sum_of(sum);
    }
    const V shared(static_cast<T>(total));
    for (int64_t first = 0; first < classes; first += kChunk) {
      const int64_t count = load(first);
      for (int64_t j = 0; j < count; j += V::kCount) {
        const V pull = V::load(&pulls[j]);
        const V value = V::load(&values[j]);
        const V slope =
            logarithm ? pull - any_exponential(value) * shared : value * (pull - shared);
        unless(both(pull == V(0), shared == V(0)), slope).store(&values[j]);
      }
      store_run(advanced(out, first), values.data(), count);
    }
  }

 private:
  /// A logit's score less the row's largest, and the score's slope.
  template <bool kCapped>
  class Scores {
   public:
    HWY_INLINE Scores(const LossRule& rule, double max)
        : scale_(static_cast<T>(rule.scale)),
          cap_(static_cast<T>(rule.cap)),
          bend_(kCapped ? static_cast<T>(rule.scale / rule.cap) : 0),
          top_(static_cast<T>(kCapped ? loss::score(rule, max) : max)) {}

    [[nodiscard]] HWY_INLINE Tanh<V> at(V logit) const {
      if constexpr (!kCapped) return {(logit - top_) * scale_, scale_};
      const Tanh<V> bent = tanh_with_slope(logit * bend_);
      return {bent.value * cap_ - top_, bent.slope * scale_};
    }

    /// Half of `at(logit).value`, which is `fall`, even where that has overflowed.
    [[nodiscard]] HWY_INLINE V half_fall(V logit, V fall) const {
      return kCapped ? fall * V(0.5) : (logit * V(0.5) - top_ * V(0.5)) * scale_;
    }

   private:
    V scale_;
    V cap_;
    V bend_;
    V top_;
  };

  /// A caller's "log-probabilities" may be anything, and too large a one must give infinity.
  HWY_INLINE static V any_exponential(V x) {
    const V most(sizeof(T) == 4 ? 90 : 720);
    const V root = exponential(choose(most < x, most, x) * V(0.5));
    return root * root;
  }

  HWY_INLINE static double sum_of(V lanes) { return hn::GetLane(hn::SumOfLanes(D(), lanes.raw)); }

  /// Fills the last vector, and returns how many lanes that took.
  HWY_INLINE static int64_t pad(Chunk& chunk, int64_t count, T value) {
    const int64_t missing = -count & (V::kCount - 1);
    for (int64_t j = 0; j < missing; ++j) chunk[count + j] = value;
    return missing;
  }

  /// A NaN may hide the largest, but the row's sum is then NaN in any case.
  HWY_INLINE static T largest(const Chunk& logits, int64_t count) {
    V even = V::load(logits.data());
    V odd = even;
    int64_t j = 0;
    for (; j + V::kCount < count; j += 2 * V::kCount) {
      even = larger(even, V::load(&logits[j]));
      odd = larger(odd, V::load(&logits[j + V::kCount]));
    }
    if (j < count) even = larger(even, V::load(&logits[j]));
    return hn::GetLane(hn::MaxOfLanes(D(), larger(even, odd).raw));
  }

  static void load_soft(Chunk& soft, const LossRow& row, int64_t first, int64_t count) {
    const auto floor = static_cast<T>(row.floor);
    if (row.probabilities.data != nullptr) {
      load_run(soft.data(), advanced(row.probabilities, first), count);
      const auto keep = static_cast<T>(1 - row.rule.smoothing);
      for (int64_t j = 0; j < count; ++j) soft[j] = keep * soft[j] + floor;
    } else {
      std::fill_n(soft.data(), count, floor);
    }
    if (const T* weights = static_cast<const T*>(row.weights)) {
      for (int64_t j = 0; j < count; ++j) soft[j] *= weights[first + j];
    }
    pad(soft, count, 0);
  }

  /// Brings in the next chunk while this one is computed.
  HWY_INLINE static void prefetch(const Run& next, int64_t j) {
    __builtin_prefetch(
        reinterpret_cast<const void*>(reinterpret_cast<std::uintptr_t>(next.data) + j * sizeof(T)));
  }

  template <bool kCapped>
  HWY_INLINE static void add_chunk(const LossRow& row, const Chunk& logits, const Chunk& soft,
                                   int64_t count, const Run& next, RowSummary& summary) {
    const Scores<kCapped> scores(row.rule, summary.max);
    const V max(static_cast<T>(summary.max));
    const bool has_soft = row.soft;
    V ties(0);
    V below(0);
    V mass(0);
    V gap(0);
    for (int64_t j = 0; j < count; j += V::kCount) {
      prefetch(next, j);
      const V logit = V::load(&logits[j]);
      const auto on_top = logit == max;
      const V fall = scores.at(logit).value;
      ties = ties + V(hn::IfThenElseZero(on_top.raw, V(1).raw));
      below = below + unless(on_top, exponential(fall));
      if (!has_soft) continue;
      const V own = V::load(&soft[j]);
      mass = mass + own;
      gap = gap - unless(own == V(0), own * unless(on_top, scores.half_fall(logit, fall)));
    }
    summary.ties += sum_of(ties);
    summary.below += sum_of(below);
    if (!has_soft) return;
    summary.mass += sum_of(mass);
    summary.gap += 2 * sum_of(gap);
  }

  template <bool kCapped>
  HWY_INLINE static void slope_chunk(const LossRow& row, const loss::RowSlopes& slopes,
                                     Chunk& values, const Chunk& soft, int64_t count,
                                     const Run& next) {
    const Scores<kCapped> scores(row.rule, slopes.max);
    const V lift(static_cast<T>(slopes.lift));
    const V pull(static_cast<T>(slopes.pull));
    const bool has_soft = row.soft;
    for (int64_t j = 0; j < count; j += V::kCount) {
      prefetch(next, j);
      const Tanh<V> score = scores.at(V::load(&values[j]));
      V by_score = lift * exponential(score.value);
      if (has_soft) by_score = by_score - pull * V::load(&soft[j]);
      (by_score * score.slope).store(&values[j]);
    }
  }
};

const LossRowKernels* row_kernels(bool wide) {
  static const RowKernels<float> single;
  static const RowKernels<double> twice;
  return wide ? static_cast<const LossRowKernels*>(&twice) : &single;
}

}  // namespace
}  // namespace gunwale::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace gunwale::detail::cpu {

HWY_EXPORT(row_kernels);

const LossRowKernels& loss_row_kernels(Dtype working) {
  return *HWY_DYNAMIC_DISPATCH(row_kernels)(working == Dtype::float64);
}

}  // namespace gunwale::detail::cpu
#endif
