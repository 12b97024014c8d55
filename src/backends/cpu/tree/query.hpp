// What the visitors of a walk know of its query.
#pragma once

#include "backends/cpu/tree/walk.hpp"

namespace gunwale::detail::cpu {

/// Turns keys into gauges. Minkowski's distances are bounded by the nearest of the three norms.
class Gauge {
 public:
  Gauge(const MetricRecipe& recipe, int64_t width, double given_scale)
      : scale(given_scale), is_exact_(recipe.formula != Formula::powers) {
    const bool is_power = !is_exact_;
    if (recipe.formula == Formula::absolute || (is_power && recipe.p <= 1)) norm = Norm::absolute;
    if (recipe.formula == Formula::largest || (is_power && recipe.p > 4)) norm = Norm::largest;
    has_root_ = norm == Norm::squares && recipe.root;
    if (is_power && norm == Norm::squares && recipe.p > 2)
      factor_ = std::pow(static_cast<double>(width), 0.5 - 1 / recipe.p);
    underflowing_ = above(scalar::ordinal_of(0x1p-1000));
    overflowing_ = below(scalar::ordinal_of(kInfinity));
  }

  /// No pair with a greater gauge has a key of this or less.
  [[nodiscard]] double above(uint64_t ordinal) const {
    const double key = scalar::key_of(ordinal);
    return std::isnan(key) ? kInfinity : of(key + 0x1p-1022) * (1 + 0x1p-30) + 0x1p-1000;
  }
  /// Every pair with a lesser gauge has.
  [[nodiscard]] double below(uint64_t ordinal) const {
    const double key = std::min(scalar::key_of(ordinal) - 0x1p-1022, 0x1p1000);
    return is_exact_ && key > 0 ? of(key) * (1 - 0x1p-30) - 0x1p-1000 : -1;
  }

  /// A gauge above which every key is greater than those of the pairs with this one or less.
  [[nodiscard]] double past(double gauge) const {
    return gauge < overflowing_ ? std::max(gauge, underflowing_) * (1 + 0x1p-20) : kInfinity;
  }
  [[nodiscard]] bool is_exact() const { return is_exact_; }

  Norm norm = Norm::squares;
  double scale;

 private:
  [[nodiscard]] double of(double key) const {
    const double scaled = key * scale * factor_;
    return has_root_ ? scaled * scaled : (norm == Norm::squares ? scaled * scale : scaled);
  }

  bool is_exact_;
  bool has_root_ = false;
  double factor_ = 1;
  /// Outside these gauges, keys may tie by leaving the range of float64.
  double underflowing_ = 0;
  double overflowing_ = 0;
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
  // Of the query itself.
  int64_t position = 0;
  int64_t name = 0;
  const T* values = nullptr;
  T floor = 0;
  /// None of its keys is less. That is infinity or NaN if it has such a value.
  uint64_t least = 0;

  [[nodiscard]] int64_t column_at(int64_t place) const { return tree.places[place].index; }
  [[nodiscard]] bool skips(int64_t column) const {
    return skipped.contains(position, base.first + column);
  }
  [[nodiscard]] uint64_t measure(int64_t column) const {
    return scalar::ordinal_of(
        kernel.exact(scalar::RowPair<T>{values, base_values + column * tree.pitch, nullptr,
                                        tree.width, floor + base_floors[column]}));
  }
  [[nodiscard]] uint64_t least_key(Subtree part) const {
    return tree.nodes[part.node].is_point ? measure(column_at(part.first_leaf * kLeafRows)) : least;
  }
};

}  // namespace gunwale::detail::cpu
