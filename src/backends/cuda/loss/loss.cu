// The work that a loss does once for each row, and its sums over the rows.
#include <atomic>
#include <cub/block/block_reduce.cuh>
#include <mutex>

#include "backends/cuda/loss/loss.hpp"
#include "backends/cuda/loss/row_packs.cuh"
#include "backends/cuda/runtime/mailbox.hpp"
#include "backends/shared/loss/loss_math.hpp"
#include "gunwale/error.hpp"

namespace gunwale::detail::cuda {
namespace {

using loss::Pulls;
using loss::RowTarget;
using loss::Targets;
using loss::with_targets;

constexpr int kThreads = RowTeam::kBlock;
constexpr int kSurveyThreads = 1024;
/// Of the totals' partials, each group has one for its sum and, in a survey, one for its first bad
/// row. After the survey they hold the losses.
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

  static Groups of(int64_t rows, int64_t least_size) {
    const int64_t size = std::max(least_size, ceil_div(rows, kMostGroups));
    return {rows, size, ceil_div(rows, size)};
  }

  __device__ int64_t end(int64_t group) const { return std::min(rows, (group + 1) * size); }
};

struct Survey {
  double denominator = 0;
  /// The first bad row; all ones for none.
  uint64_t bad_row = ~uint64_t{0};
};

/// Thread 0 gets the block's combination.
__device__ Survey combined(Survey own) {
  using Reduce = cub::BlockReduce<Survey, kSurveyThreads>;
  __shared__ Reduce::TempStorage room;
  __syncthreads();  // The last combination has been read.
  return Reduce(room).Reduce(own, [](Survey a, Survey b) {
    return Survey{a.denominator + b.denominator, min(a.bad_row, b.bad_row)};
  });
}

/// This thread's share of rows [first, end).
template <class T>
__device__ Survey survey_rows(const Targets<T>& targets, int64_t first, int64_t end) {
  if (targets.indices == nullptr) return {threadIdx.x == 0 ? static_cast<double>(end - first) : 0};
  constexpr int kDepth = 16;
  Survey own;
  for (int64_t row = first + threadIdx.x; row < end; row += kDepth * kSurveyThreads) {
    int64_t loaded[kDepth];
#pragma unroll
    for (int d = 0; d < kDepth; ++d) {
      const int64_t at = row + d * kSurveyThreads;
      loaded[d] = at < end ? targets.indices[at] : targets.rule.ignore_index;
    }
#pragma unroll
    for (int d = 0; d < kDepth; ++d) {
      own.denominator += targets.of_class(loaded[d]).share;
      if (!loss::is_bad(targets.rule, loaded[d])) continue;
      own.bad_row = std::min<uint64_t>(own.bad_row, row + d * kSurveyThreads);
    }
  }
  return own;
}

template <class T>
__global__ void __launch_bounds__(kSurveyThreads)
    survey_kernel(Targets<T> targets, Groups groups, LossTotals* totals) {
  for (int64_t group = blockIdx.x; group < groups.count; group += gridDim.x) {
    const Survey all = combined(survey_rows(targets, group * groups.size, groups.end(group)));
    if (threadIdx.x != 0) continue;
    totals->partials[group] = all.denominator;
    totals->partials[kMostGroups + group] = same_bits<double>(all.bad_row);
  }
}

/// One block, which surveys a single group itself. `report` has no op unless the check is
/// deferred, and `mail` is null unless the host waits for it.
template <class T>
__global__ void __launch_bounds__(kSurveyThreads)
    start_totals_kernel(Targets<T> targets, Groups groups, LossTotals* totals,
                        DeferredTarget report, BadTarget* mail) {
  Survey own;
  if (groups.count <= 1) {
    own = survey_rows(targets, 0, groups.rows);
  } else if (threadIdx.x < groups.count) {
    own = {totals->partials[threadIdx.x],
           same_bits<uint64_t>(totals->partials[kMostGroups + threadIdx.x])};
  }
  if (threadIdx.x < kMostGroups) totals->partials[threadIdx.x] = 0;
  const Survey all = combined(own);
  auto class_weight = static_cast<double>(targets.rule.classes);
  if (targets.rule.smoothing > 0 && targets.weights != nullptr) {
    double sum = 0;
    for (int64_t j = threadIdx.x; j < targets.rule.classes; j += kSurveyThreads)
      sum += targets.weights[j];
    class_weight = combined({sum}).denominator;
  }
  if (threadIdx.x != 0) return;
  const auto bad_row = static_cast<int64_t>(all.bad_row);
  loss::set_gradient_scale(*totals, 0);
  totals->denominator = all.denominator;
  totals->class_weight = class_weight;
  const BadTarget found{bad_row, bad_row < 0 ? 0 : targets.indices[bad_row], targets.rule.classes};
  if (mail != nullptr) *mail = found;
  if (bad_row < 0 || report.op == nullptr ||
      atomicCAS(&deferred_target.stage, DeferredTarget::kEmpty, DeferredTarget::kClaimed) !=
          DeferredTarget::kEmpty) {
    return;
  }
  deferred_target.target = found;
  deferred_target.op = report.op;
  deferred_target.op_length = report.op_length;
  __threadfence();
  deferred_target.stage = DeferredTarget::kWritten;
}

template <class T>
__global__ void finish_kernel(Targets<T> targets, Groups groups, const RowSummary* summaries,
                              Strided state, Strided losses, LossTotals* totals) {
  for (int64_t group = blockIdx.x; group < groups.count; group += gridDim.x) {
    double sum = 0;
    for (int64_t row = group * groups.size + threadIdx.x; row < groups.end(group);
         row += kThreads) {
      const RowTarget target = targets.at(row);
      const RowSummary summary = summaries[row];
      const double rest = target.ignored ? 0 : loss::log_rest(targets.rule, summary);
      if (state.data != nullptr) {
        state.write(2 * row, target.ignored ? 0 : summary.max);
        state.write(2 * row + 1, rest);
      }
      const double value = loss::row_loss(targets.rule, target, summary, rest);
      if (losses.data != nullptr) losses.write(row, value);
      sum += value;
    }
    sum = RowTeam(kThreads).sum(sum);
    if (threadIdx.x == 0 && losses.data == nullptr) totals->partials[group] += sum;
  }
}

/// One block.
__global__ void conclude_kernel(LossRule rule, LossTotals* totals, Strided result) {
  const double sum =
      RowTeam(kThreads).sum(threadIdx.x < kMostGroups ? totals->partials[threadIdx.x] : 0);
  if (threadIdx.x != 0) return;
  totals->loss = sum;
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
  [[nodiscard]] const HeadKernels& heads() const override { return head_kernels(); }

  Verdict survey(Call& call, const LossRows& all, TargetCheck when) const override {
    const Launcher launch(call);
    auto* totals = address_of<LossTotals>(all.totals);
    const Groups groups = Groups::of(all.count, 64 * kSurveyThreads);
    DeferredTarget report{};
    if (when == TargetCheck::deferred) {
      report.op = call.op().data();
      report.op_length = call.op().size();
      has_deferred_checks = true;
    }
    const bool waits = when == TargetCheck::now && all.indices.defined();
    if (waits && launch.is_recorded()) {
      throw DeviceError(
          std::string(call.op()) +
          ": a CUDA graph cannot wait for the check of the targets; use check=\"deferred\"");
    }
    const auto mailbox = waits ? std::make_shared<Mailbox>(call.device().index) : nullptr;
    BadTarget* mail = waits ? mailbox->contents<BadTarget>() : nullptr;
    with_targets(all, [&]<class T>(Targets<T> targets) {
      if (groups.count > 1) {
        launch(survey_kernel<T>, {groups.count, kSurveyThreads}, targets, groups, totals);
      }
      launch(start_totals_kernel<T>, {1, kSurveyThreads}, targets, groups, totals, report, mail);
    });
    if (!waits) return {};
    mailbox->post(launch);
    return {.wait = [mailbox, mail] {
      mailbox->wait();
      return mail->row < 0 ? std::nullopt : std::optional(*mail);
    }};
  }

  void summarise(Call& call, const LossRows& rows, const Tensor& summaries) const override {
    summarise_rows(Launcher(call), rows, summaries);
  }

  void finish(Call& call, const LossRows& rows, const Tensor& summaries, const Tensor& state,
              const Tensor& losses) const override {
    const Launcher launch(call);
    auto* totals = address_of<LossTotals>(rows.totals);
    const Groups groups = Groups::of(rows.count, kThreads);
    with_targets(rows, [&]<class T>(Targets<T> targets) {
      launch(finish_kernel<T>, {groups.count, kThreads}, targets, groups,
             address_of<RowSummary>(summaries), Strided::of(state), Strided::of(losses), totals);
    });
  }

  void conclude(Call& call, const LossRows& all, const Tensor& result) const override {
    const Launcher launch(call);
    launch(conclude_kernel, {1, kThreads}, all.rule, address_of<LossTotals>(all.totals),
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
