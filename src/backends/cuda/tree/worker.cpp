// Builds a tree over each tile of the base, and sends the queries through it.
#include "backends/cuda/pairs/kernels.hpp"
#include "backends/cuda/tree/tree.hpp"
#include "backends/shared/pairs/rules.hpp"

namespace gunwale::detail::cuda {
namespace {

TreeView outline_tree(int64_t batch, int64_t count) {
  TreeView tree{};
  tree.batch = batch;
  tree.count = count;
  do {
    tree.starts[tree.levels] = tree.nodes;
    tree.nodes += round_up(tree.width_of(tree.levels), 32);
    ++tree.levels;
  } while (tree.width_of(tree.levels - 1) > 32 && tree.levels < kMostLevels);
  return tree;
}

class TreeWorker final : public PairWorker {
 public:
  TreeWorker(const MetricView& metric, Workspace& workspace, TileShape tile, const Epilogue& like,
             bool carries)
      : metric_(metric) {
    const TreeView largest = outline_tree(tile.batch, tile.columns);
    const Dtype working = metric.wide ? Dtype::float64 : Dtype::float32;
    columns_ = workspace.take(Dtype::int64, {tile.batch, tile.columns});
    points_ = workspace.take(working, {tile.batch, largest.leaves(), 32, metric.pitch});
    boxes_ = workspace.take(working, {tile.batch, largest.nodes, 2, metric.pitch});
    flags_ = workspace.take(Dtype::uint8, {tile.batch, largest.nodes});
    names_ = workspace.take(Dtype::int64, {tile.batch, largest.nodes, 3});
    if (sorts_across_blocks(metric, tile.columns))
      order_ = SortBuffers(workspace, multiply_sizes(tile.batch, tile.columns));
    const auto* keep = visitor_of<epilogue::Keep>(like);
    if (keep != nullptr && (carries || keep->k > kMostSharedNeighbors))
      lists_ = workspace.take(Dtype::int64, {tile.batch, tile.rows, keep->k, 2});
  }

  void run(Call& call, const PairTile& tile, const Epilogue& chosen) override {
    const Launcher launch(call);
    const TreeSearch job{
        {metric_, view_of(tile.queries), view_of(tile.base), scalar::SkipList::of(tile.filter), {}},
        view_for(tile)};
    const int64_t loads = static_cast<const CudaRows&>(tile.base).loads;
    if (std::exchange(built_for_, loads) != loads || job.tree.lengths != nullptr) {
      order_rows(call, metric_, job.search.base, job.tree, order_);
      fill_nodes(launch, metric_, job.search.base, job.tree);
    }
    if (const auto* keep = visitor_of<epilogue::Keep>(chosen))
      return keep_in_tree(launch, job, tile, *keep, address_of<scalar::Candidate>(lists_));
    if (const auto* list = visitor_of<epilogue::List>(chosen))
      return list_in_tree(launch, job, *list);
    const PairRule& rule = *visitor_of<epilogue::Visit>(chosen)->rule;
    if (const auto* bridge = std::get_if<rule::Bridge>(&rule.chosen))
      find_sides(launch, job.search.base, job.tree, bridge->groups);
    apply_in_tree(launch, job, rule);
  }

 private:
  [[nodiscard]] TreeView view_for(const PairTile& tile) const {
    TreeView tree = outline_tree(tile.base.batch, tile.base.count);
    tree.lengths = address_of<int64_t>(tile.filter.lengths);
    tree.columns = address_of<int64_t>(columns_);
    tree.points = points_.raw_data();
    tree.boxes = boxes_.raw_data();
    tree.flags = address_of<std::uint8_t>(flags_);
    tree.names = address_of<NodeNames>(names_);
    tree.sides = address_of<int64_t>(names_) + names_.numel() / 3 * 2;
    return tree;
  }

  const MetricView& metric_;
  int64_t built_for_ = 0;
  // See TreeView. The sides follow the names.
  Tensor columns_;
  Tensor points_;
  Tensor boxes_;
  Tensor flags_;
  Tensor names_;
  SortBuffers order_;
  Tensor lists_;
};

}  // namespace

std::unique_ptr<PairWorker> make_tree_worker(const MetricView& metric, Workspace& workspace,
                                             TileShape tile, const Epilogue& like, bool carries) {
  return std::make_unique<TreeWorker>(metric, workspace, tile, like, carries);
}

}  // namespace gunwale::detail::cuda
