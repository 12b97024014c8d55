// The walks that take every row within a limit.
#pragma once

#include <bit>

#include "backends/cpu/pairs/results.hpp"
#include "backends/cpu/tree/query.hpp"
#include "backends/shared/pairs/rules.hpp"

namespace gunwale::detail::cpu {

/// Gathers the columns within a limit, in no order.
template <class T>
class ListVisitor final : public TreeVisitor {
 public:
  ListVisitor(const TreeQuery<T>& query, uint64_t limit, int64_t* columns)
      : end(columns), query_(query), limit_(limit), low_(query.gauge.below(limit)) {
    high = query.gauge.above(limit);
    is_choosy = limit < query.least;
  }

  bool wants(Subtree part) override { return query_.least_key(part) <= limit_; }

  void take(int64_t first_place, const double* gauges, std::uint32_t open) override {
    for (; open != 0; open &= open - 1) {
      const int at = std::countr_zero(open);
      const int64_t column = query_.column_at(first_place + at);
      if (query_.skips(column)) continue;
      if (gauges[at] < low_ || query_.measure(column) <= limit_) *end++ = column;
    }
  }

  int64_t* end;

 private:
  const TreeQuery<T>& query_;
  uint64_t limit_;
  double low_;
};

/// Keeps the first k rows by name that are closer than a radius.
template <class T>
class FirstVisitor final : public TreeVisitor {
 public:
  /// `kept` is a max-heap of names, each with its key as the `index`.
  FirstVisitor(const TreeQuery<T>& query, scalar::Candidate* kept, int64_t k, double radius)
      : query_(query), kept_(kept), k_(k), limit_(scalar::ordinal_of(radius)) {
    high = query.gauge.above(limit_);
    is_choosy = true;
  }

  bool wants(Subtree part) override {
    return is_early(query_.tree.nodes[part.node].least_name) && query_.least_key(part) < limit_;
  }

  void take(int64_t first_place, const double* /*gauges*/, std::uint32_t open) override {
    for (; open != 0; open &= open - 1) {
      const int64_t column = query_.column_at(first_place + std::countr_zero(open));
      const int64_t name = query_.base.name(column);
      if (!is_early(name) || query_.skips(column)) continue;
      const uint64_t key = query_.measure(column);
      if (key < limit_)
        scalar::replace_top(kept_, k_, {static_cast<uint64_t>(name), static_cast<int64_t>(key)});
    }
  }

  void write(const epilogue::Keep& keep, int64_t row) const {
    std::sort_heap(kept_, kept_ + k_);
    for (scalar::Candidate& entry : std::span(kept_, k_)) {
      const bool is_real = entry < scalar::Candidate::last();
      entry = {is_real ? static_cast<uint64_t>(entry.index) : scalar::ordinal_of(keep.padding(1)),
               is_real ? static_cast<int64_t>(entry.ordinal) : -1};
    }
    write_nearest(keep, row, kept_, {});
  }

 private:
  [[nodiscard]] bool is_early(int64_t name) const {
    return static_cast<uint64_t>(name) < kept_[0].ordinal;
  }

  const TreeQuery<T>& query_;
  scalar::Candidate* kept_;
  int64_t k_;
  uint64_t limit_;
};

template <class T, class Rule>
class RuleVisitor final : public TreeVisitor {
 public:
  /// `sides` has each node's, if the rule has sides.
  RuleVisitor(const TreeQuery<T>& query, const Rule& rule, const int64_t* sides)
      : query_(query), rule_(rule), sides_(sides) {
    tighten();
  }

  bool wants(Subtree part) override {
    if constexpr (requires { rule_.side(0); }) {
      if (sides_[part.node] == rule_.side(query_.name)) return false;
    }
    const uint64_t key = query_.least_key(part);
    const TreeNode& node = query_.tree.nodes[part.node];
    if (key > reach_ || !node.is_point) return key <= reach_;
    const int64_t count = query_.tree.end_of(part) - part.first_leaf * kLeafRows;
    return !rule::settles(rule_, query_.name,
                          {node.least_name, query_.base.name(node.last_column), count, key});
  }

  void take(int64_t first_place, const double* gauges, std::uint32_t open) override {
    const int64_t a = query_.name;
    for (; open != 0; open &= open - 1) {
      const int at = std::countr_zero(open);
      const int64_t column = query_.column_at(first_place + at);
      if (query_.skips(column)) continue;
      const int64_t b = query_.base.name(column);
      const uint64_t limit = rule_.limit(a, b);
      if (limit == scalar::kNoKey) continue;
      const bool is_sure = !rule_.reads_key() && limit == reach_ && gauges[at] < low_;
      const uint64_t key = is_sure ? limit : query_.measure(column);
      if (key <= limit) rule_.take(a, b, key);
    }
    if (rule_.reach(a) != reach_) tighten();
  }

 private:
  void tighten() {
    reach_ = rule_.reach(query_.name);
    high = query_.gauge.above(reach_);
    low_ = query_.gauge.below(reach_);
    is_choosy = requires { rule_.side(0); }
    || reach_ < query_.least;
  }

  const TreeQuery<T>& query_;
  const Rule& rule_;
  const int64_t* sides_;
  uint64_t reach_ = 0;
  double low_ = 0;
};

}  // namespace gunwale::detail::cpu
