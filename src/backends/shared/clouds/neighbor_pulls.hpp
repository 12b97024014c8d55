// The steps of knn's gradient. Each row sums its own pairs in their order, so nothing is atomic.
#pragma once

#include "backends/shared/pairs/gradient_repair.hpp"

namespace gunwale::detail::step {

/// The pairs of some consecutive queries, with the rows of a batch numbered through all its clouds.
/// An item is a query. Then the pairs are sorted by their base rows, and with `pulls_base` an item
/// is a place in that order. T is float or double.
template <class T>
struct PullNeighbors {
  static constexpr int kTeam = 8;

  scalar::SlopeRule rule;
  double factor;
  const T* queries;
  const T* base;
  int64_t width;
  int64_t pitch;
  /// Of a cloud.
  int64_t query_count;
  int64_t base_count;
  int64_t k;
  int64_t first_query;
  int64_t pairs;
  // For each pair.
  const T* upstream;
  T* distances;
  /// The caller's indices, which the queries turn into 1 + the base row, or 0 for none.
  int64_t* rows;
  int64_t* numbers;
  /// Null if they are not needed.
  T* sums;
  bool pulls_base = false;

  template <class Team>
  GUNWALE_FORMULA void operator()(const Team& team, int64_t item) const {
    int64_t row = first_query + item;
    int64_t first = item * k;
    int64_t count = k;
    if (pulls_base) {
      if (rows[item] == 0 || (item > 0 && rows[item - 1] == rows[item])) return;
      row = rows[item] - 1;
      first = item;
      for (count = 1; first + count < pairs && rows[first + count] == rows[first];) ++count;
    } else {
      measure(team, row, first);
    }
    if (sums == nullptr) return;
    const auto pull_of = [&](int64_t j) {
      const int64_t pair = numbers[first + j];
      if (rows[first + j] == 0) return scalar::PairPull<T>{0, 0, nullptr};
      const T* other =
          pulls_base ? queries + (first_query + pair / k) * pitch : base + (rows[pair] - 1) * pitch;
      return scalar::PairPull<T>{factor * upstream[pair], distances[pair], other};
    };
    scalar::repair_row<std::is_same_v<Team, scalar::Solo> ? 32 : 4>(
        team, rule, (pulls_base ? base : queries) + row * pitch, count, width, pull_of,
        sums + row * pitch);
  }

 private:
  template <class Team>
  GUNWALE_FORMULA void measure(const Team& team, int64_t query, int64_t first) const {
    for (int64_t pair = first; pair < first + k; ++pair) {
      const int64_t index = rows[pair];
      const bool is_inside = index >= 0 && index < base_count;
      const int64_t row = query / query_count * base_count + index;
      const T distance = is_inside && reads_distances(rule.slope)
                             ? distance_of(team, queries + query * pitch, base + row * pitch)
                             : 0;
      team.sync();
      if (team.lane() > 0) continue;
      rows[pair] = is_inside ? row + 1 : 0;
      numbers[pair] = pair;
      distances[pair] = distance;
      for (int64_t i = 0; i < width && !is_inside && index != -1 && sums != nullptr; ++i)
        sums[query * pitch + i] = static_cast<T>(kNaN);
    }
    team.sync();
  }

  /// Infinity leaves it to PairSlopes, which is right at any magnitude.
  template <class Team>
  GUNWALE_FORMULA T distance_of(const Team& team, const T* a, const T* b) const {
    const auto gap = [&](int64_t i) { return scalar::magnitude(static_cast<double>(a[i]) - b[i]); };
    const double squares =
        scalar::team_sum(team, width, [&](int64_t i) { return gap(i) * gap(i); });
    if (std::isnan(squares)) return static_cast<T>(squares);
    const bool is_plain = rule.slope == Slope::euclidean && squares > 0x1p-900;
    return static_cast<T>(is_plain ? std::sqrt(squares) : kInfinity);
  }
};

}  // namespace gunwale::detail::step
