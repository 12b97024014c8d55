// The output layers. Shaders pass over the logits. What is done once for a row needs float64, so
// the host does it, with the other back ends' code, on copies of the rows' few numbers.
#include <cstring>

#include "backends/shared/loss/head_steps.hpp"
#include "backends/vulkan/loss/head_passes.hpp"
#include "backends/vulkan/runtime/backend.hpp"
#include "backends/vulkan/runtime/host_copies.hpp"
#include "backends/vulkan/runtime/launcher.hpp"
#include "core/fail.hpp"
#include "pairs/metric/scalar_formulas.hpp"

namespace gunwale::detail::vulkan {
namespace {

using namespace loss;

constexpr int64_t kTokenWidth = TokenState::kWidth;
/// Bounds a dispatch, and the copies on the host.
constexpr int64_t kMostLines = 8192;

/// Runs a step for some of its items. The step's arrays start at item 0.
class HostStep {
 public:
  HostStep(Call& call, int64_t first, int64_t count)
      : call_(call), launch_(call), copies_(launch_.gpu()), first_(first), count_(count) {}

  void operator()(const FitScale& given) {
    FitScale step = given;
    LossTotals fitted{};
    Totals* totals = copies_.to_change(reinterpret_cast<Totals*>(step.totals), 1);
    step.of_rows = copies_.to_read(step.of_rows, step.rows);
    step.of_columns = copies_.to_read(step.of_columns, step.columns);
    step.totals = &fitted;
    step(scalar::Solo{}, 0);
    std::ranges::copy(fitted.late_factor, totals->late_factor);
    totals->gradient_scale = static_cast<float>(fitted.gradient_scale);
    copies_.send_back();
  }

  void operator()(const ClearUnless& step) {
    if (first_ > 0 || read(step.number, 0, 1)[0] != 0) return;
    call_.queue().clear(Tensor::wrap(step.data, {step.count}, Dtype::float16, call_.device()));
  }

  void operator()(const FinishTokens& step) {
    on_host(FinishTokens{step.rule, read(step.aims), read(step.summaries), written(step.values, 3),
                         copies_.to_write(step.is_top1 + first_, count_),
                         written(step.state, kTokenWidth)});
  }

  void operator()(const PullTokens& step) {
    on_host(PullTokens{step.rule, read(step.aims), read(step.upstream, 3 * first_, 3 * count_),
                       read(step.state, kTokenWidth * first_, kTokenWidth * count_),
                       written(step.pulls)});
  }

  void operator()(const FinishPairs& step) {
    const int ways = step.pairs.ways;
    on_host(FinishPairs{step.rule,
                        read(step.of_rows),
                        read(step.of_columns),
                        {written(step.pairs.state, ways * kTokenWidth), ways},
                        written(step.costs)});
  }

  void operator()(const PullScale& step) {
    on_host(PullScale{step.rule, read(step.upstream, 0, 1), read(step.pairs, first_, count_),
                      written(step.costs)});
  }

  void operator()(const PullPairs& step) {
    // The copy starts at the first of these pairs, so the upstream gradient makes up for the count.
    const int64_t first = step.first + first_;
    const int64_t pairs = std::clamp<int64_t>(step.count - first, 0, count_);
    double upstream =
        read(step.upstream, 0, 1)[0] * static_cast<double>(pairs) / static_cast<double>(step.count);
    on_host(PullPairs{step.rule,
                      {&upstream, true},
                      read(step.pairs, first, pairs),
                      pairs,
                      0,
                      step.way,
                      written(step.pulls)});
  }

  void operator()(const Normalise& step) {
    on_host(Normalise{read(step.aims), read(step.student), read(step.teacher),
                      written(step.state, kDivergenceWidth), written(step.costs)});
  }

  void operator()(const PullDivergence& step) {
    LossTotals totals{};
    totals.denominator =
        copies_.to_read(reinterpret_cast<const Totals*>(step.totals), 1)->denominator;
    on_host(PullDivergence{step.rule, read(step.aims), read(step.upstream, first_, count_),
                           read(step.state, kDivergenceWidth * first_, kDivergenceWidth * count_),
                           &totals, written(step.pulls)});
  }

  /// The others serve float64 or fused products, and a back end with neither is never given one.
  template <class Step>
  void operator()(const Step& /*step*/) {
    fail<Unsupported>(call_.op(), "Vulkan has no kernel for this step");
  }

 private:
  template <class Step>
  void on_host(const Step& step) {
    for (int64_t item = 0; item < count_; ++item) step(item);
    if constexpr (requires { step.costs; }) {
      // As the loss shaders read a row that costs so much.
      for (RowSummary& cost : std::span(step.costs, count_)) {
        const ClassSums sums{0, 1, 0, 0, static_cast<float>(cost.gap / 2), 0};
        std::memcpy(&cost, &sums, sizeof(sums));
      }
    }
    copies_.send_back();
  }

  template <class T>
  const T* read(const T* items) {
    return items != nullptr ? copies_.to_read(items + first_, count_) : nullptr;
  }

  Aims read(const Aims& aims) {
    return {read(aims.indices), aims.ignore_index, aims.first_row + first_, aims.has_targets};
  }

  /// The arrays of these steps are float32, and contiguous unless they repeat one value.
  WideArray read(const WideArray& array, int64_t first, int64_t count) {
    if (array.data == nullptr || count == 0) return {};
    float* start = static_cast<float*>(array.data) + first * array.stride;
    return {copies_.to_read(start, (count - 1) * array.stride + 1), false, array.stride};
  }

  PairStates read(const PairStates& pairs, int64_t first, int64_t count) {
    const int64_t width = pairs.ways * kTokenWidth;
    return {read(pairs.state, first * width, count * width), pairs.ways};
  }

  template <class T>
  T* written(T* items) {
    return copies_.to_write(items + first_, count_);
  }

  WideArray written(const WideArray& array, int64_t width) {
    return {copies_.to_write(static_cast<float*>(array.data) + first_ * width, count_ * width)};
  }

  Call& call_;
  Launcher launch_;
  HostCopies copies_;
  int64_t first_;
  int64_t count_;
};

class VulkanHeads final : public HeadKernels {
 public:
  void run(Call& call, const HeadStep& step, int64_t count, LineShape /*line*/) const override {
    for (int64_t first = 0; first < count; first += kMostLines) {
      const int64_t part = std::min(kMostLines, count - first);
      if (!run_head_pass(call, step, first, part))
        std::visit(HostStep(call, first, part), step.chosen);
    }
  }
};

}  // namespace

const HeadKernels& head_kernels() {
  static const VulkanHeads kernels;
  return kernels;
}

}  // namespace gunwale::detail::vulkan
