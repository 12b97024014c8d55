// The walks that take every row within a limit.
#pragma once

#include <bit>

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

/// For a node whose rows are on several sides.
inline constexpr int64_t kMixedSides = -1;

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
    return query_.least_key(part) <= reach_;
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
