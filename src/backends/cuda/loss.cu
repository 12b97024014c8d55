// The work that a loss does once for each row, and its sums over the rows.
#include <atomic>
#include <mutex>

#include "backends/cuda/loss.hpp"
#include "backends/cuda/row_packs.cuh"
#include "backends/shared/loss_math.hpp"

namespace gunwale::detail::cuda {
namespace {

using loss::Pulls;
using loss::RowTarget;
using loss::Targets;
using loss::with_targets;

constexpr int kThreads = RowTeam::kBlock;
/// Of the totals' partials, each group has one for its sum and one for its first bad row.
constexpr int kMostGroups = LossTotals::kPartials / 2;
static_assert(kMostGroups <= kThreads);

/// The first bad target that a deferred check has met. It is a variable of the module, so that a
/// call which a CUDA graph records has nothing to allocate or to wait for.
struct DeferredTarget {
  static constexpr int kEmpty = 0;
  static constexpr int kClaimed = 1;
  static constexpr int kWritten = 2;

  int stage;
  BadTarget target;
  /// The op's name, a string literal on the host.
  const char* op;
  std::size_t op_length;
};

__device__ DeferredTarget deferred_target;
std::atomic<bool> has_deferred_checks{false};

/// Rows are summed in groups that depend on their count alone, a block taking each.
struct Groups {
  int64_t rows;
  int64_t size;
  int64_t count;

  static Groups of(int64_t rows) {
    const int64_t size = std::max<int64_t>(kThreads, ceil_div(rows, kMostGroups));
    return {rows, size, ceil_div(rows, size)};
  }

  template <class Term>
  __device__ void sum_each(LossTotals& totals, Term term) const {
    for (int64_t group = blockIdx.x; group < count; group += gridDim.x) {
      double sum = 0;
      const int64_t end = std::min(rows, (group + 1) * size);
      for (int64_t row = group * size + threadIdx.x; row < end; row += kThreads) sum += term(row);
      sum = RowTeam(kThreads).sum(sum);
      if (threadIdx.x == 0) totals.partials[group] = sum;
    }
  }

  __device__ double sum_all(const LossTotals& totals) const {
    return RowTeam(kThreads).sum(threadIdx.x < count ? totals.partials[threadIdx.x] : 0);
  }
};

/// The least of the block's values, where -1 counts as the greatest.
__device__ int64_t first_row(int64_t row) {
  return RowTeam(kThreads).reduce<uint64_t>(row, [](uint64_t a, uint64_t b) { return min(a, b); });
}

template <class T>
__global__ void survey_kernel(Targets<T> targets, Groups groups, LossTotals* totals) {
  int64_t bad = -1;
  groups.sum_each(*totals, [&](int64_t row) {
    const bool is_bad =
        targets.indices != nullptr && loss::is_bad(targets.rule, targets.indices[row]);
    if (is_bad && bad < 0) bad = row;
    return targets.at(row).share;
  });
  bad = first_row(bad);
  for (int64_t group = blockIdx.x + int64_t{threadIdx.x} * gridDim.x; group < groups.count;
       group += grid_threads()) {
    totals->partials[kMostGroups + group] = __longlong_as_double(bad);
  }
}

/// One block. `report` has no op unless the check is deferred.
template <class T>
__global__ void start_totals_kernel(Targets<T> targets, Groups groups, LossTotals* totals,
                                    DeferredTarget report) {
  const double denominator = groups.sum_all(*totals);
  auto class_weight = static_cast<double>(targets.rule.classes);
  if (targets.rule.smoothing > 0 && targets.weights != nullptr) {
    double sum = 0;
    for (int64_t j = threadIdx.x; j < targets.rule.classes; j += kThreads)
      sum += targets.weights[j];
    class_weight = RowTeam(kThreads).sum(sum);
  }
  const int64_t bad_row = first_row(
      threadIdx.x < groups.count ? __double_as_longlong(totals->partials[kMostGroups + threadIdx.x])
                                 : -1);
  if (threadIdx.x != 0) return;
  totals->bad_row = bad_row;
  loss::set_gradient_scale(*totals, 0);
  totals->denominator = denominator;
  totals->class_weight = class_weight;
  totals->loss = 0;
  if (totals->bad_row < 0) return;
  totals->bad_target = targets.indices[totals->bad_row];
  if (report.op == nullptr || atomicCAS(&deferred_target.stage, DeferredTarget::kEmpty,
                                        DeferredTarget::kClaimed) != DeferredTarget::kEmpty) {
    return;
  }
  deferred_target.target = {totals->bad_row, totals->bad_target, targets.rule.classes};
  deferred_target.op = report.op;
  deferred_target.op_length = report.op_length;
  __threadfence();
  deferred_target.stage = DeferredTarget::kWritten;
}

template <class T>
__global__ void finish_kernel(Targets<T> targets, Groups groups, const RowSummary* summaries,
                              Strided state, Strided losses, LossTotals* totals) {
  groups.sum_each(*totals, [&](int64_t row) {
    const RowTarget target = targets.at(row);
    const RowSummary summary = summaries[row];
    const double rest = target.ignored ? 0 : loss::log_rest(targets.rule, summary);
    if (state.data != nullptr) {
      state.write(2 * row, target.ignored ? 0 : summary.max);
      state.write(2 * row + 1, rest);
    }
    const double value = loss::row_loss(targets.rule, target, summary, rest);
    if (losses.data != nullptr) losses.write(row, value);
    return value;
  });
}

__global__ void add_losses_kernel(Groups groups, LossTotals* totals) {
  const double sum = groups.sum_all(*totals);
  if (threadIdx.x == 0) totals->loss += sum;
}

__global__ void conclude_kernel(LossRule rule, const LossTotals* totals, Strided result) {
  result.write(0, loss::reduced_loss(rule, *totals));
}

/// One block.
template <class T>
__global__ void fit_scale_kernel(Targets<T> targets, Pulls pulls, Strided upstream, int64_t rows) {
  double largest = 0;
  for (int64_t row = threadIdx.x; row < rows; row += kThreads) {
    const double pull = upstream.data != nullptr ? upstream.read(row) : 1;
    largest = fmax(largest, pulls.largest(targets, row, pull));
  }
  largest = RowTeam(kThreads).max(largest);
  if (threadIdx.x == 0) loss::fit_gradient_scale(*pulls.totals, largest);
}

class CudaLosses final : public LossKernels {
 public:
  std::optional<BadTarget> survey(Call& call, const LossRows& all,
                                  TargetCheck when) const override {
    const Launcher launch(call);
    auto* totals = address_of<LossTotals>(all.totals);
    const Groups groups = Groups::of(all.count);
    DeferredTarget report{};
    if (when == TargetCheck::deferred) {
      report.op = call.op().data();
      report.op_length = call.op().size();
      has_deferred_checks = true;
    }
    with_targets(all, [&]<class T>(Targets<T> targets) {
      launch(survey_kernel<T>, {groups.count, kThreads}, targets, groups, totals);
      launch(start_totals_kernel<T>, {1, kThreads}, targets, groups, totals, report);
    });
    if (when == TargetCheck::deferred || !all.indices.defined()) return std::nullopt;

    static_assert(offsetof(LossTotals, bad_target) == offsetof(LossTotals, bad_row) + 8);
    int64_t found[2];
    check(cudaMemcpyAsync(found, &totals->bad_row, sizeof(found), cudaMemcpyDeviceToHost,
                          launch.stream()),
          "reading the targets' check");
    call.queue().synchronize();
    if (found[0] < 0) return std::nullopt;
    return BadTarget{found[0], found[1], all.rule.classes};
  }

  void summarise(Call& call, const LossRows& rows, const Tensor& summaries) const override {
    summarise_rows(Launcher(call), rows, summaries);
  }

  void finish(Call& call, const LossRows& rows, const Tensor& summaries, const Tensor& state,
              const Tensor& losses) const override {
    const Launcher launch(call);
    auto* totals = address_of<LossTotals>(rows.totals);
    const Groups groups = Groups::of(rows.count);
    with_targets(rows, [&]<class T>(Targets<T> targets) {
      launch(finish_kernel<T>, {groups.count, kThreads}, targets, groups,
             address_of<RowSummary>(summaries), Strided::of(state), Strided::of(losses), totals);
    });
    if (!losses.defined()) launch(add_losses_kernel, {1, kThreads}, groups, totals);
  }

  void conclude(Call& call, const LossRows& all, const Tensor& result) const override {
    const Launcher launch(call);
    launch(conclude_kernel, {1, 1}, all.rule, address_of<LossTotals>(all.totals),
           Strided::of(result));
  }

  void fit_scale(Call& call, const LossRows& rows, const RowPulls& pulls) const override {
    const Launcher launch(call);
    with_targets(rows, [&]<class T>(Targets<T> targets) {
      launch(fit_scale_kernel<T>, {1, kThreads}, targets, Pulls::of(rows, pulls),
             Strided::of(pulls.upstream), rows.count);
    });
  }

  void gradient(Call& call, const LossRows& rows, const RowPulls& pulls,
                const Tensor& out) const override {
    gradient_rows(Launcher(call), rows, pulls, out);
  }

  void softmax(Call& call, const Tensor& out, const Tensor& x, bool logarithm) const override {
    softmax_rows(Launcher(call), out, x, logarithm);
  }

  void softmax_backward(Call& call, const Tensor& out, const Tensor& upstream, const Tensor& output,
                        bool logarithm) const override {
    softmax_backward_rows(Launcher(call), out, upstream, output, logarithm);
  }
};

}  // namespace

const LossKernels& loss_kernels() {
  static const CudaLosses kernels;
  return kernels;
}

void throw_deferred_target(const DeviceQueue& queue) {
  if (!has_deferred_checks) return;
  static std::mutex reading;
  const std::lock_guard lock(reading);
  const Launcher launch(queue);
  DeferredTarget found{};
  check(cudaMemcpyFromSymbolAsync(&found, deferred_target, sizeof(found), 0, cudaMemcpyDeviceToHost,
                                  launch.stream()),
        "reading the targets' check");
  check(cudaStreamSynchronize(launch.stream()), "waiting for the device");
  if (found.stage != DeferredTarget::kWritten) return;
  const DeferredTarget empty{};
  check(cudaMemcpyToSymbolAsync(deferred_target, &empty, sizeof(empty), 0, cudaMemcpyHostToDevice,
                                launch.stream()),
        "clearing");
  check(cudaStreamSynchronize(launch.stream()), "waiting for the device");
  throw found.target.error({found.op, found.op_length});
}

}  // namespace gunwale::detail::cuda
