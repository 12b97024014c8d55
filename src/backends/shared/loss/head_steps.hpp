// What the output layers do once for each row of a run, written once for the CPU and for CUDA.
#pragma once

#include <variant>

#include "backends/shared/loss/divergence_steps.hpp"

namespace gunwale::detail {
namespace loss {

/// Puts each target's gradient in its place.
struct WriteTargets {
  Aims aims;
  int64_t first_class;
  int64_t columns;
  const RowPull* pulls;
  SlopeTile out;

  GUNWALE_HOST_DEVICE void operator()(int64_t row) const {
    const int64_t column = aims.column(row, first_class, columns);
    if (column < 0 || column == columns) return;
    out.store(row, column, pulls[row].at_target * out.totals->gradient_scale);
  }
};

struct FinishTokens {
  LossRule rule;
  Aims aims;
  const TokenSummary* summaries;
  WideArray values;
  bool* is_top1;
  WideArray state;

  GUNWALE_HOST_DEVICE void operator()(int64_t row) const {
    const bool counts = !aims.ignores(row);
    const TokenSummary seen = counts ? summaries[row] : TokenSummary{};
    const TokenState found = counts ? TokenState::of(seen, rule) : TokenState{};
    found.write(state, row);
    values.set(3 * row, found.log_probability);
    values.set(3 * row + 1, found.entropy);
    values.set(3 * row + 2, found.logsumexp(rule));
    is_top1[row] =
        seen.target >= seen.max && seen.target > seen.before && !std::isnan(found.entropy);
  }
};

struct PullTokens {
  LossRule rule;
  Aims aims;
  WideArray upstream;
  WideArray state;
  RowPull* pulls;

  GUNWALE_HOST_DEVICE void operator()(int64_t row) const {
    pulls[row] = aims.ignores(row) ? RowPull{}
                                   : TokenState::read(state, row)
                                         .pull(rule, upstream[3 * row], upstream[3 * row + 1],
                                               upstream[3 * row + 2]);
  }
};

/// The state of a contrast has each pair's row and then, if it goes both ways, its column.
struct PairStates {
  WideArray state;
  int ways;

  [[nodiscard]] GUNWALE_HOST_DEVICE TokenState at(int64_t pair, int way) const {
    return TokenState::read(state, pair * ways + way);
  }
};

struct FinishPairs {
  LossRule rule;
  const TokenSummary* of_rows;
  const TokenSummary* of_columns;
  PairStates pairs;
  RowSummary* costs;

  GUNWALE_HOST_DEVICE void operator()(int64_t pair) const {
    double cost = 0;
    for (int way = 0; way < pairs.ways; ++way) {
      TokenSummary seen = (way == 0 ? of_rows : of_columns)[pair];
      seen.target = of_rows[pair].target;
      const TokenState found = TokenState::of(seen, rule);
      found.write(pairs.state, pair * pairs.ways + way);
      cost -= found.log_probability;
    }
    costs[pair] = costing(cost / pairs.ways);
  }
};

/// Each pair's part in the gradient by the scale, as a loss to average.
struct PullScale {
  LossRule rule;
  WideArray upstream;
  PairStates pairs;
  RowSummary* costs;

  GUNWALE_HOST_DEVICE void operator()(int64_t pair) const {
    double excess = 0;
    for (int way = 0; way < pairs.ways; ++way) excess += pairs.at(pair, way).excess;
    costs[pair] = costing(weighted(upstream[0], excess / (rule.scale * pairs.ways)));
  }
};

/// For rows or columns from `first` on. A row also takes its column's pull on their target.
struct PullPairs {
  LossRule rule;
  WideArray upstream;
  PairStates pairs;
  int64_t count;
  int64_t first;
  int way;
  RowPull* pulls;

  GUNWALE_HOST_DEVICE void operator()(int64_t line) const {
    const double on_log =
        first + line < count ? -upstream[0] / static_cast<double>(count * pairs.ways) : 0;
    // Nothing falls from this maximum by a number that could overflow.
    RowPull pull{-kNoMax<float>, 0, 0, 0, 0};
    if (on_log != 0) pull = pairs.at(first + line, way).pull(rule, on_log, 0, 0);
    if (on_log != 0 && way + 1 < pairs.ways) {
      const RowPull column = pairs.at(first + line, 1).pull(rule, on_log, 0, 0);
      pull.at_target += column.at_target;
      pull.bound += column.bound;
    }
    pulls[line] = pull;
  }
};

/// Starts a divergence's state and loss from the two models' summaries.
struct Normalise {
  Aims aims;
  const TokenSummary* student;
  const TokenSummary* teacher;
  WideArray state;
  RowSummary* costs;

  GUNWALE_HOST_DEVICE void operator()(int64_t row) const {
    const bool counts = !aims.ignores(row);
    const auto set = [&](int field, double value) {
      state.set(row * kDivergenceWidth + field, value);
    };
    set(kStudentMax, counts ? student[row].max : 0);
    set(kStudentRest, counts ? std::log(student[row].sum) : 0);
    set(kTeacherMax, counts ? teacher[row].max : 0);
    set(kTeacherRest, counts ? std::log(teacher[row].sum) : 0);
    set(kCentre, 0);
    costs[row] = costing(0);
  }
};

struct PullDivergence {
  LossRule rule;
  Aims aims;
  /// Null for ones.
  WideArray upstream;
  WideArray state;
  const LossTotals* totals;
  RowPull* pulls;

  GUNWALE_HOST_DEVICE void operator()(int64_t row) const {
    double lift =
        aims.ignores(row) ? 0 : rule.scale * (upstream.data != nullptr ? upstream[row] : 1);
    if (lift != 0 && rule.reduction == Reduction::mean) lift /= totals->denominator;
    const double centre = state[row * kDivergenceWidth + kCentre];
    pulls[row] = {0, lift, 0, 0, std::fabs(lift) * (1 + 2 * std::fabs(centre))};
  }
};

/// Gives a fused product's rows to the kernels of cross-entropy.
struct JoinTargets {
  LossRule rule;
  Aims aims;
  const TokenSummary* summaries;
  RowSummary* joined;

  GUNWALE_HOST_DEVICE void operator()(int64_t row) const {
    TokenSummary seen = aims.ignores(row) ? TokenSummary{} : summaries[row];
    joined[row] = with_target(seen, rule);
  }
};

/// The pulls of a cross-entropy, after FusedKernels::aim.
struct PullCrossEntropy {
  Targets<float> targets;
  Pulls given;
  /// Null for ones.
  WideArray upstream;
  RowPull* pulls;
  /// Both are null, unless FusedKernels::share has followed. A row's gradient is then its shares
  /// times its factor.
  const TokenSummary* summaries;
  float* factors;

  GUNWALE_HOST_DEVICE void operator()(int64_t row) const {
    const LossRule& rule = targets.rule;
    const double pull = upstream.data != nullptr ? upstream[row] : 1;
    const RowTarget target = targets.under(pull, row);
    RowPull found{};
    double factor = 0;
    if (!target.ignored) {
      const RowSlopes slopes = given.at(targets, target, row, pull);
      const double logit = summaries != nullptr ? summaries[row].target : pulls[row].max;
      found = {slopes.max, slopes.lift * rule.scale, 0,
               target_gradient(rule, target, slopes, logit, 0), 0};
      factor = found.lift * std::exp(-drop(rule, slopes.max, pulls[row].max));
    }
    if (factors != nullptr) {
      // A z-loss can cancel the lift, and still pull on the target.
      if (std::fabs(factor) < 0x1p-100 * std::fabs(found.at_target))
        factor = 0x1p-100 * found.at_target;
      factors[row] = static_cast<float>(factor);
      found.at_target = factors[row] != 0 ? found.at_target / factors[row] : 0;
    }
    pulls[row] = found;
  }
};

}  // namespace loss

/// Those that take no team have a thread for each item.
struct HeadStep {
  std::variant<loss::Summarise<float>, loss::Summarise<double>, loss::Slopes<float>,
               loss::Slopes<double>, loss::Total<float>, loss::Total<double>, loss::Diverge<float>,
               loss::Diverge<double>, loss::FitScale, loss::ClearUnless, loss::WriteTargets,
               loss::FinishTokens, loss::PullTokens, loss::FinishPairs, loss::PullScale,
               loss::PullPairs, loss::Normalise, loss::PullDivergence, loss::JoinTargets,
               loss::PullCrossEntropy>
      chosen;
};

}  // namespace gunwale::detail
