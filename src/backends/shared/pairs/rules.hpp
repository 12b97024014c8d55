// What epilogue::Visit can do with close pairs. Threads apply a rule to pairs in any order, so its
// outcome must not depend on that. Rows go by their names, and keys are ordinals. A rule has:
//   reach(a)         the greatest key that matters for any pair of query a
//   limit(a, b)      the greatest key that still matters for this pair, or kNoKey
//   reads_key()      false if `take` need only know that the pair is within its limit
//   take(a, b, key)  for a pair within its limit
//   side(a)          if the rule has it: a number from 0 up, and rows with the same never matter
//   settle(a, rows)  if the rule has it: see `settles`
#pragma once

#include <variant>

#include "backends/shared/atomics.hpp"
#include "backends/shared/pairs/search_order.hpp"

namespace gunwale::detail {
namespace scalar {

/// Below the ordinal of every key.
inline constexpr uint64_t kNoKey = 0;

/// Puts `entry` in place of the top of a max-heap.
GUNWALE_FORMULA void replace_top(Candidate* heap, int64_t size, Candidate entry) {
  int64_t at = 0;
  for (int64_t child = 1; child < size; child = 2 * at + 1) {
    if (child + 1 < size && heap[child] < heap[child + 1]) ++child;
    if (!(entry < heap[child])) break;
    heap[at] = heap[child];
    at = child;
  }
  heap[at] = entry;
}

/// Each row's k least candidates, as a max-heap that starts full of Candidate::last().
struct Heaps {
  int64_t k;
  Candidate* entries;
  /// No greater key can join a row's heap.
  uint64_t* limits;
  std::int32_t* locks;

  GUNWALE_FORMULA void offer(int64_t row, Candidate found) const {
    if (found.ordinal > load(limits + row)) return;
    under_lock(locks + row, [&] {
      Candidate* heap = entries + row * k;
      if (!(found < heap[0])) return;
      replace_top(heap, k, found);
      if (heap[0].ordinal < load(limits + row)) store(limits + row, heap[0].ordinal);
    });
  }
};

/// Disjoint sets of rows. A parent never comes after its child, so a root is its set's lowest row.
struct Forest {
  int64_t* parents;

  [[nodiscard]] GUNWALE_FORMULA int64_t root(int64_t row) const {
    for (int64_t parent = load(parents + row); parent != row;) {
      const int64_t above = load(parents + parent);
      if (above != parent) store(parents + row, above);
      row = parent;
      parent = above;
    }
    return row;
  }

  /// False if they were in one set already.
  GUNWALE_FORMULA bool join(int64_t a, int64_t b) const {  // NOLINT(modernize-use-nodiscard)
    while ((a = root(a)) != (b = root(b))) {
      if (a < b ? replace(parents + b, b, a) : replace(parents + a, a, b)) return true;
    }
    return false;
  }
};

GUNWALE_FORMULA uint64_t greater(uint64_t a, uint64_t b) { return a > b ? a : b; }

}  // namespace scalar

namespace rule {

using scalar::kNoKey;

/// The side of rows that have several.
inline constexpr int64_t kMixedSides = -1;

/// Base rows that are all equal, and within a query's reach.
struct EqualRows {
  int64_t least_name;
  /// Of the one that comes last in its tile.
  int64_t last_name;
  int64_t count;
  uint64_t key;
};

/// True if the rule has dealt with all of a query's pairs with these rows at once, whether or not
/// they are skipped. Rows that are not finite are no distance 0 from each other.
template <class Rule>
GUNWALE_FORMULA bool settles(const Rule& rule, int64_t a, EqualRows rows) {
  if constexpr (requires { rule.settle(a, rows); }) {
    if (rows.key < scalar::ordinal_of(kInfinity)) return rule.settle(a, rows);
  }
  return false;
}

/// Offers each of the two rows to the other's neighbours. A query must have had a limit no less
/// than those of the rows that it meets, and `reaches` has that.
struct Graph {
  scalar::Heaps neighbors;
  const uint64_t* reaches;

  [[nodiscard]] GUNWALE_FORMULA uint64_t reach(int64_t a) const { return reaches[a]; }
  [[nodiscard]] GUNWALE_FORMULA uint64_t own_limit(int64_t row) const {
    return scalar::load(neighbors.limits + row);
  }
  [[nodiscard]] GUNWALE_FORMULA uint64_t limit(int64_t a, int64_t b) const {
    return scalar::greater(own_limit(a), own_limit(b));
  }
  GUNWALE_FORMULA static bool reads_key() { return true; }
  GUNWALE_FORMULA void take(int64_t a, int64_t b, uint64_t key) const {
    neighbors.offer(a, {key, b});
    neighbors.offer(b, {key, a});
  }
};

/// Finds each query's nearest row of another group, with a key no less than either row's floor.
struct Bridge {
  scalar::Heaps nearest;
  const int64_t* groups;
  const uint64_t* floors;

  [[nodiscard]] GUNWALE_FORMULA int64_t side(int64_t a) const { return groups[a]; }
  [[nodiscard]] GUNWALE_FORMULA uint64_t reach(int64_t a) const {
    return scalar::load(nearest.limits + a);
  }
  [[nodiscard]] GUNWALE_FORMULA uint64_t limit(int64_t a, int64_t b) const {
    if (groups[a] == groups[b]) return kNoKey;
    const uint64_t most = reach(a);
    return floors[b] <= most ? most : kNoKey;
  }
  GUNWALE_FORMULA static bool reads_key() { return true; }
  GUNWALE_FORMULA void take(int64_t a, int64_t b, uint64_t key) const {
    nearest.offer(a, edge(a, b, key));
  }
  /// Equal rows have equal floors.
  [[nodiscard]] GUNWALE_FORMULA bool settle(int64_t a, EqualRows rows) const {
    const scalar::Candidate best = edge(a, rows.least_name, rows.key);
    return best.ordinal > reach(a) || !(best < nearest.entries[a]);
  }
  [[nodiscard]] GUNWALE_FORMULA scalar::Candidate edge(int64_t a, int64_t b, uint64_t key) const {
    return {scalar::greater(key, scalar::greater(floors[a], floors[b])), b};
  }
};

/// For the rules with one limit for all pairs.
struct Radius {
  uint64_t radius;

  [[nodiscard]] GUNWALE_FORMULA uint64_t reach(int64_t /*a*/) const { return radius; }
  GUNWALE_FORMULA static bool reads_key() { return false; }
};

/// Counts a pair for both of its rows. A count is exact while it is below `enough`.
struct Degree : Radius {
  int64_t* counts;
  int64_t enough;

  [[nodiscard]] GUNWALE_FORMULA bool lacks(int64_t row) const {
    return scalar::load(counts + row) < enough;
  }
  [[nodiscard]] GUNWALE_FORMULA uint64_t limit(int64_t a, int64_t b) const {
    return lacks(a) || lacks(b) ? radius : kNoKey;
  }
  GUNWALE_FORMULA void take(int64_t a, int64_t b, uint64_t /*key*/) const {
    if (lacks(a)) scalar::fetch_add(counts + a, 1);
    if (lacks(b)) scalar::fetch_add(counts + b, 1);
  }
  /// Each of so many rows learns this as a query, except the last, which may meet no tile.
  [[nodiscard]] GUNWALE_FORMULA bool settle(int64_t a, EqualRows rows) const {
    if (rows.count <= enough) return false;
    if (lacks(a)) scalar::fetch_add(counts + a, enough);
    if (lacks(rows.last_name)) scalar::fetch_add(counts + rows.last_name, enough);
    return true;
  }
};

/// Joins the sets of the two rows.
struct Link : Radius {
  scalar::Forest sets;

  [[nodiscard]] GUNWALE_FORMULA uint64_t limit(int64_t a, int64_t b) const {
    return sets.root(a) != sets.root(b) ? radius : kNoKey;
  }
  GUNWALE_FORMULA void take(int64_t a, int64_t b, uint64_t /*key*/) const { sets.join(a, b); }
  /// The others join the last as queries.
  [[nodiscard]] GUNWALE_FORMULA bool settle(int64_t a, EqualRows rows) const {
    sets.join(a, rows.last_name);
    return true;
  }
};

/// Gives each query the least group of its base rows, which are never queries themselves.
struct Adopt : Radius {
  int64_t* groups;

  [[nodiscard]] GUNWALE_FORMULA uint64_t limit(int64_t a, int64_t b) const {
    return groups[b] < scalar::load(groups + a) ? radius : kNoKey;
  }
  GUNWALE_FORMULA void take(int64_t a, int64_t b, uint64_t /*key*/) const {
    while (true) {
      const int64_t own = scalar::load(groups + a);
      if (own <= groups[b] || scalar::replace(groups + a, own, groups[b])) return;
    }
  }
};

/// Counts each query's pairs, and keeps them in no order while there is room.
struct Collect : Radius {
  /// The query that `counts` and the places start from.
  int64_t first;
  int64_t* counts;
  /// A pair also counts with its rows exchanged.
  bool mirrors;
  int64_t capacity;
  int64_t* cursor;
  /// A pair's place is its query, shifted by so many bits, and its base row.
  int shift;
  uint64_t* places;
  uint64_t* keys;

  [[nodiscard]] GUNWALE_FORMULA uint64_t limit(int64_t /*a*/, int64_t /*b*/) const {
    return radius;
  }
  [[nodiscard]] GUNWALE_FORMULA bool reads_key() const { return scalar::load(cursor) < capacity; }
  GUNWALE_FORMULA void take(int64_t a, int64_t b, uint64_t key) const {
    add(a, b, key);
    if (mirrors) add(b, a, key);
  }

  GUNWALE_FORMULA void add(int64_t query, int64_t row, uint64_t key) const {
    scalar::fetch_add(counts + (query - first), 1);
    const int64_t at = reads_key() ? scalar::fetch_add(cursor, 1) : capacity;
    if (at >= capacity) return;
    places[at] = (query - first) << shift | row;
    keys[at] = key;
  }
};

}  // namespace rule

struct PairRule {
  std::variant<rule::Graph, rule::Bridge, rule::Degree, rule::Link, rule::Adopt, rule::Collect>
      chosen;

  /// std::visit, for a GPU too.
  template <std::size_t kIndex = 0, class Use>
  GUNWALE_FORMULA auto with(Use use) const {  // NOLINT(modernize-use-nodiscard)
    if constexpr (kIndex + 1 < std::variant_size_v<decltype(chosen)>) {
      if (chosen.index() != kIndex) return with<kIndex + 1>(use);
    }
    return use(*std::get_if<kIndex>(&chosen));
  }

  [[nodiscard]] GUNWALE_FORMULA uint64_t reach(int64_t a) const {
    return with([&](const auto& rule) { return rule.reach(a); });
  }
  [[nodiscard]] GUNWALE_FORMULA uint64_t limit(int64_t a, int64_t b) const {
    return with([&](const auto& rule) { return rule.limit(a, b); });
  }
  [[nodiscard]] GUNWALE_FORMULA bool reads_key() const {
    return with([&](const auto& rule) { return rule.reads_key(); });
  }
  /// Takes the pair if it is within its limit.
  GUNWALE_FORMULA void offer(int64_t a, int64_t b, uint64_t key) const {
    with([&](const auto& rule) {
      if (key <= rule.limit(a, b)) rule.take(a, b, key);
    });
  }

  /// Whether a query's reach falls as it meets rows, so that it should meet a few of them first.
  [[nodiscard]] bool narrows() const { return std::holds_alternative<rule::Bridge>(chosen); }
};

}  // namespace gunwale::detail
