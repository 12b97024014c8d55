// The divergence between the classes of a student and of a teacher.
#include "gunwale/heads.hpp"
#include "loss/heads/options.hpp"
#include "loss/heads/run.hpp"

namespace gunwale {
namespace {

using namespace detail;
using loss::WideArray;

class DivergenceRun final : public HeadRun {
 public:
  DivergenceRun(Workspace& workspace, const LinearJob& job, TileShape tile)
      : HeadRun(workspace, job, tile),
        teacher_(workspace, job.teacher, job.wide(), tile_room(strip_, tile.columns)) {
    if (job.pass != LinearPass::backward) seen_ = take_structs<TokenSummary>(workspace, 2 * strip_);
  }

 private:
  struct Logits {
    Tensor student;
    Tensor teacher;
  };

  void begin(Call& call, const LinearResults& /*results*/) override { teacher_.load(call); }

  /// The loss needs both log-sum-exps first, so rows that a tile cannot hold are computed twice.
  void forward(Call& call, LogitTile rows, const LinearResults& results) override {
    auto* seen = address_of<TokenSummary>(seen_);
    auto* costs = address_of<RowSummary>(summaries_);
    const Tensor state = state_of(rows, results);
    Logits logits;
    for (int64_t column = 0; column < rows.columns; column += tile_.columns) {
      logits = compute_logits(
          call, {rows.row, rows.rows, column, std::min(tile_.columns, rows.columns - column)});
      add_to_totals(call, logits.student, aims(rows), column, seen);
      add_to_totals(call, logits.teacher, aims(rows), column, seen + strip_);
      call.poll();
    }
    for_rows(call, rows.rows,
             {loss::Normalise{aims(rows), seen, seen + strip_, WideArray::of(state), costs}});
    const bool has_slopes = job_.pass == LinearPass::both;
    const bool at_once = has_slopes && job_.beta == 0;
    if (at_once) find_pulls(call, rows, state);
    for_columns(call, rows, [&](LogitTile tile) {
      if (tile.columns < rows.columns) logits = compute_logits(call, tile);
      compare(call, tile, logits, state, costs, at_once);
    });
    finish(call, rows, {}, results);
    if (!has_slopes || at_once) return;
    find_pulls(call, rows, state);
    compare(call, rows, logits, state, nullptr, true);
  }

  void backward(Call& call, LogitTile tile) override {
    if (has_new_rows(tile)) find_pulls(call, tile, state_of(tile));
    compare(call, tile, compute_logits(call, tile), state_of(tile), nullptr, true);
  }

  [[nodiscard]] Logits compute_logits(Call& call, LogitTile tile) const {
    return {layer_.logits(call, tile, scratch_), teacher_.logits(call, tile, scratch_)};
  }

  void add_to_totals(Call& call, const Tensor& logits, Aims aims, int64_t first_class,
                     TokenSummary* totals) const {
    for_lines(call, logits, [&]<class T>(T) {
      return loss::Total<T>{job_.loss.rule, loss::Lines<T>::of(logits), aims, first_class, totals};
    });
  }

  void find_pulls(Call& call, LogitTile tile, const Tensor& state) const {
    for_rows(call, tile.rows,
             {loss::PullDivergence{job_.loss.rule, aims(tile), upstream_of(tile),
                                   WideArray::of(state), common_.totals(), pulls()}});
    fit_scale(call, tile);
  }

  void compare(Call& call, LogitTile tile, const Logits& logits, const Tensor& state,
               RowSummary* costs, bool writes) const {
    for_lines(call, logits.student, [&]<class T>(T) {
      return loss::Diverge<T>{job_.loss.rule,
                              static_cast<T>(job_.beta),
                              loss::Lines<T>::of(logits.student),
                              loss::Lines<T>::of(logits.teacher),
                              aims(tile),
                              WideArray::of(state),
                              costs,
                              writes ? pulls() : nullptr,
                              writes ? slope_tile(tile) : loss::SlopeTile{}};
    });
  }

  LayerTiles teacher_;
  /// A strip's summaries for the student, and then for the teacher.
  Tensor seen_;
};

LinearJob describe(LinearPass pass, const LinearLogits& student, const LinearLogits& teacher,
                   LinearNeeds needs, const DivergenceOptions& options) {
  constexpr std::string_view kNames[] = {"linear_kl_div", "linear_kl_div_backward",
                                         "linear_kl_div_with_gradients"};
  const std::string_view op = kNames[static_cast<int>(pass)];
  const LogitsShape own = describe_layer(op, student);
  require_on(op, own.device, "the teacher's hidden", teacher.hidden);
  const LogitsShape other = describe_layer(op, teacher, "the teacher's");
  if (own.shape != other.shape) {
    fail(
        op,
        "the student's logits are {} but the teacher's are {}; they need the same rows and classes",
        to_string(own.shape), to_string(other.shape));
  }
  if ((own.dtype == Dtype::float64) != (other.dtype == Dtype::float64))
    fail(op, "the student is {} but the teacher is {}", to_string(own.dtype),
         to_string(other.dtype));
  if (!(options.beta >= 0 && options.beta <= 1))
    fail(op, "beta must be from 0 to 1, got {}", options.beta);
  // No mask is a bad target, so nothing need wait for their check.
  LossJob loss = describe_rows(op, own,
                               {.ignore_index = 0,
                                .reduction = options.reduction,
                                .logit_scale = 1 / checked_temperature(op, options.temperature),
                                .check = TargetCheck::deferred,
                                .memory = options.memory,
                                .context = options.context});
  if (const Tensor& mask = options.mask; mask.defined()) {
    require_on(op, own.device, "the mask", mask);
    if (mask.dtype() != Dtype::boolean || mask.shape() != loss.row_shape) {
      fail(op, "the mask must be {} booleans, got {} of {}", to_string(loss.row_shape),
           to_string(mask.shape()), to_string(mask.dtype()));
    }
    // As targets, its values are two classes, of which the first is ignored.
    loss.indices = mask;
    loss.rule.classes = 2;
  }
  loss.state_width = loss::kDivergenceWidth;
  LinearJob job = linear_job(Head::divergence, pass, std::move(loss), student, needs);
  job.may_wait = true;
  job.teacher = teacher;
  job.beta = options.beta;
  return job;
}

}  // namespace

std::unique_ptr<LinearRun> detail::divergence_run(Workspace& workspace, const LinearJob& job,
                                                  TileShape tile) {
  return std::make_unique<DivergenceRun>(workspace, job, tile);
}

Loss linear_kl_div(const LinearLogits& student, const LinearLogits& teacher,
                   const DivergenceOptions& options) {
  return compute(describe(LinearPass::forward, student, teacher, kNoGradients, options)).loss;
}

LinearGradients linear_kl_div_backward(const Tensor& upstream, const LinearLogits& student,
                                       const LinearLogits& teacher, const Tensor& state,
                                       LinearNeeds needs, const DivergenceOptions& options) {
  LinearJob job = describe(LinearPass::backward, student, teacher, needs, options);
  add_backward_inputs(job.loss, upstream, state);
  return compute(std::move(job)).gradients;
}

LossWithGradients linear_kl_div_with_gradients(const LinearLogits& student,
                                               const LinearLogits& teacher, LinearNeeds needs,
                                               const DivergenceOptions& options) {
  const LinearResults results =
      compute(describe(LinearPass::both, student, teacher, needs, options));
  return {results.loss.value, results.gradients};
}

}  // namespace gunwale
