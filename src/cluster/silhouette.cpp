// silhouette: one sweep sums each row's distances to each cluster.
#include <algorithm>
#include <cmath>

#include "core/fail.hpp"
#include "gunwale/cluster.hpp"
#include "pairs/engine/run.hpp"
#include "pairs/reducers/reducers.hpp"

namespace gunwale {
namespace detail {
namespace {

/// The distinct labels, in order, and the rows that have each.
struct Clusters {
  std::vector<int64_t> labels;
  std::vector<int64_t> sizes;
};

Clusters clusters_of(std::vector<int64_t> labels) {
  std::ranges::sort(labels);
  Clusters clusters;
  for (auto run = labels.begin(); run != labels.end(); run += clusters.sizes.back()) {
    clusters.labels.push_back(*run);
    clusters.sizes.push_back(std::upper_bound(run, labels.end(), *run) - run);
  }
  return clusters;
}

class Silhouette final : public Reducer {
 public:
  Silhouette(Job described, int64_t count, const DistanceOptions& /*options*/, Tensor labels = {},
             Clusters clusters = {})
      : Reducer(std::move(described)),
        count_(count),
        labels_(std::move(labels)),
        clusters_(std::move(clusters)) {
    if (!job.self) fail(job.name(), "it takes one input");
    if (count < 2 || count >= job.rows()) {
      fail(job.name(), "it needs at least 2 clusters and fewer than the {} rows, got {}",
           job.rows(), count);
    }
    const int64_t item = item_size(job.result_dtype);
    outline = {
        {job.rows()}, cost_by_rows(1, item, item), epilogue::Fold{}, job.problem.whole.pairs()};
  }

  void take_buffers(Workspace& workspace, TileShape tile) override {
    groups_ = Mirror(workspace, Dtype::int64, {job.rows()});
    sums_ = Mirror(workspace, Dtype::float64, {tile.rows, count_});
    rounded_ = workspace.take_host(job.result_dtype, {tile.rows});
  }

  void allocate_result(const Call& call) override {
    result = call.allocate(outline.shape, job.result_dtype, job.result_device);
  }

  void reduce(PairRun& run) override {
    const Call& call = run.call();
    groups_.host().copy_from(labels_, job.context);
    const std::span own(groups_.host().data<int64_t>(), job.rows());
    for (int64_t& label : own) {
      // The bound holds even if the labels have changed since they were counted.
      label = std::lower_bound(clusters_.labels.begin(), clusters_.labels.end() - 1, label) -
              clusters_.labels.begin();
    }
    const Tensor groups = groups_.upload(call, {job.rows()});
    run.for_each_band([&](Band band) {
      call.queue().clear(front_of(sums_.device(), {band.count, count_}));
      const Tensor sums = job.device.is_cpu()
                              ? front_of(sums_.device(), {band.count, count_})
                              : front_of(sums_.device(), {count_, band.count}).transpose(0, 1);
      run.sweep(band, epilogue::Fold{groups, sums});
      // Each score takes the place of a sum that has been read.
      auto* values = sums_.download(call, sums.shape()).data<double>();
      for (int64_t i = 0; i < band.count; ++i) {
        values[i] = score(values + i * sums.stride(0), sums.stride(1), own[band.first + i]);
      }
      const Tensor scores = front_of(rounded_, {band.count});
      scores.copy_from(front_of(sums_.host(), {band.count}));
      band.of(result).copy_from(scores, job.context);
    });
  }

  Tensor result;

 private:
  /// A row's own sum includes its distance to itself, which is 0.
  [[nodiscard]] double score(const double* sums, int64_t step, int64_t own) const {
    if (clusters_.sizes[own] == 1) return 0;
    const double within = sums[own * step] / static_cast<double>(clusters_.sizes[own] - 1);
    double nearest = INFINITY;
    for (int64_t other = 0; other < count_; ++other) {
      const double mean = sums[other * step] / static_cast<double>(clusters_.sizes[other]);
      if (other != own && (mean < nearest || std::isnan(mean))) nearest = mean;
    }
    return within == 0 && nearest == 0 ? 0 : (nearest - within) / std::max(within, nearest);
  }

  int64_t count_;
  Tensor labels_;
  Clusters clusters_;
  /// Each row's cluster, counted from 0.
  Mirror groups_;
  Mirror sums_;
  Tensor rounded_;
};

}  // namespace

constinit const PairOp kSilhouette{
    "silhouette", Family::fold, {}, "ask for a narrower dtype", make_reducer<Silhouette>};

}  // namespace detail

Tensor silhouette(const Rows& x, const Tensor& labels, const DistanceOptions& options) {
  using namespace detail;
  Job job = describe(kSilhouette, {x}, Delivery::array, options);
  if (!labels.defined() || labels.shape() != Shape{job.rows()}) {
    fail(job.name(), "there are {} rows, so the labels must have shape {}, got {}", job.rows(),
         to_string(Shape{job.rows()}), labels.defined() ? to_string(labels.shape()) : "none");
  }
  require_integers(job.name(), "the labels", labels);
  Clusters clusters = clusters_of(labels.to_vector<int64_t>({.stream = options.context.stream}));
  const int64_t count = std::ssize(clusters.sizes);
  Silhouette reducer(std::move(job), count, options, labels, std::move(clusters));
  reduce_pairs(reducer);
  return reducer.result;
}

}  // namespace gunwale
