// A k-d tree over the base rows of a tile. Each node is halved by count, so no data makes it deep.
#pragma once

#include "backends/cpu/pairs/kernels.hpp"
#include "backends/shared/pairs/search_order.hpp"

namespace gunwale::detail::cpu {

/// Every leaf but the last is full.
inline constexpr int64_t kLeafRows = 32;

/// A node, with the leaves under it. Nodes are numbered in preorder.
struct Subtree {
  int64_t node;
  int64_t first_leaf;
  int64_t leaves;

  [[nodiscard]] Subtree left() const { return {node + 1, first_leaf, leaves / 2}; }
  [[nodiscard]] Subtree right() const {
    return {node + leaves / 2 * 2, first_leaf + leaves / 2, leaves - leaves / 2};
  }
};

struct TreeNode {
  int64_t least_name;
  /// The greatest of its rows of the tile.
  int64_t last_column;
  /// The right child starts at this value of this feature.
  double split;
  std::int32_t axis;
  /// Its rows are all equal, or all have a NaN, so they are at one distance from any query.
  bool is_point;
  bool has_nan;
};

/// A tree as addresses.
struct TreeView {
  int64_t count;
  int64_t width;
  int64_t pitch;
  TreeNode* nodes;
  /// For each node, `pitch` least values and `pitch` greatest, of its rows that have no NaN.
  double* boxes;
  /// leaves x width x kLeafRows. A row with a NaN is all NaN.
  double* points;
  /// For each place in the leaves, its row of the tile as `index`.
  scalar::Candidate* places;

  [[nodiscard]] Subtree root() const { return {0, 0, ceil_div(count, kLeafRows)}; }
  [[nodiscard]] int64_t end_of(Subtree part) const {
    return std::min(count, (part.first_leaf + part.leaves) * kLeafRows);
  }
};

class KdTree {
 public:
  KdTree(const PairProblem& problem, Workspace& workspace, int64_t most_rows);

  void build(Call& call, const CpuRows& rows);
  [[nodiscard]] const TreeView& view() const { return view_; }

 private:
  Tensor nodes_;
  Tensor boxes_;
  Tensor points_;
  Tensor places_;
  TreeView view_;
};

}  // namespace gunwale::detail::cpu
