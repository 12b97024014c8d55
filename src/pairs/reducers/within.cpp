// radius_neighbors: one sweep counts the pairs. Unless it could also keep them, a second writes
// them where there is room.
#include <cmath>
#include <numeric>

#include "core/allocation.hpp"
#include "core/fail.hpp"
#include "pairs/engine/run.hpp"
#include "pairs/reducers/collected_pairs.hpp"
#include "pairs/reducers/reducers.hpp"

namespace gunwale {
namespace detail {
namespace {

/// In these functions `offsets` has an entry for each query of the band, and one more, counted from
/// the start of the whole result.
class Within final : public Reducer {
 public:
  Within(Job described, int64_t /*k*/, const DistanceOptions& options, double radius = 0,
         PairSink* sink = nullptr)
      : Reducer(std::move(described)),
        radius_(radius),
        max_pairs_(options.max_pairs.value_or(kUnlimited)),
        sink_(sink) {
    if (max_pairs_ < 0) fail(job.name(), "max_pairs cannot be negative, got {}", max_pairs_);
    if (std::isnan(radius) || (radius < 0 && job.metric.recipe.sign() > 0)) {
      fail(job.name(), "the radius must be 0 or more, got {}", radius);
    }
    // Only the offsets are known beforehand.
    outline = {{add_sizes(job.rows(), 1)},
               {[](int64_t rows) { return add_sizes(rows, 1); }, 8, 8},
               epilogue::List{},
               multiply_sizes(job.problem.whole.pairs(), 2)};
    const int64_t capacity = CollectedPairs::capacity_for(job);
    if (capacity == 0) return;
    collected_.emplace(job, capacity, radius);
    job.problem.visits = true;
    if (can_be_scheduled(*this)) return;
    collected_.reset();
    job.problem.visits = false;
  }

  void take_buffers(Workspace& workspace, TileShape tile) override {
    if (collected_) collected_->take_buffers(workspace, tile);
    cursors_ = Mirror(workspace, Dtype::int64, {tile.rows + 1});
    // A result on the host holds its own offsets, and a sink needs those of one band at a time.
    const bool is_array = job.delivery == Delivery::array;
    if (!is_array || !job.result_device.is_cpu()) {
      offsets_ = workspace.take_host(Dtype::int64, {(is_array ? job.rows() : tile.rows) + 1});
    }
    if (job.writes_in_place()) return;
    // One query against one tile of the base always fits.
    const int64_t typical = std::min(multiply_sizes(tile.rows, 64), int64_t{1} << 22);
    const int64_t capacity = std::clamp(typical, tile.columns, tile.pairs());
    distances_ = Mirror(workspace, job.result_dtype, {capacity});
    indices_ = Mirror(workspace, Dtype::int64, {capacity});
  }

  void allocate_result(const Call& call) override {
    result.offsets = call.allocate(outline.shape, Dtype::int64, job.result_device);
  }

  void reduce(PairRun& run) override {
    if (sink_ != nullptr) return to_sink(run);
    if (!has_no_pairs()) return to_arrays(run);
    stream_on(job.result_device, job.context).device_queue()->clear(result.offsets);
    allocate_pairs(run.call(), 0);
  }

  RadiusNeighbors result;

 private:
  void to_sink(PairRun& run) {
    sink_->begin(job.result_dtype);
    int64_t pairs = 0;
    const auto stream = [&](Band band) {
      auto* offsets = offsets_.data<int64_t>();
      offsets[0] = pairs;
      if (collected_) collected_->begin(run.call(), band.first);
      count_pairs(run, band, offsets, max_pairs_, [&](int64_t done) {
        require_pairs_fit({band.first, done}, offsets, {});
      });
      if (collected_) collected_->finish(run.call(), pairs, offsets[band.count]);
      stream_pairs(run, band, offsets);
      pairs = offsets[band.count];
    };
    run.for_each_band(stream, sink_);
  }

  void to_arrays(PairRun& run) {
    const Tensor host_offsets = job.result_device.is_cpu() ? result.offsets : offsets_;
    auto* offsets = host_offsets.data<int64_t>();
    offsets[0] = 0;
    // Free memory is judged at the end, when the scratch can make room.
    Limits fixed = limits_on_pairs(0);
    if (multiply_sizes(job.problem.whole.pairs(), 16) > kGiB) {
      fixed.available = std::min(fixed.available, device_info(job.result_device).total_memory);
    }
    const int64_t most_pairs = std::min({max_pairs_, fixed.max_elements, fixed.max_buffer / 8,
                                         fixed.available / (8 + item_size(job.result_dtype))});
    if (collected_) collected_->begin(run.call(), 0);
    run.for_each_band([&](Band band) {
      count_pairs(run, band, offsets + band.first, most_pairs, [&](int64_t done) {
        const int64_t pairs = offsets[band.first + done];
        if (pairs <= most_pairs) return;
        require_pairs_fit({0, band.first + done}, offsets, limits_on_pairs(pairs));
      });
    });
    if (collected_) collected_->finish(run.call(), 0, offsets[job.rows()]);
    const auto allocate = [&] {
      require_pairs_fit({0, job.rows()}, offsets, limits_on_pairs(offsets[job.rows()]));
      allocate_pairs(run.call(), offsets[job.rows()]);
    };
    try {
      allocate();
    } catch (const OutOfMemory& error) {
      if (error.limit() != Limit::available) throw;
      run.make_room(allocate);
    }
    if (!job.result_device.is_cpu()) result.offsets.copy_from(host_offsets, job.context);
    run.for_each_band([&](Band band) {
      if (!job.writes_in_place()) return stream_pairs(run, band, offsets + band.first);
      write_pairs(run, band, offsets + band.first, 0, result.indices, result.distances);
    });
  }

  void allocate_pairs(const Call& call, int64_t pairs) {
    result = {result.offsets, call.allocate({pairs}, Dtype::int64, job.result_device),
              call.allocate({pairs}, job.result_dtype, job.result_device)};
  }

  /// Given `offsets[0]`, fills in the rest, and calls `check(queries counted)` as it goes. The
  /// queries are counted in groups that cannot pass `most_pairs`, or else that grow fourfold, so
  /// that too many pairs are refused after little more work than it takes to find them.
  void count_pairs(PairRun& run, Band band, int64_t* offsets, int64_t most_pairs,
                   const std::function<void(int64_t)>& check) {
    for (int64_t done = 0; done < band.count;) {
      const int64_t safe = (most_pairs - offsets[done]) / job.columns();
      const int64_t wanted = std::max({safe, 3 * (band.first + done), int64_t{48}});
      const int64_t group = std::min(band.count - done, wanted);
      count_each(run, {band.first + done, group});
      std::inclusive_scan(cursors(), cursors() + group, offsets + done + 1, std::plus(),
                          offsets[done]);
      done += group;
      check(done);
    }
  }

  /// Leaves the counts in the host's cursors.
  void count_each(PairRun& run, Band band) {
    if (collected_) return collected_->sweep(run, band, front_of(cursors_.host(), {band.count}));
    std::fill_n(cursors(), band.count, 0);
    run.sweep(band, epilogue::List{radius_, cursors_.upload(run.call(), {band.count})});
    cursors_.download(run.call(), {band.count});
  }

  /// Writes the pairs from element `offsets[0] - origin` of the two tensors on.
  void write_pairs(PairRun& run, Band band, const int64_t* offsets, int64_t origin,
                   const Tensor& indices, const Tensor& distances) const {
    const Band pairs{offsets[0] - origin, offsets[band.count] - offsets[0]};
    const bool is_kept = collected_ && collected_->has_all();
    if (is_kept) collected_->copy(offsets[0], pairs.of(indices), pairs.of(distances));
    if (is_kept || pairs.count == 0) return run.call().finish_tile(band.count * job.columns());
    for (int64_t i = 0; i < band.count; ++i) cursors()[i] = offsets[i] - origin;
    run.sweep(band, epilogue::List{radius_, cursors_.upload(run.call(), {band.count}), indices,
                                   distances});
  }

  /// Hands the pairs over through the buffers, as many queries at a time as fit.
  void stream_pairs(PairRun& run, Band band, const int64_t* offsets) {
    const int64_t capacity = indices_.host().numel();
    for (int64_t begin = 0, end = 0; begin < band.count; begin = end) {
      const int64_t origin = offsets[begin];
      end = std::upper_bound(offsets + begin, offsets + band.count + 1, origin + capacity) -
            offsets - 1;
      if (end == begin) {
        stream_crowded_query(run, band.first + end++);
        continue;
      }
      const Band part{band.first + begin, end - begin};
      write_pairs(run, part, offsets + begin, origin, indices_.device(), distances_.device());
      for (int64_t i = 0; i <= part.count; ++i) cursors()[i] = offsets[begin + i] - origin;
      hand_over(run.call(), part);
    }
  }

  /// A query with more neighbours than the buffers hold is handed over after each tile of the base.
  void stream_crowded_query(PairRun& run, int64_t query) {
    cursors()[0] = 0;
    const epilogue::List list{radius_, cursors_.upload(run.call(), {1}), indices_.device(),
                              distances_.device()};
    run.sweep({query, 1}, list, [&] {
      cursors_.download(run.call(), {1});
      cursors()[1] = std::exchange(cursors()[0], 0);
      hand_over(run.call(), {query, 1});
      cursors_.upload(run.call(), {1});
    });
  }

  /// The host's cursors hold the offsets of what is in the buffers.
  void hand_over(const Call& call, Band band) {
    const Shape pairs{cursors()[band.count]};
    if (pairs[0] == 0) return;
    const Tensor indices = indices_.download(call, pairs);
    const Tensor distances = distances_.download(call, pairs);
    if (sink_ != nullptr) {
      return sink_->write(band.first, front_of(cursors_.host(), {band.count + 1}), indices,
                          distances);
    }
    const int64_t begin = std::exchange(written_, written_ + pairs[0]);
    result.indices.slice(0, begin, written_).copy_from(indices);
    result.distances.slice(0, begin, written_).copy_from(distances);
  }

  /// Refuses the pairs counted for the band if they pass max_pairs or `limits`.
  void require_pairs_fit(Band band, const int64_t* offsets, const Limits& limits) const {
    const ResultCost cost{[&](int64_t rows) { return offsets[std::min(rows, band.count)]; }, 8,
                          8 + item_size(job.result_dtype)};
    const auto passed = [&](int64_t rows) {
      return offsets[rows] > max_pairs_ ? Limit::max_pairs : limit_passed(cost, rows, limits);
    };
    if (passed(band.count) == Limit::none) return;
    const int64_t rows =
        largest_passing(0, band.count, [&](int64_t n) { return passed(n) == Limit::none; });
    const Limit limit = passed(rows + 1);
    refuse(
        {job.name(), job.result_device, cost.bytes(band.count),
         message("{}{} pairs x {} bytes", band.first + band.count < job.rows() ? "at least " : "",
                 offsets[band.count], cost.all_items),
         limit, limit == Limit::max_pairs ? max_pairs_ : value_of(limit, limits), band.first + rows,
         "use a smaller radius"});
  }

  [[nodiscard]] Limits limits_on_pairs(int64_t pairs) const {
    Limits limits = within_device(job.context.limits, job.result_device);
    const bool on_device = job.result_device == job.device;
    if (!on_device) limits.available = kUnlimited;
    if (multiply_sizes(pairs, 16) > kAskAboveBytes) {
      const Context context = on_device ? job.context : Context{};
      limits.available = std::min(limits.available, available_memory(job.result_device, context));
    }
    return limits;
  }

  [[nodiscard]] int64_t* cursors() const { return cursors_.host().data<int64_t>(); }

  double radius_;
  int64_t max_pairs_;
  PairSink* sink_;
  std::optional<CollectedPairs> collected_;
  Mirror cursors_;
  Tensor offsets_;
  /// For pairs that are not written in place.
  Mirror distances_;
  Mirror indices_;
  int64_t written_ = 0;
};

}  // namespace

constinit const PairOp kRadiusNeighbors{
    "radius_neighbors",
    Family::screen,
    {.similarities = true, .exclusions = true, .pair_options = true, .sinks = true, .trees = true},
    "stream the result to a sink",
    make_reducer<Within>};

RadiusNeighbors find_within(const PairInputs& inputs, double radius, const DistanceOptions& options,
                            PairSink* sink) {
  const Delivery delivery = sink != nullptr ? Delivery::sink : Delivery::array;
  Within within(describe(kRadiusNeighbors, inputs, delivery, options), 0, options, radius, sink);
  reduce_pairs(within);
  return within.result;
}

}  // namespace detail

RadiusNeighbors radius_neighbors(const Rows& queries, const Rows& base, double radius,
                                 const DistanceOptions& options) {
  return detail::find_within({queries, base}, radius, options);
}

void radius_neighbors(const Rows& queries, const Rows& base, double radius, PairSink& sink,
                      const DistanceOptions& options) {
  detail::find_within({queries, base}, radius, options, &sink);
}

}  // namespace gunwale
