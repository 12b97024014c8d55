// Summarises a tree's nodes, level by level. A warp takes a node, and a lane one of its children.
#include "backends/cuda/pairs/rows/working_rows.cuh"
#include "backends/cuda/tree/tree.hpp"
#include "backends/shared/pairs/rules.hpp"

namespace gunwale::detail::cuda {
namespace {

constexpr int kThreads = 256;

/// `visit(element, node, child)`. A lane with no child of its own repeats the last.
template <class Visit>
__device__ void for_each_node(const TreeView& tree, int level, Visit visit) {
  const int64_t width = tree.width_of(level);
  for (int64_t item = grid_thread() / 32; item < tree.batch * width; item += grid_threads() / 32) {
    const auto [element, node] = Division(item, width);
    const int64_t children = ceil_div(tree.length(element), int64_t{1} << 5 * level);
    if (32 * node < children) visit(element, node, min(32 * node + warp_lane(), children - 1));
  }
}

template <class T>
__global__ void __launch_bounds__(kThreads)
    nodes_kernel(const __grid_constant__ TreeView tree, RowsView rows, int packs, int level) {
  using Four = Packed<T, 4>;
  const LaneTeam warp(32);
  const auto lesser = [](auto a, auto b) { return min(a, b); };
  const auto greater = [](auto a, auto b) { return max(a, b); };
  auto* boxes = static_cast<Four*>(tree.boxes);
  const auto box_of = [&](int64_t node, int pack) {
    return boxes + (node / 32 * packs + pack) * 64 + node % 32;
  };
  for_each_node(tree, level, [&](int64_t element, int64_t number, int64_t child) {
    const int64_t node = element * tree.nodes + tree.starts[level] + number;
    const int64_t below = level > 0 ? element * tree.nodes + tree.starts[level - 1] + child : 0;
    const int64_t column = level > 0 ? 0 : tree.columns[element * tree.count + child];
    const int64_t slot = element * rows.slots + column;
    const bool has_nan = level > 0 ? (tree.flags[below] & kHasNaN) != 0
                                   : isnan(static_cast<const T*>(rows.floors)[slot]);
    bool is_flat = true;
    bool is_empty = true;
    for (int pack = 0; pack < packs; ++pack) {
      Four low = level > 0 ? *box_of(below, pack)
                           : static_cast<const Four*>(rows.working)[slot * packs + pack];
      if (level == 0) {
        for (T& value : low.at) value = has_nan ? static_cast<T>(kNaN) : value;
        static_cast<Four*>(
            tree.points)[((element * tree.leaves() + number) * packs + pack) * 32 + warp_lane()] =
            low;
      }
      Four high = level > 0 ? box_of(below, pack)[32] : low;
#pragma unroll
      for (int k = 0; k < 4; ++k) {
        low.at[k] = warp.reduce(min(low.at[k], static_cast<T>(kInfinity)), lesser);
        high.at[k] = warp.reduce(max(high.at[k], static_cast<T>(-kInfinity)), greater);
        is_flat = is_flat && low.at[k] == high.at[k];
        is_empty = is_empty && low.at[k] > high.at[k];
      }
      if (warp_lane() == 0) box_of(node, pack)[0] = low, box_of(node, pack)[32] = high;
    }
    const NodeNames own = level > 0 ? tree.names[below] : NodeNames{rows.name(column), column};
    const NodeNames names{warp.reduce(own.least_name, lesser),
                          warp.reduce(own.last_column, greater)};
    const bool any_nan = __any_sync(kWholeWarp, has_nan);
    if (warp_lane() > 0) return;
    tree.names[node] = names;
    tree.flags[node] = (any_nan ? kHasNaN : 0) | ((any_nan ? is_empty : is_flat) ? kIsPoint : 0);
  });
}

__global__ void __launch_bounds__(kThreads)
    sides_kernel(const __grid_constant__ TreeView tree, RowsView rows, const int64_t* of_names,
                 int level) {
  for_each_node(tree, level, [&](int64_t /*element*/, int64_t node, int64_t child) {
    const int64_t own = level > 0 ? tree.sides[tree.starts[level - 1] + child]
                                  : of_names[rows.name(tree.columns[child])];
    const bool is_shared = __all_sync(kWholeWarp, own == __shfl_sync(kWholeWarp, own, 0));
    if (warp_lane() == 0)
      tree.sides[tree.starts[level] + node] = is_shared ? own : int64_t{rule::kMixedSides};
  });
}

Launcher::Grid warp_per_node(const TreeView& tree, int level) {
  return {ceil_div(tree.batch * tree.width_of(level), kThreads / 32), kThreads};
}

}  // namespace

void fill_nodes(const Launcher& launch, const MetricView& metric, const RowsView& rows,
                const TreeView& tree) {
  for (int level = 0; level < tree.levels; ++level) {
    launch(metric.wide ? nodes_kernel<double> : nodes_kernel<float>, warp_per_node(tree, level),
           tree, rows, metric.pitch / 4, level);
  }
}

void find_sides(const Launcher& launch, const RowsView& rows, const TreeView& tree,
                const int64_t* of_names) {
  for (int level = 0; level < tree.levels; ++level)
    launch(sides_kernel, warp_per_node(tree, level), tree, rows, of_names, level);
}

}  // namespace gunwale::detail::cuda
