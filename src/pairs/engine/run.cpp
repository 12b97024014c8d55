#include "pairs/engine/run.hpp"

namespace gunwale::detail {

SearchBuffers::SearchBuffers(const Job& job, const DistanceKernels& kernels, Workspace& workspace,
                             TileShape tile, const IndexedBase* indexed)
    : exclusions(job, workspace),
      queries(workspace, kernels, job.x, Side::queries, 1, tile.rows),
      worker(kernels.make_worker(workspace, job.task(), tile, job.k)) {
  if (indexed == nullptr) base.emplace(workspace, kernels, job.y, Side::base, 1, tile.columns);
  if (job.op == Op::rank) {
    tallies = Mirror(workspace, Dtype::int64, {3, tile.rows});
    return;
  }
  int64_t neighbours = multiply_sizes(tile.rows, job.k);
  if (job.op == Op::radius_neighbors) {
    tallies = Mirror(workspace, Dtype::int64, {tile.rows + 1});
    // A result on the host holds its own offsets, and a sink needs those of one tile at a time.
    if (job.delivery != Delivery::array || !job.result_device.is_cpu()) {
      offsets = workspace.take_host(
          Dtype::int64, {(job.delivery == Delivery::array ? job.rows() : tile.rows) + 1});
    }
    // One query against one tile of the base always fits.
    const int64_t typical = std::min(multiply_sizes(tile.rows, 64), int64_t{1} << 22);
    neighbours = std::clamp(typical, tile.columns, tile.pairs());
  }
  if (job.writes_in_place()) return;
  distances = Mirror(workspace, job.result_dtype, {neighbours});
  indices = Mirror(workspace, Dtype::int64, {neighbours});
}

SearchRun::SearchRun(Call& call, const Job& job, TileShape tile, const SearchInputs& inputs)
    : call_(call),
      job_(job),
      tile_(tile),
      inputs_(inputs),
      queries_(inputs.queries),
      base_(job.self ? inputs.queries : inputs.base),
      workspace_(call),
      metric_(inputs.indexed == nullptr ? std::make_unique<FittedMetric>(job, workspace_)
                                        : nullptr),
      buffers_(job, kernels(), workspace_, tile, inputs.indexed) {}

void SearchRun::start(int64_t passes) {
  skipped_ = buffers_.exclusions.load(call_, job_, inputs_.exclude);
  passes_ = passes;
  call_.expect(multiply_sizes(job_.problem.whole.pairs(), passes));
  call_.poll();
  if (!metric_) return;
  std::vector<Rows> all;
  if (!inputs_.fits_base_alone) all.push_back(inputs_.queries);
  if (!job_.self) all.push_back(inputs_.base);
  metric_->set_constants(call_, job_.metric, all);
  metric_->fit(call_, base_);
}

void SearchRun::for_each_queries(const std::function<void(int64_t, int64_t)>& visit,
                                 Sink* sink) const {
  int64_t first = 0;
  if (sink != nullptr) {
    const Checkpoint finished = sink->resumes_from();
    require_inside(job_, finished, job_.rows(), 1);
    first = finished.rows;
    call_.expect(product_of(Shape{job_.rows() - first, job_.columns(), passes_}));
  }
  while (first < job_.rows()) {
    const int64_t count = std::min(tile_.rows, job_.rows() - first);
    visit(first, count);
    first += count;
    if (sink != nullptr && first < job_.rows()) sink->reached({first, 0, 0});
  }
}

void SearchRun::for_each_base(int64_t first, int64_t count,
                              const std::function<void(const SearchTile&)>& visit,
                              bool counts_as_pass) {
  for (int64_t column = 0; column < job_.columns(); column += tile_.columns) {
    const int64_t columns = std::min(tile_.columns, job_.columns() - column);
    if (skipped_.self != SelfRule::skip_up_to_same || column + columns > first + 1) {
      const PreparedRows& base = buffers_.base ? buffers_.base->get(call_, base_, column, columns)
                                               : *inputs_.indexed->segments[column / tile_.columns];
      visit({buffers_.queries.get(call_, queries_, first, count), base, skipped_});
    }
    if (counts_as_pass) call_.finish_tile(count * columns);
  }
}

std::unique_ptr<SearchRun> allocate_search(Call& call, const Job& job, const SearchInputs& inputs,
                                           const std::function<void()>& allocate_result) {
  std::unique_ptr<SearchRun> run;
  allocate_scheduled(job, inputs.indexed, [&](const Schedule& schedule) {
    std::unique_ptr<SearchRun> made;
    if (!job.has_no_pairs()) made = std::make_unique<SearchRun>(call, job, schedule.tile, inputs);
    if (job.delivery == Delivery::array) allocate_result();
    run = std::move(made);
  });
  return run;
}

}  // namespace gunwale::detail
