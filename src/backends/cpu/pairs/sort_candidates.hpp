// Sorting thousands of neighbours by comparisons would take longer than measuring them, since the
// processor guesses every second branch wrong.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <numeric>

#include "backends/shared/pairs/search_order.hpp"

namespace gunwale::detail::cpu {

/// Deals the candidates into buckets that divide the range of their ordinals evenly, and a crowded
/// bucket into its own. `spare` has room for `count` more.
inline void sort_candidates(scalar::Candidate* all, int64_t count, scalar::Candidate* spare) {
  constexpr int64_t kFew = 24;
  constexpr int kMostBits = 11;
  if (count <= kFew || count > UINT32_MAX) return std::sort(all, all + count);
  uint64_t least = all[0].ordinal;
  uint64_t most = least;
  for (int64_t at = 1; at < count; ++at) {
    least = std::min(least, all[at].ordinal);
    most = std::max(most, all[at].ordinal);
  }
  if (least == most) return std::sort(all, all + count);

  const int bits = std::min<int>(kMostBits, std::bit_width(static_cast<uint64_t>(count)) + 1);
  const int shift = std::max<int>(bits, std::bit_width(most - least)) - bits;
  const auto bucket = [&](const scalar::Candidate& one) { return (one.ordinal - least) >> shift; };
  // Each bucket's size, then its start, and after the dealing its end.
  std::array<std::uint32_t, 1 << kMostBits> places;  // NOLINT(*-member-init): as far as it is used
  const auto end = places.begin() + (1 << bits);
  std::fill(places.begin(), end, 0);
  for (int64_t at = 0; at < count; ++at) ++places[bucket(all[at])];
  std::exclusive_scan(places.begin(), end, places.begin(), std::uint32_t{0});
  for (int64_t at = 0; at < count; ++at) spare[places[bucket(all[at])]++] = all[at];

  int64_t start = 0;
  for (auto place = places.begin(); place != end; start = *place++) {
    if (*place - start > kFew) sort_candidates(spare + start, *place - start, all + start);
  }
  // Each is now within kFew of its place.
  for (int64_t at = 0; at < count; ++at) {
    int64_t to = at;
    for (; to > 0 && spare[at] < all[to - 1]; --to) all[to] = all[to - 1];
    all[to] = spare[at];
  }
}

}  // namespace gunwale::detail::cpu
