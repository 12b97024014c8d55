// cross_entropy and nll_loss over logits that exist whole.
#include "core/fail.hpp"
#include "core/layout.hpp"
#include "loss/row_walk.hpp"
#include "loss/schedule.hpp"

namespace gunwale {
namespace {

using namespace detail;

/// Summaries of more rows than this would only cost memory.
constexpr int64_t kPreferredScratch = 48 * kMiB;

int class_axis(const Tensor& logits) { return logits.rank() > 1 ? 1 : 0; }

LossJob describe_over(std::string_view op, const Tensor& logits, const Tensor& target,
                      const LossOptions& options) {
  require_defined(op, "the input", logits);
  if (logits.rank() == 0) fail(op, "the input needs an axis of classes, but is a scalar");
  if (options.overwrite && op != "cross_entropy_backward")
    fail(op, "it cannot overwrite its input");
  return describe_loss(op, {logits.shape(), class_axis(logits), logits.dtype(), logits.device()},
                       target, options);
}

LossJob describe_nll(std::string_view op, const Tensor& input, const Tensor& target,
                     const LossOptions& options) {
  LossJob job = describe_over(op, input, target, options);
  if (job.probabilities.defined()) {
    fail(op, "the target must hold integer classes, got {}", to_string(target.dtype()));
  }
  if (job.rule.smoothing > 0 || job.rule.cap > 0 || job.rule.scale != 1 || job.rule.z_loss > 0) {
    fail(op, "it takes no label_smoothing, softcap, logit_scale or z_loss; use cross_entropy");
  }
  job.rule.normalises = false;
  return job;
}

struct Buffers {
  Buffers(Workspace& workspace, const LossJob& job, int64_t tile_rows) : common(workspace, job) {
    if (!job.upstream.defined() || job.probabilities.defined()) {
      summaries = workspace.take(Dtype::float64, {tile_rows, kSummaryDoubles});
    }
  }

  LossBuffers common;
  Tensor summaries;
};

LossProblem problem_of(const LossJob& job, const Tensor& logits, std::vector<LossResult> results) {
  const auto cost = [&job](TileShape tile) {
    Workspace measuring(job.device, 1);
    const Buffers buffers(measuring, job, tile.rows);
    return measuring.footprint();
  };
  const TileShape whole{1, std::max<int64_t>(1, job.rows), std::max<int64_t>(1, job.rule.classes)};
  return {{.whole = whole,
           .preference = {.scratch = kPreferredScratch},
           .cost = cost,
           .fixed_columns = true},
          std::move(results),
          logits.rank() > 1 ? logits.size(0) : 1};
}

LossProblem forward_problem(const LossJob& job, const Tensor& logits) {
  std::vector<LossResult> results = forward_results(job);
  if (!job.rule.normalises) results.pop_back();
  return problem_of(job, logits, std::move(results));
}

LossProblem backward_problem(const LossJob& job, const Tensor& logits, bool overwrite) {
  if (overwrite) return problem_of(job, logits, {});
  return problem_of(job, logits, {{logits.shape(), logits.dtype()}});
}

Loss forward(const LossJob& job, const Tensor& logits) {
  Call call(job.op, job.device, job.context);
  const TileShape tile = schedule_loss(job, forward_problem(job, logits));
  const LossKernels& kernels = *backend_of(job.device).kernels.losses;
  return call.run([&] {
    call.expect(logits.numel());
    call.poll();
    Loss loss{call.allocate(job.loss_shape(), job.loss_dtype, job.device), {}};
    if (job.rule.normalises) loss.state = call.allocate({job.rows, 2}, job.state_dtype, job.device);
    Workspace workspace(call);
    Buffers buffers(workspace, job, tile.rows);
    buffers.common.start_unchecked(call, kernels);
    for_row_runs({with_axis_last(logits, class_axis(logits)), job.probabilities}, tile.rows,
                 [&](int64_t first, int64_t count, const std::vector<Tensor>& views) {
                   LossRows rows = buffers.common.rows(first, count);
                   rows.logits = views[0];
                   rows.probabilities = views[1];
                   kernels.summarise(call, rows, buffers.summaries);
                   kernels.finish(
                       call, rows, buffers.summaries, flat_part(loss.state, first, count, 2),
                       job.is_reduced() ? Tensor() : flat_part(loss.value, first, count));
                   if (first + count < job.rows) buffers.common.finish_check();
                   call.finish_tile(count * job.rule.classes);
                 });
    if (job.is_reduced()) kernels.conclude(call, buffers.common.rows(0, job.rows), loss.value);
    buffers.common.finish_check();
    call.finish();
    return loss;
  });
}

void require_overwritable(const LossJob& job, const Tensor& logits) {
  if (may_overlap_itself(logits)) {
    fail(job.op, "cannot overwrite logits whose elements share memory (strides {})",
         to_string(logits.strides()));
  }
  for (const Tensor& other :
       {job.indices, job.probabilities, job.class_weight, job.upstream, job.state}) {
    if (may_overlap(logits, other)) {
      fail(job.op, "cannot overwrite logits that share memory with another input");
    }
  }
}

Tensor backward(const LossJob& job, const Tensor& logits, bool overwrite) {
  if (overwrite) require_overwritable(job, logits);
  Call call(job.op, job.device, job.context);
  const TileShape tile = schedule_loss(job, backward_problem(job, logits, overwrite));
  const LossKernels& kernels = *backend_of(job.device).kernels.losses;
  return call.run([&] {
    call.expect(logits.numel());
    call.poll();
    Tensor gradient =
        overwrite ? logits : call.allocate(logits.shape(), logits.dtype(), job.device);
    Workspace workspace(call);
    Buffers buffers(workspace, job, tile.rows);
    buffers.common.start(call, kernels);
    const int axis = class_axis(logits);
    for_row_runs({with_axis_last(logits, axis), job.probabilities, with_axis_last(gradient, axis)},
                 tile.rows, [&](int64_t first, int64_t count, const std::vector<Tensor>& views) {
                   LossRows rows = buffers.common.rows(first, count);
                   RowPulls pulls = buffers.common.pulls(first, count, buffers.common.state());
                   if (views[1].defined()) {
                     // Masses do not depend on the logits, so this pass need not read them.
                     rows.logits = rows.probabilities = views[1];
                     kernels.summarise(call, rows, buffers.summaries);
                     pulls.summaries = buffers.summaries;
                   }
                   rows.logits = views[0];
                   kernels.gradient(call, rows, pulls, views[2]);
                   call.finish_tile(count * job.rule.classes);
                 });
    call.finish();
    return gradient;
  });
}

}  // namespace

Loss cross_entropy(const Tensor& logits, const Tensor& target, const LossOptions& options) {
  return forward(describe_over("cross_entropy", logits, target, options), logits);
}

Tensor cross_entropy_backward(const Tensor& upstream, const Tensor& logits, const Tensor& target,
                              const Tensor& state, const LossOptions& options) {
  LossJob job = describe_over("cross_entropy_backward", logits, target, options);
  add_backward_inputs(job, upstream, state);
  return backward(job, logits, options.overwrite);
}

Tensor nll_loss(const Tensor& log_probabilities, const Tensor& target, const LossOptions& options) {
  const LossJob job = describe_nll("nll_loss", log_probabilities, target, options);
  return forward(job, log_probabilities).value;
}

Tensor nll_loss_backward(const Tensor& upstream, const Tensor& log_probabilities,
                         const Tensor& target, const LossOptions& options) {
  LossJob job = describe_nll("nll_loss_backward", log_probabilities, target, options);
  add_backward_inputs(job, upstream, {});
  return backward(job, log_probabilities, false);
}

std::optional<Plan> detail::plan_cross_entropy(std::string_view op, const PlanRequest& request,
                                               const LossOptions& options) {
  const bool is_backward = op == "cross_entropy_backward";
  if (!is_backward && op != "cross_entropy") return std::nullopt;
  if (request.y) fail(op, "its plan takes the logits alone");
  const Device device = request.x.device;
  const Tensor logits = phantom(request.x.shape, request.x.dtype, device);
  Shape rows = logits.shape();
  if (!rows.empty()) rows.erase(rows.begin() + class_axis(logits));
  LossJob job = describe_over(is_backward ? "cross_entropy_backward" : "cross_entropy", logits,
                              phantom(rows, Dtype::int64, device), options);
  if (!is_backward) {
    return plan_loss_problem(job, forward_problem(job, logits), request.hypothetical);
  }
  add_backward_inputs(job, phantom(job.loss_shape(), job.loss_dtype, device),
                      phantom({job.rows, 2}, job.state_dtype, device));
  return plan_loss_problem(job, backward_problem(job, logits, options.overwrite),
                           request.hypothetical);
}

}  // namespace gunwale
