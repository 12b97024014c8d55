// The step of farthest_points.
#pragma once

#include "backends/shared/pairs/search_order.hpp"

namespace gunwale::detail::step {

/// Makes some picks. An item is one of the `parts` of a cloud. With several parts it makes one
/// pick, and the next run learns from `bests` which point won. T is float or double.
template <class T>
struct PickFarthest {
  static constexpr int kTeam = 1024;
  /// The keys of points that have been picked, and of those that are not finite.
  static constexpr uint64_t kPicked = 0;
  static constexpr uint64_t kLost = 1;

  const T* points;
  int64_t count;
  int64_t features;
  /// For each cloud, its length and its first pick. Or null.
  const int64_t* settings;
  /// For each point, a key that rises with its distance from the nearest pick.
  uint64_t* keys;
  int64_t parts;
  /// Of each item: the last run's, and this one's.
  const scalar::Candidate* earlier_bests;
  scalar::Candidate* bests;
  int64_t first_pick;
  int64_t end_pick;
  int64_t k;
  int64_t* indices;

  template <class Team>
  GUNWALE_FORMULA void operator()(const Team& team, int64_t item) const {
    const int64_t cloud = item / parts;
    const int64_t length = settings != nullptr ? settings[2 * cloud] : count;
    const int64_t begin = item % parts * ceil_div(count, parts);
    const int64_t end = std::min(length, begin + ceil_div(count, parts));
    const T* own = points + cloud * count * features;
    uint64_t* own_keys = keys + cloud * count;
    scalar::Candidate best = scalar::Candidate::last();
    if (first_pick == 0) {
      best.index = settings != nullptr ? settings[2 * cloud + 1] : 0;
      for (int64_t at = begin + team.lane(); at < end; at += team.size())
        own_keys[at] =
            key_of_gap(own + at * features, own + at * features) == kNoGap ? kLost : kNoGap - 1;
    } else {
      for (int64_t part = team.lane(); part < parts; part += team.size())
        best = std::min(best, earlier_bests[cloud * parts + part]);
      best = least(team, best);
    }
    for (int64_t pick = first_pick; pick < end_pick; ++pick) {
      const int64_t picked = pick < length ? best.index : -1;
      if (item % parts == 0 && team.lane() == 0) indices[cloud * k + pick] = picked;
      if (picked < 0) continue;
      best = scalar::Candidate::last();
      for (int64_t at = begin + team.lane(); at < end; at += team.size()) {
        const uint64_t gap = key_of_gap(own + at * features, own + picked * features);
        const uint64_t key = at == picked ? uint64_t{kPicked} : std::min(own_keys[at], gap);
        own_keys[at] = key;
        if (~key < best.ordinal) best = {~key, at};
      }
      best = least(team, best);
    }
    if (team.lane() == 0) bests[item] = best;
  }

 private:
  static constexpr uint64_t kNoGap = ~uint64_t{0};

  template <class Team>
  GUNWALE_FORMULA static scalar::Candidate least(const Team& team, scalar::Candidate own) {
    const auto lesser = [](auto a, auto b) { return a < b ? a : b; };
    const uint64_t ordinal = team.reduce(own.ordinal, lesser);
    return {ordinal, team.reduce(own.ordinal == ordinal ? own.index : int64_t{kUnlimited}, lesser)};
  }

  /// The bits of the squared distance, with the sign's place given to the exponent so that no
  /// square is out of range. It is above kLost, and kNoGap if a point is not finite.
  GUNWALE_FORMULA uint64_t key_of_gap(const T* a, const T* b) const {
    const auto squares = [&](double scale_rows, double scale_gaps) {
      double sum = 0;
      for (int64_t i = 0; i < features; ++i) {
        const double gap = (a[i] * scale_rows - b[i] * scale_rows) * scale_gaps;
        sum += gap * gap;
      }
      return sum;
    };
    double sum = squares(1, 1);
    uint64_t exponent = 1000;
    if (sum < 0x1p-900 || (sizeof(T) == 8 && sum > 0x1p900)) {
      exponent = sum < 1 ? 0 : 2040;
      sum = sum < 1 ? squares(1, 0x1p500) : squares(0x1p-520, 1);
    }
    uint64_t bits = 0;
    memcpy(&bits, &sum, sizeof(sum));
    return sum < kInfinity ? bits + (exponent << 52) + kLost + 1 : uint64_t{kNoGap};
  }
};

}  // namespace gunwale::detail::step
