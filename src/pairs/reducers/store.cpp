#include "core/allocation.hpp"
#include "gunwale/distance.hpp"
#include "pairs/engine/dense_run.hpp"
#include "pairs/engine/schedule.hpp"

namespace gunwale {
namespace {

using namespace detail;

/// Allocates and starts a run, unless there is nothing to compute. `result` is allocated too if the
/// job returns an array and it is undefined.
std::unique_ptr<DenseRun> start_run(Call& call, const Job& job, const Rows& x, const Rows& y,
                                    Tensor& result) {
  std::unique_ptr<DenseRun> run;
  allocate_scheduled(job, nullptr, [&](const Schedule& schedule) {
    const Tensor array =
        job.delivery == Delivery::array && !result.defined()
            ? call.allocate(job.result_shape(), job.result_dtype, job.result_device)
            : result;
    if (!job.has_no_pairs())
      run = std::make_unique<DenseRun>(call, job, schedule.tile, x, y, array);
    result = array;
  });
  if (run) run->start();
  return run;
}

Tensor to_array(Op op, const Rows& x, const Rows& y, const DistanceOptions& options) {
  const Job job = describe(op, x, y, 0, Delivery::array, options);
  Call call(job.name(), job.device, job.context);
  return call.run([&] {
    Tensor result = options.out;
    if (const auto run = start_run(call, job, x, y, result)) run->fill();
    call.finish();
    return result;
  });
}

void to_sink(Op op, const Rows& x, const Rows& y, TileSink& sink, const DistanceOptions& options) {
  const Delivery delivery = sink.sequential() ? Delivery::sequential_sink : Delivery::sink;
  const Job job = describe(op, x, y, 0, delivery, options);
  // Positions in the result are 64-bit, wherever it goes.
  if (result_cost(job).bytes(job.rows()) == kUnlimited) {
    refuse({job.name(), job.device, kUnlimited, to_string(job.result_shape()), Limit::max_buffer,
            kUnlimited});
  }
  Call call(job.name(), job.device, job.context);
  call.run([&] {
    Tensor none;
    const auto run = start_run(call, job, x, y, none);
    sink.begin(job.result_shape(), job.result_dtype);
    if (run) run->skip(sink.resumes_from());
    while (const auto tile = run ? run->next() : std::nullopt) {
      for_each_run(job, *tile, [&](int64_t position, const Tensor& values) {
        sink.write(position, values);
        call.poll();
      });
      if (tile->place.completes) sink.reached(*tile->place.completes);
    }
    call.finish();
  });
}

}  // namespace

Tensor cdist(const Rows& x, const Rows& y, const DistanceOptions& options) {
  return to_array(Op::cdist, x, y, options);
}

void cdist(const Rows& x, const Rows& y, TileSink& sink, const DistanceOptions& options) {
  to_sink(Op::cdist, x, y, sink, options);
}

Tensor pdist(const Rows& x, const DistanceOptions& options) {
  return to_array(Op::pdist, x, {}, options);
}

void pdist(const Rows& x, TileSink& sink, const DistanceOptions& options) {
  to_sink(Op::pdist, x, {}, sink, options);
}

class CdistTiles::State {
 public:
  State(const Rows& x, const Rows& y, const DistanceOptions& options)
      : job_(describe(Op::cdist, x, y, 0, Delivery::tiles, options)),
        call_(job_.name(), job_.device, job_.context) {
    Tensor none;
    run_ = call_.run([&] { return start_run(call_, job_, x, y, none); });
  }

  std::optional<Tile> next() {
    return call_.run([&]() -> std::optional<Tile> {
      const auto tile = run_ ? run_->next() : std::nullopt;
      if (tile) return Tile{tile->place.row, tile->place.column, tile->values.select(0, 0)};
      call_.finish();
      return std::nullopt;
    });
  }

 private:
  Job job_;
  Call call_;
  std::unique_ptr<DenseRun> run_;
};

CdistTiles::CdistTiles(const Rows& x, const Rows& y, const DistanceOptions& options)
    : state_(std::make_unique<State>(x, y, options)) {}
CdistTiles::CdistTiles(CdistTiles&&) noexcept = default;
CdistTiles& CdistTiles::operator=(CdistTiles&&) noexcept = default;
CdistTiles::~CdistTiles() = default;

std::optional<Tile> CdistTiles::next() {
  // The state is put back only with a tile, so the end or an error frees its memory.
  std::unique_ptr<State> state = std::move(state_);
  std::optional<Tile> tile = state ? state->next() : std::nullopt;
  if (tile) state_ = std::move(state);
  return tile;
}

CdistTiles cdist_tiles(const Rows& x, const Rows& y, const DistanceOptions& options) {
  return {x, y, options};
}

}  // namespace gunwale
