#include "index/schema.hpp"

#include "backends/shared/index/codes.hpp"
#include "backends/shared/pairs/row_summary.hpp"
#include "core/allocation.hpp"
#include "core/fail.hpp"
#include "gunwale/statistics.hpp"
#include "pairs/engine/fitted_metric.hpp"
#include "pairs/reducers/reducers.hpp"

namespace gunwale::detail {
namespace {

/// In fewer features a neighbour is too close, beside the spread of the rows, for eight bits to
/// tell.
constexpr int64_t kLeastCodedWidth = 16;
/// A GPU codes a row in shared memory.
constexpr int64_t kMostCodedWidth = 4096;
constexpr int64_t kSampleRows = 128;

/// The median squared distance from the rows of `sample` to a centre.
double spread_around(const std::vector<double>& centre, const Tensor& sample,
                     const double* weights) {
  std::vector<double> squares(sample.size(0));
  const double* row = sample.data<double>();
  for (double& square : squares) {
    for (int64_t k = 0, width = sample.size(1); k < width; ++k) {
      const double gap = (*row++ - centre[k]) * (weights != nullptr ? weights[k] : 1);
      square += gap * gap;
    }
    if (std::isnan(square)) square = kInfinity;
  }
  std::nth_element(squares.begin(), squares.begin() + sample.size(0) / 2, squares.end());
  return squares[sample.size(0) / 2];
}

}  // namespace

Schema::Schema(std::string_view op, const Rows& base, const DistanceOptions& given) {
  if (given.exclude.offsets.defined() || given.exclude.indices.defined()) {
    fail(op, "exclude belongs to each search, not to the index");
  }
  if (given.max_pairs || given.each_pair_once)
    fail(op, "max_pairs and each_pair_once are for searches");
  const Job job = describe(kKnn, {base}, Delivery::sink, given);
  device_ = job.device;
  kind_ = {base.dtype(), job.features, job.problem.precision};
  const auto kept = [&](const Tensor& tensor) {
    if (!tensor.defined()) return tensor;
    Tensor copy = Tensor::empty(tensor.shape(), Dtype::float64);
    copy.copy_from(tensor, {.stream = given.context.stream});
    return copy;
  };
  options_ = {.metric = given.metric,
              .p = given.p,
              .weights = kept(given.weights),
              .variances = kept(given.variances),
              .inverse_covariance = kept(given.inverse_covariance),
              .statistics = kept(given.statistics),
              .dtype = given.dtype,
              .device = device_,
              .packed = given.packed,
              .period = kept(given.period)};
  const MetricRecipe& recipe = job.problem.recipe;
  if ((recipe.is_euclidean() || recipe.formula == Formula::products) && !recipe.complex &&
      kind_.dtype != Dtype::int64 && job.features >= kLeastCodedWidth &&
      job.features <= kMostCodedWidth) {
    coded_ = {job.problem, {}};
  }
  const bool whitens = recipe.change == RowChange::whiten;
  const bool learns = (job.metric.estimates_variances || whitens) && !options_.statistics.defined();
  if (learns && job.rows() == 0 && !options_.inverse_covariance.defined()) {
    fail(op, "{} has no rows to estimate {} from, and an index fixes it when it is made; give it",
         to_string(given.metric), whitens ? "VI" : "V");
  }
  if (job.features == 0 || !(learns || whitens || coded_)) return;
  // The host reads the rows on a stream of its own.
  stream_on(device_, given.context).device_queue()->synchronize();
  const Context on_host{.threads = given.context.threads, .cancelled = given.context.cancelled};
  if (learns && job.rows() > 0) {
    DistanceOptions learning = options_;
    learning.context = on_host;
    options_.statistics = row_statistics(base, learning);
  }
  fix_constants(op, base, on_host);
  if (!coded_) return;
  coded_->constants = host_constants_;
  auto& [weights, factors, origin, whitening] = coded_->constants;
  for (Tensor* each : {&weights, &factors, &origin, &whitening}) {
    if (each->defined()) *each = each->to(coding_device(), {.stream = given.context.stream});
  }
}

void Schema::fix_constants(std::string_view op, const Rows& base, const Context& context) {
  DistanceOptions on_host = options_;
  on_host.device = Device::cpu();
  const Job job = describe(kKnn, {base}, Delivery::sink, on_host);
  Call call(op, Device::cpu(), context);
  call.run([&] {
    Workspace workspace(call);
    FittedMetric metric(job, workspace);
    metric.set_constants(call, job.metric, {base});
    host_constants_ = metric.constants();
  });
}

bool Schema::awaits_rows() const {
  return options_.inverse_covariance.defined() && !options_.statistics.defined();
}

std::array<int64_t, kPlanes> Schema::plane_bytes() const {
  if (!coded_) return {};
  return {coded_->depth() / 2, coded_->depth() / 2, sizeof(scalar::CodeMarks)};
}

std::shared_ptr<const Frame> Schema::frame_for(
    const Call& call, const RowSet& rows,
    const std::vector<std::shared_ptr<const Frame>>& known) const {
  if (!coded_) return nullptr;
  const int64_t width = kind_.features;
  const int64_t count = std::min(rows.rows(), kSampleRows);
  const Tensor host = Tensor::empty({count, width}, rows.dtype());
  const Tensor drawn = rows.is_on(device_) && !device_.is_cpu()
                           ? call.allocate(host.shape(), host.dtype(), device_)
                           : host;
  rows.sample(drawn, host);
  const Tensor sample =
      drawn.to(Device::cpu(), {.stream = call.context().stream}).to(Dtype::float64);
  auto* values = sample.data<double>();
  const auto constants = scalar::RowConstants::of(host_constants_, width);
  for (int64_t i = 0; i < count; ++i) {
    scalar::change_row(scalar::Solo{}, values + i * width, coded_->problem.recipe, constants);
  }

  auto own = std::make_shared<Frame>();
  own->centre.resize(coded_->depth());
  for (int64_t k = 0; k < width; ++k) {
    own->centre[k] = scalar::robust_mean(count, [&](int64_t i) { return values[i * width + k]; });
  }
  // A few rows are much closer to their own mean than their successors will be.
  double least =
      count < 16 ? kInfinity : 1.5 * spread_around(own->centre, sample, constants.weights);
  std::shared_ptr<const Frame> nearest;
  for (const auto& frame : known) {
    const double spread = spread_around(frame->centre, sample, constants.weights);
    if (spread > least) continue;
    least = spread;
    nearest = frame;
  }
  if (nearest) return nearest;
  own->length = scalar::row_length(scalar::Solo{}, own->centre.data(), width);
  own->copy = call.allocate({coded_->depth()}, Dtype::float64, coding_device());
  own->copy.copy_from(Tensor::wrap(own->centre.data(), own->copy.shape(), Dtype::float64),
                      call.context());
  return own;
}

}  // namespace gunwale::detail
