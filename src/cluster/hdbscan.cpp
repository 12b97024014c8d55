// hdbscan: a spanning tree from the device, and then its clusters on the host.
#include "cluster/hierarchy.hpp"
#include "core/fail.hpp"
#include "pairs/reducers/reducers.hpp"

namespace gunwale {
namespace detail {
namespace {

/// Returns min_samples.
int64_t checked(const Job& job, const HdbscanOptions& settings) {
  const std::string_view op = job.name();
  const int64_t min_samples = settings.min_samples.value_or(settings.min_cluster_size);
  if (!job.self) fail(op, "it takes one input");
  if (settings.min_cluster_size < 2)
    fail(op, "min_cluster_size must be 2 or more, got {}", settings.min_cluster_size);
  if (min_samples < 1) fail(op, "min_samples must be 1 or more, got {}", min_samples);
  if (min_samples > job.rows() && job.rows() > 0) {
    fail(op, "min_samples{} is {} but there are only {} rows",
         settings.min_samples ? "" : ", which defaults to min_cluster_size,", min_samples,
         job.rows());
  }
  if (settings.max_cluster_size.value_or(1) < 1)
    fail(op, "max_cluster_size must be 1 or more, got {}", *settings.max_cluster_size);
  if (!(settings.cluster_selection_epsilon >= 0)) {
    fail(op, "cluster_selection_epsilon must be 0 or more, got {}",
         settings.cluster_selection_epsilon);
  }
  return min_samples;
}

class Hierarchy final : public Reducer {
 public:
  Hierarchy(Job described, const HdbscanOptions& settings)
      : Reducer(std::move(described)), settings_(settings), tree_(job, checked(job, settings)) {
    // The searches for edges between groups seldom add up to more than one sweep.
    outline = {{job.rows()},
               cost_by_rows(1, sizeof(Merge), sizeof(Merge) + 8 + item_size(job.result_dtype)),
               tree_.graph().epilogue(),
               add_sizes(tree_.graph().pairs(), job.problem.whole.pairs())};
  }

  void take_buffers(Workspace& workspace, TileShape tile) override {
    tree_.take_buffers(workspace, tile);
    // The results on the host. The clusters take the room that the tree's rounds had.
    workspace.reserve(0, multiply_sizes(job.rows(), sizeof(Merge) + 24));
  }

  void allocate_result(const Call& call) override {
    result = {call.allocate(outline.shape, Dtype::int64, job.result_device),
              call.allocate(outline.shape, job.result_dtype, job.result_device),
              call.allocate({std::max<int64_t>(job.rows() - 1, 0), 4}, Dtype::float64,
                            job.result_device)};
  }

  void reduce(PairRun& run) override {
    if (has_no_pairs()) return;
    const Tensor linkage = run.call().allocate(result.tree.shape(), Dtype::float64, Device::cpu());
    const std::span merges(address_of<Merge>(linkage), job.rows() - 1);
    const int64_t reachable = [&] {
      const Tree tree = tree_.build(run);
      link_singly(tree, merges);
      return tree.reachable;
    }();
    const Tensor labels = run.call().allocate(outline.shape, Dtype::int64, Device::cpu());
    const Tensor probabilities = run.call().allocate(outline.shape, Dtype::float64, Device::cpu());
    select_clusters(merges, reachable, settings_, std::span(labels.data<int64_t>(), job.rows()),
                    std::span(probabilities.data<double>(), job.rows()));
    result.labels.copy_from(labels, job.context);
    result.probabilities.copy_from(probabilities.to(job.result_dtype), job.context);
    result.tree.copy_from(linkage, job.context);
  }

  Hdbscan result;

 private:
  HdbscanOptions settings_;
  SpanningTree tree_;
};

std::unique_ptr<Reducer> for_plan(Job job, int64_t k, const DistanceOptions& /*options*/) {
  return std::make_unique<Hierarchy>(std::move(job), HdbscanOptions{.min_samples = k});
}

}  // namespace

constinit const PairOp kHdbscan{
    "hdbscan", Family::screen, {.trees = true}, "cluster a sample", for_plan};

}  // namespace detail

Hdbscan hdbscan(const Rows& x, const HdbscanOptions& settings, const DistanceOptions& options) {
  using namespace detail;
  Hierarchy reducer(describe(kHdbscan, {x}, Delivery::array, options), settings);
  reduce_pairs(reducer);
  return reducer.result;
}

}  // namespace gunwale
