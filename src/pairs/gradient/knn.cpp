// The gradient of knn's distances, for a band of queries at a time.
#include <bit>
#include <numeric>

#include "backends/shared/steps.hpp"
#include "core/fail.hpp"
#include "gunwale/gradient.hpp"
#include "op_table/rows.hpp"
#include "pairs/engine/mirror.hpp"
#include "pairs/engine/schedule.hpp"
#include "pairs/gradient/input.hpp"
#include "pairs/reducers/reducers.hpp"
#include "plan/tiling.hpp"

namespace gunwale {
namespace {

using namespace detail;

constexpr std::string_view kOp = "knn_backward";
/// A base row's sum is rounded after each band, so bands are this large unless a limit binds.
constexpr int64_t kUsualPairs = int64_t{1} << 24;

bool has_steps(const Job& job) { return home_of(job.device) == job.device; }

struct Buffers {
  Buffers(Workspace& workspace, const Job& job, const GradientKernels& kernels, Needs needs,
          int64_t pairs)
      : x(workspace, job, kernels, job.inputs.x.tensor(), needs.x),
        upstream(workspace.take(job.problem.working_dtype(), {pairs})),
        distances(workspace.take(job.problem.working_dtype(), {pairs})) {
    if (has_steps(job)) {
      order = SortBuffers(workspace, pairs);
    } else {
      listed_rows = Mirror(workspace, Dtype::int64, {pairs});
      listed_order = Mirror(workspace, Dtype::int64, {pairs});
    }
    if (!job.self) y.emplace(workspace, job, kernels, job.inputs.y.tensor(), needs.y);
  }

  GradientInput x;
  std::optional<GradientInput> y;
  Tensor upstream;
  Tensor distances;
  SortBuffers order;
  /// In its place, for pull_listed_band.
  Mirror listed_rows;
  Mirror listed_order;
};

Job describe_backward(const Tensor& upstream, const Tensor& queries, const Tensor& base,
                      const Tensor& indices, const DistanceOptions& options) {
  if (!queries.defined() || !upstream.defined() || !indices.defined())
    fail(kOp, "only the base may be undefined");
  for (const Tensor& rows : {queries, base.defined() ? base : queries})
    require_support(kOp, to_string(options.metric), rows.dtype(), rows.device());
  if (options.weights.defined() || options.period.defined() || options.lengths.defined() ||
      options.exclude.offsets.defined())
    fail(kOp, "it takes no weights, period, lengths or exclude");
  Job job = describe(kKnn, {queries, base}, Delivery::array, options);
  Shape shape = job.batch;
  shape.insert(shape.end(), {job.rows(), indices.rank() > 0 ? indices.size(-1) : 0});
  for (const Shape& rows : {job.x.shape, job.y.shape}) {
    if (Shape(rows.begin(), rows.end() - 2) != job.batch)
      fail(kOp, "the queries and the base must have the same batch axes; expand them first");
  }
  if (indices.shape() != shape || indices.dtype() != Dtype::int64 || upstream.shape() != shape ||
      !is_floating(upstream.dtype())) {
    fail(kOp,
         "the upstream gradient must be {} of a floating type and the indices of int64, got {} of "
         "{} and {} of {}",
         to_string(shape), to_string(upstream.shape()), to_string(upstream.dtype()),
         to_string(indices.shape()), to_string(indices.dtype()));
  }
  for (const Device device : {upstream.device(), indices.device(), job.x.device, job.y.device}) {
    if (device != job.device)
      fail(kOp, "every tensor must be on {}, but one is on {}", to_string(job.device),
           to_string(device));
  }
  return job;
}

int64_t queries_in_a_band(const Job& job, const GradientKernels& kernels, Needs needs, int64_t k) {
  const auto cost = [&](int64_t queries) {
    Workspace measuring(job.device, 1);
    const Buffers measured(measuring, job, kernels, needs, multiply_sizes(queries, k));
    return measuring.footprint();
  };
  const auto fits = [&](int64_t queries) {
    return limit_passed(cost(queries), job.context.limits) == Limit::none;
  };
  if (!fits(1))
    refuse_scratch(kOp, job.device, cost(1), job.context.limits, "copies of the inputs");
  const int64_t most =
      std::max<int64_t>(1, std::min(job.problem.whole.batch * job.rows(), kUsualPairs / (k + 1)));
  return fits(most) ? most : largest_passing(1, most, fits);
}

/// Calls `visit(first query, upstream, indices)` with at most so many queries, as matrices.
void for_each_band(const Job& job, const Tensor& upstream, const Tensor& indices, int64_t most,
                   const std::function<void(int64_t, const Tensor&, const Tensor&)>& visit) {
  const auto leading = [](const Shape& all) { return Shape(all.begin(), all.end() - 1); };
  const JointLayout layout = JointLayout{leading(indices.shape()),
                                         {leading(upstream.strides()), leading(indices.strides())}}
                                 .merged();
  const int64_t run = layout.shape.back();
  for (int64_t first = 0, count = 0; first < job.problem.whole.batch * job.rows(); first += count) {
    count = std::min(most, run - first % run);
    const auto band = [&](std::size_t operand, const Tensor& whole) {
      return restrided(whole, {count, whole.size(-1)},
                       {layout.strides[operand].back(), whole.stride(-1)},
                       layout.offset_of(operand, first));
    };
    visit(first, band(0, upstream), band(1, indices));
  }
}

template <class T>
void pull_band(Call& call, const Job& job, Buffers& buffers, Needs needs, int64_t first,
               const Tensor& indices) {
  const Shape& shape = indices.shape();
  front_of(buffers.order.keys[0], shape).copy_from(indices, call.context());
  const GradientPass pass = pass_for(job.metric);
  const GradientInput& base = buffers.y ? *buffers.y : buffers.x;
  SortBuffers& order = buffers.order;
  const StepKernels& steps = steps_on(call.device());
  step::PullNeighbors<T> pull{scalar::SlopeRule::of(pass),
                              pass.factor,
                              address_of<T>(buffers.x.rows()),
                              address_of<T>(base.rows()),
                              job.problem.width,
                              base.rows().size(-1),
                              job.rows(),
                              job.columns(),
                              shape[1],
                              first,
                              product_of(shape),
                              address_of<T>(buffers.upstream),
                              address_of<T>(buffers.distances),
                              address_of<int64_t>(order.keys[0]),
                              address_of<int64_t>(order.values[0]),
                              needs.x ? address_of<T>(buffers.x.sums()) : nullptr};
  steps.run(call, {pull}, shape[0]);
  if (!needs.y) return;
  steps.sort(call, order, pull.pairs,
             static_cast<int>(std::bit_width<uint64_t>(job.problem.whole.batch * job.columns())));
  pull.rows = address_of<int64_t>(order.keys[0]);
  pull.numbers = address_of<int64_t>(order.values[0]);
  pull.sums = address_of<T>(base.sums());
  pull.pulls_base = true;
  steps.run(call, {pull}, pull.pairs);
}

/// The same on a device that cannot sort, for which the host puts the pairs in order.
void pull_listed_band(Call& call, const Job& job, Buffers& buffers, Needs needs, int64_t first,
                      const Tensor& indices) {
  const Shape& shape = indices.shape();
  front_of(buffers.listed_rows.device(), shape).copy_from(indices, call.context());
  const std::span rows(address_of<int64_t>(buffers.listed_rows.download(call, shape)),
                       indices.numel());
  for (int64_t pair = 0; pair < indices.numel(); ++pair) {
    const int64_t cloud = (first + pair / shape[1]) / job.rows();
    int64_t& row = rows[pair];
    if (row != -1) row = row >= 0 && row < job.columns() ? cloud * job.columns() + row : -2;
  }
  const GradientInput& base = buffers.y ? *buffers.y : buffers.x;
  const auto matrix = [](const Tensor& whole, int64_t count, int64_t begin) {
    return whole.view({count, whole.size(-1)}).slice(0, begin, count);
  };
  const int64_t batch = job.problem.whole.batch;
  const GradientPass like = pass_for(job.metric);
  NeighborPass pass{like.slope,
                    like.p,
                    like.factor,
                    matrix(buffers.x.rows(), batch * job.rows(), first),
                    matrix(base.rows(), batch * job.columns(), 0),
                    needs.x ? matrix(buffers.x.sums(), batch * job.rows(), first) : Tensor(),
                    needs.y ? matrix(base.sums(), batch * job.columns(), 0) : Tensor(),
                    buffers.upstream,
                    buffers.distances,
                    buffers.listed_rows.upload(call, shape),
                    {}};
  if (needs.y) {
    const std::span order(address_of<int64_t>(buffers.listed_order.host()), rows.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::sort(order, {}, [&](int64_t pair) { return std::pair(rows[pair], pair); });
    pass.order = buffers.listed_order.upload(call, shape);
  }
  backend_of(job.device).kernels.gradients->add_neighbors(call, pass);
}

}  // namespace

CdistGradients knn_backward(const Tensor& upstream, const Tensor& queries, const Tensor& base,
                            const Tensor& indices, Needs needs, const DistanceOptions& options) {
  const Job job = describe_backward(upstream, queries, base, indices, options);
  if (job.self) needs.y = needs.x;
  const GradientKernels& kernels = *backend_of(job.device).kernels.gradients;
  const int64_t k = indices.size(-1);
  const int64_t band_rows = queries_in_a_band(job, kernels, needs, k);
  Call call(kOp, job.device, job.context);
  return call.run([&] {
    Workspace workspace(call);
    Buffers buffers(workspace, job, kernels, needs, band_rows * k);
    buffers.x.load(call, kernels);
    if (needs.x) buffers.x.start_sums(call);
    if (buffers.y) buffers.y->load(call, kernels);
    if (buffers.y && needs.y) buffers.y->start_sums(call);
    auto pull =
        job.problem.working_dtype() == Dtype::float32 ? pull_band<float> : pull_band<double>;
    if (!has_steps(job)) pull = pull_listed_band;
    // With p = 0, minkowski counts mismatches and has no slope.
    if (indices.numel() > 0 && job.metric.slope) {
      for_each_band(job, upstream, indices, band_rows,
                    [&](int64_t first, const Tensor& weights, const Tensor& rows) {
                      front_of(buffers.upstream, rows.shape()).copy_from(weights, call.context());
                      pull(call, job, buffers, needs, first, rows);
                      call.poll();
                    });
    }
    CdistGradients result;
    if (needs.x) result.x = buffers.x.gradient(call, kernels);
    if (needs.y && buffers.y) result.y = buffers.y->gradient(call, kernels);
    call.finish();
    return result;
  });
}

void detail::declare_knn_gradient(std::vector<OpSupport>& table) {
  for (const Metric metric : all_metrics()) {
    const MetricRow row = row_of(metric);
    const auto takes = [](Dtype dtype) { return is_floating(real_dtype(dtype)); };
    if (row.slope) add_rows(table, kOp, row.name, takes, {Family::screen, row.recipe, *row.slope});
  }
}

}  // namespace gunwale
