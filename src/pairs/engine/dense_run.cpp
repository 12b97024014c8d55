#include "pairs/engine/dense_run.hpp"

#include <algorithm>

#include "pairs/engine/schedule.hpp"
#include "plan/tiling.hpp"

namespace gunwale::detail {
namespace {

bool sends_to_host(const Job& job) { return job.result_device != job.device; }

/// pdist's last row has no later one.
int64_t result_rows(const Job& job) { return job.op == Op::pdist ? job.rows() - 1 : job.rows(); }

/// The pairs of a tile that the result needs.
int64_t wanted_pairs(const Job& job, const TilePlace& place) {
  if (job.op == Op::cdist) return place.size.pairs();
  // Pairs (i, j) with row <= i < j < end.
  const auto corner = [](int64_t row, int64_t end) { return pair_count(end - row); };
  const int64_t below = place.row + place.size.rows;
  const int64_t end = place.column + place.size.columns;
  return (corner(place.row, end) - corner(below, end)) -
         (corner(place.row, place.column) - corner(below, place.column));
}

}  // namespace

DenseBuffers::DenseBuffers(const Job& job, const DistanceKernels& kernels, Workspace& workspace,
                           TileShape tile)
    : x(workspace, kernels, job.x, Side::queries, tile.batch, tile.rows),
      y(workspace, kernels, job.y, Side::base, tile.batch, tile.columns),
      worker(kernels.make_worker(workspace, Task::distances, tile, 0)) {
  if (job.writes_in_place()) return;
  for (std::size_t slot = 0; slot < (sends_to_host(job) ? 2 : 1); ++slot) {
    device_tiles[slot] = workspace.take(job.result_dtype, {tile.pairs()});
    if (sends_to_host(job)) {
      host_tiles[slot] = workspace.take_staging(job.result_dtype, {tile.pairs()});
    }
  }
}

DenseRun::DenseRun(Call& call, const Job& job, TileShape tile, Rows x, Rows y, Tensor result)
    : call_(call),
      job_(job),
      tile_(tile),
      x_(std::move(x)),
      y_(job.self ? x_ : std::move(y)),
      result_(std::move(result)),
      batch_(job.batch, {x_.tensor(), y_.tensor(), result_}),
      workspace_(call),
      metric_(job, workspace_),
      buffers_(job, metric_.kernels(), workspace_, tile) {}

void DenseRun::start() {
  call_.expect(product_of(job_.result_shape()));
  call_.poll();
  metric_.set_constants(call_, job_.metric, job_.self ? std::vector{x_} : std::vector{x_, y_});
}

void DenseRun::skip(const Checkpoint& finished) {
  const int64_t rows = result_rows(job_);
  require_inside(job_, finished, rows, job_.columns());
  band_begin_ = finished.rows;
  band_end_ = finished.rows + finished.band_rows;
  upcoming_ = {0, band_begin_, finished.band_columns, {}, {}};
  const int64_t skipped =
      wanted_pairs(job_, {0, 0, 0, {1, finished.rows, job_.columns()}, {}}) +
      wanted_pairs(job_, {0, band_begin_, 0, {1, finished.band_rows, finished.band_columns}, {}});
  call_.expect(product_of(job_.result_shape()) - skipped);
}

std::optional<TilePlace> DenseRun::next_place() {
  const bool upper = job_.op == Op::pdist;
  const int64_t rows = result_rows(job_);
  TilePlace place = upcoming_;
  if (place.element >= job_.problem.whole.batch) return std::nullopt;
  if (band_begin_ == band_end_) band_end_ = std::min(rows, band_begin_ + tile_.rows);
  if (upper) place.column = std::max(place.column, first_upper_column(band_begin_, tile_.columns));
  const int64_t along = batch_.run();
  place.size = {std::min(tile_.batch, along - place.element % along),
                std::min(tile_.rows, band_end_ - place.row),
                std::min(tile_.columns, job_.columns() - place.column)};

  const int64_t below = place.row + place.size.rows;
  const int64_t right = place.column + place.size.columns;
  if (below < band_end_ && (!upper || below + 1 < right)) {
    upcoming_ = {place.element, below, place.column, {}, {}};
  } else if (right < job_.columns()) {
    upcoming_ = {place.element, band_begin_, right, {}, {}};
    place.completes = {band_begin_, band_end_ - band_begin_, right};
  } else if (band_end_ < rows) {
    band_begin_ = band_end_;
    upcoming_ = {place.element, band_begin_, 0, {}, {}};
    place.completes = {band_begin_, 0, 0};
  } else {
    band_begin_ = band_end_ = 0;
    upcoming_ = {place.element + place.size.batch, 0, 0, {}, {}};
  }
  return place;
}

Tensor DenseRun::result_at(const TilePlace& place) const {
  return batch_.elements(2, result_, place.element, place.size.batch)
      .slice(1, place.row, place.row + place.size.rows)
      .slice(2, place.column, place.column + place.size.columns);
}

void DenseRun::compute(const TilePlace& place, const OutputTile& out) {
  const auto stack = [&](std::size_t operand, const Rows& rows) {
    return rows.source() != nullptr
               ? RowStack(rows, place.size.batch)
               : RowStack(batch_.elements(operand, rows.tensor(), place.element, place.size.batch));
  };
  const RowStack x = stack(0, x_);
  const RowStack y = stack(1, y_);
  if (!fitted_to_ || (!metric_.kernels().takes_batches() && !fitted_to_->same_as(y))) {
    metric_.fit(call_, y);
    fitted_to_ = y;
    buffers_.x.forget();
    buffers_.y.forget();
  }
  const PreparedRows& columns = buffers_.y.get(call_, y, place.column, place.size.columns);
  const PreparedRows& rows = buffers_.x.get(call_, x, place.row, place.size.rows);
  buffers_.worker->distances(call_, rows, columns, out);
  call_.finish_tile(wanted_pairs(job_, place));
}

std::optional<DenseRun::Pending> DenseRun::launch() {
  const std::optional<TilePlace> place = next_place();
  if (!place) return std::nullopt;
  const std::size_t slot = sends_to_host(job_) ? launched_++ % 2 : 0;
  const Shape shape{place->size.batch, place->size.rows, place->size.columns};
  const Tensor values = front_of(buffers_.device_tiles[slot], shape);
  compute(*place, {values, job_.op == Op::pdist});
  if (!sends_to_host(job_)) return Pending{{*place, values}, nullptr};

  const Tensor host = front_of(buffers_.host_tiles[slot], shape);
  DeviceQueue& copies = buffers_.lane.queue(call_);
  copies.wait(*call_.queue().record());
  copies.transfer(host, values);
  return Pending{{*place, host}, copies.record()};
}

std::optional<StagedTile> DenseRun::next() {
  std::optional<Pending> current = ahead_ ? std::exchange(ahead_, std::nullopt) : launch();
  if (!current) return std::nullopt;
  if (current->arrived) {
    ahead_ = launch();
    current->arrived->synchronize();
  }
  return current->tile;
}

void DenseRun::fill() {
  const bool condensed = job_.op == Op::pdist;
  if (job_.writes_in_place()) {
    while (const auto place = next_place()) {
      compute(*place,
              condensed ? OutputTile{result_, true, job_.rows()} : OutputTile{result_at(*place)});
    }
    return;
  }
  while (const auto tile = next()) {
    if (!condensed) {
      result_at(tile->place).copy_from(tile->values);
      continue;
    }
    for_each_run(job_, *tile, [&](int64_t position, const Tensor& values) {
      result_.slice(0, position, position + values.size(0)).copy_from(values);
    });
  }
}

void for_each_run(const Job& job, const StagedTile& tile,
                  const std::function<void(int64_t, const Tensor&)>& write) {
  const TilePlace& place = tile.place;
  const int64_t columns = place.size.columns;
  const Tensor flat = tile.values.view({place.size.pairs()});
  if (job.op == Op::cdist && columns == job.columns()) return write(place.row * columns, flat);
  for (int64_t i = 0; i < place.size.rows; ++i) {
    const int64_t row = place.row + i;
    const int64_t skipped = job.op == Op::pdist ? std::max<int64_t>(0, row + 1 - place.column) : 0;
    if (skipped >= columns) break;
    const int64_t origin =
        job.op == Op::pdist ? condensed_origin(job.rows(), row) : row * job.columns();
    write(origin + place.column + skipped, flat.slice(0, i * columns + skipped, (i + 1) * columns));
  }
}

}  // namespace gunwale::detail
