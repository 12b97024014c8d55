#include "loss/linear/job.hpp"

#include "core/fail.hpp"
#include "gunwale/op_table.hpp"
#include "loss/linear/kept_rows.hpp"
#include "loss/linear/run.hpp"

namespace gunwale::detail {
namespace {

const FusedKernels* fused_for(const LinearJob& job) {
  const LossJob& loss = job.loss;
  const HeadKernels& heads = built_backend(loss.device.type).kernels.losses->heads();
  const bool has_soft_mass = loss.probabilities.defined() || loss.rule.smoothing > 0;
  const bool suits = job.head != Head::divergence && !has_soft_mass &&
                     loss.rule.cap <= FusedKernels::kLargestCap &&
                     loss.context.limits.max_grid > 1 &&
                     std::max({loss.rows, job.classes(), job.features()}) < int64_t{1} << 30 &&
                     LayerTiles::can_fuse(job.logits);
  return suits ? heads.fused(loss.device) : nullptr;
}

}  // namespace

LogitsShape describe_layer(std::string_view op, const LinearLogits& logits,
                           std::string_view owner) {
  const auto& [hidden, weight, bias] = logits;
  const std::string rows = owner == "the" ? "hidden" : message("{} hidden", owner);
  require_defined(op, rows, hidden);
  require_on(op, hidden.device(), message("{} weight", owner), weight);
  if (hidden.rank() == 0 || weight.rank() != 2 || hidden.size(-1) != weight.size(1)) {
    fail(op, "{} must be (..., features) and {} weight classes x features, got {} and {}", rows,
         owner, to_string(hidden.shape()), to_string(weight.shape()));
  }
  require_support(op, "", hidden.dtype(), hidden.device());
  if (weight.dtype() != hidden.dtype()) {
    fail(op, "{} is {} but {} weight is {}", rows, to_string(hidden.dtype()), owner,
         to_string(weight.dtype()));
  }
  if (bias.defined()) {
    require_on(op, hidden.device(), message("{} bias", owner), bias);
    if (bias.shape() != Shape{weight.size(0)} || !is_floating(bias.dtype())) {
      fail(op, "{} bias must be {} floating numbers, got {} of {}", owner, weight.size(0),
           to_string(bias.shape()), to_string(bias.dtype()));
    }
  }
  Shape shape = hidden.shape();
  shape.back() = weight.size(0);
  return {shape, hidden.rank() - 1, hidden.dtype(), hidden.device()};
}

LinearJob linear_job(Head head, LinearPass pass, LossJob loss, const LinearLogits& logits,
                     LinearNeeds needs) {
  LinearJob job{head, pass, std::move(loss), logits, needs};
  if (pass == LinearPass::both && !job.loss.is_reduced()) {
    const std::string_view op = job.loss.op;
    fail(op, "it needs a sum or a mean; for a loss of each row use {}_backward",
         op.substr(0, op.find("_with")));
  }
  job.needs.bias = needs.bias && logits.bias.defined();
  job.may_wait = job.loss.check == TargetCheck::now;
  // The logits are themselves rounded sums, so wider scores would gain nothing.
  job.loss.working = job.wide();
  if (head != Head::cross_entropy) job.loss.loss_dtype = job.wide();
  return job;
}

void for_results(const LinearJob& job, LinearResults& results,
                 const std::function<void(Tensor&, const LossResult&)>& visit) {
  const std::vector<LossResult> forward = forward_results(job.loss);
  if (job.pass != LinearPass::backward || job.head == Head::contrast)
    visit(results.loss.value, forward[0]);
  if (job.pass == LinearPass::forward) {
    visit(results.loss.state, forward[1]);
    if (job.head == Head::tokens) visit(results.is_top1, {job.loss.row_shape, Dtype::boolean});
  }
  const auto add = [&](bool needed, Tensor& gradient, const Tensor& input, bool follows_rows) {
    if (needed) visit(gradient, {input.shape(), job.gradient_dtype(input), follows_rows});
  };
  add(job.needs.hidden, results.gradients.hidden, job.logits.hidden, true);
  add(job.needs.weight, results.gradients.weight, job.logits.weight, false);
  add(job.needs.bias, results.gradients.bias, job.logits.bias, false);
}

LossProblem problem_of(LinearJob& job) {
  const LossJob& loss = job.loss;
  job.fused = fused_for(job);
  job.loss.widens_upstream = job.fused != nullptr || job.head != Head::cross_entropy;
  job.sweeps_twice = false;
  TilingProblem tiling;
  tiling.whole = {1, std::max<int64_t>(1, loss.rows), std::max<int64_t>(1, job.classes())};
  tiling.fixed_columns = job.pass == LinearPass::both;
  tiling.cost = [&job, threads = threads_for(loss.context)](TileShape tile) {
    Workspace measuring(job.loss.device, threads);
    make_run(measuring, job, tile);
    return measuring.footprint();
  };

  if (job.pass == LinearPass::backward && job.needs.hidden &&
      (job.needs.weight || job.needs.bias) && job.logits.hidden.dtype() != job.wide()) {
    // The open sums must leave a quarter of each limit to the tiles.
    Limits room = loss.context.limits;
    for (int64_t* limit : {&room.memory, &room.available}) *limit -= *limit / 4;
    job.sweeps_twice = limit_passed(tiling.cost(tiling.smallest()), room) != Limit::none;
  }
  // Each tile of rows reads the whole weight, which takes about as long as this many rows'
  // products.
  const bool on_cpu = loss.device.is_cpu();
  const int64_t fixed = tiling.cost(tiling.smallest()).device_bytes;
  // A contrast's classes are only as many as its rows, so half as much gives tiles as good.
  const int64_t usual = on_cpu ? 64 * kMiB : (job.head == Head::contrast ? kGiB / 2 : kGiB);
  tiling.preference = {.row_step = on_cpu ? 192 : 512,
                       .column_step = 256,
                       .scratch = add_sizes(multiply_sizes(fixed, 2), usual)};
  const Tensor& hidden = job.logits.hidden;
  LossProblem problem{tiling, {}, hidden.rank() > 1 ? hidden.size(0) : 1};
  LinearResults none;
  for_results(job, none,
              [&](Tensor&, const LossResult& result) { problem.results.push_back(result); });
  return problem;
}

LinearResults compute(LinearJob job) {
  const LossJob& loss = job.loss;
  Call call(loss.op, loss.device, loss.context);
  const LossProblem problem = problem_of(job);
  const TileShape tile = schedule_loss(loss, problem);
  return call.run([&] {
    LinearResults results;
    for_results(job, results, [&](Tensor& result, const LossResult& form) {
      result = call.allocate(form.shape, form.dtype, loss.device);
    });
    if (!run_on_kept_rows(call, job, problem.tiling.cost(tile).device_bytes, results)) {
      Workspace workspace(call);
      make_run(workspace, job, tile)->run(call, results);
    }
    call.finish();
    return results;
  });
}

}  // namespace gunwale::detail
