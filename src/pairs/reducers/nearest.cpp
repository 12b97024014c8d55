// knn and rank.
#include "core/fail.hpp"
#include "gunwale/neighbors.hpp"
#include "pairs/engine/run.hpp"

namespace gunwale {
namespace detail {
namespace {

void search_nearest(Call& call, const Job& job, SearchRun& run, const Neighbors& result,
                    NeighborSink* sink) {
  SearchBuffers& buffers = run.buffers();
  const auto search = [&](int64_t first, int64_t count) {
    run.for_each_base(first, count,
                      [&](const SearchTile& tile) { buffers.worker->offer_nearest(call, tile); });
    const auto part = [&](const Tensor& whole) { return whole.slice(0, first, first + count); };
    if (job.writes_in_place()) {
      buffers.worker->finish_nearest(call, part(result.distances), part(result.indices));
      return;
    }
    const Shape shape{count, job.k};
    buffers.worker->finish_nearest(call, front_of(buffers.distances.device(), shape),
                                   front_of(buffers.indices.device(), shape));
    const Tensor distances = buffers.distances.download(call, shape);
    const Tensor indices = buffers.indices.download(call, shape);
    if (sink != nullptr) {
      sink->write(first, distances, indices);
    } else {
      part(result.distances).copy_from(distances);
      part(result.indices).copy_from(indices);
    }
  };
  run.for_each_queries(search, sink);
}

/// Puts one target for each query in the first row of the tallies, and zeros in the other two.
Tensor load_targets(const Call& call, const Job& job, const Mirror& tallies, int64_t first,
                    const Tensor& targets) {
  const int64_t count = targets.size(0);
  if (targets.device() == call.device()) {
    front_of(tallies.device(), {count}).copy_from(targets, call.context());
    tallies.download(call, {count});
  } else {
    front_of(tallies.host(), {count}).copy_from(targets, call.context());
  }
  auto* rows = tallies.host().data<int64_t>();
  for (int64_t i = 0; i < count; ++i) {
    if (rows[i] < 0 || rows[i] >= job.columns()) {
      fail<OutOfRange>(job.name(), "target {} of query {} is outside [0, {})", rows[i], first + i,
                       job.columns());
    }
  }
  std::fill_n(rows + count, 2 * count, 0);
  return tallies.upload(call, {3, count});
}

/// Ranks one target of each of `count` queries. `result` has one axis.
void rank_column(Call& call, const Job& job, SearchRun& run, int64_t first, const Tensor& targets,
                 const Ranks& result) {
  SearchBuffers& buffers = run.buffers();
  const int64_t count = targets.size(0);
  const Tensor tallies = load_targets(call, job, buffers.tallies, first, targets);
  const Tensor rows = tallies.select(0, 0);
  run.for_each_base(
      first, count,
      [&](const SearchTile& tile) { buffers.worker->measure_targets(call, tile, rows); }, false);
  run.for_each_base(first, count, [&](const SearchTile& tile) {
    buffers.worker->count_ranks(call, tile, rows, tallies.select(0, 1), tallies.select(0, 2));
  });
  const Tensor counted = result.closer.device() == call.device()
                             ? tallies
                             : buffers.tallies.download(call, {3, count});
  result.closer.copy_from(counted.select(0, 1), call.context());
  result.ties.copy_from(counted.select(0, 2), call.context());
}

}  // namespace

Neighbors run_knn(const Job& job, const SearchInputs& inputs, NeighborSink* sink) {
  Call call(job.name(), job.device, job.context);
  return call.run([&] {
    Neighbors result;
    const auto run = allocate_search(call, job, inputs, [&] {
      result = {call.allocate(job.result_shape(), job.result_dtype, job.result_device),
                call.allocate(job.result_shape(), Dtype::int64, job.result_device)};
    });
    if (run) run->start(1);
    if (sink != nullptr) sink->begin(job.rows(), job.k, job.result_dtype);
    if (run) search_nearest(call, job, *run, result, sink);
    call.finish();
    return result;
  });
}

int64_t targets_per_query(const Tensor& targets) {
  if (targets.rank() != 1 && targets.rank() != 2) {
    fail("rank", "the targets must have 1 or 2 axes, got shape {}", to_string(targets.shape()));
  }
  require_integers("rank", "the targets", targets);
  return targets.rank() == 2 ? targets.size(1) : 1;
}

Ranks run_rank(const Job& job, const SearchInputs& inputs, const Tensor& targets) {
  if (targets.size(0) != job.rows()) {
    fail(job.name(), "there are {} queries but targets for {}", job.rows(), targets.size(0));
  }
  if (job.columns() == 0 && targets.numel() > 0) {
    fail<OutOfRange>(job.name(), "the base is empty, so every target is outside it");
  }
  Call call(job.name(), job.device, job.context);
  return call.run([&] {
    Ranks result;
    const auto run = allocate_search(call, job, inputs, [&] {
      result = {call.allocate(job.result_shape(), Dtype::int64, job.result_device),
                call.allocate(job.result_shape(), Dtype::int64, job.result_device)};
    });
    if (run) {
      const Tensor rows = targets.rank() == 1 ? targets.unsqueeze(1) : targets;
      run->start(job.k);
      run->for_each_queries([&](int64_t first, int64_t count) {
        for (int64_t column = 0; column < job.k; ++column) {
          const auto part = [&](const Tensor& whole) {
            return whole.slice(0, first, first + count).select(1, column);
          };
          rank_column(call, job, *run, first, part(rows), {part(result.closer), part(result.ties)});
        }
      });
    }
    call.finish();
    return Ranks{result.closer.view(targets.shape()), result.ties.view(targets.shape())};
  });
}

}  // namespace detail

using detail::describe;
using detail::Op;

Neighbors knn(const Rows& queries, const Rows& base, std::int64_t k,
              const DistanceOptions& options) {
  return run_knn(describe(Op::knn, queries, base, k, Delivery::array, options),
                 {queries, base, options.exclude}, nullptr);
}

void knn(const Rows& queries, const Rows& base, std::int64_t k, NeighborSink& sink,
         const DistanceOptions& options) {
  run_knn(describe(Op::knn, queries, base, k, Delivery::sink, options),
          {queries, base, options.exclude}, &sink);
}

Ranks rank(const Rows& queries, const Rows& base, const Tensor& targets,
           const DistanceOptions& options) {
  const std::int64_t k = detail::targets_per_query(targets);
  return run_rank(describe(Op::rank, queries, base, k, Delivery::array, options),
                  {queries, base, options.exclude}, targets);
}

}  // namespace gunwale
