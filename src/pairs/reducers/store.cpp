// cdist and pdist: every distance is stored, in the result itself or in tiles on their way there.
#include "core/allocation.hpp"
#include "core/fail.hpp"
#include "gunwale/distance.hpp"
#include "pairs/engine/batch_layout.hpp"
#include "pairs/engine/run.hpp"
#include "pairs/reducers/reducers.hpp"

namespace gunwale {
namespace detail {
namespace {

/// Results that pass through a buffer do so in tiles of at most this size: large enough to hide
/// each hand-over, small enough to overlap the next tile.
constexpr int64_t kStagedTileBytes = 64 * kMiB;

struct StagedTile {
  TilePlace place;
  /// batch x rows x columns on the result's device, valid until the next tile is asked for. In a
  /// pdist, pairs whose column does not come after their row are unset.
  Tensor values;
  /// Null unless the values are still on their way to the host.
  std::shared_ptr<Event> arrived;
};

/// A job of one input is a pdist.
class Matrix final : public Reducer {
 public:
  Matrix(Job described, int64_t /*k*/, const DistanceOptions& options, TileSink* sink = nullptr)
      : Reducer(std::move(described)), result_(options.out), sink_(sink) {
    if (job.op == &kCdist && job.self) fail(job.name(), "y is missing; for one input use pdist");
    if (job.op == &kPdist && !job.self) fail(job.name(), "it takes one input; for two use cdist");
    const int64_t item = item_size(job.result_dtype);
    outline.shape = matrix_shape(job);
    outline.cost = cost_by_rows(multiply_sizes(job.problem.whole.batch, job.columns()), item, item);
    if (job.self) outline.cost.elements = pair_count;
    outline.epilogue = epilogue::Store{.upper_only = job.self};
    outline.pairs = product_of(outline.shape);
    if (!job.writes_in_place()) {
      const bool stays_on_gpu = !sends_to_host() && !job.device.is_cpu();
      outline.most_pairs_in_a_tile = (stays_on_gpu ? 8 : 1) * kStagedTileBytes / item;
    }
    if (job.has_out) check_out();
    // Positions in the result are 64-bit, wherever it goes.
    if (sink != nullptr && outline.cost.bytes(job.rows()) == kUnlimited) {
      refuse({job.name(), job.device, kUnlimited, to_string(outline.shape), Limit::max_buffer,
              kUnlimited});
    }
  }

  void take_buffers(Workspace& workspace, TileShape tile) override {
    if (job.writes_in_place()) return;
    for (std::size_t slot = 0; slot < (sends_to_host() ? 2 : 1); ++slot) {
      device_tiles_[slot] = workspace.take(job.result_dtype, {tile.pairs()});
      if (sends_to_host())
        host_tiles_[slot] = workspace.take_staging(job.result_dtype, {tile.pairs()});
    }
  }

  void allocate_result(const Call& call) override {
    result_ = call.allocate(outline.shape, job.result_dtype, job.result_device);
  }

  void reduce(PairRun& run) override {
    if (sink_ != nullptr) sink_->begin(outline.shape, job.result_dtype);
    if (!begin(run)) return;
    if (job.writes_in_place()) {
      while (const auto place = order_->next()) {
        compute(run, *place,
                {job.self ? result_ : result_at(*place), job.self, job.self ? job.rows() : 0});
      }
      return;
    }
    if (sink_ != nullptr) run.call().expect(outline.pairs - order_->skip(sink_->resumes_from()));
    while (const auto tile = next(run)) deliver(run.call(), *tile);
  }

  /// False if there is no tile to compute.
  bool begin(const PairRun& run) {
    if (has_no_pairs()) return false;
    batch_.emplace(job.batch, std::vector{job.inputs.x.tensor(), base().tensor(), result_});
    order_.emplace(job, run.tile(), job.self, batch_->run());
    return true;
  }

  /// A GPU that sends tiles to the host computes one while the last is on its way.
  std::optional<StagedTile> next(PairRun& run) {
    std::optional<StagedTile> current = ahead_ ? std::exchange(ahead_, std::nullopt) : launch(run);
    if (current && current->arrived) {
      ahead_ = launch(run);
      current->arrived->synchronize();
    }
    return current;
  }

  [[nodiscard]] const Tensor& result() const { return result_; }

 private:
  [[nodiscard]] bool sends_to_host() const { return job.result_device != job.device; }
  [[nodiscard]] const Rows& base() const { return job.self ? job.inputs.x : job.inputs.y; }

  void check_out() const {
    const Tensor& out = result_;
    if (out.shape() != outline.shape || out.dtype() != job.result_dtype) {
      fail(job.name(), "out must be {} of {}, got {} of {}", to_string(outline.shape),
           to_string(job.result_dtype), to_string(out.shape()), to_string(out.dtype()));
    }
    if (out.is_neg()) fail(job.name(), "out cannot be a negated view");
    if (may_overlap_itself(out)) {
      fail(job.name(), "elements of out share memory (strides {})", to_string(out.strides()));
    }
    if (may_overlap(out, job.inputs.x.tensor()) || may_overlap(out, job.inputs.y.tensor())) {
      fail(job.name(), "out shares memory with an input");
    }
  }

  [[nodiscard]] Tensor result_at(const TilePlace& place) const {
    return batch_->elements(2, result_, place.element, place.size.batch)
        .slice(1, place.row, place.row + place.size.rows)
        .slice(2, place.column, place.column + place.size.columns);
  }

  void compute(PairRun& run, const TilePlace& place, epilogue::Store store) const {
    const int64_t count = place.size.batch;
    const auto stack = [&](std::size_t operand, const Rows& rows) {
      if (rows.source() != nullptr) return RowStack(rows, count);
      return RowStack(batch_->elements(operand, rows.tensor(), place.element, count));
    };
    run.visit(stack(0, job.inputs.x), stack(1, base()), place, std::move(store));
    run.call().finish_tile(order_->wanted_pairs(place));
  }

  std::optional<StagedTile> launch(PairRun& run) {
    const std::optional<TilePlace> place = order_->next();
    if (!place) return std::nullopt;
    const std::size_t slot = sends_to_host() ? launched_++ % 2 : 0;
    const Shape shape{place->size.batch, place->size.rows, place->size.columns};
    const Tensor values = front_of(device_tiles_[slot], shape);
    compute(run, *place, {values, job.self});
    if (!sends_to_host()) return StagedTile{*place, values, nullptr};

    const Tensor host = front_of(host_tiles_[slot], shape);
    DeviceQueue& copies = lane_.queue(run.call());
    copies.wait(*run.call().queue().record());
    copies.transfer(host, values);
    return StagedTile{*place, host, copies.record()};
  }

  /// Hands the tile to the sink or the result, in runs that are consecutive there.
  void deliver(Call& call, const StagedTile& tile) const {
    const TilePlace& place = tile.place;
    if (sink_ == nullptr && !job.self) return result_at(place).copy_from(tile.values);
    const Tensor flat = tile.values.view({place.size.pairs()});
    const auto write = [&](int64_t position, int64_t begin, int64_t end) {
      const Tensor values = flat.slice(0, begin, end);
      if (sink_ == nullptr)
        return result_.slice(0, position, position + end - begin).copy_from(values);
      sink_->write(position, values);
      call.poll();
    };
    const int64_t columns = place.size.columns;
    const bool is_one_run = !job.self && columns == job.columns();
    if (is_one_run) write(place.row * columns, 0, flat.size(0));
    for (int64_t i = 0; i < place.size.rows && !is_one_run; ++i) {
      const int64_t row = place.row + i;
      const int64_t skipped = job.self ? std::max<int64_t>(0, row + 1 - place.column) : 0;
      if (skipped >= columns) break;
      const int64_t origin = job.self ? condensed_origin(job.rows(), row) : row * job.columns();
      write(origin + place.column + skipped, i * columns + skipped, (i + 1) * columns);
    }
    if (sink_ != nullptr && place.completes) sink_->reached(*place.completes);
  }

  Tensor result_;
  TileSink* sink_;
  /// Of x, y and the result.
  std::optional<BatchLayout> batch_;
  std::optional<TileOrder> order_;
  std::array<Tensor, 2> device_tiles_;
  std::array<Tensor, 2> host_tiles_;
  std::optional<StagedTile> ahead_;
  std::size_t launched_ = 0;
  CopyLane lane_;
};

Tensor store(const PairOp& op, const PairInputs& inputs, const DistanceOptions& options,
             TileSink* sink = nullptr) {
  Delivery delivery = Delivery::array;
  if (sink != nullptr) delivery = sink->sequential() ? Delivery::sequential_sink : Delivery::sink;
  Matrix matrix(describe(op, inputs, delivery, options), 0, options, sink);
  reduce_pairs(matrix);
  return matrix.result();
}

}  // namespace

constinit const PairOp kCdist{
    "cdist",
    Family::store,
    {.similarities = true, .batches = true, .out = true, .sinks = true, .tiles = true},
    "use out=, cdist_tiles or knn",
    make_reducer<Matrix>};
constinit const PairOp kPdist{"pdist",
                              Family::store,
                              {.similarities = true, .out = true, .sinks = true},
                              "use out=, cdist_tiles or radius_neighbors",
                              make_reducer<Matrix>};

Shape matrix_shape(const Job& job) {
  if (job.self) return {pair_count(job.rows())};
  Shape shape = job.batch;
  shape.insert(shape.end(), {job.rows(), job.columns()});
  return shape;
}

}  // namespace detail

using detail::kCdist;
using detail::kPdist;

Tensor cdist(const Rows& x, const Rows& y, const DistanceOptions& options) {
  return detail::store(kCdist, {x, y}, options);
}

void cdist(const Rows& x, const Rows& y, TileSink& sink, const DistanceOptions& options) {
  detail::store(kCdist, {x, y}, options, &sink);
}

Tensor pdist(const Rows& x, const DistanceOptions& options) {
  return detail::store(kPdist, {x}, options);
}

void pdist(const Rows& x, TileSink& sink, const DistanceOptions& options) {
  detail::store(kPdist, {x}, options, &sink);
}

class CdistTiles::State {
 public:
  State(const Rows& x, const Rows& y, const DistanceOptions& options)
      : matrix_(describe(kCdist, {x, y}, Delivery::tiles, options), 0, options),
        call_(kCdist.name, matrix_.job.device, matrix_.job.context) {
    has_tiles_ = call_.run([&] { return matrix_.begin(run_.emplace(call_, matrix_)); });
  }

  std::optional<Tile> next() {
    return call_.run([&]() -> std::optional<Tile> {
      const auto tile = has_tiles_ ? matrix_.next(*run_) : std::nullopt;
      if (tile) return Tile{tile->place.row, tile->place.column, tile->values.select(0, 0)};
      call_.finish();
      return std::nullopt;
    });
  }

 private:
  detail::Matrix matrix_;
  detail::Call call_;
  std::optional<detail::PairRun> run_;
  bool has_tiles_;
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
