#include "clouds/nearest_in_batch.hpp"

#include "clouds/lengths.hpp"
#include "core/fail.hpp"
#include "gunwale/clouds.hpp"

namespace gunwale {
namespace detail {
namespace {

std::unique_ptr<Reducer> ball_query_for_plan(Job job, int64_t k, const DistanceOptions& options) {
  return std::make_unique<NearestInBatch>(std::move(job), k, options, 0);
}

}  // namespace

NearestInBatch::NearestInBatch(Job described, int64_t k, const DistanceOptions& options,
                               std::optional<double> within)
    : Reducer(std::move(described)), keep_{.k = k, .within = within} {
  const std::string_view op = job.name();
  require_k_rows(job, k);
  if (within && !(*within >= 0)) fail(op, "the radius must be 0 or more, got {}", *within);
  require_per_cloud(op, "the queries' lengths", job.lengths.queries, job.batch);
  require_per_cloud(op, "the base's lengths", job.lengths.base, job.batch);
  if (job.self && job.lengths.base.defined())
    fail(op, "a search with no base takes only the queries' lengths");
  const bool estimates = job.metric.estimates_variances || options.metric == Metric::mahalanobis;
  if (estimates && job.lengths.defined() && !options.statistics.defined())
    fail(op, "{} would learn from the padding, so it takes no lengths", to_string(options.metric));
  if (job.inputs.x.source() != nullptr || job.inputs.y.source() != nullptr)
    fail(op, "a batch must be tensors, and not sources of rows");
  Shape shape = job.batch;
  shape.insert(shape.end(), {job.rows(), k});
  outline = {
      shape,
      cost_by_rows(multiply_sizes(job.problem.whole.batch, k), 8, 8 + item_size(job.result_dtype)),
      keep_, job.problem.whole.pairs()};
}

void NearestInBatch::take_buffers(Workspace& workspace, TileShape tile) {
  if (job.lengths.defined())
    lengths_ = Mirror(workspace, Dtype::int64, {job.problem.whole.batch, 2});
  if (job.writes_in_place()) return;
  distances_ = Mirror(workspace, job.result_dtype, {tile.batch, tile.rows, keep_.k});
  indices_ = Mirror(workspace, Dtype::int64, {tile.batch, tile.rows, keep_.k});
}

void NearestInBatch::allocate_result(const Call& call) {
  result = {call.allocate(outline.shape, job.result_dtype, job.result_device),
            call.allocate(outline.shape, Dtype::int64, job.result_device)};
}

void NearestInBatch::reduce(PairRun& run) {
  const int64_t elements = job.problem.whole.batch;
  if (has_no_pairs()) return pad(run.call(), {0, multiply_sizes(elements, job.rows())}, 0);
  if (job.lengths.defined()) read_lengths(run.call());
  const Tensor& x = job.inputs.x.tensor();
  const Tensor& y = job.self ? x : job.inputs.y.tensor();
  const BatchLayout batch(job.batch, {x, y}, true);
  for (int64_t element = 0, count = 0; element < elements; element += count) {
    count = std::min(run.tile().batch, batch.run() - element % batch.run());
    const RowStack queries(batch.elements(0, x, element, count));
    const RowStack base(batch.elements(1, y, element, count));
    if (run.tile().batch == 1) {
      search_one(run, queries, base, element);
      continue;
    }
    Meeting rows{queries, base, job.self_rule};
    if (job.lengths.defined())
      rows.lengths = lengths_.device().slice(0, 2 * element, 2 * (element + count));
    search(run, rows, element, {0, job.rows()});
  }
}

void NearestInBatch::read_lengths(const Call& call) const {
  const Tensor pairs = front_of(lengths_.host(), {job.problem.whole.batch, 2});
  read_per_cloud(job.name(), "the queries' lengths", job.lengths.queries, job.rows(), job.rows(),
                 pairs.select(1, 0), job.context);
  read_per_cloud(job.name(), "the base's lengths",
                 job.self ? job.lengths.queries : job.lengths.base, job.columns(), job.columns(),
                 pairs.select(1, 1), job.context);
  lengths_.upload(call, pairs.shape());
}

void NearestInBatch::search_one(PairRun& run, const RowStack& x, const RowStack& y,
                                int64_t element) const {
  const auto* lengths = address_of<int64_t>(lengths_.host());
  const int64_t queries = lengths != nullptr ? lengths[2 * element] : job.rows();
  const int64_t columns = lengths != nullptr ? lengths[2 * element + 1] : job.columns();
  const Meeting rows{x, RowStack(y.tensor().slice(1, 0, columns)), job.self_rule};
  run.fit(y);
  for (int64_t first = 0; first < queries && columns > 0; first += run.tile().rows)
    search(run, rows, element, {first, std::min(run.tile().rows, queries - first)});
  const int64_t first = element * job.rows();
  pad(run.call(), {first, queries}, std::max<int64_t>(0, columns - (job.self ? 1 : 0)));
  pad(run.call(), {first + queries, job.rows() - queries}, 0);
  run.call().finish_tile(job.rows() * job.columns() - queries * columns);
}

void NearestInBatch::search(PairRun& run, const Meeting& rows, int64_t element, Band band) const {
  const Neighbors part =
      rows_of_result({element * job.rows() + band.first, rows.queries.batch() * band.count});
  const Shape& shape = part.indices.shape();
  epilogue::Keep keep = keep_;
  keep.distances = job.writes_in_place() ? part.distances : front_of(distances_.device(), shape);
  keep.indices = job.writes_in_place() ? part.indices : front_of(indices_.device(), shape);
  run.sweep(rows, band, keep);
  if (job.writes_in_place()) return;
  part.distances.copy_from(distances_.download(run.call(), shape));
  part.indices.copy_from(indices_.download(run.call(), shape));
}

void NearestInBatch::pad(const Call& call, Band rows, int64_t column) const {
  if (rows.count == 0 || column >= keep_.k) return;
  const Neighbors part = rows_of_result(rows);
  const auto fill = [&](const Tensor& whole, double value) {
    const Tensor rest = whole.slice(1, column, keep_.k);
    const Tensor one = call.allocate({1}, whole.dtype(), whole.device());
    one.copy_from(Tensor::wrap(&value, {1}, Dtype::float64).to(whole.dtype()), call.context());
    rest.copy_from(one.expand(rest.shape()), call.context());
  };
  fill(part.distances, keep_.padding(job.metric.recipe.sign()));
  fill(part.indices, -1);
}

Neighbors NearestInBatch::rows_of_result(Band rows) const {
  const Shape flat{job.problem.whole.batch * job.rows(), keep_.k};
  return {rows.of(result.distances.view(flat)), rows.of(result.indices.view(flat))};
}

constinit const PairOp kBallQuery{
    "ball_query",
    Family::screen,
    {.batches = true, .trees = true, .only_trees = true, .lengths = true},
    "use a smaller k",
    ball_query_for_plan};

}  // namespace detail

Neighbors ball_query(const Rows& queries, const Rows& base, double radius, std::int64_t k,
                     const DistanceOptions& options) {
  using namespace detail;
  NearestInBatch reducer(describe(kBallQuery, {queries, base}, Delivery::array, options, k), k,
                         options, radius);
  reduce_pairs(reducer);
  return reducer.result;
}

}  // namespace gunwale
