// Small pieces of work on each item of an array, written once for the CPU and for CUDA. A team of
// up to kTeam threads takes an item.
#pragma once

#include "backends/shared/clouds/neighbor_pulls.hpp"
#include "backends/shared/clouds/pick_farthest.hpp"
#include "backends/shared/pairs/row_summary.hpp"
#include "backends/shared/pairs/rules.hpp"

namespace gunwale::detail {
namespace step {

/// Keys as the distances that they stand for, in float32 or float64.
struct Distances {
  void* data;
  bool is_wide;
  double sign;

  GUNWALE_FORMULA void store(int64_t at, uint64_t ordinal) const {
    const double distance = scalar::key_of(ordinal) * sign + 0.0;
    if (is_wide) {
      static_cast<double*>(data)[at] = distance;
    } else {
      static_cast<float*>(data)[at] = static_cast<float>(distance);
    }
  }
};

struct EmptyHeaps {
  static constexpr int kTeam = 1;
  scalar::Candidate* entries;

  template <class Team>
  GUNWALE_FORMULA void operator()(const Team& /*team*/, int64_t at) const {
    entries[at] = scalar::Candidate::last();
  }
};

/// Reverses sorted lists, since a list in falling order is a max-heap.
struct FillHeaps {
  static constexpr int kTeam = 1;
  const double* distances;
  const int64_t* indices;
  int64_t k;
  scalar::Candidate* entries;

  template <class Team>
  GUNWALE_FORMULA void operator()(const Team& /*team*/, int64_t at) const {
    entries[at + k - 1 - 2 * (at % k)] = {scalar::ordinal_of(distances[at]), indices[at]};
  }
};

/// Sorts each heap, and writes it out if `indices` is not null.
struct SortHeap {
  static constexpr int kTeam = 1;
  scalar::Candidate* entries;
  int64_t k;
  int64_t* indices = nullptr;
  Distances distances{};

  template <class Team>
  GUNWALE_FORMULA void operator()(const Team& /*team*/, int64_t row) const {
    scalar::Candidate* heap = entries + row * k;
    for (int64_t left = k - 1; left >= 0; --left) {
      const scalar::Candidate top = heap[0];
      scalar::replace_top(heap, left, heap[left]);
      heap[left] = top;
      if (indices == nullptr) continue;
      indices[row * k + left] = top.index;
      distances.store(row * k + left, top.ordinal);
    }
  }
};

/// Turns the places of rule::Collect into base rows, and writes out its keys.
struct FinishPair {
  static constexpr int kTeam = 1;
  uint64_t* places;
  int shift;
  const uint64_t* keys;
  Distances distances;

  template <class Team>
  GUNWALE_FORMULA void operator()(const Team& /*team*/, int64_t at) const {
    places[at] &= (uint64_t{1} << shift) - 1;
    distances.store(at, keys[at]);
  }
};

struct Scatter {
  static constexpr int kTeam = 1;
  int64_t* to;
  const int64_t* places;
  const int64_t* values;

  template <class Team>
  GUNWALE_FORMULA void operator()(const Team& /*team*/, int64_t at) const {
    to[places[at]] = values[at];
  }
};

struct CentreReport {
  double weight;
  /// Of the features of its sums.
  double total;
  /// The squared distance that it has moved, and the most that one feature has.
  double shift;
  double largest_move;
  double length;
};

/// Moves a centre to the mean of its GroupSums, unless that is undefined or `moves` is not set.
struct MoveCentre {
  static constexpr int kTeam = 32;
  double* centres;
  int64_t features;
  const double* sums;
  bool moves;
  bool unit_length;
  /// See epilogue::Assign.
  double* slack;
  bool is_rounded;
  CentreReport* reports;

  template <class Team>
  GUNWALE_FORMULA void operator()(const Team& team, int64_t number) const {
    double* centre = centres + number * features;
    const double* sum = sums + number * (features + 1);
    const double divisor = unit_length ? scalar::row_length(team, sum, features) : sum[features];
    const auto moved = [&](int64_t k) {
      return moves && divisor > 0 ? sum[k] / divisor : centre[k];
    };
    const auto move = [&](int64_t k) { return scalar::magnitude(moved(k) - centre[k]); };
    CentreReport report{
        sum[features], scalar::team_sum(team, features, [&](int64_t k) { return sum[k]; }),
        scalar::team_sum(team, features, [&](int64_t k) { return move(k) * move(k); }),
        scalar::team_max(team, features, move), 0};
    for (int64_t k = team.lane(); k < features; k += team.size()) centre[k] = moved(k);
    report.length = scalar::row_length(team, centre, features);
    if (team.lane() > 0) return;
    reports[number] = report;
    // Rounding to float32 moves a centre, or a row that has been normalised, by 2^-24 of its
    // length.
    slack[number] =
        unit_length ? 0x1p-20 : (is_rounded ? 0x1p-22 * report.length + 0x1p-120 : 0x1p-1000);
  }
};

}  // namespace step

struct Step {
  std::variant<step::EmptyHeaps, step::FillHeaps, step::SortHeap, step::FinishPair, step::Scatter,
               step::MoveCentre, step::PickFarthest<float>, step::PickFarthest<double>,
               step::PullNeighbors<float>, step::PullNeighbors<double>>
      chosen;
};

}  // namespace gunwale::detail
