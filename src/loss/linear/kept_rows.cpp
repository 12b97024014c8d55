#include "loss/linear/kept_rows.hpp"

#include <span>

#include "backends/shared/loss/loss_math.hpp"
#include "loss/linear/run.hpp"
#include "loss/row_walk.hpp"

namespace gunwale::detail {
namespace {

/// The rows that count, and then one ignored row, whose results all the ignored rows take.
struct KeptRows {
  std::vector<int64_t> rows;
  std::vector<int64_t> targets;
  /// For each of the job's rows, its place among them.
  Tensor places;
};

/// Nothing if a target is bad, which the job's own check then reports.
std::optional<KeptRows> find_kept_rows(Call& call, const LossJob& job) {
  KeptRows kept{{}, {}, call.allocate({job.rows}, Dtype::int64, Device::cpu())};
  kept.places.view(job.indices.shape()).copy_from(job.indices, call.context());
  const std::span<int64_t> places(kept.places.data<int64_t>(), job.rows);
  const int64_t ignored = job.rule.ignore_index;
  if (std::ranges::any_of(places, [&](int64_t index) { return loss::is_bad(job.rule, index); }))
    return {};
  const int64_t count = job.rows - std::ranges::count(places, ignored);
  kept.rows.resize(count + 1);
  kept.targets.resize(count + 1);
  for (int64_t row = 0, next = 0; row < job.rows; ++row) {
    const int64_t place = places[row] == ignored ? count : next++;
    kept.rows[place] = row;
    kept.targets[place] = std::exchange(places[row], place);
  }
  return kept;
}

/// An array with a row for each of the job's, which a gather can read.
std::optional<Tensor> by_rows(const Tensor& tensor, const LossJob& job) {
  if (tensor.is_neg()) return {};
  return as_matrix(tensor.shape() == job.row_shape ? tensor.unsqueeze(-1) : tensor);
}

/// The arrays of a job that have a row for each of its own, besides the targets.
std::vector<Tensor*> inputs_by_rows(LinearJob& job) {
  std::vector<Tensor*> inputs{&job.logits.hidden, &job.teacher.hidden, &job.loss.state};
  if (!job.loss.is_reduced()) inputs.push_back(&job.loss.upstream);
  std::erase_if(inputs, [](const Tensor* input) { return !input->defined(); });
  return inputs;
}

}  // namespace

bool run_on_kept_rows(Call& call, LinearJob& job, int64_t scratch, LinearResults& results) {
  const LossJob& loss = job.loss;
  const Device device = loss.device;
  // Below this, waiting for the targets and copying the rows could cost more than it saves.
  const int64_t least_work = int64_t{1} << (device.is_cpu() ? 20 : 32);
  const int64_t lists = multiply_sizes(loss.rows, 4 * sizeof(int64_t));
  if (!job.may_wait || !loss.indices.defined() || lists > scratch / 4 || loss.rows < 2 ||
      multiply_sizes(loss.rows, multiply_sizes(job.classes(), job.features())) < least_work ||
      call.queue().is_capturing()) {
    return false;
  }
  std::optional<KeptRows> kept = find_kept_rows(call, loss);
  if (!kept) return false;
  job.loss.check = TargetCheck::deferred;
  const auto count = static_cast<int64_t>(kept->rows.size());
  if (count > loss.rows - ceil_div(loss.rows, 16)) return false;

  // The job on the kept rows is planned before any of them is copied.
  LinearJob inner = job;
  inner.loss.rows = count;
  inner.loss.row_shape = {count};
  inner.loss.indices = phantom({count}, Dtype::int64, device);
  int64_t held = lists;
  std::vector<Tensor> sources;
  for (Tensor* input : inputs_by_rows(inner)) {
    const std::optional<Tensor> source = by_rows(*input, loss);
    if (!source) return false;
    sources.push_back(*source);
    *input =
        phantom(input->shape() == loss.row_shape ? Shape{count} : Shape{count, source->size(1)},
                input->dtype(), device);
    held += input->nbytes();
  }
  LinearResults packed = results;
  for_results(inner, packed, [&](Tensor&, const LossResult& form) {
    held += form.follows_rows ? form.bytes() : 0;
  });
  if (held > scratch / 2) return false;
  inner.loss.context.limits.memory = scratch - held;
  LossProblem problem = problem_of(inner);
  problem.results.clear();
  const TilingProblem& tiling = problem.tiling;
  if (limit_passed(tiling.cost(tiling.smallest()), inner.loss.context.limits) != Limit::none)
    return false;
  const TileShape tile = schedule_loss(inner.loss, problem);

  const auto uploaded = [&](const Tensor& list) {
    if (device.is_cpu()) return list;
    Tensor copy = call.allocate(list.shape(), list.dtype(), device);
    copy.copy_from(list, call.context());
    return copy;
  };
  const Tensor rows = uploaded(Tensor::wrap(kept->rows.data(), {count}, Dtype::int64));
  const Tensor places = uploaded(kept->places);
  inner.loss.indices = uploaded(Tensor::wrap(kept->targets.data(), {count}, Dtype::int64));
  for (auto source = sources.begin(); Tensor * input : inputs_by_rows(inner)) {
    *input = call.allocate(input->shape(), input->dtype(), device);
    call.queue().gather(input->view({count, source->size(1)}), *source, rows);
    ++source;
  }
  std::vector<std::pair<Tensor, Tensor>> spreads;
  for_results(inner, packed, [&](Tensor& result, const LossResult& form) {
    if (!form.follows_rows) return;
    const Tensor whole = std::exchange(result, call.allocate(form.shape, form.dtype, device));
    const int64_t width = result.numel() / count;
    spreads.emplace_back(whole.view({loss.rows, width}), result.view({count, width}));
  });
  Workspace workspace(call);
  make_run(workspace, inner, tile)->run(call, packed);
  for (const auto& [whole, part] : spreads) call.queue().gather(whole, part, places);
  return true;
}

}  // namespace gunwale::detail
