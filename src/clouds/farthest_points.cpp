// farthest_points: each pick is one pass over a cloud, which lowers every point's distance from the
// picks and finds the greatest.
#include "clouds/farthest_points.hpp"

#include "backends/shared/steps.hpp"
#include "clouds/lengths.hpp"
#include "core/allocation.hpp"
#include "core/fail.hpp"
#include "gunwale/clouds.hpp"
#include "op_table/rows.hpp"
#include "pairs/engine/schedule.hpp"
#include "plan/tiling.hpp"

namespace gunwale {
namespace detail {
namespace {

constexpr std::string_view kOp = "farthest_points";

class Sampling {
 public:
  Sampling(const Operand& clouds, int64_t k, Workspace& workspace) : k_(k) {
    const Shape& shape = clouds.shape;
    require_valid_shape(kOp, shape);
    require_support(kOp, "", clouds.dtype, clouds.device);
    if (shape.size() < 2)
      fail(kOp, "the clouds must have at least 2 axes (points x features), got shape {}",
           to_string(shape));
    if (k < 0) fail(kOp, "k cannot be negative, got {}", k);
    batch = Shape(shape.begin(), shape.end() - 2);
    clouds_ = product_of(batch);
    count_ = shape[shape.size() - 2];
    features_ = shape.back();
    // A cloud is divided only if its pass outlasts a launch, and there are threads to spare.
    const int64_t teams = clouds.device.is_cpu() ? workspace.threads() : 128;
    const int64_t worth =
        multiply_sizes(count_, features_) / (clouds.device.is_cpu() ? 65536 : 16384);
    parts_ = std::max<int64_t>(1, std::min(worth, teams / std::max<int64_t>(clouds_, 1)));
    points_ =
        workspace.take(precision_of(clouds.dtype, clouds.dtype), {clouds_, count_, features_});
    keys_ = workspace.take(Dtype::int64, {clouds_, count_});
    for (Tensor& bests : bests_) bests = workspace.take(Dtype::int64, {clouds_, parts_, 2});
    settings_ = Mirror(workspace, Dtype::int64, {clouds_, 2});
  }

  [[nodiscard]] Shape result_shape() const {
    Shape shape = batch;
    shape.push_back(k_);
    return shape;
  }

  template <class T>
  void run(Call& call, const Tensor& clouds, const SamplingOptions& options, const Tensor& result) {
    const bool has_settings = options.lengths.defined() || options.starts.defined();
    if (has_settings) read_settings(call, options);
    front_of(points_, clouds.shape()).copy_from(clouds, call.context());
    const int64_t pass = multiply_sizes(keys_.numel(), features_ + 4);
    const int64_t at_once =
        parts_ > 1 ? 1 : (int64_t{1} << (call.device().is_cpu() ? 27 : 33)) / (pass + 1) + 1;
    call.expect(k_);
    for (int64_t first = 0; first < k_;) {
      const int64_t end = first >= count_ ? k_ : std::min(k_, first + at_once);
      const step::PickFarthest<T> picks{
          address_of<T>(points_),
          count_,
          features_,
          has_settings ? address_of<int64_t>(settings_.device()) : nullptr,
          address_of<uint64_t>(keys_),
          parts_,
          address_of<scalar::Candidate>(bests_[0]),
          address_of<scalar::Candidate>(bests_[1]),
          first,
          end,
          k_,
          address_of<int64_t>(result)};
      steps_on(call.device()).run(call, {picks}, clouds_ * parts_);
      std::swap(bests_[0], bests_[1]);
      call.advance(end - first);
      first = end;
      call.poll();
    }
  }

  Shape batch;

 private:
  void read_settings(const Call& call, const SamplingOptions& options) const {
    const Tensor pairs = front_of(settings_.host(), {clouds_, 2});
    read_per_cloud(kOp, "the lengths", options.lengths, count_, count_, pairs.select(1, 0),
                   call.context());
    read_per_cloud(kOp, "the starts", options.starts, 0, count_, pairs.select(1, 1),
                   call.context());
    for (int64_t cloud = 0; cloud < clouds_; ++cloud) {
      const int64_t* own = address_of<int64_t>(pairs) + 2 * cloud;
      if (own[1] > 0 && own[1] >= own[0])
        fail<OutOfRange>(kOp, "cloud {} starts at point {} but has only {}", cloud, own[1], own[0]);
    }
    settings_.upload(call, pairs.shape());
  }

  int64_t k_;
  int64_t clouds_ = 0;
  int64_t count_ = 0;
  int64_t features_ = 0;
  int64_t parts_ = 1;
  // See step::PickFarthest.
  Tensor points_;
  Tensor keys_;
  std::array<Tensor, 2> bests_;
  Mirror settings_;
};

}  // namespace

Plan plan_farthest_points(const PlanRequest& request, const DistanceOptions& options) {
  if (request.y || options.metric != Metric::euclidean || options.weights.defined() ||
      options.period.defined())
    fail(kOp, "it takes one input, and the Euclidean distance with no weights or period");
  Operand clouds = request.x;
  clouds.device = options.device.value_or(clouds.device);
  Limits limits = within_device(options.context.limits, clouds.device);
  limits.memory = std::min(limits.memory, options.memory.value_or(kUnlimited));
  Workspace measuring(clouds.device, threads_for(options.context));
  const Sampling sampling(clouds, request.k, measuring);
  const Footprint& scratch = measuring.footprint();
  if (limit_passed(scratch, limits) != Limit::none)
    refuse_scratch(kOp, clouds.device, scratch, limits,
                   "a copy of the points, and a distance for each");
  const ResultCost cost = cost_by_rows(request.k, 8, 8);
  const ResultFit fit = fit_result(cost, limits);
  Plan plan;
  plan.output_bytes = cost.bytes(product_of(sampling.batch));
  plan.scratch_bytes = scratch.device_bytes;
  plan.host_scratch_bytes = scratch.host_bytes;
  plan.peak_bytes = add_sizes(plan.scratch_bytes, plan.output_bytes);
  plan.max_rows = fit.max_rows;
  plan.binding_limit = fit.limit;
  plan.fits = product_of(sampling.batch) <= fit.max_rows;
  return plan;
}

void declare_farthest_points(std::vector<OpSupport>& table) {
  add_rows(table, kOp, "", is_floating, {Family::clouds});
}

}  // namespace detail

Tensor farthest_points(const Tensor& clouds, std::int64_t k, const SamplingOptions& options) {
  using namespace detail;
  if (!clouds.defined()) fail(kOp, "the clouds are undefined");
  require_valid_context(kOp, clouds.device(), options.context);
  const Operand operand = Operand::of(clouds);
  const Plan cost = plan_farthest_points({.x = operand, .k = k}, {.context = options.context});
  Call call(kOp, clouds.device(), options.context);
  return call.run([&] {
    Workspace workspace(call);
    Sampling sampling(operand, k, workspace);
    require_per_cloud(kOp, "the lengths", options.lengths, sampling.batch);
    require_per_cloud(kOp, "the starts", options.starts, sampling.batch);
    if (!cost.fits) {
      refuse({kOp, call.device(), cost.output_bytes, to_string(sampling.result_shape()),
              cost.binding_limit,
              value_of(cost.binding_limit, within_device(options.context.limits, call.device()))});
    }
    Tensor result = call.allocate(sampling.result_shape(), Dtype::int64, call.device());
    if (result.numel() == 0) return result;
    clouds.dtype() == Dtype::float64 ? sampling.run<double>(call, clouds, options, result)
                                     : sampling.run<float>(call, clouds, options, result);
    call.finish();
    return result;
  });
}

}  // namespace gunwale
