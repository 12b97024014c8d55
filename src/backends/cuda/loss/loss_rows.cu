// The passes over logits. A team of threads takes a row, and each member every size-th pack of it.
#include "backends/cuda/loss/fine_scores.cuh"
#include "backends/cuda/loss/loss.hpp"
#include "backends/cuda/loss/row_packs.cuh"
#include "backends/shared/loss/loss_math.hpp"

namespace gunwale::detail::cuda {
namespace {

using loss::Pulls;
using loss::RowSlopes;
using loss::RowTarget;
using loss::Targets;

/// Classes are computed in T, and W is the working type. Where they differ, FineScores makes up for
/// it.
template <class T, class W>
struct RowsView {
  Targets<W> targets;
  StridedRows logits;
  StridedRows probabilities;
  /// From the first of these classes on.
  Strided weights;
  int64_t first_class;
  int64_t count;
  int team;
  FineScores fine;
};

/// One row's classes, as a team sees them.
template <class T, class W = T>
struct Row {
  static constexpr bool kIsFine = !std::is_same_v<T, W>;

  const LossRule& rule;
  Strided logits;
  /// Whether any class has soft mass, which is weight * ((1 - smoothing) * probability + floor).
  bool soft = false;
  T floor = 0;
  Strided probabilities{};
  Strided weights{};
  FineScores fine{};

  __device__ static Row of(const RowsView<T, W>& view, int64_t row) {
    const Targets<W>& targets = view.targets;
    return {targets.rule,       view.logits.at(row),        targets.has_soft_mass(),
            T(targets.floor()), view.probabilities.at(row), view.weights,
            view.fine};
  }

  template <class Visit>
  __device__ __forceinline__ void for_packs(const RowTeam& team, Visit visit) const {
    constexpr int kCount = Classes<T>::kCount;
#pragma unroll 1
    for (int64_t first = logits.first_pack() + team.lane() * kCount; first < logits.count;
         first += team.size() * kCount) {
      // These kernels hold too many registers for their loads alone to keep the memory busy.
      logits.prefetch(first + 4 * team.size() * kCount);
      visit(first);
    }
  }

  /// Zero outside the row.
  __device__ __forceinline__ Classes<T> soft_masses(int64_t first) const {
    Classes<T> masses{};
    if (probabilities.data != nullptr) masses = probabilities.load(first, T(0));
    const auto keep = static_cast<T>(1 - rule.smoothing);
#pragma unroll
    for (int i = 0; i < Classes<T>::kCount; ++i) {
      const int64_t j = first + i;
      masses[i] = logits.holds(j) ? keep * masses[i] + floor : 0;
      if (weights.data != nullptr && logits.holds(j)) {
        masses[i] *= static_cast<T>(static_cast<const W*>(weights.data)[j]);
      }
    }
    return masses;
  }

  /// Each class's score less that of `max`.
  __device__ __forceinline__ Classes<T> falls(Classes<T> pack, T max) const {
    if constexpr (kIsFine) {
      const FloatPair top = fine.level_of(max);
#pragma unroll
      for (int i = 0; i < Classes<T>::kCount; ++i) pack[i] = fine.fall(pack[i], top);
    } else if (rule.cap > 0) {
      const auto cap = static_cast<T>(rule.cap);
      const T bend = static_cast<T>(rule.scale) / cap;
      const T top = cap * std::tanh(bend * max);
#pragma unroll
      for (int i = 0; i < Classes<T>::kCount; ++i) pack[i] = cap * std::tanh(bend * pack[i]) - top;
    } else {
      const auto scale = static_cast<T>(rule.scale);
#pragma unroll
      for (int i = 0; i < Classes<T>::kCount; ++i) pack[i] = (pack[i] - max) * scale;
    }
    return pack;
  }

  /// See loss::raise_to.
  __device__ __forceinline__ void raise(RowSummary& summary, T max) const {
    if constexpr (kIsFine) {
      const auto earlier = static_cast<float>(summary.max);
      if (!(max > earlier)) return;
      const float fall = fine.fall(earlier, fine.level_of(max));
      summary.below = (summary.below + summary.ties) * std::exp(fall);
      summary.ties = 0;
      if (summary.mass != 0) {
        summary.gap += summary.mass * (rule.cap > 0 ? -fall : rule.scale * (max - summary.max));
      }
      summary.max = max;
    } else {
      loss::raise_to(summary, rule, max);
    }
  }

  /// The fast exponential is within 7e-6, which only half-precision results can spare.
  __device__ __forceinline__ Classes<T> exponentials(Classes<T> pack) const {
    if (sizeof(T) == 4 && logits.item == 2) {
#pragma unroll
      for (int i = 0; i < Classes<T>::kCount; ++i) pack[i] = __expf(static_cast<float>(pack[i]));
    } else {
#pragma unroll
      for (int i = 0; i < Classes<T>::kCount; ++i) pack[i] = std::exp(pack[i]);
    }
    return pack;
  }
};

/// Adds the row's classes to the members' summaries, and gives each member their combination.
template <class T, class W>
__device__ __forceinline__ void summarise(const RowTeam& team, const Row<T, W>& row,
                                          RowSummary& summary) {
  constexpr int kCount = Classes<T>::kCount;
  auto max = static_cast<T>(summary.max);
  row.for_packs(team, [&](int64_t first) {
    Classes<T> logits = row.logits.load(first, T(loss::kLowest));
    T largest = max;
#pragma unroll
    for (int i = 0; i < kCount; ++i) largest = std::fmax(largest, logits[i]);
    if (largest > max) row.raise(summary, max = largest);
    int ties = 0;
    if (first < 0 || first + kCount > row.logits.count) {
      // The padding ties with the maximum, so that it adds to nothing but that count.
#pragma unroll
      for (int i = 0; i < kCount; ++i) {
        if (row.logits.holds(first + i)) continue;
        logits[i] = max;
        --ties;
      }
    }
    const Classes<T> falls = row.falls(logits, max);
    const Classes<T> shares = row.exponentials(falls);
    T below = 0;
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      ties += logits[i] == max ? 1 : 0;
      below += logits[i] == max ? 0 : shares[i];
    }
    if (ties != 0) summary.ties += ties;
    summary.below += below;
    if (!row.soft) return;
    const Classes<T> masses = row.soft_masses(first);
    T mass = 0;
    T gap = 0;
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      mass += masses[i];
      // Halved, the difference of two logits cannot overflow.
      const T half =
          row.rule.cap > 0 ? falls[i] / 2 : (logits[i] / 2 - max / 2) * T(row.rule.scale);
      if (masses[i] != 0 && logits[i] != max) gap -= masses[i] * half;
    }
    summary.mass += mass;
    summary.gap += 2.0 * gap;
  });
  row.raise(summary, team.max(max));
  summary.ties = team.sum(summary.ties);
  summary.below = team.sum(summary.below);
  if (!row.soft) return;
  summary.mass = team.sum(summary.mass);
  summary.gap = team.sum(summary.gap);
}

template <class T, class W>
__global__ void __launch_bounds__(RowTeam::kBlock)
    summarise_kernel(const __grid_constant__ RowsView<T, W> view, RowSummary* summaries) {
  const RowTeam team(view.team);
  for (int64_t at = team.first_row(); at < view.count; at += team.row_step()) {
    const bool leads = team.lane() == 0;
    RowSummary summary = leads && view.first_class > 0 ? summaries[at] : loss::empty_summary();
    const RowTarget target = view.targets.at(at);
    const auto row = Row<T, W>::of(view, at);
    if (row.rule.normalises && !target.ignored) summarise(team, row, summary);
    if (!leads) continue;
    const int64_t column = target.index - view.first_class;
    if (row.logits.holds(column)) summary.target = row.logits.read(column);
    summaries[at] = summary;
  }
}

/// Out of line, since one pack of a row calls it and it is long.
__device__ __noinline__ double gradient_at_target(const LossRule& rule, RowTarget target,
                                                  RowSlopes slopes, double logit, double soft) {
  if (!rule.normalises) return -slopes.pull * target.hard;
  return loss::target_gradient(rule, target, slopes, logit, soft);
}

template <class T, class W>
__global__ void __launch_bounds__(RowTeam::kBlock)
    gradient_kernel(const __grid_constant__ RowsView<T, W> view, Pulls pulls, Strided upstream,
                    StridedRows results) {
  constexpr int kCount = Classes<T>::kCount;
  const RowTeam team(view.team);
  const LossRule& rule = view.targets.rule;
  for (int64_t at = team.first_row(); at < view.count; at += team.row_step()) {
    const double given = upstream.data != nullptr ? upstream.read(at) : 1;
    const RowTarget target = view.targets.under(given, at);
    const auto row = Row<T, W>::of(view, at);
    const Strided out = results.at(at);
    const RowSlopes slopes = loss::scaled(pulls.at(view.targets, target, at, given), *pulls.totals);
    const auto max = static_cast<T>(slopes.max);
    const auto lift = static_cast<T>(slopes.lift);
    const auto pull = static_cast<T>(slopes.pull);
    const auto scale = static_cast<T>(rule.scale);
    const T plain = target.ignored || target.index >= 0 ? 0 : T(loss::kUndefined);
    const int64_t column = target.index - view.first_class;
    const bool has_target = row.logits.holds(column);
    row.for_packs(team, [&](int64_t first) {
      Classes<T> logits{};
      Classes<T> masses{};
      Classes<T> result;
      if (target.ignored || !rule.normalises) {
#pragma unroll
        for (int i = 0; i < kCount; ++i) result[i] = plain;
      } else {
        logits = row.logits.load(first, T(0));
        if (row.soft) masses = row.soft_masses(first);
        result = row.exponentials(row.falls(logits, max));
#pragma unroll
        for (int i = 0; i < kCount; ++i) result[i] *= lift;
        if (row.soft) {
#pragma unroll
          for (int i = 0; i < kCount; ++i) result[i] -= pull * masses[i];
        }
        if (rule.cap > 0) {
          const T bend = 2 * scale / static_cast<T>(rule.cap);
#pragma unroll
          for (int i = 0; i < kCount; ++i) {
            const T twice =
                row.kIsFine ? 2 * row.fine.bent(static_cast<float>(logits[i])) : bend * logits[i];
            const T decay = std::exp(-std::fabs(twice));
            result[i] *= 4 * decay / ((1 + decay) * (1 + decay));
          }
        }
#pragma unroll
        for (int i = 0; i < kCount; ++i) result[i] *= scale;
      }
      if (has_target && column >= first && column < first + kCount) {
        // Selecting, where an index would do, keeps the packs in registers.
        const auto place = static_cast<int>(column - first);
        T logit = 0;
        T soft = 0;
#pragma unroll
        for (int i = 0; i < kCount; ++i) {
          logit = i == place ? logits[i] : logit;
          soft = i == place ? masses[i] : soft;
        }
        const auto value = static_cast<T>(gradient_at_target(rule, target, slopes, logit, soft));
#pragma unroll
        for (int i = 0; i < kCount; ++i) result[i] = i == place ? value : result[i];
      }
      out.store(first, result);
    });
  }
}

template <class T>
__global__ void __launch_bounds__(RowTeam::kBlock)
    softmax_kernel(StridedRows results, StridedRows inputs, int64_t count, int size,
                   bool logarithm) {
  const RowTeam team(size);
  const LossRule rule;
  for (int64_t at = team.first_row(); at < count; at += team.row_step()) {
    const Row<T> row{rule, inputs.at(at)};
    const Strided out = results.at(at);
    RowSummary summary = loss::empty_summary();
    summarise(team, row, summary);
    const auto rest = static_cast<T>(loss::log_rest(rule, summary));
    const T lift = std::exp(-rest);
    row.for_packs(team, [&](int64_t first) {
      Classes<T> result = row.falls(row.logits.load(first, T(0)), static_cast<T>(summary.max));
      if (!logarithm) result = row.exponentials(result);
#pragma unroll
      for (int i = 0; i < Classes<T>::kCount; ++i) {
        result[i] = logarithm ? result[i] - rest : result[i] * lift;
      }
      out.store(first, result);
    });
  }
}

template <class T>
__global__ void __launch_bounds__(RowTeam::kBlock)
    softmax_backward_kernel(StridedRows results, StridedRows upstreams, StridedRows outputs,
                            int64_t count, int size, bool logarithm) {
  const RowTeam team(size);
  const LossRule rule;
  for (int64_t at = team.first_row(); at < count; at += team.row_step()) {
    const Row<T> row{rule, outputs.at(at)};
    const Strided upstream = upstreams.at(at);
    const Strided out = results.at(at);
    double total = 0;
    // The first pass sums and the second writes; one loop for both halves the code.
#pragma unroll 1
    for (int pass = 0; pass < 2; ++pass) {
      const auto shared = static_cast<T>(total);
      row.for_packs(team, [&](int64_t first) {
        const Classes<T> pulls = upstream.load(first, T(0));
        Classes<T> values = row.logits.load(first, T(0));
        if (pass == 0) {
          T sum = 0;
#pragma unroll
          for (int i = 0; i < Classes<T>::kCount; ++i)
            sum += pulls[i] * (logarithm || pulls[i] == 0 ? 1 : values[i]);
          total += sum;
          return;
        }
#pragma unroll
        for (int i = 0; i < Classes<T>::kCount; ++i) {
          values[i] =
              logarithm ? pulls[i] - std::exp(values[i]) * shared : values[i] * (pulls[i] - shared);
          if (pulls[i] == 0 && shared == 0) values[i] = 0;
        }
        out.store(first, values);
      });
      if (pass == 0) total = team.sum(total);
    }
  }
}

template <class T, class W = T>
RowsView<T, W> view_of(const LossRows& rows) {
  Strided weights = Strided::of(rows.weights);
  if (weights.data != nullptr) weights.data = static_cast<W*>(weights.data) + rows.first_class;
  return {Targets<W>::of(rows),
          StridedRows::of(rows.logits),
          StridedRows::of(rows.probabilities),
          weights,
          rows.first_class,
          rows.count,
          RowTeam::size_for(rows.logits),
          FineScores(rows.rule)};
}

template <class Body>
void with_view(const LossRows& rows, Body body) {
  if (rows.working == Dtype::float32) return body(view_of<float>(rows));
  if (rows.logits.dtype() == Dtype::float32 && FineScores::suit(rows.rule))
    return body(view_of<float, double>(rows));
  body(view_of<double>(rows));
}

}  // namespace

void summarise_rows(const Launcher& launch, const LossRows& rows, const Tensor& summaries) {
  if (summarise_plain_rows(launch, rows, summaries)) return;
  with_view(rows, [&]<class T, class W>(RowsView<T, W> view) {
    if (!rows.rule.normalises) view.team = 1;
    launch(summarise_kernel<T, W>, RowTeam::grid(view.count, view.team), view,
           address_of<RowSummary>(summaries));
  });
}

void gradient_rows(const Launcher& launch, const LossRows& rows, const RowPulls& pulls,
                   const Tensor& out) {
  if (gradient_plain_rows(launch, rows, pulls, out)) return;
  with_view(rows, [&]<class T, class W>(RowsView<T, W> view) {
    launch(gradient_kernel<T, W>, RowTeam::grid(view.count, view.team), view,
           Pulls::of(rows, pulls), Strided::of(pulls.upstream), StridedRows::of(out));
  });
}

void softmax_rows(const Launcher& launch, const Tensor& out, const Tensor& x, bool logarithm) {
  const int64_t count = x.size(0) * x.size(1);
  launch(out.dtype() == Dtype::float64 ? softmax_kernel<double> : softmax_kernel<float>,
         RowTeam::grid(count, RowTeam::size_for(x)), StridedRows::of(out), StridedRows::of(x),
         count, RowTeam::size_for(x), logarithm);
}

void softmax_backward_rows(const Launcher& launch, const Tensor& out, const Tensor& upstream,
                           const Tensor& output, bool logarithm) {
  const int64_t count = out.size(0) * out.size(1);
  const int team = RowTeam::size_for(output);
  launch(out.dtype() == Dtype::float64 ? softmax_backward_kernel<double>
                                       : softmax_backward_kernel<float>,
         RowTeam::grid(count, team), StridedRows::of(out), StridedRows::of(upstream),
         StridedRows::of(output), count, team, logarithm);
}

}  // namespace gunwale::detail::cuda
