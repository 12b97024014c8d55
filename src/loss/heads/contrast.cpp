// The contrastive loss, whose rows and columns share one product.
#include "core/fail.hpp"
#include "gunwale/heads.hpp"
#include "loss/heads/run.hpp"

namespace gunwale {
namespace {

using namespace detail;
using loss::WideArray;

class ContrastRun final : public HeadRun {
 public:
  ContrastRun(Workspace& workspace, const LinearJob& job, TileShape tile)
      : HeadRun(workspace, job, tile) {
    if (job.pass == LinearPass::forward) {
      seen_ = take_structs<TokenSummary>(workspace, multiply_sizes(job.ways, job.loss.rows));
    } else if (job.ways > 1) {
      column_pulls_ = take_structs<RowPull>(workspace, tile.columns);
    }
  }

 private:
  [[nodiscard]] int64_t pairs() const { return job_.loss.rows; }
  [[nodiscard]] TokenSummary* seen(int way, int64_t pair) const {
    return way < job_.ways && pair < pairs()
               ? address_of<TokenSummary>(seen_) + way * pairs() + pair
               : nullptr;
  }
  [[nodiscard]] loss::PairStates states(LogitTile rows, const LinearResults& results = {}) const {
    return {WideArray::of(state_of(rows, results)), job_.ways};
  }

  /// Adds up what the step that `make(some pairs)` gives leaves in `summaries_`.
  template <class Make>
  void add_up(Call& call, const LinearResults& results, Make make) const {
    for (int64_t row = 0; row < pairs(); row += strip_) {
      const LogitTile rows{row, std::min(strip_, pairs() - row), 0, 0};
      for_rows(call, rows.rows, {make(rows, address_of<RowSummary>(summaries_))});
      finish(call, rows, {}, results);
    }
  }

  void begin(Call& call, const LinearResults& results) override {
    if (job_.pass != LinearPass::backward) return;
    add_up(call, results, [&](LogitTile rows, RowSummary* costs) {
      return loss::PullScale{job_.loss.rule, upstream_of(rows), states(rows), costs};
    });
    losses_.conclude(call, common_.rows(0, pairs()), results.loss.value);
  }

  void forward(Call& call, LogitTile rows, const LinearResults& /*results*/) override {
    for_columns(call, rows, [&](LogitTile tile) {
      TokenSummary* of_columns = seen(1, tile.column);
      summarise(call, tile, seen(0, tile.row), of_columns,
                of_columns != nullptr ? std::min(tile.columns, pairs() - tile.column) : 0);
    });
  }

  void end_forward(Call& call, const LinearResults& results) override {
    add_up(call, results, [&](LogitTile rows, RowSummary* costs) {
      return loss::FinishPairs{job_.loss.rule, seen(0, rows.row), seen(1, rows.row),
                               states(rows, results), costs};
    });
  }

  void backward(Call& call, LogitTile tile) override {
    const auto pull = [&](int way, int64_t first, int64_t count, RowPull* found) {
      for_rows(call, count,
               {loss::PullPairs{job_.loss.rule, upstream_of(tile), states({0, pairs(), 0, 0}),
                                pairs(), first, way, found}});
    };
    if (has_new_rows(tile)) pull(0, tile.row, tile.rows, pulls());
    RowPull* of_columns = tile.column < pairs() ? address_of<RowPull>(column_pulls_) : nullptr;
    if (of_columns != nullptr) pull(1, tile.column, tile.columns, of_columns);
    find_slopes(call, tile, of_columns);
  }

  /// The summaries of all rows, and then of their columns.
  Tensor seen_;
  Tensor column_pulls_;
};

LinearJob describe(LinearPass pass, const Tensor& a, const Tensor& b, ContrastNeeds needs,
                   const ContrastOptions& options) {
  const std::string_view op =
      pass == LinearPass::forward ? "contrastive_loss" : "contrastive_loss_backward";
  require_defined(op, "a", a);
  require_on(op, a.device(), "b", b);
  if (a.rank() != 2 || b.rank() != 2 || a.size(1) != b.size(1) || a.size(0) > b.size(0)) {
    fail(op,
         "a and b must be matrices with the same features, and b needs a row for each of a's; got "
         "{} and {}",
         to_string(a.shape()), to_string(b.shape()));
  }
  LossJob loss = describe_rows(
      op, {{a.size(0), b.size(0)}, 1, a.dtype(), a.device()},
      {.logit_scale = options.logit_scale, .memory = options.memory, .context = options.context});
  if (a.dtype() != b.dtype())
    fail(op, "a is {} but b is {}", to_string(a.dtype()), to_string(b.dtype()));
  LinearJob job =
      linear_job(Head::contrast, pass, std::move(loss), {a, b}, {needs.a, needs.b, false});
  job.ways = options.symmetric ? 2 : 1;
  job.loss.state_width = int64_t{job.ways} * loss::TokenState::kWidth;
  return job;
}

}  // namespace

std::unique_ptr<LinearRun> detail::contrast_run(Workspace& workspace, const LinearJob& job,
                                                TileShape tile) {
  return std::make_unique<ContrastRun>(workspace, job, tile);
}

Loss contrastive_loss(const Tensor& a, const Tensor& b, const ContrastOptions& options) {
  return compute(describe(LinearPass::forward, a, b, {false, false}, options)).loss;
}

ContrastGradients contrastive_loss_backward(const Tensor& upstream, const Tensor& a,
                                            const Tensor& b, const Tensor& state,
                                            ContrastNeeds needs, const ContrastOptions& options) {
  LinearJob job = describe(LinearPass::backward, a, b, needs, options);
  add_backward_inputs(job.loss, upstream, state);
  const LinearResults results = compute(std::move(job));
  return {results.gradients.hidden, results.gradients.weight, results.loss.value};
}

}  // namespace gunwale
