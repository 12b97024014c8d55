// radius_neighbors: one pass counts the pairs, and a second writes them where there is room.
#include <cmath>
#include <numeric>

#include "core/allocation.hpp"
#include "core/device_facts.hpp"
#include "core/fail.hpp"
#include "pairs/engine/run.hpp"

namespace gunwale {
namespace detail {
namespace {

/// Takes `PairSink::write`'s arguments.
using PairWriter = std::function<void(int64_t, const Tensor&, const Tensor&, const Tensor&)>;

/// In these functions `offsets` has an entry for each of `count` queries from `first` on, and one
/// more, counted from the start of the whole result.
class RadiusSearch {
 public:
  RadiusSearch(Call& call, const Job& job, SearchRun& run, double radius)
      : call_(call), job_(job), run_(run), buffers_(run.buffers()), radius_(radius) {}

  /// Given `offsets[0]`, fills in the rest, and calls `check(queries counted)` as it goes. The
  /// queries are counted in groups that cannot pass `most_pairs`, or else that grow fourfold, so
  /// that too many pairs are refused after little more work than it takes to find them.
  void count_pairs(int64_t first, int64_t count, int64_t* offsets, int64_t most_pairs,
                   const std::function<void(int64_t)>& check) {
    for (int64_t done = 0; done < count;) {
      const int64_t safe = (most_pairs - offsets[done]) / job_.columns();
      const int64_t wanted = std::max({safe, 3 * (first + done), int64_t{48}});
      const int64_t group = std::min(count - done, wanted);
      std::fill_n(host_cursors(), group, 0);
      const Tensor cursors = buffers_.tallies.upload(call_, {group});
      run_.for_each_base(first + done, group,
                         [&](const SearchTile& tile) { collect(tile, cursors, {}, {}); });
      buffers_.tallies.download(call_, {group});
      std::inclusive_scan(host_cursors(), host_cursors() + group, offsets + done + 1, std::plus(),
                          offsets[done]);
      done += group;
      check(done);
    }
  }

  /// Writes the pairs from element `offsets[0] - origin` of the two tensors on.
  void write_pairs(int64_t first, int64_t count, const int64_t* offsets, int64_t origin,
                   const Tensor& indices, const Tensor& distances) {
    if (offsets[count] == offsets[0]) return call_.finish_tile(count * job_.columns());
    const Tensor cursors = upload_cursors(offsets, count, origin);
    run_.for_each_base(first, count,
                       [&](const SearchTile& tile) { collect(tile, cursors, indices, distances); });
  }

  /// Hands the pairs over through the buffers, as many queries at a time as fit.
  void stream_pairs(int64_t first, int64_t count, const int64_t* offsets, const PairWriter& write) {
    const int64_t capacity = buffers_.indices.host().numel();
    for (int64_t begin = 0, end = 0; begin < count; begin = end) {
      end = std::upper_bound(offsets + begin, offsets + count + 1, offsets[begin] + capacity) -
            offsets - 1;
      if (end == begin) {
        stream_crowded_query(first + begin, write);
        ++end;
        continue;
      }
      write_pairs(first + begin, end - begin, offsets + begin, offsets[begin],
                  buffers_.indices.device(), buffers_.distances.device());
      for (int64_t i = begin; i <= end; ++i)
        host_cursors()[i - begin] = offsets[i] - offsets[begin];
      hand_over(first + begin, end - begin, write);
    }
  }

 private:
  [[nodiscard]] int64_t* host_cursors() const { return buffers_.tallies.host().data<int64_t>(); }

  Tensor upload_cursors(const int64_t* offsets, int64_t count, int64_t origin) {
    for (int64_t i = 0; i < count; ++i) host_cursors()[i] = offsets[i] - origin;
    return buffers_.tallies.upload(call_, {count});
  }

  void collect(const SearchTile& tile, const Tensor& cursors, const Tensor& indices,
               const Tensor& distances) {
    buffers_.worker->collect_within(call_, tile, radius_, cursors, indices, distances);
  }

  /// The host's cursors hold the offsets of what is in the buffers.
  void hand_over(int64_t first, int64_t count, const PairWriter& write) {
    const Shape pairs{host_cursors()[count]};
    if (pairs[0] == 0) return;
    write(first, front_of(buffers_.tallies.host(), {count + 1}),
          buffers_.indices.download(call_, pairs), buffers_.distances.download(call_, pairs));
  }

  /// A query with more neighbours than the buffers hold is handed over after each tile of the base.
  void stream_crowded_query(int64_t query, const PairWriter& write) {
    run_.for_each_base(query, 1, [&](const SearchTile& tile) {
      const int64_t zero = 0;
      collect(tile, upload_cursors(&zero, 1, 0), buffers_.indices.device(),
              buffers_.distances.device());
      buffers_.tallies.download(call_, {1});
      host_cursors()[1] = std::exchange(host_cursors()[0], 0);
      hand_over(query, 1, write);
    });
  }

  Call& call_;
  const Job& job_;
  SearchRun& run_;
  SearchBuffers& buffers_;
  double radius_;
};

/// Refuses the pairs counted for `count` queries from `first` on if they pass max_pairs or
/// `limits`.
void require_pairs_fit(const Job& job, int64_t first, int64_t count, const int64_t* offsets,
                       const Limits& limits) {
  const ResultCost cost{[&](int64_t rows) { return offsets[std::min(rows, count)]; }, 8,
                        8 + item_size(job.result_dtype)};
  const int64_t max_pairs = job.max_pairs.value_or(kUnlimited);
  const auto passed = [&](int64_t rows) {
    return offsets[rows] > max_pairs ? Limit::max_pairs : limit_passed(cost, rows, limits);
  };
  if (passed(count) == Limit::none) return;
  const int64_t rows =
      largest_passing(0, count, [&](int64_t n) { return passed(n) == Limit::none; });
  const Limit limit = passed(rows + 1);
  refuse({job.name(), job.result_device, cost.bytes(count),
          message("{}{} pairs x {} bytes", first + count < job.rows() ? "at least " : "",
                  offsets[count], cost.all_items),
          limit, limit == Limit::max_pairs ? max_pairs : value_of(limit, limits), first + rows,
          "use a smaller radius"});
}

Limits limits_on_pairs(const Job& job, int64_t pairs) {
  Limits limits = within_device(job.context.limits, job.result_device);
  const bool on_device = job.result_device == job.device;
  if (!on_device) limits.available = kUnlimited;
  if (multiply_sizes(pairs, 16) > kAskAboveBytes) {
    limits.available = std::min(
        limits.available, available_memory(job.result_device, on_device ? job.context : Context{}));
  }
  return limits;
}

void to_arrays(Call& call, const Job& job, const SearchInputs& inputs,
               std::unique_ptr<SearchRun> run, double radius, RadiusNeighbors& result) {
  const Tensor host_offsets = job.result_device.is_cpu() ? result.offsets : run->buffers().offsets;
  auto* offsets = host_offsets.data<int64_t>();
  offsets[0] = 0;
  // Free memory is judged at the end, when the scratch can make room.
  Limits fixed = limits_on_pairs(job, 0);
  if (multiply_sizes(job.problem.whole.pairs(), 16) > kGiB) {
    fixed.available = std::min(fixed.available, device_info(job.result_device).total_memory);
  }
  const int64_t most_pairs =
      std::min({job.max_pairs.value_or(kUnlimited), fixed.max_elements, fixed.max_buffer / 8,
                fixed.available / (8 + item_size(job.result_dtype))});
  run->for_each_queries([&](int64_t first, int64_t count) {
    RadiusSearch(call, job, *run, radius)
        .count_pairs(first, count, offsets + first, most_pairs, [&](int64_t done) {
          const int64_t pairs = offsets[first + done];
          if (pairs <= most_pairs) return;
          require_pairs_fit(job, 0, first + done, offsets, limits_on_pairs(job, pairs));
        });
  });
  const int64_t pairs = offsets[job.rows()];
  const auto allocate_pairs = [&] {
    require_pairs_fit(job, 0, job.rows(), offsets, limits_on_pairs(job, pairs));
    result.indices = call.allocate({pairs}, Dtype::int64, job.result_device);
    result.distances = call.allocate({pairs}, job.result_dtype, job.result_device);
  };
  try {
    allocate_pairs();
  } catch (const OutOfMemory& error) {
    if (error.limit() != Limit::available) throw;
    // The pairs take the room of the scratch, and the second pass is planned for what is left.
    run.reset();
    result.indices = {};
    allocate_pairs();
    run = allocate_search(call, job, inputs, [] {});
    run->start(2);
  }
  if (!job.result_device.is_cpu()) result.offsets.copy_from(host_offsets, call.context());

  RadiusSearch search(call, job, *run, radius);
  int64_t written = 0;
  const PairWriter append = [&](int64_t, const Tensor&, const Tensor& indices,
                                const Tensor& distances) {
    const int64_t begin = std::exchange(written, written + indices.size(0));
    result.indices.slice(0, begin, written).copy_from(indices);
    result.distances.slice(0, begin, written).copy_from(distances);
  };
  run->for_each_queries([&](int64_t first, int64_t count) {
    if (job.writes_in_place()) {
      search.write_pairs(first, count, offsets + first, 0, result.indices, result.distances);
    } else {
      search.stream_pairs(first, count, offsets + first, append);
    }
  });
}

void to_sink(Call& call, const Job& job, SearchRun& run, double radius, PairSink& sink) {
  RadiusSearch search(call, job, run, radius);
  auto* offsets = run.buffers().offsets.data<int64_t>();
  offsets[0] = 0;
  const auto stream = [&](int64_t first, int64_t count) {
    search.count_pairs(first, count, offsets, job.max_pairs.value_or(kUnlimited),
                       [&](int64_t done) { require_pairs_fit(job, first, done, offsets, {}); });
    search.stream_pairs(first, count, offsets, [&](int64_t query, const auto&... arrays) {
      sink.write(query, arrays...);
    });
    offsets[0] = offsets[count];
  };
  run.for_each_queries(stream, &sink);
}

}  // namespace

RadiusNeighbors run_radius(const Job& job, const SearchInputs& inputs, double radius,
                           PairSink* sink) {
  if (std::isnan(radius) || (radius < 0 && job.metric.recipe.sign() > 0)) {
    fail(job.name(), "the radius must be 0 or more, got {}", radius);
  }
  Call call(job.name(), job.device, job.context);
  return call.run([&] {
    RadiusNeighbors result;
    auto run = allocate_search(call, job, inputs, [&] {
      result.offsets = call.allocate(job.result_shape(), Dtype::int64, job.result_device);
    });
    if (run) run->start(2);
    if (sink != nullptr) {
      sink->begin(job.result_dtype);
      if (run) to_sink(call, job, *run, radius, *sink);
    } else if (run) {
      to_arrays(call, job, inputs, std::move(run), radius, result);
    } else {
      stream_on(job.result_device, call.context()).device_queue()->clear(result.offsets);
      result.indices = call.allocate({0}, Dtype::int64, job.result_device);
      result.distances = call.allocate({0}, job.result_dtype, job.result_device);
    }
    call.finish();
    return result;
  });
}

}  // namespace detail

using detail::describe;
using detail::Op;

RadiusNeighbors radius_neighbors(const Rows& queries, const Rows& base, double radius,
                                 const DistanceOptions& options) {
  return run_radius(describe(Op::radius_neighbors, queries, base, 0, Delivery::array, options),
                    {queries, base, options.exclude}, radius, nullptr);
}

void radius_neighbors(const Rows& queries, const Rows& base, double radius, PairSink& sink,
                      const DistanceOptions& options) {
  run_radius(describe(Op::radius_neighbors, queries, base, 0, Delivery::sink, options),
             {queries, base, options.exclude}, radius, &sink);
}

}  // namespace gunwale
