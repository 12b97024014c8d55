#include "backends/vulkan/loss/head_passes.hpp"

#include <bit>
#include <cstring>

#include "backends/shared/loss/head_steps.hpp"
#include "backends/vulkan/runtime/host_copies.hpp"
#include "backends/vulkan/runtime/launcher.hpp"

namespace gunwale::detail::vulkan {
namespace {

using namespace loss;

static_assert(sizeof(LineSums) == 32 && sizeof(RowPull) == 40 && kDivergenceWidth == 5);

/// An invocation takes at most 256 classes in one dispatch.
constexpr int64_t kMostClasses = int64_t{256} * kGroupSize;

/// For some of a step's lines. The step's arrays start at line 0.
class Pass {
 public:
  Pass(Call& call, int64_t first, int64_t count)
      : call_(call), launch_(call), copies_(launch_.gpu()), first_(first), count_(count) {}

  void operator()(const Summarise<float>& step) {
    HeadArguments args = arguments(step.rule, step.logits);
    aim(args, step.aims, step.first_class);
    TokenSummary* summaries = copies_.to_change(step.summaries + first_, count_);
    run_summing(
        kSummariseLines, args, step.logits.length,
        [&](int64_t line, int64_t column, const LineSums& sums) {
          const TokenSummary found{sums.max, sums.sum, sums.moment, kUndefined, sums.before};
          if (step.first_class + column == 0) summaries[line] = found;
          if (step.first_class + column > 0) merge(summaries[line], found, step.rule);
          if (sums.has_target != 0) summaries[line].target = sums.target;
        });
  }

  void operator()(const Total<float>& step) {
    Aims aims = step.aims;
    aims.has_targets = false;
    (*this)(Summarise<float>{step.rule, step.logits, aims, step.first_class, step.summaries});
  }

  void operator()(const Slopes<float>& step) {
    HeadArguments args = arguments(step.rule, step.logits);
    write_to(args, step.out, step.of_rows);
    args.column_pulls = address(step.of_columns);
    run_lines(kWriteSlopes, args, step.logits.length);
  }

  void operator()(const WriteTargets& step) {
    HeadArguments args{};
    aim(args, step.aims, step.first_class);
    write_to(args, step.out, step.pulls);
    args.lines = static_cast<int32_t>(count_);
    args.lanes = 1;
    constexpr int64_t kAtOnce = 1 << 30;
    for (int64_t column = 0; column < step.columns; column += kAtOnce) {
      launch_.run_brief({&shaders::head_lines, {kWriteTargets}},
                        from_column(args, column, std::min(kAtOnce, step.columns - column)),
                        count_);
    }
  }

  void operator()(const Diverge<float>& step) {
    HeadArguments args = arguments(step.rule, step.student);
    aim(args, step.aims, 0);
    args.teacher = view_of(step.teacher);
    args.beta = step.beta;
    float* state = static_cast<float*>(step.state.data) + first_ * kDivergenceWidth;
    args.state = address(state);
    if (step.pulls != nullptr) write_to(args, step.out, step.pulls);
    if (step.costs == nullptr) return run_lines(kDiverge, args, step.student.length);
    RowSummary* costs = copies_.to_change(step.costs + first_, count_);
    state = copies_.to_change(state, count_ * kDivergenceWidth);
    run_summing(kDiverge, args, step.student.length,
                [&](int64_t line, int64_t /*column*/, const LineSums& sums) {
                  ClassSums cost{};
                  std::memcpy(&cost, &costs[line], sizeof(cost));
                  cost.half_gap += sums.sum / 2;
                  std::memcpy(&costs[line], &cost, sizeof(cost));
                  state[line * kDivergenceWidth + kCentre] += sums.moment;
                });
  }

 private:
  [[nodiscard]] uint64_t address(const void* data) const {
    return data != nullptr ? launch_.gpu().address(data) : 0;
  }

  [[nodiscard]] View view_of(const Lines<float>& lines) const {
    return {address(lines.data + first_ * lines.pitch), {0, 4 * lines.pitch, 4 * lines.step}, {}};
  }

  [[nodiscard]] HeadArguments arguments(const LossRule& rule, const Lines<float>& logits) const {
    HeadArguments args{};
    args.logits = view_of(logits);
    args.lines = static_cast<int32_t>(count_);
    args.is_across = logits.step != 1 ? 1 : 0;
    args.lanes = static_cast<int32_t>(
        std::min<uint64_t>(args.is_across != 0 ? 16 : kGroupSize,
                           std::bit_ceil<uint64_t>(ceil_div(logits.length, 16))));
    args.cap = static_cast<float>(rule.cap);
    args.factor = static_cast<float>(rule.cap > 0 ? rule.scale / rule.cap : rule.scale);
    return args;
  }

  void aim(HeadArguments& args, const Aims& aims, int64_t first_class) const {
    args.indices = aims.indices != nullptr ? address(aims.indices + first_) : 0;
    args.ignore_index = aims.ignore_index;
    args.first_row = aims.first_row + first_;
    args.first_class = first_class;
    args.has_targets = aims.has_targets ? 1 : 0;
  }

  void write_to(HeadArguments& args, const SlopeTile& out, const RowPull* pulls) const {
    const int64_t bytes = item_size(out.dtype);
    args.slopes = {address(out.data) + first_ * out.pitch * bytes,
                   {0, out.pitch * bytes, bytes},
                   {static_cast<int32_t>(out.dtype), static_cast<int32_t>(bytes), 1, 0}};
    args.row_pulls = address(pulls + first_);
    args.totals = address(out.totals);
  }

  static HeadArguments from_column(HeadArguments args, int64_t column, int64_t count) {
    for (View* tile : {&args.logits, &args.teacher, &args.slopes})
      tile->address += column * tile->strides[2];
    if (args.column_pulls != 0) args.column_pulls += column * sizeof(RowPull);
    args.first_class += column;
    args.columns = static_cast<int32_t>(count);
    return args;
  }

  /// Calls `after(first column)` after each dispatch.
  void run_lines(int32_t step, const HeadArguments& args, int64_t length,
                 const std::function<void(int64_t)>& after = {}) const {
    const int64_t at_once = kMostClasses / kGroupSize * args.lanes;
    for (int64_t column = 0; column < length; column += at_once) {
      launch_.run_items({&shaders::head_lines, {step}},
                        from_column(args, column, std::min(at_once, length - column)),
                        count_ * args.lanes, 1 << 19);
      if (after) after(column);
    }
  }

  /// Calls `take(line, first column, sums)` for what each dispatch finds in a line that counts.
  void run_summing(int32_t step, HeadArguments args, int64_t length,
                   const std::function<void(int64_t, int64_t, const LineSums&)>& take) {
    std::vector<LineSums> found(count_);
    const Tensor sums = own_bytes(call_, count_ * int64_t{sizeof(LineSums)});
    args.sums = launch_.address(sums);
    run_lines(step, args, length, [&](int64_t column) {
      launch_.gpu().download(found.data(), sums.raw_data(), sums.nbytes());
      for (int64_t line = 0; line < count_; ++line) {
        if (found[line].is_ignored == 0) take(line, column, found[line]);
      }
    });
    copies_.send_back();
  }

  Call& call_;
  Launcher launch_;
  HostCopies copies_;
  int64_t first_;
  int64_t count_;
};

}  // namespace

bool run_head_pass(Call& call, const HeadStep& step, int64_t first, int64_t count) {
  return std::visit(
      [&]<class Step>(const Step& chosen) {
        constexpr bool kIsPass = std::is_invocable_v<Pass, const Step&>;
        if constexpr (kIsPass) Pass(call, first, count)(chosen);
        return kIsPass;
      },
      step.chosen);
}

}  // namespace gunwale::detail::vulkan
