// The careful way to a row's gradient, for rows whose fast sums are not finite. It leaves out the
// pairs that the loss does not use, and works in float64 at any magnitude.
#pragma once

#include "backends/shared/pairs/gradient_math.hpp"

namespace gunwale::detail::scalar {

struct SlopeRule {
  Slope slope;
  double p;
  /// Features are complex.
  bool pairs;

  static SlopeRule of(const GradientPass& pass) { return {pass.slope, pass.p, pass.pairs}; }
};

/// One pair's slopes. Its distance is held as unit * rest^(1/p) / half, which cannot overflow.
template <class T>
class PairSlopes {
 public:
  /// A distance that has lost digits is measured again.
  template <class Team>
  GUNWALE_FORMULA PairSlopes(const Team& team, SlopeRule rule, const T* a, const T* b,
                             int64_t pitch, T distance)
      : rule_(rule), a_(a), b_(b), unit_(distance) {
    if (!reads_distances(rule.slope) || is_ordinary(distance) || !(distance > 0)) return;
    if (distance > 1) half_ = 0.25;
    unit_ = team_max(team, pitch, [&](int64_t k) { return size(k); });
    if (rule.slope == Slope::largest) return;
    const int step = rule.pairs ? 2 : 1;
    const double rest =
        team_sum(team, pitch / step, [&](int64_t i) { return share_to(size(i * step), rule.p); });
    factor_ = power(rest, 1 / rule.p - 1);
  }

  [[nodiscard]] GUNWALE_FORMULA double operator[](int64_t k) const {
    if (rule_.slope == Slope::products) return b_[k];
    if (rule_.slope == Slope::squares) return gap(k);
    const double own = size(k);
    if (own == 0 && !std::isnan(unit_)) return 0;
    if (rule_.slope == Slope::euclidean) return gap(k) / unit_ * factor_;
    const double direction = rule_.pairs ? gap(k) / own : (gap(k) < 0 ? -1 : 1);
    if (rule_.slope == Slope::absolute) return direction;
    if (std::isnan(unit_)) return unit_;
    if (rule_.slope == Slope::powers) return direction * share_to(own, rule_.p - 1) * factor_;
    // The largest gap, as the distance's own type has it.
    const double least = rule_.pairs ? unit_ * (1 - 8 * kRoundoff<T>) : unit_;
    return static_cast<T>(own) < static_cast<T>(least) ? 0 : direction;
  }

 private:
  [[nodiscard]] GUNWALE_FORMULA double gap(int64_t k) const {
    return a_[k] * half_ - b_[k] * half_;
  }
  [[nodiscard]] GUNWALE_FORMULA double size(int64_t k) const {
    return rule_.pairs ? modulus(gap(k & ~int64_t{1}), gap(k | 1)) : magnitude(gap(k));
  }
  /// (size / unit)^exponent, where the quotient may underflow.
  [[nodiscard]] GUNWALE_FORMULA double share_to(double size, double exponent) const {
    const double share = size / unit_;
    if (share >= 0x1p-1022 || size == 0) return power(share, exponent);
    return std::exp(exponent * (logarithm(size) - logarithm(unit_)));
  }

  SlopeRule rule_;
  const T* a_;
  const T* b_;
  double unit_;
  double half_ = 1;
  double factor_ = 1;
};

/// Sets a row of sums to zero if any is not finite, and says so.
template <class T, class Team>
GUNWALE_FORMULA bool clear_if_spoiled(const Team& team, T* sums, int64_t pitch) {
  if (team_sum(team, pitch, [&](int64_t k) { return sums[k] * 0; }) == 0) return false;
  for (int64_t k = team.lane(); k < pitch; k += team.size()) sums[k] = 0;
  return true;
}

template <class T>
struct PairPull {
  double upstream;
  T distance;
  const T* other;
};

/// Adds to `sums` the pull on `row` of `count` other rows. `pull_of(j)` gives a PairPull. A member
/// of the team sums kHeld features at a time.
template <int kHeld, class T, class Team, class PullOf>
GUNWALE_FORMULA void repair_row(const Team& team, SlopeRule rule, const T* row, int64_t count,
                                int64_t pitch, PullOf pull_of, T* sums) {
  for (int64_t first = 0; first < pitch; first += kHeld * team.size()) {
    double totals[kHeld] = {};
    const auto for_each_feature = [&](auto visit) {
      for (int i = 0; i < kHeld; ++i) {
        const int64_t k = first + i * team.size() + team.lane();
        if (k >= pitch) break;
        visit(totals[i], k);
      }
    };
    for (int64_t j = 0; j < count; ++j) {
      const PairPull<T> pull = pull_of(j);
      if (pull.upstream == 0) continue;
      const PairSlopes<T> slopes(team, rule, row, pull.other, pitch, pull.distance);
      for_each_feature([&](double& total, int64_t k) { total += pull.upstream * slopes[k]; });
    }
    for_each_feature([&](double total, int64_t k) { sums[k] = static_cast<T>(sums[k] + total); });
  }
}

}  // namespace gunwale::detail::scalar
