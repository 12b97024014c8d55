#include "pairs/engine/run.hpp"

namespace gunwale::detail {

void reduce_pairs(Reducer& reducer) {
  Call call(reducer.job.name(), reducer.job.device, reducer.job.context);
  call.run([&] {
    PairRun run(call, reducer);
    reducer.reduce(run);
    call.finish();
  });
}

PairRun::Scratch::Scratch(const Call& call, Reducer& reducer, TileShape tile)
    : workspace(call),
      metric(reducer.job, workspace),
      buffers(reducer, metric.kernels(), workspace, tile) {}

PairRun::PairRun(Call& call, Reducer& reducer) : call_(call), reducer_(reducer), job_(reducer.job) {
  start(job_.allocates_result());
}

void PairRun::start(bool with_result) {
  allocate_scheduled(reducer_, [&](TileShape tile) {
    try {
      tile_ = tile;
      if (!reducer_.has_no_pairs()) scratch_ = std::make_unique<Scratch>(call_, reducer_, tile);
      if (with_result) reducer_.allocate_result(call_);
    } catch (const OutOfMemory&) {
      release();
      throw;
    }
  });
  if (!scratch_) return;
  scratch_->filter = lists().load(call_, job_);
  call_.expect(reducer_.outline.pairs);
  call_.poll();
  std::vector<Rows> all{job_.inputs.x};
  if (!job_.self) all.push_back(job_.inputs.y);
  scratch_->metric.set_constants(call_, job_.metric, all);
}

void PairRun::release() {
  scratch_.reset();
  Workspace measuring(call_.device(), call_.threads());
  reducer_.take_buffers(measuring, tile_);
}

void PairRun::make_room(const std::function<void()>& allocate) {
  release();
  allocate();
  start(false);
}

void PairRun::for_each_band(const std::function<void(Band)>& visit, Sink* sink) const {
  if (!scratch_) return;
  int64_t first = 0;
  if (sink != nullptr) {
    const Checkpoint finished = sink->resumes_from();
    require_inside(job_, finished, job_.rows(), 1);
    first = finished.rows;
    call_.expect(reducer_.outline.pairs / job_.rows() * (job_.rows() - first));
  }
  while (first < job_.rows()) {
    const int64_t count = std::min(tile_.rows, job_.rows() - first);
    visit({first, count});
    first += count;
    if (sink != nullptr && first < job_.rows()) sink->reached({first, 0, 0});
  }
}

void PairRun::fit(const RowStack& rows) {
  scratch_->metric.fit(call_, rows);
  scratch_->fitted_to = rows;
  scratch_->keeps_fit = true;
  scratch_->buffers.queries.forget();
  scratch_->buffers.base.forget();
}

/// Fits the metric first, if these are not rows that it serves.
const PreparedRows& PairRun::base_rows(const RowStack& y, int64_t first, int64_t count) {
  auto& [workspace, metric, buffers, filter, fitted_to, keeps_fit] = *scratch_;
  if (!fitted_to || !(keeps_fit || metric.kernels().takes_batches() || fitted_to->same_as(y))) {
    fit(y);
    keeps_fit = false;
  }
  return buffers.base.get(call_, y, first, count);
}

Tensor PairRun::queries(Band band) {
  RowFeed& feed = scratch_->buffers.queries;
  feed.get(call_, RowStack(job_.inputs.x), band.first, band.count);
  return feed.given().select(0, 0);
}

void PairRun::visit(const RowStack& x, const RowStack& y, const TilePlace& place,
                    const Epilogue& chosen) {
  const PreparedRows& base = base_rows(y, place.column, place.size.columns);
  const PreparedRows& queries = scratch_->buffers.queries.get(call_, x, place.row, place.size.rows);
  scratch_->buffers.worker->run(call_, {queries, base, scratch_->filter}, chosen);
}

void PairRun::sweep(Band band, const Epilogue& chosen, const std::function<void()>& after_each) {
  sweep({RowStack(job_.inputs.x), RowStack(job_.self ? job_.inputs.x : job_.inputs.y),
         job_.self_rule},
        band, chosen, after_each);
}

void PairRun::sweep(const Meeting& rows, Band band, const Epilogue& chosen,
                    const std::function<void()>& after_each) {
  TileBuffers& buffers = scratch_->buffers;
  scratch_->filter.self = rows.self;
  scratch_->filter.lengths = rows.lengths;
  const bool measures = visitor_of<epilogue::Measure>(chosen) != nullptr;
  const int64_t columns =
      job_.inputs.held != nullptr && !measures ? job_.inputs.held->searched() : rows.base.count();
  bool is_first = true;
  for (int64_t column = 0; column < columns; column += tile_.columns) {
    const int64_t count = std::min(tile_.columns, columns - column);
    if (rows.self != SelfRule::skip_up_to_same || column + count > band.first + 1) {
      const PreparedRows& base = base_rows(rows.base, column, count);
      const PairTile tile{buffers.queries.get(call_, rows.queries, band.first, band.count), base,
                          scratch_->filter, std::exchange(is_first, false),
                          column + count == columns};
      buffers.worker->run(call_, tile, chosen);
      if (after_each) after_each();
    }
    if (!measures) call_.finish_tile(rows.queries.batch() * band.count * count);
  }
}

void PairRun::sweep_all(const Meeting& rows, Band band, const PairRule& rule) {
  for (int64_t done = 0; done < band.count; done += tile_.rows) {
    sweep(rows, {band.first + done, std::min(tile_.rows, band.count - done)},
          epilogue::Visit{&rule});
  }
}

}  // namespace gunwale::detail
