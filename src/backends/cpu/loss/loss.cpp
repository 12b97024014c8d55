// Deals the rows of a loss to threads.
#include <algorithm>
#include <numeric>

#include "backends/cpu/loss/loss_row.hpp"
#include "backends/cpu/runtime/backend.hpp"
#include "core/parallel.hpp"

namespace gunwale::detail::cpu {
namespace {

using loss::Pulls;
using loss::RowTarget;
using loss::Targets;
using loss::with_targets;

/// The rows of an outer x inner x classes tensor, or nulls for an undefined one.
class RowRuns {
 public:
  explicit RowRuns(const Tensor& tensor) {
    if (!tensor.defined()) return;
    origin_ = Run::along(tensor, 0);
    inner_ = tensor.size(1);
    item_ = item_size(tensor.dtype());
    outer_stride_ = tensor.stride(0);
    inner_stride_ = tensor.stride(1);
  }

  [[nodiscard]] Run at(int64_t row, int64_t column = 0) const {
    Run run = origin_;
    const int64_t offset =
        row / inner_ * outer_stride_ + row % inner_ * inner_stride_ + column * run.stride;
    run.data = static_cast<std::byte*>(run.data) + offset * item_;
    return run;
  }

 private:
  Run origin_{};
  int64_t inner_ = 1;
  int64_t item_ = 0;
  int64_t outer_stride_ = 0;
  int64_t inner_stride_ = 0;
};

double read(const Run& run) {
  double value = 0;
  convert_run({&value, Dtype::float64}, run, 1);
  return value;
}

void fill(const Run& run, int64_t count, double value) {
  convert_run(run, {&value, Dtype::float64, 0}, count);
}

void write(const Tensor& flat, int64_t at, double value) {
  if (flat.dtype() == Dtype::float32) {
    address_of<float>(flat)[at] = static_cast<float>(value);
  } else {
    fill(Run::along(flat, at), 1, value);
  }
}

double upstream_of(const RowPulls& pulls, int64_t row) {
  const Tensor& upstream = pulls.upstream;
  return upstream.defined() ? read(Run::along(upstream, row * upstream.stride(0))) : 1;
}

/// Calls `body` for each row of `rows` x `classes`, in tasks of some tens of microseconds or more.
template <class Body>
void for_rows(Call& call, int64_t rows, int64_t classes, Body body) {
  const int64_t group = ceil_div(65536, classes + 128);
  parallel_for(call, ceil_div(rows, group), [&](int64_t task, int /*worker*/) {
    for (int64_t row = task * group; row < std::min(rows, (task + 1) * group); ++row) body(row);
  });
}

/// The sum of `term` over the rows, in an order that does not depend on the threads.
template <class Term>
double sum_rows(Call& call, LossTotals& totals, int64_t rows, Term term) {
  const int64_t group = std::max<int64_t>(2048, ceil_div(rows, LossTotals::kPartials));
  const int64_t groups = ceil_div(rows, group);
  parallel_for(call, groups, [&](int64_t task, int /*worker*/) {
    double sum = 0;
    for (int64_t row = task * group; row < std::min(rows, (task + 1) * group); ++row) {
      sum += term(row);
    }
    totals.partials[task] = sum;
  });
  return std::accumulate(totals.partials, totals.partials + groups, 0.0);
}

/// Calls `body(row, its classes)` for every row.
template <class T, class Body>
void for_loss_rows(Call& call, const LossRows& rows, const Targets<T>& targets, Body body) {
  const RowRuns logits(rows.logits);
  const RowRuns probabilities(rows.probabilities);
  const int64_t classes = rows.logits.size(2);
  const T* weights = targets.weights != nullptr ? targets.weights + rows.first_class : nullptr;
  for_rows(call, rows.count, classes, [&](int64_t row) {
    RowTarget target = targets.at(row);
    target.index -= rows.first_class;
    body(row, LossRow{rows.rule, classes, logits.at(row), targets.has_soft_mass(), targets.floor(),
                      probabilities.at(row), weights, target});
  });
}

class CpuLosses final : public LossKernels {
 public:
  [[nodiscard]] const HeadKernels& heads() const override { return head_kernels(); }

  Verdict survey(Call& call, const LossRows& all, TargetCheck /*check*/) const override {
    LossTotals& totals = *address_of<LossTotals>(all.totals);
    loss::set_gradient_scale(totals, 0);
    totals.loss = 0;
    with_targets(all, [&](const auto& targets) {
      totals.denominator =
          sum_rows(call, totals, all.count, [&](int64_t row) { return targets.at(row).share; });
      totals.class_weight = sum_rows(call, totals, all.rule.smoothing > 0 ? all.rule.classes : 0,
                                     [&](int64_t index) { return targets.weight(index); });
    });
    if (!all.indices.defined()) return {};
    const int64_t* indices = address_of<int64_t>(all.indices);
    const int64_t* bad = std::find_if(indices, indices + all.count,
                                      [&](int64_t index) { return loss::is_bad(all.rule, index); });
    if (bad == indices + all.count) return {};
    return {BadTarget{bad - indices, *bad, all.rule.classes}};
  }

  void summarise(Call& call, const LossRows& rows, const Tensor& summaries) const override {
    const LossRowKernels& kernels = loss_row_kernels(rows.working);
    const RowRuns logits(rows.logits);
    auto* all = address_of<RowSummary>(summaries);
    with_targets(rows, [&](const auto& targets) {
      for_loss_rows(call, rows, targets, [&](int64_t row, const LossRow& classes) {
        RowSummary summary = rows.first_class == 0 ? loss::empty_summary() : all[row];
        if (!rows.rule.normalises) {
          if (classes.target.index >= 0)
            summary.target = read(logits.at(row, classes.target.index));
        } else if (!classes.target.ignored) {
          kernels.summarise(classes, summary);
        }
        all[row] = summary;
      });
    });
  }

  void finish(Call& call, const LossRows& rows, const Tensor& summaries, const Tensor& state,
              const Tensor& losses) const override {
    LossTotals& totals = *address_of<LossTotals>(rows.totals);
    const auto* all = address_of<RowSummary>(summaries);
    with_targets(rows, [&](const auto& targets) {
      totals.loss += sum_rows(call, totals, rows.count, [&](int64_t row) {
        const RowTarget target = targets.at(row);
        const double rest = target.ignored ? 0 : loss::log_rest(rows.rule, all[row]);
        if (state.defined()) {
          write(state, 2 * row, target.ignored ? 0 : all[row].max);
          write(state, 2 * row + 1, rest);
        }
        const double value = loss::row_loss(rows.rule, target, all[row], rest);
        if (losses.defined()) write(losses, row, value);
        return value;
      });
    });
  }

  void conclude(Call& /*call*/, const LossRows& all, const Tensor& result) const override {
    write(result, 0, loss::reduced_loss(all.rule, *address_of<LossTotals>(all.totals)));
  }

  void fit_scale(Call& /*call*/, const LossRows& rows, const RowPulls& given) const override {
    const Pulls pulls = Pulls::of(rows, given);
    double largest = 0;
    with_targets(rows, [&](const auto& targets) {
      for (int64_t row = 0; row < rows.count; ++row) {
        largest = std::max(largest, pulls.largest(targets, row, upstream_of(given, row)));
      }
    });
    loss::fit_gradient_scale(*pulls.totals, largest);
  }

  void gradient(Call& call, const LossRows& rows, const RowPulls& given,
                const Tensor& out) const override {
    const LossRowKernels& kernels = loss_row_kernels(rows.working);
    const Pulls pulls = Pulls::of(rows, given);
    const RowRuns results(out);
    with_targets(rows, [&](const auto& targets) {
      for_loss_rows(call, rows, targets, [&](int64_t row, const LossRow& classes) {
        const RowTarget& target = classes.target;
        const double upstream = upstream_of(given, row);
        if (targets.under(upstream, row).ignored) return fill(results.at(row), classes.count, 0);
        const loss::RowSlopes slopes =
            loss::scaled(pulls.at(targets, target, row, upstream), *pulls.totals);
        if (rows.rule.normalises) return kernels.gradient(classes, slopes, results.at(row));
        fill(results.at(row), classes.count, target.index >= 0 ? 0 : loss::kUndefined);
        if (target.index >= 0) fill(results.at(row, target.index), 1, -slopes.pull * target.hard);
      });
    });
  }

  void softmax(Call& call, const Tensor& out, const Tensor& x, bool logarithm) const override {
    const LossRowKernels& kernels = loss_row_kernels(out.dtype());
    const RowRuns logits(x);
    const RowRuns results(out);
    const LossRule rule{.classes = x.size(2)};
    for_rows(call, x.size(0) * x.size(1), rule.classes, [&](int64_t row) {
      const LossRow classes{rule, rule.classes, logits.at(row)};
      RowSummary summary = loss::empty_summary();
      kernels.summarise(classes, summary);
      const double rest = loss::log_rest(rule, summary);
      if (logarithm) return kernels.log_softmax(classes, summary.max, rest, results.at(row));
      kernels.gradient(classes, loss::softmax_slopes(summary.max, rest), results.at(row));
    });
  }

  void softmax_backward(Call& call, const Tensor& out, const Tensor& upstream, const Tensor& output,
                        bool logarithm) const override {
    const LossRowKernels& kernels = loss_row_kernels(out.dtype());
    const RowRuns pulls(upstream);
    const RowRuns values(output);
    const RowRuns results(out);
    const int64_t classes = out.size(2);
    for_rows(call, out.size(0) * out.size(1), classes, [&](int64_t row) {
      kernels.softmax_backward(pulls.at(row), values.at(row), classes, logarithm, results.at(row));
    });
  }
};

}  // namespace

const LossKernels& loss_kernels() {
  static const CpuLosses kernels;
  return kernels;
}

}  // namespace gunwale::detail::cpu
