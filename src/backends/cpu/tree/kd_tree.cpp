#include "backends/cpu/tree/kd_tree.hpp"

#include <algorithm>
#include <bit>

#include "core/parallel.hpp"

namespace gunwale::detail::cpu {
namespace {

using scalar::Candidate;

/// std::nth_element, whose branches a processor cannot predict, is left for short or unlucky
/// ranges.
void select(Candidate* begin, Candidate* nth, Candidate* end) {
  for (int tries = 2 * static_cast<int>(std::bit_width<uint64_t>(end - begin));
       tries > 0 && end - begin > 6; --tries) {
    const int64_t quarter = (end - begin) / 4;
    const Candidate a = begin[quarter];
    const Candidate b = begin[2 * quarter];
    const Candidate pivot = std::clamp(begin[3 * quarter], std::min(a, b), std::max(a, b));
    Candidate* middle = begin;
    for (Candidate* at = begin; at < end; ++at) {
      const Candidate entry = *at;
      *at = *middle;
      *middle = entry;
      middle += static_cast<int>(entry.ordinal - static_cast<int>(entry.index < pivot.index) <
                                 pivot.ordinal);
    }
    (nth < middle ? end : begin) = middle;
  }
  std::nth_element(begin, nth, end);
}

/// T is the type of working rows.
template <class T>
class Builder {
 public:
  Builder(const TreeView& tree, const CpuRows& rows)
      : tree_(tree),
        rows_(rows),
        values_(address_of<T>(rows.working)),
        floors_(address_of<T>(rows.floors)) {}

  /// The top levels are split level by level, until each thread can take whole subtrees.
  void run(Call& call) const {
    for (int64_t row = 0; row < tree_.count; ++row) tree_.places[row] = {0, row};
    std::vector<Subtree> above;
    std::vector<Subtree> level{tree_.root()};
    while (std::ssize(level) < 4 * call.threads() && level[0].leaves >= 32) {
      parallel_for(call, std::ssize(level), [&](int64_t at, int /*worker*/) { split(level[at]); });
      std::vector<Subtree> next;
      for (const Subtree part : level) next.insert(next.end(), {part.left(), part.right()});
      above.insert(above.end(), level.begin(), level.end());
      level = std::move(next);
    }
    parallel_for(call, std::ssize(level), [&](int64_t at, int /*worker*/) { build(level[at]); });
    std::for_each(above.rbegin(), above.rend(), [&](Subtree part) { join(part); });
  }

 private:
  [[nodiscard]] double value(int64_t row, int64_t k) const {
    return std::isnan(floors_[row]) ? kNaN : values_[row * tree_.pitch + k];
  }
  [[nodiscard]] double* box(Subtree part) const {
    return tree_.boxes + part.node * 2 * tree_.pitch;
  }

  void build(Subtree part) const {  // NOLINT(misc-no-recursion)
    if (part.leaves == 1) return fill_leaf(part);
    if (part.leaves > 1024) poll_task();
    split(part);
    build(part.left());
    build(part.right());
    join(part);
  }

  /// The feature with the widest range among every `step`th row, or -1 if none has a range.
  [[nodiscard]] int64_t widest(const Candidate* begin, int64_t count, int64_t step) const {
    int64_t axis = -1;
    double most = 0;
    for (int64_t k = 0; k < tree_.width; ++k) {
      double low = kInfinity;
      double high = -kInfinity;
      for (int64_t at = 0; at < count; at += step) {
        low = std::min(low, value(begin[at].index, k));
        high = std::max(high, value(begin[at].index, k));
      }
      if (!(high - low > most)) continue;
      most = high - low;
      axis = k;
    }
    return axis;
  }

  /// Ties go by row, so that equal rows end up in order.
  void split(Subtree part) const {
    Candidate* begin = tree_.places + part.first_leaf * kLeafRows;
    Candidate* end = tree_.places + tree_.end_of(part);
    int64_t axis = widest(begin, end - begin, part.leaves + 1);
    if (axis < 0) axis = std::max<int64_t>(0, widest(begin, end - begin, 1));
    for (Candidate* at = begin; at < end; ++at)
      at->ordinal = scalar::ordinal_of(value(at->index, axis));
    Candidate* middle = tree_.places + part.right().first_leaf * kLeafRows;
    select(begin, middle, end);
    tree_.nodes[part.node].axis = static_cast<std::int32_t>(axis);
    tree_.nodes[part.node].split = scalar::key_of(middle->ordinal);
  }

  void fill_leaf(Subtree leaf) const {
    const Candidate* places = tree_.places + leaf.first_leaf * kLeafRows;
    const int64_t count = tree_.end_of(leaf) - leaf.first_leaf * kLeafRows;
    TreeNode& node = tree_.nodes[leaf.node] = {kUnlimited, 0, 0, 0, false, false};
    for (int64_t i = 0; i < count; ++i) {
      node.least_name = std::min(node.least_name, rows_.name(places[i].index));
      node.last_column = std::max(node.last_column, places[i].index);
      node.has_nan = node.has_nan || std::isnan(floors_[places[i].index]);
    }
    std::fill_n(box(leaf), 2 * tree_.pitch, 0.0);
    for (int64_t k = 0; k < tree_.width; ++k) {
      double* points = tree_.points + (leaf.first_leaf * tree_.width + k) * kLeafRows;
      double low = kInfinity;
      double high = -kInfinity;
      for (int64_t i = 0; i < kLeafRows; ++i) {
        points[i] = value(places[std::min(i, count - 1)].index, k);
        low = std::min(low, points[i]);
        high = std::max(high, points[i]);
      }
      box(leaf)[k] = low;
      box(leaf)[tree_.pitch + k] = high;
    }
    mark_point(leaf);
  }

  void join(Subtree part) const {
    const double* left = box(part.left());
    const double* right = box(part.right());
    for (int64_t k = 0; k < 2 * tree_.pitch; ++k)
      box(part)[k] = k < tree_.pitch ? std::min(left[k], right[k]) : std::max(left[k], right[k]);
    const TreeNode& a = tree_.nodes[part.left().node];
    const TreeNode& b = tree_.nodes[part.right().node];
    tree_.nodes[part.node].least_name = std::min(a.least_name, b.least_name);
    tree_.nodes[part.node].last_column = std::max(a.last_column, b.last_column);
    tree_.nodes[part.node].has_nan = a.has_nan || b.has_nan;
    mark_point(part);
  }

  void mark_point(Subtree part) const {
    TreeNode& node = tree_.nodes[part.node];
    const double* low = box(part);
    const double* high = low + tree_.pitch;
    node.is_point = node.has_nan ? low[0] > high[0] : std::equal(low, high, high);
  }

  const TreeView& tree_;
  const CpuRows& rows_;
  const T* values_;
  const T* floors_;
};

}  // namespace

KdTree::KdTree(const PairProblem& problem, Workspace& workspace, int64_t most_rows) {
  const int64_t leaves = ceil_div(most_rows, kLeafRows);
  nodes_ = workspace.take(Dtype::int64, {2 * leaves, sizeof(TreeNode) / 8});
  boxes_ = workspace.take(Dtype::float64, {2 * leaves, 2, problem.pitch()});
  points_ = workspace.take(Dtype::float64, {leaves, problem.width, kLeafRows});
  places_ = workspace.take(Dtype::int64, {most_rows, 2});
  view_ = {0,
           problem.width,
           problem.pitch(),
           address_of<TreeNode>(nodes_),
           address_of<double>(boxes_),
           address_of<double>(points_),
           address_of<Candidate>(places_)};
}

void KdTree::build(Call& call, const CpuRows& rows) {
  view_.count = rows.count;
  rows.working.dtype() == Dtype::float32 ? Builder<float>(view_, rows).run(call)
                                         : Builder<double>(view_, rows).run(call);
}

}  // namespace gunwale::detail::cpu
