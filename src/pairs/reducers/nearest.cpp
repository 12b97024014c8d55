// knn: one sweep keeps each query's k closest rows. A large set against itself takes half a sweep.
#include <algorithm>

#include "backends/shared/pairs/search_order.hpp"
#include "clouds/nearest_in_batch.hpp"
#include "core/allocation.hpp"
#include "core/fail.hpp"
#include "pairs/engine/run.hpp"
#include "pairs/reducers/home_distances.hpp"
#include "pairs/reducers/neighbor_graph.hpp"
#include "pairs/reducers/reducers.hpp"

namespace gunwale {
namespace detail {
namespace {

Outline outline_of(const Job& job, int64_t k, Epilogue epilogue, int64_t pairs) {
  return {{job.rows(), k},
          cost_by_rows(k, 8, 8 + item_size(job.result_dtype)),
          std::move(epilogue),
          pairs};
}

Neighbors allocate_neighbors(const Call& call, const Reducer& reducer) {
  const Job& job = reducer.job;
  return {call.allocate(reducer.outline.shape, job.result_dtype, job.result_device),
          call.allocate(reducer.outline.shape, Dtype::int64, job.result_device)};
}

bool is_batched(const Job& job) { return !job.batch.empty() || job.lengths.defined(); }

class Nearest final : public Reducer {
 public:
  Nearest(Job described, int64_t k, const DistanceOptions& /*options*/,
          NeighborSink* sink = nullptr)
      : Reducer(std::move(described)), k_(k), sink_(sink) {
    require_k_rows(job, k);
    outline = outline_of(job, k, epilogue::Keep{k}, job.problem.whole.pairs());
  }

  void take_buffers(Workspace& workspace, TileShape tile) override {
    if (job.writes_in_place()) return;
    distances_ = Mirror(workspace, job.result_dtype, {tile.rows, k_});
    indices_ = Mirror(workspace, Dtype::int64, {tile.rows, k_});
  }

  void allocate_result(const Call& call) override { result = allocate_neighbors(call, *this); }

  void reduce(PairRun& run) override {
    if (job.exclude.offsets.defined() && !has_no_pairs()) require_k_left(run.lists());
    if (sink_ != nullptr) sink_->begin(job.rows(), k_, job.result_dtype);
    run.for_each_band([&](Band band) { search(run, band); }, sink_);
  }

  Neighbors result;

 private:
  void require_k_left(const FilterLists& lists) const {
    for (int64_t query = 0; query < job.rows(); ++query) {
      const int64_t left = job.columns() - (job.self ? 1 : 0) - lists.listed(query);
      if (k_ <= left) continue;
      fail(job.name(), "k is {} but query {} has only {} rows that are not excluded", k_, query,
           left);
    }
  }

  void search(PairRun& run, Band band) const {
    if (job.writes_in_place()) {
      return run.sweep(band,
                       epilogue::Keep{k_, band.of(result.distances), band.of(result.indices)});
    }
    const Shape shape{band.count, k_};
    run.sweep(band, epilogue::Keep{k_, front_of(distances_.device(), shape),
                                   front_of(indices_.device(), shape)});
    const Tensor distances = distances_.download(run.call(), shape);
    const Tensor indices = indices_.download(run.call(), shape);
    if (sink_ != nullptr) return sink_->write(band.first, distances, indices);
    band.of(result.distances).copy_from(distances);
    band.of(result.indices).copy_from(indices);
  }

  int64_t k_;
  NeighborSink* sink_;
  /// For neighbours that are not written in place.
  Mirror distances_;
  Mirror indices_;
};

class NearestOthers final : public Reducer {
 public:
  NearestOthers(Job described, int64_t k) : Reducer(std::move(described)), k_(k), graph_(job, k) {
    outline = outline_of(job, k, graph_.epilogue(), graph_.pairs());
  }

  /// Null unless this is the better way to do the job.
  static std::unique_ptr<NearestOthers> if_better(const Job& job, int64_t k) {
    if (!job.self || job.delivery != Delivery::array || job.exclude.offsets.defined() ||
        job.x.streamed || k < 1 || k >= job.rows() / 64) {
      return nullptr;
    }
    // The lists must leave most of a budget to the tiles. With none, they may be as large as x.
    const int64_t lists = multiply_sizes(job.rows(), 16 * k + 64);
    const int64_t budget = job.context.limits.memory;
    const int64_t input = multiply_sizes(product_of(job.x.shape), item_size(job.x.dtype));
    if (lists > (budget != kUnlimited ? budget / 2 : std::max(kGiB / 2, input))) return nullptr;
    auto reducer = std::make_unique<NearestOthers>(job, k);
    return reducer->graph_.pays() && can_be_scheduled(*reducer) ? std::move(reducer) : nullptr;
  }

  void take_buffers(Workspace& workspace, TileShape tile) override {
    graph_.take_buffers(workspace, tile);
    for (Tensor& buffer : staged_) buffer = take_at_home(workspace, Dtype::int64, {tile.rows, k_});
  }

  void allocate_result(const Call& call) override { result = allocate_neighbors(call, *this); }

  void reduce(PairRun& run) override {
    const Tensor heaps = graph_.build(run);
    const HomeDistances distances{job, staged_[1], staged_[2]};
    run.for_each_band([&](Band band) {
      const Tensor indices = front_of(staged_[0], {band.count, k_});
      const step::SortHeap sort{address_of<scalar::Candidate>(band.of(heaps)), k_,
                                address_of<int64_t>(indices), distances.target()};
      steps_on(heaps.device()).run(run.call(), {sort}, band.count);
      band.of(result.indices).copy_from(indices, job.context);
      band.of(result.distances).copy_from(distances.rounded(indices.shape()), job.context);
    });
  }

  Neighbors result;

 private:
  int64_t k_;
  NeighborGraph graph_;
  std::array<Tensor, 3> staged_;
};

std::unique_ptr<Reducer> nearest_for_plan(Job job, int64_t k, const DistanceOptions& options) {
  if (is_batched(job)) return make_reducer<NearestInBatch>(std::move(job), k, options);
  if (auto others = NearestOthers::if_better(job, k)) return others;
  return make_reducer<Nearest>(std::move(job), k, options);
}

}  // namespace

void require_k_rows(const Job& job, int64_t k) {
  if (k < 0) fail(job.name(), "k cannot be negative, got {}", k);
  if (job.lengths.defined() || job.op != &kKnn) return;
  if (job.self && job.rows() > 0 && k >= job.rows()) {
    fail(job.name(), "k is {} but each query has only {} other rows", k, job.rows() - 1);
  }
  if (!job.self && k > job.columns()) {
    fail(job.name(), "k is {} but the base has only {} rows", k, job.columns());
  }
}

constinit const PairOp kKnn{"knn",
                            Family::screen,
                            {.similarities = true,
                             .exclusions = true,
                             .batches = true,
                             .sinks = true,
                             .trees = true,
                             .lengths = true},
                            "stream the result to a sink",
                            nearest_for_plan};

Neighbors find_nearest(const PairInputs& inputs, int64_t k, const DistanceOptions& options,
                       NeighborSink* sink) {
  const Delivery delivery = sink != nullptr ? Delivery::sink : Delivery::array;
  Job job = describe(kKnn, inputs, delivery, options, k);
  if (is_batched(job)) {
    NearestInBatch batch(std::move(job), k, options);
    reduce_pairs(batch);
    return batch.result;
  }
  // The host orders the rows of a graph, which it cannot do for a capture.
  if (const auto others = NearestOthers::if_better(job, k);
      others && !stream_on(job.device, job.context).device_queue()->is_capturing()) {
    try {
      reduce_pairs(*others);
      return others->result;
    } catch (const OutOfMemory&) {
      // The plain search needs no room for the lists.
    }
  }
  Nearest nearest(std::move(job), k, options, sink);
  reduce_pairs(nearest);
  return nearest.result;
}

}  // namespace detail

Neighbors knn(const Rows& queries, const Rows& base, std::int64_t k,
              const DistanceOptions& options) {
  return detail::find_nearest({queries, base}, k, options);
}

void knn(const Rows& queries, const Rows& base, std::int64_t k, NeighborSink& sink,
         const DistanceOptions& options) {
  detail::find_nearest({queries, base}, k, options, &sink);
}

Neighbors merge_neighbors(const Neighbors& candidates, std::int64_t k, Metric metric, Dtype dtype) {
  const Shape& shape = candidates.distances.shape();
  if (shape.size() != 2 || candidates.indices.shape() != shape || k < 0 || k > shape[1] ||
      !is_floating(dtype)) {
    detail::fail("merge_neighbors",
                 "it needs distances and indices of one shape, queries x at least k = {}, and a "
                 "floating dtype; got {}, {} and {}",
                 k, to_string(shape), to_string(candidates.indices.shape()), to_string(dtype));
  }
  const detail::MetricRecipe recipe = detail::row_of(metric).recipe;
  const auto distances = candidates.distances.to_vector<double>();
  const auto indices = candidates.indices.to_vector<std::int64_t>();
  Neighbors best{Tensor::empty({shape[0], k}, Dtype::float64),
                 Tensor::empty({shape[0], k}, Dtype::int64)};
  std::vector<detail::scalar::Candidate> row(shape[1]);
  for (std::int64_t query = 0, at = 0; query < shape[0]; ++query) {
    for (auto& candidate : row) {
      candidate = {detail::scalar::ordinal_of(distances[at] * recipe.sign()), indices[at]};
      ++at;
    }
    std::partial_sort(row.begin(), row.begin() + k, row.end());
    for (std::int64_t i = 0; i < k; ++i) {
      best.distances.data<double>()[query * k + i] = row[i].distance(recipe);
      best.indices.data<std::int64_t>()[query * k + i] = row[i].index;
    }
  }
  // As in a search, half results are the float32 result rounded once.
  if (dtype != Dtype::float64) best.distances = best.distances.to(Dtype::float32).to(dtype);
  return best;
}

}  // namespace gunwale
