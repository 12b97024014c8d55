// What the visitors of a walk know of its query.
#pragma once

#include "backends/cpu/tree/walk.hpp"

namespace gunwale::detail::cpu {

class Gauge : public scalar::Gauge {
 public:
  using scalar::Gauge::Gauge;

  /// A gauge above which every key is greater than those of the pairs with this one or less.
  [[nodiscard]] double past(double gauge) const {
    return gauge < overflowing_ ? std::max(gauge, underflowing_) * (1 + 0x1p-20) : kInfinity;
  }

 private:
  /// Outside these gauges, keys may tie by leaving the range of float64.
  double underflowing_ = above(scalar::ordinal_of(0x1p-1000));
  double overflowing_ = below(scalar::ordinal_of(kInfinity));
};

/// One query of a tile. T is the type of working rows.
template <class T>
struct TreeQuery {
  const TreeView& tree;
  const Gauge& gauge;
  const BlockKernel<T>& kernel;
  const CpuRows& base;
  const T* base_values;
  const T* base_floors;
  scalar::SkipList skipped;
  /// Null unless the box is periodic.
  const double* half_periods;
  // Of the query itself.
  int64_t position = 0;
  int64_t name = 0;
  const T* values = nullptr;
  T floor = 0;
  /// None of its keys is less. That is infinity or NaN if it has such a value.
  uint64_t least = 0;
  /// If not, it is not finite, and all its gauges are NaN.
  bool has_gauges = true;

  [[nodiscard]] int64_t column_at(int64_t place) const { return tree.places[place].index; }
  [[nodiscard]] bool skips(int64_t column) const {
    return skipped.contains(position, base.first + column);
  }
  [[nodiscard]] uint64_t measure(int64_t column) const {
    return scalar::ordinal_of(
        kernel.exact(scalar::RowPair<T>{values, base_values + column * tree.pitch, half_periods,
                                        tree.width, floor + base_floors[column]}));
  }
  [[nodiscard]] uint64_t least_key(Subtree part) const {
    return tree.nodes[part.node].is_point ? measure(column_at(part.first_leaf * kLeafRows)) : least;
  }
};

}  // namespace gunwale::detail::cpu
