#include "pairs/engine/fitted_metric.hpp"

namespace gunwale::detail {

FittedMetric::FittedMetric(const Job& job, Workspace& workspace)
    : features_(job.features),
      pitch_(job.problem.pitch()),
      held_(job.inputs.held.get()),
      kernels_(built_backend(job.device.type).kernels.pairs(job.problem, workspace)) {
  const bool whitens = job.metric.recipe.change == RowChange::whiten;
  if (whitens || job.metric.estimates_variances) statistics_.emplace(job, workspace);
  if (whitens || job.metric.weighting != Weighting::none) {
    per_feature_ = Mirror(workspace, Dtype::float64, {pitch_});
  }
  if (whitens) whitening_ = Mirror(workspace, Dtype::float64, {features_, features_});
  const Operand& fitted = job.problem.assigns ? job.x : job.y;
  if (!is_resident(fitted, job.device)) {
    sample_ = Mirror(workspace, fitted.dtype, {kernels_->sample_rows(), features_});
  }
}

void FittedMetric::set_constants(Call& call, const MetricSpec& metric,
                                 const std::vector<Rows>& inputs) {
  if (!per_feature_.host().defined() || features_ == 0) return;
  auto* values = per_feature_.host().data<double>();
  std::fill_n(values, pitch_, 0.0);
  if (statistics_) statistics_->learn(call, metric, inputs);
  if (statistics_ && metric.recipe.change == RowChange::whiten) {
    statistics_->whiten(call, metric.inverse_covariance, values, whitening_.host().data<double>());
    constants_.origin = per_feature_.upload(call, {pitch_});
    constants_.whitening = whitening_.upload(call, {features_, features_});
    return;
  }
  const std::vector<double> weights =
      statistics_ ? statistics_->inverse_deviations(call) : metric.weights;
  const int64_t parts = metric.recipe.complex ? 2 : 1;
  for (int64_t k = 0; k < features_ * parts; ++k) values[k] = weights[k / parts];
  const bool in_formula =
      metric.weighting == Weighting::terms || metric.weighting == Weighting::root_terms;
  (in_formula ? constants_.weights : constants_.factors) = per_feature_.upload(call, {pitch_});
}

void FittedMetric::fit(Call& call, const RowStack& base) {
  const int64_t count = kernels_->sample_rows();
  const int64_t step = count > 0 ? base.count() / count : 1;
  if (!sample_) {
    kernels_->fit(call, constants_, base.tensor().slice(0, 0, 1).slice(1, 0, count * step, step));
    return;
  }
  const Shape shape{1, count, features_};
  const Tensor host = front_of(sample_->host(), shape);
  if (held_ != nullptr && held_->dtype() == host.dtype()) {
    const Tensor sample = front_of(sample_->device(), shape);
    held_->sample(sample.select(0, 0), host.select(0, 0));
    return kernels_->fit(call, constants_, sample);
  }
  for (int64_t i = 0; i < count; ++i) base.read(call, 0, i * step, host.slice(1, i, i + 1));
  kernels_->fit(call, constants_, sample_->upload(call, shape));
}

}  // namespace gunwale::detail
