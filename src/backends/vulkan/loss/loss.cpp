// The order of dispatches for the losses and softmax.
#include <bit>
#include <numbers>

#include "backends/vulkan/runtime/backend.hpp"
#include "backends/vulkan/runtime/launcher.hpp"
#include "loss/kernels.hpp"

namespace gunwale::detail::vulkan {
namespace {

static_assert(sizeof(RowSummary) == kSummaryBytes && sizeof(Totals) == 48);
static_assert(sizeof(Totals) + (kTallyKinds + kTallyGroups) * sizeof(Tally) <= sizeof(LossTotals));

/// Whether shaders can read the rows in fours; see loss_fours.glsl.
bool is_plain(const LossRows& rows, bool is_softmax) {
  const Tensor& logits = rows.logits;
  return rows.rule.normalises && rows.rule.smoothing == 0 && rows.rule.cap == 0 &&
         (is_softmax || rows.indices.defined()) && rows.working == Dtype::float32 &&
         logits.defined() && logits.size(2) >= 64 && logits.stride(2) == 1 && !logits.is_neg();
}

/// One run of rows, as the shaders see it.
class LossRun {
 public:
  LossRun(const Call& call, const LossRows& rows, bool is_softmax = false)
      : launch_(call),
        rows_(rows.count),
        columns_(rows.logits.defined() ? rows.logits.size(2) : 0),
        wide_(rows.working == Dtype::float64 ? 1 : 0),
        plain_(is_plain(rows, is_softmax) ? static_cast<int32_t>(rows.logits.dtype()) : 0) {
    const LossRule& rule = rows.rule;
    args.logits = launch_.view(rows.logits);
    args.probabilities = launch_.view(rows.probabilities);
    args.weights = launch_.view(rows.weights);
    args.indices = launch_.address(rows.indices);
    args.totals = launch_.address(rows.totals);
    const double bend = rule.cap > 0 ? rule.scale / rule.cap : 0;
    args.wide_scale = bits_of(rule.scale);
    args.wide_cap = bits_of(rule.cap);
    args.wide_bend = bits_of(2 * bend * std::numbers::log2e);
    args.all_classes = rule.classes;
    args.ignore_index = rule.ignore_index;
    args.first_class = rows.first_class;
    args.inner = rows.logits.defined() ? rows.logits.size(1) : 1;
    args.normalises = rule.normalises ? 1 : 0;
    args.averages = rule.reduction == Reduction::mean ? 1 : 0;
    args.keep = static_cast<float>(1 - rule.smoothing);
    if (rule.smoothing > 0) {
      args.floor = static_cast<float>(rule.smoothing / static_cast<double>(rule.classes));
    }
    args.scale = static_cast<float>(rule.scale);
    args.cap = static_cast<float>(rule.cap);
    args.bend = static_cast<float>(bend);
    args.z_loss = static_cast<float>(rule.z_loss);
  }

  [[nodiscard]] const Launcher& launch() const { return launch_; }

  void add(const RowPulls& pulls) {
    args.upstream = launch_.view(pulls.upstream);
    args.state = launch_.address(pulls.state);
    args.summaries = launch_.address(pulls.summaries);
  }

  /// Fours are written only where they lie as those of the logits do.
  void write_classes_to(const Tensor& out) {
    args.result = launch_.view(out);
    const View& from = args.logits;
    const View& to = args.result;
    const int64_t four = 4 * int64_t{from.element.bytes};
    const bool alike = to.element.dtype == from.element.dtype && to.element.negated == 0 &&
                       to.strides[2] == from.strides[2] && (to.address - from.address) % four == 0;
    const auto steps_alike = [&](int axis) {
      return out.size(axis) == 1 || (to.strides[axis] - from.strides[axis]) % four == 0;
    };
    if (!alike || !steps_alike(0) || !steps_alike(1)) plain_ = 0;
  }

  /// Narrows the run to some rows, whose summaries then start at `summaries`.
  void choose_rows(int64_t first, int64_t count, const Tensor& summaries) {
    args.row = first;
    rows_ = count;
    args.summaries = launch_.address(summaries) - first * kSummaryBytes;
  }

  /// A Wide score loops about 80 times, so an invocation takes fewer classes in one dispatch.
  void over_classes(const std::span<const uint32_t>& shader, int32_t step) {
    const int64_t segment = kGroupSize * (wide_ != 0 ? 128 : 512);
    args.rows = rows_;
    for (args.column = 0; args.column < columns_; args.column += segment) {
      args.columns = static_cast<int32_t>(std::min(segment, columns_ - args.column));
      args.lanes = std::min<int32_t>(
          kGroupSize, std::bit_ceil<uint32_t>(ceil_div(args.columns, plain_ != 0 ? 32 : 16)));
      const int work = wide_ != 0 ? 24 : (plain_ != 0 ? 30 : 28);
      const int64_t rows_at_once = (int64_t{1} << work) / (args.columns + 64);
      launch_.run_items({&shader, {step, wide_, plain_}}, args, rows_ * args.lanes,
                        rows_at_once * args.lanes);
    }
  }

  /// Adds up `count` rows or classes into the totals.
  void tally(int32_t kind, int64_t count) {
    constexpr int64_t kAtOnce = int64_t{kTallyGroups} * kGroupSize * kTallyRows;
    args.row = 0;
    do {
      args.rows = std::min(kAtOnce, count - args.row);
      args.groups = std::min<int32_t>(kTallyGroups, ceil_div(args.rows, kGroupSize));
      args.lanes = std::min<int32_t>(kGroupSize, std::bit_ceil<uint32_t>(args.rows));
      launch_.run({&shaders::loss_tally, {kind, kind >= kLosses ? wide_ : 0}}, args, args.groups);
      update_totals(kind);
      args.row += kAtOnce;
    } while (args.row < count);
  }

  void update_totals(int32_t step) {
    args.step = step;
    launch_.run({&shaders::loss_totals}, args, 1);
  }

  LossArguments args{};

 private:
  Launcher launch_;
  int64_t rows_;
  int64_t columns_;
  int32_t wide_;
  int32_t plain_;
};

/// A softmax, or with `upstream` its backward pass: sums for each row, then a value for each class.
void run_softmax(Call& call, const Tensor& out, const Tensor& x, const Tensor& upstream,
                 int32_t sums_step, int32_t classes_step) {
  constexpr int64_t kRowsAtOnce = 1 << 15;
  const int64_t count = x.size(0) * x.size(1);
  const Tensor summaries =
      call.allocate({std::min(count, kRowsAtOnce), kSummaryBytes}, Dtype::uint8, call.device());
  LossRun run(
      call,
      {.rule = {.classes = x.size(2)}, .count = count, .logits = x, .probabilities = upstream},
      !upstream.defined());
  run.write_classes_to(out);
  for (int64_t first = 0; first < count; first += kRowsAtOnce) {
    run.choose_rows(first, std::min(kRowsAtOnce, count - first), summaries);
    run.over_classes(shaders::loss_sums, sums_step);
    run.over_classes(shaders::loss_classes, classes_step);
  }
}

class VulkanLosses final : public LossKernels {
 public:
  [[nodiscard]] const HeadKernels& heads() const override { return head_kernels(); }

  Verdict survey(Call& call, const LossRows& all, TargetCheck /*check*/) const override {
    LossRun run(call, all);
    run.tally(kShares, all.count);
    if (all.rule.smoothing > 0) run.tally(kClassWeights, all.rule.classes);
    if (!all.indices.defined()) return {};
    Totals totals{};
    run.launch().gpu().download(&totals, all.totals.raw_data(), sizeof(totals));
    if (totals.bad_row == kUnlimited) return {};
    return {BadTarget{totals.bad_row, totals.bad_target, all.rule.classes}};
  }

  void summarise(Call& call, const LossRows& rows, const Tensor& summaries) const override {
    LossRun run(call, rows);
    run.choose_rows(0, rows.count, summaries);
    run.over_classes(shaders::loss_sums, kSummarise);
  }

  void finish(Call& call, const LossRows& rows, const Tensor& summaries, const Tensor& state,
              const Tensor& losses) const override {
    LossRun run(call, rows);
    run.add({.state = state, .summaries = summaries});
    run.args.result = run.launch().view(losses);
    run.tally(kLosses, rows.count);
  }

  void conclude(Call& call, const LossRows& all, const Tensor& loss) const override {
    LossRun run(call, all);
    run.args.result = run.launch().view(loss);
    run.update_totals(kConclude);
  }

  void fit_scale(Call& call, const LossRows& rows, const RowPulls& pulls) const override {
    LossRun run(call, rows);
    run.add(pulls);
    run.tally(kLargestGradient, rows.count);
  }

  void gradient(Call& call, const LossRows& rows, const RowPulls& pulls,
                const Tensor& out) const override {
    LossRun run(call, rows);
    run.add(pulls);
    run.write_classes_to(out);
    run.over_classes(shaders::loss_classes, rows.rule.normalises ? kGradient : kNllGradient);
  }

  void softmax(Call& call, const Tensor& out, const Tensor& x, bool logarithm) const override {
    run_softmax(call, out, x, {}, kSummarise, logarithm ? kLogSoftmax : kSoftmax);
  }

  void softmax_backward(Call& call, const Tensor& out, const Tensor& upstream, const Tensor& output,
                        bool logarithm) const override {
    run_softmax(call, out, output, upstream, logarithm ? kSumUpstream : kSumProducts,
                logarithm ? kLogSoftmaxBackward : kSoftmaxBackward);
  }
};

}  // namespace

const LossKernels& loss_kernels() {
  static const VulkanLosses kernels;
  return kernels;
}

}  // namespace gunwale::detail::vulkan
