// A k-d tree in the shape of a warp: a leaf has 32 rows, and every other node 32 children, so that
// the lanes test all of them at once. Rows are halved by count, and so no data makes it deep.
#pragma once

#include "backends/cuda/pairs/views.hpp"
#include "backends/cuda/runtime/runtime.hpp"
#include "pairs/steps.hpp"

namespace gunwale::detail::cuda {

inline constexpr int kMostLevels = 7;

/// Its rows are all equal, or all have a NaN, so they are at one distance from any query.
inline constexpr std::uint8_t kIsPoint = 1;
inline constexpr std::uint8_t kHasNaN = 2;

struct alignas(16) NodeNames {
  int64_t least_name;
  /// The greatest of its rows of the tile.
  int64_t last_column;
};

/// One tree for each element of a tile. Node i of level l has the places from i 32^(l + 1) on.
struct TreeView {
  int64_t batch;
  /// The rows of an element, padding included.
  int64_t count;
  /// See RowFilter.
  const int64_t* lengths;
  /// The last has at most 32 nodes.
  int levels;
  /// The first node of each level, and the nodes of an element. All are multiples of 32.
  int64_t starts[kMostLevels];
  int64_t nodes;
  /// For each place, its row of the element. Padding comes last.
  int64_t* columns;
  /// In the working type, four features at a time: leaves x packs x 32 rows, where a row with a NaN
  /// is all NaN; and groups x packs x 2 x 32 nodes, the least and greatest values that are no NaN.
  void* points;
  void* boxes;
  std::uint8_t* flags;
  NodeNames* names;
  /// For a rule that has sides.
  int64_t* sides;

  [[nodiscard]] constexpr int64_t length(int64_t element) const {
    return lengths != nullptr ? lengths[2 * element + 1] : count;
  }
  [[nodiscard]] constexpr int64_t leaves() const { return ceil_div(count, 32); }
  [[nodiscard]] constexpr int64_t width_of(int level) const {
    return ceil_div(count, int64_t{32} << 5 * level);
  }
};

// order.cu
/// Fills `columns`.
void order_rows(Call& call, const MetricView& metric, const RowsView& rows, const TreeView& tree,
                SortBuffers& scratch);
/// Whether that needs its scratch for elements of so many rows.
bool sorts_across_blocks(const MetricView& metric, int64_t count);

// nodes.cu
void fill_nodes(const Launcher& launch, const MetricView& metric, const RowsView& rows,
                const TreeView& tree);
void find_sides(const Launcher& launch, const RowsView& rows, const TreeView& tree,
                const int64_t* of_names);

// search.cu
/// With more neighbours, or several tiles of the base, the lists need a buffer.
inline constexpr int64_t kMostSharedNeighbors = 64;

struct TreeSearch {
  SearchView search;
  TreeView tree;
};

/// `lists` is queries x k, or null.
void keep_in_tree(const Launcher& launch, const TreeSearch& job, const PairTile& tile,
                  const epilogue::Keep& keep, scalar::Candidate* lists);
void list_in_tree(const Launcher& launch, const TreeSearch& job, const epilogue::List& list);
void apply_in_tree(const Launcher& launch, const TreeSearch& job, const PairRule& rule);

// worker.cpp
/// `metric` must outlive it. It `carries` lists if the base has several tiles.
std::unique_ptr<PairWorker> make_tree_worker(const MetricView& metric, Workspace& workspace,
                                             TileShape tile, const Epilogue& like, bool carries);

}  // namespace gunwale::detail::cuda
