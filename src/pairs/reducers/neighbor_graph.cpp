#include "pairs/reducers/neighbor_graph.hpp"

#include <cmath>
#include <random>

#include "backends/shared/steps.hpp"

namespace gunwale::detail {
namespace {

/// One from each of equal stretches of the rows, so that no period in the data is sampled alone.
void draw_sample(std::span<int64_t> sample, int64_t rows) {
  std::minstd_rand random;
  const int64_t count = std::ssize(sample);
  for (int64_t i = 0; i < count; ++i) {
    const int64_t begin = i * rows / count;
    sample[i] = begin + static_cast<int64_t>(random()) % ((i + 1) * rows / count - begin);
  }
}

/// An ordinal above any key that rounds to this one, whose high half alone is enough to sort by.
uint64_t limit_above(double key) {
  const double wider = key + std::abs(key) * 0x1p-22 + 0x1p-126;
  return scalar::ordinal_of(std::isfinite(key) ? wider : NAN) | 0xffffffff;
}

}  // namespace

NeighborGraph::NeighborGraph(Job& job, int64_t k) : job_(job), k_(k) {
  job.picks_rows = job.problem.visits = true;
  if (job.rows() == 0 || job.problem.by_tree) return;
  Workspace measuring(job.device, 1);
  const int64_t cost = FittedMetric(job, measuring).kernels().preference(epilogue(), 1).visit_cost;
  // A sample of s rows costs a query s pairs, and then lets k n / s through.
  const double best = std::sqrt(static_cast<double>(product_of(std::array{cost, k, job.rows()})));
  sample_rows_ = std::clamp(static_cast<int64_t>(best), k + 1, job.rows());
}

void NeighborGraph::take_buffers(Workspace& workspace, TileShape tile) {
  const int64_t rows = job_.rows();
  entries_ = take_at_home(workspace, Dtype::int64, {rows, k_, 2});
  const Dtype dtype = job_.problem.by_tree ? Dtype::float64 : job_.problem.precision;
  distances_ = workspace.take(dtype, {tile.rows, k_ + 1});
  indices_ = workspace.take(Dtype::int64, {tile.rows, k_ + 1});
  if (job_.problem.by_tree) return;
  limits_ = Mirror::at_home(workspace, Dtype::int64, {rows});
  reaches_ = take_at_home(workspace, Dtype::int64, {rows});
  locks_ = take_at_home(workspace, Dtype::int32, {rows});
  order_ = SortBuffers(workspace, rows, true);
  farthest_ = Mirror(workspace, job_.problem.precision, {tile.rows});
}

/// A row may find itself in the sample, so it is the next neighbour that gives its limit.
void NeighborGraph::find_limits(PairRun& run) {
  const Call& call = run.call();
  const std::span sample(address_of<int64_t>(order_.values[0]), sample_rows_);
  draw_sample(sample, job_.rows());
  const Meeting meeting{RowStack(job_.inputs.x), RowStack(job_.inputs.x, sample)};
  const Tensor farthest = front_of(order_.keys[0], {job_.rows()}, Dtype::float64);
  run.for_each_band([&](Band band) {
    const Tensor distances = front_of(distances_, {band.count, k_ + 1});
    run.sweep(meeting, band,
              epilogue::Keep{k_ + 1, distances, front_of(indices_, distances.shape())});
    front_of(farthest_.device(), {band.count}).copy_from(distances.select(1, k_), call.context());
    band.of(farthest).copy_from(farthest_.download(call, {band.count}));
  });
  std::transform(farthest.data<double>(), farthest.data<double>() + job_.rows(),
                 address_of<uint64_t>(limits_.host()), [&](double distance) {
                   return limit_above(distance * job_.metric.recipe.sign());
                 });
}

void NeighborGraph::search_each(PairRun& run) const {
  run.for_each_band([&](Band band) {
    const Shape shape{band.count, k_};
    const RowStack rows(job_.inputs.x);
    run.sweep({rows, rows, SelfRule::skip_same}, band,
              epilogue::Keep{k_, front_of(distances_, shape), front_of(indices_, shape)});
    const step::FillHeaps fill{address_of<double>(distances_), address_of<int64_t>(indices_), k_,
                               address_of<scalar::Candidate>(entries_) + band.first * k_};
    steps_on(entries_.device()).run(run.call(), {fill}, band.count * k_);
  });
}

Tensor NeighborGraph::build(PairRun& run) {
  Call& call = run.call();
  const int64_t rows = job_.rows();
  run.fit(RowStack(job_.inputs.x));
  if (job_.problem.by_tree) {
    if (k_ > 0) search_each(run);
    return front_of(entries_, {rows, k_, 2});
  }
  find_limits(run);
  for (int64_t row = 0; row < rows; ++row) {
    address_of<uint64_t>(order_.keys[0])[row] = ~address_of<uint64_t>(limits_.host())[row] >> 32;
    address_of<int64_t>(order_.values[0])[row] = row;
  }
  steps_on(Device::cpu()).sort(call, order_, rows, 32);

  auto* entries = address_of<scalar::Candidate>(entries_);
  reaches_.copy_from(limits_.upload(call, {rows}), call.context());
  clear(call, locks_);
  steps_on(entries_.device()).run(call, {step::EmptyHeaps{entries}}, rows * k_);
  const scalar::Heaps heaps{k_, entries, address_of<uint64_t>(limits_.device()),
                            address_of<std::int32_t>(locks_)};
  const RowStack ordered(job_.inputs.x, std::span(address_of<int64_t>(order_.values[0]), rows));
  run.sweep_all({ordered, ordered, SelfRule::skip_up_to_same}, {0, rows},
                {rule::Graph{heaps, address_of<uint64_t>(reaches_)}});
  return front_of(entries_, {rows, k_, 2});
}

}  // namespace gunwale::detail
