// rank: one sweep measures each query's target, and a second counts the rows before it.
#include "core/fail.hpp"
#include "pairs/engine/run.hpp"
#include "pairs/reducers/reducers.hpp"

namespace gunwale {
namespace detail {
namespace {

class Ranking final : public Reducer {
 public:
  /// `targets` is queries x k.
  Ranking(Job described, int64_t k, const DistanceOptions& /*options*/, Tensor targets = {})
      : Reducer(std::move(described)), targets_(std::move(targets)) {
    if (k < 0) fail(job.name(), "k cannot be negative, got {}", k);
    outline = {{job.rows(), k},
               cost_by_rows(k, 8, 16),
               epilogue::Count{},
               multiply_sizes(job.problem.whole.pairs(), k)};
  }

  void take_buffers(Workspace& workspace, TileShape tile) override {
    tallies_ = Mirror(workspace, Dtype::int64, {3, tile.rows});
    limits_ = workspace.take(Dtype::int64, {tile.rows, 2});
  }

  void allocate_result(const Call& call) override {
    result = {call.allocate(outline.shape, Dtype::int64, job.result_device),
              call.allocate(outline.shape, Dtype::int64, job.result_device)};
  }

  void reduce(PairRun& run) override {
    run.for_each_band([&](Band band) {
      for (int64_t column = 0; column < targets_.size(1); ++column) rank_column(run, band, column);
    });
  }

  Ranks result;

 private:
  /// Puts one target for each query in the first row of the tallies, and zeros in the other two.
  [[nodiscard]] Tensor load_targets(const Call& call, Band band, const Tensor& targets) const {
    if (targets.device() == call.device()) {
      front_of(tallies_.device(), {band.count}).copy_from(targets, call.context());
      tallies_.download(call, {band.count});
    } else {
      front_of(tallies_.host(), {band.count}).copy_from(targets, call.context());
    }
    auto* rows = tallies_.host().data<int64_t>();
    for (int64_t i = 0; i < band.count; ++i) {
      if (rows[i] < 0 || rows[i] >= job.columns()) {
        fail<OutOfRange>(job.name(), "target {} of query {} is outside [0, {})", rows[i],
                         band.first + i, job.columns());
      }
    }
    std::fill_n(rows + band.count, 2 * band.count, 0);
    return tallies_.upload(call, {3, band.count});
  }

  void rank_column(PairRun& run, Band band, int64_t column) const {
    const Call& call = run.call();
    const auto part = [&](const Tensor& whole) { return band.of(whole).select(1, column); };
    Tensor tallies = load_targets(call, band, part(targets_));
    run.sweep(band, epilogue::Measure{tallies.select(0, 0), limits_});
    run.sweep(band, epilogue::Count{limits_, tallies.select(0, 1), tallies.select(0, 2)});
    if (!job.writes_in_place()) tallies = tallies_.download(call, {3, band.count});
    part(result.closer).copy_from(tallies.select(0, 1), call.context());
    part(result.ties).copy_from(tallies.select(0, 2), call.context());
  }

  Tensor targets_;
  /// For each query of a band: a target and two counts.
  Mirror tallies_;
  Tensor limits_;
};

}  // namespace

constinit const PairOp kRank{"rank",
                             Family::screen,
                             {.similarities = true, .exclusions = true},
                             "pass the queries in parts",
                             make_reducer<Ranking>};

Ranks find_ranks(const PairInputs& inputs, const Tensor& targets, const DistanceOptions& options) {
  const std::string_view op = kRank.name;
  if (targets.rank() != 1 && targets.rank() != 2) {
    fail(op, "the targets must have 1 or 2 axes, got shape {}", to_string(targets.shape()));
  }
  require_integers(op, "the targets", targets);
  const Tensor rows = targets.rank() == 1 ? targets.unsqueeze(1) : targets;
  Ranking ranking(describe(kRank, inputs, Delivery::array, options), rows.size(1), options, rows);
  if (rows.size(0) != ranking.job.rows()) {
    fail(op, "there are {} queries but targets for {}", ranking.job.rows(), rows.size(0));
  }
  if (ranking.job.columns() == 0 && rows.numel() > 0) {
    fail<OutOfRange>(op, "the base is empty, so every target is outside it");
  }
  reduce_pairs(ranking);
  return {ranking.result.closer.view(targets.shape()), ranking.result.ties.view(targets.shape())};
}

}  // namespace detail

Ranks rank(const Rows& queries, const Rows& base, const Tensor& targets,
           const DistanceOptions& options) {
  return detail::find_ranks({queries, base}, targets, options);
}

}  // namespace gunwale
