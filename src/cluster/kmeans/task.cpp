#include "cluster/kmeans/task.hpp"

#include <numeric>

#include "core/fail.hpp"

namespace gunwale::detail {
namespace {

constexpr std::string_view kOp = "kmeans";

void require_real(std::string_view name, const Tensor& tensor, const Shape& shape) {
  if (tensor.shape() != shape || is_complex(tensor.dtype())) {
    fail(kOp, "{} must be real with shape {}, got {} with shape {}", name, to_string(shape),
         to_string(tensor.dtype()), to_string(tensor.shape()));
  }
}

class NearestSink final : public NeighborSink {
 public:
  NearestSink(const KmeansTask& task, const std::function<void(int64_t, double, int64_t)>& visit)
      : task_(task), visit_(visit) {}

  void begin(int64_t /*queries*/, int64_t /*k*/, Dtype /*dtype*/) override {}
  void write(int64_t first, const Tensor& distances, const Tensor& indices) override {
    const auto* points = indices.data<int64_t>();
    const auto visit_all = [&](const auto* values) {
      for (int64_t i = 0, count = indices.numel(); i < count; ++i)
        visit_(first + i, task_.chord(values[i]), points[i]);
    };
    distances.dtype() == Dtype::float32 ? visit_all(distances.data<float>())
                                        : visit_all(distances.data<double>());
  }

 private:
  const KmeansTask& task_;
  const std::function<void(int64_t, double, int64_t)>& visit_;
};

}  // namespace

KmeansTask::KmeansTask(const Job& job, int64_t k, KmeansOptions given, std::optional<Dtype> dtype)
    : k(k),
      rows(job.rows()),
      features(job.features),
      metric(job.metric.recipe.is_angular() ? Metric::cosine : Metric::euclidean),
      precision(precision_of(job.x.dtype, job.x.dtype)),
      centre_dtype(dtype.value_or(Dtype::float64)),
      settings(std::move(given)) {
  if (!job.self) fail(kOp, "it takes one input");
  if (k < 1) fail(kOp, "k must be 1 or more, got {}", k);
  if (k > rows) fail(kOp, "k is {} but there are only {} rows", k, rows);
  if (features == 0) fail(kOp, "the rows have no features");
  if (job.metric.recipe.split_integers)
    fail<Unsupported>(kOp, "float64 centres cannot follow integers beyond 2^53");
  if (!is_floating(centre_dtype))
    fail(kOp, "the centres need a floating dtype, not {}", to_string(centre_dtype));
  if (settings.max_iter < 0) fail(kOp, "max_iter cannot be negative, got {}", settings.max_iter);
  if (!(settings.tol >= 0)) fail(kOp, "tol must be 0 or more, got {}", settings.tol);
  if (settings.init.defined() && settings.random_init)
    fail(kOp, "it takes init or random_init, not both");
  if (settings.init.defined()) require_real("init", settings.init, {k, features});
  if (!settings.weights.defined()) return;
  require_real("the weights", settings.weights, {rows});
  settings.weights = settings.weights.to(Device::cpu(), {.stream = job.context.stream})
                         .to(Dtype::float64)
                         .contiguous();
  weights = settings.weights.data<double>();
  for (int64_t row = 0; row < rows; ++row) {
    if (!(weights[row] >= 0) || std::isinf(weights[row]))
      fail(kOp, "weights must be finite and 0 or more, but that of row {} is {}", row,
           weights[row]);
  }
  const double total = std::accumulate(weights, weights + rows, 0.0);
  if (total == 0 || std::isinf(total))
    fail(kOp, "the weights must not all be zero, or sum to infinity");
}

DistanceOptions KmeansTask::inner(Call& call, Device device) const {
  Context context = call.context();
  if (device != call.device()) context = {.limits = context.limits, .threads = context.threads};
  context.limits.memory = spare_bytes;
  context.progress = nullptr;
  if (call.context().cancelled || call.context().progress) {
    context.cancelled = [&call] {
      call.poll();
      return false;
    };
  }
  return {.metric = metric, .device = device, .context = context};
}

Centres::Centres(Workspace& workspace, const KmeansTask& task)
    : task_(&task),
      values_(take_at_home(workspace, Dtype::float64, {task.k, task.features})),
      sums_(take_at_home(workspace, Dtype::float64, {task.k, task.features + 1})),
      slack_(take_at_home(workspace, Dtype::float64, {task.k})),
      reports_(
          Mirror::at_home(workspace, Dtype::float64, {task.k, sizeof(step::CentreReport) / 8})) {}

Centres::Reports Centres::set(Call& call, const Tensor& centres) const {
  values().copy_from(centres, call.context());
  // With no weight, a sum moves its centre only under cosine, where that normalises it.
  clear(call, sums_);
  sums().slice(1, 0, task_->features).copy_from(values(), call.context());
  return move(call);
}

Centres::Reports Centres::step(Call& call, bool moves) const {
  const step::MoveCentre move{address_of<double>(values_),
                              task_->features,
                              address_of<double>(sums_),
                              moves,
                              task_->is_spherical(),
                              address_of<double>(slack_),
                              task_->precision == Dtype::float32,
                              address_of<step::CentreReport>(reports_.device())};
  steps_on(values_.device()).run(call, {move}, task_->k);
  return {address_of<step::CentreReport>(reports_.download(call, reports_.host().shape())),
          static_cast<std::size_t>(task_->k)};
}

void for_each_nearest(const KmeansTask& task, KmeansRows& rows, const Tensor& points,
                      Dtype precision, const std::function<void(int64_t, double, int64_t)>& visit) {
  NearestSink sink(task, visit);
  rows.nearest(points, precision, sink);
}

void require_sound_rows(const KmeansTask& task, KmeansRows& rows) {
  const Tensor ones =
      Tensor::from_values(std::vector<double>(task.features, 1), {1, task.features});
  for_each_nearest(
      task, rows, ones, Dtype::float64, [&](int64_t row, double distance, int64_t /*point*/) {
        if (std::isfinite(distance)) return;
        fail(kOp, "row {} has {}, so no centre is nearest to it; drop or fill such rows", row,
             task.is_spherical() ? "a NaN, an infinity or only zeros"
                                 : "a NaN or an infinite length");
      });
}

void refuse_rows(const KmeansTask& task, KmeansRows& rows) {
  require_sound_rows(task, rows);
  fail(kOp, "the rows are so large that their sums or distances overflow; scale them down");
}

}  // namespace gunwale::detail
