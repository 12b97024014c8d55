// Each token's log-probability, entropy and log-sum-exp.
#include "gunwale/heads.hpp"
#include "loss/heads/options.hpp"
#include "loss/heads/run.hpp"

namespace gunwale {
namespace {

using namespace detail;
using loss::WideArray;

class TokenRun final : public HeadRun {
 public:
  TokenRun(Workspace& workspace, const LinearJob& job, TileShape tile)
      : HeadRun(workspace, job, tile) {
    if (job.pass == LinearPass::forward) seen_ = take_structs<TokenSummary>(workspace, tile.rows);
  }

 private:
  void forward(Call& call, LogitTile rows, const LinearResults& results) override {
    auto* seen = address_of<TokenSummary>(seen_);
    for_columns(call, rows, [&](LogitTile tile) { summarise(call, tile, seen); });
    const Tensor values = flat_part(results.loss.value, rows.row, rows.rows, job_.loss.values);
    for_rows(call, rows.rows,
             {loss::FinishTokens{job_.loss.rule, aims(rows), seen, WideArray::of(values),
                                 address_of<bool>(results.is_top1) + rows.row,
                                 WideArray::of(state_of(rows, results))}});
  }

  void backward(Call& call, LogitTile tile) override {
    if (has_new_rows(tile)) {
      for_rows(call, tile.rows,
               {loss::PullTokens{job_.loss.rule, aims(tile), upstream_of(tile),
                                 WideArray::of(state_of(tile)), pulls()}});
    }
    find_slopes(call, tile);
  }

  Tensor seen_;
};

LinearJob describe(LinearPass pass, const LinearLogits& logits, const Tensor& target,
                   LinearNeeds needs, const TokenOptions& options) {
  const std::string_view op =
      pass == LinearPass::forward ? "token_scores" : "token_scores_backward";
  const LogitsShape shape = describe_layer(op, logits);
  if (target.defined() && is_floating(target.dtype()))
    fail(op, "the target must hold integer classes, got {}", to_string(target.dtype()));
  LossJob loss = describe_loss(op, shape, target,
                               {.ignore_index = options.ignore_index,
                                .reduction = Reduction::none,
                                .softcap = options.softcap,
                                .logit_scale = options.logit_scale,
                                .check = options.check,
                                .memory = options.memory,
                                .context = options.context});
  loss.rule.scale /= checked_temperature(op, options.temperature);
  loss.rule.cap /= options.temperature;
  loss.values = 3;
  loss.state_width = loss::TokenState::kWidth;
  return linear_job(Head::tokens, pass, std::move(loss), logits, needs);
}

}  // namespace

std::unique_ptr<LinearRun> detail::token_run(Workspace& workspace, const LinearJob& job,
                                             TileShape tile) {
  return std::make_unique<TokenRun>(workspace, job, tile);
}

TokenScores token_scores(const LinearLogits& logits, const Tensor& target,
                         const TokenOptions& options) {
  const LinearResults results =
      compute(describe(LinearPass::forward, logits, target, kNoGradients, options));
  return {results.loss.value, results.is_top1, results.loss.state};
}

LinearGradients token_scores_backward(const Tensor& upstream, const LinearLogits& logits,
                                      const Tensor& target, const Tensor& state, LinearNeeds needs,
                                      const TokenOptions& options) {
  LinearJob job = describe(LinearPass::backward, logits, target, needs, options);
  add_backward_inputs(job.loss, upstream, state);
  return compute(std::move(job)).gradients;
}

}  // namespace gunwale
