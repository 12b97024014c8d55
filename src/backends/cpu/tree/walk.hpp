// One query's way through a tree, nearest node first.
#pragma once

#include "backends/cpu/tree/kd_tree.hpp"
#include "backends/shared/tree/gauge.hpp"

namespace gunwale::detail::cpu {

using scalar::Norm;

class TreeVisitor {
 public:
  /// Nodes and rows with a greater gauge are passed over. It may fall during a walk.
  double high = kInfinity;
  /// Whether `wants` is asked of every node, and not only of points.
  bool is_choosy = false;

  /// For a node that `high` does not rule out.
  virtual bool wants(Subtree part) = 0;
  /// A leaf's gauges, and a bit for each of its rows that `high` does not rule out.
  virtual void take(int64_t first_place, const double* gauges, std::uint32_t open) = 0;

 protected:
  ~TreeVisitor() = default;
};

/// `query` has `pitch` values. If they are NaN, nodes come by their least names.
/// `half_periods` is as long, or null.
void walk_tree(const TreeView& tree, Norm norm, double scale, const double* query,
               const double* half_periods, TreeVisitor& visitor);

inline constexpr int kMostWaiting = 128;

/// Both arrays are kMostWaiting long.
void sort_distinct(const std::int32_t* keys, int count, std::int32_t* sorted);

}  // namespace gunwale::detail::cpu
