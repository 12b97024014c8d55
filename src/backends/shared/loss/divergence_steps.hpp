// A divergence's two passes over the rows of a tile, which are lean enough to run at the speed of a
// GPU's memory. T is float or double.
#pragma once

#include "backends/shared/loss/logit_steps.hpp"

namespace gunwale::detail::loss {

/// A member's next quads of a row, `gap` quads apart. Classes past the end are masked.
template <class T>
struct Quads {
  static constexpr int kCount = 16 / sizeof(T);

  GUNWALE_HOST_DEVICE Quads(const Lines<T>& lines, int64_t row, int64_t first,
                            int gap) {  // NOLINT(*-member-init)
    const auto* from = reinterpret_cast<const Quad<T>*>(lines.data + row * lines.pitch + first);
    const int left = lines.remaining(first);
    for (int d = 0; d < kCount; ++d) all[d] = from[4 * d * gap < left ? d * gap : 0];
    if (left >= 4 * (kCount - 1) * gap + 4) return;
    for (int i = 0; i < 4 * kCount; ++i) {
      if (i / 4 * 4 * gap + i % 4 >= left) all[i / 4].at[i % 4] = static_cast<T>(kLowest);
    }
  }

  GUNWALE_HOST_DEVICE T operator[](int i) const { return all[i / 4].at[i % 4]; }

  Quad<T> all[kCount];
};

/// Adds a row's classes to the maximum and the sum of its summary, which starts anew at class 0.
template <class T>
struct Total {
  LossRule rule;
  Lines<T> logits;
  Aims aims;
  int64_t first_class;
  TokenSummary* summaries;

  template <class Team>
  GUNWALE_HOST_DEVICE void operator()(const Team& team, int64_t row) const {
    constexpr int kValues = 4 * Quads<T>::kCount;
    if (aims.ignores(row)) return;
    const auto scale = static_cast<T>(rule.scale);
    T max = kNoMax<T>;
    double total = 0;
    const auto raise = [&](T largest) {
      if (!(largest > max)) return;
      total *= exponential((max - largest) * scale);
      max = largest;
    };
    for (int64_t first = 4 * team.lane(); first < logits.length; first += kValues * team.size()) {
      const Quads<T> quads(logits, row, first, team.size());
      T largest = max;
      for (int i = 0; i < kValues; ++i) largest = quads[i] > largest ? quads[i] : largest;
      raise(largest);
      T sum = 0;
      for (int i = 0; i < kValues; ++i) sum += exponential((quads[i] - max) * scale);
      total += sum;
    }
    raise(team_largest(team, max));
    const TokenSummary found{max, team_total(team, total), 0, 0, 0};
    if (team.lane() > 0) return;
    if (first_class > 0) return merge(summaries[row], found, rule);
    summaries[row] = found;
  }
};

/// Compares the student's probabilities p with the teacher's q. It adds the classes to each row's
/// loss and centre, or writes the student's gradient from a finished centre. A beta of 0 has no
/// centre, so it can do both at once.
template <class T>
struct Diverge {
  LossRule rule;
  T beta;
  Lines<T> student;
  Lines<T> teacher;
  Aims aims;
  WideArray state;
  /// Null not to add.
  RowSummary* costs;
  /// Null not to write. Only their lifts are read.
  const RowPull* pulls;
  SlopeTile out;

  /// The p - q in a cost sums to 0. It keeps each term from being negative, and takes the rounding
  /// of the two log-sum-exps out of the sum. `gap` is log(q / p).
  template <class Team>
  GUNWALE_HOST_DEVICE void operator()(const Team& team, int64_t row) const {
    if (pulls == nullptr && aims.ignores(row)) return;
    const auto centre = static_cast<T>(state[row * kDivergenceWidth + kCentre]);
    if (beta == 0) {
      visit(team, row, [](T p, T q, T gap) { return Terms{weighted(q, gap) + (p - q), 0, p - q}; });
    } else if (beta == 1) {
      visit(team, row, [centre](T p, T q, T gap) {
        const T own = weighted(p, -gap);
        return Terms{own + (q - p), own + (q - p), own - weighted(p, centre)};
      });
    } else {
      visit(team, row, [centre, beta = beta](T p, T q, T gap) {
        // The logarithm of the mixture over the larger of the two.
        const T mixed = std::log1p((gap > 0 ? 1 - beta : beta) * std::expm1(-std::fabs(gap)));
        const T own = weighted(p, -(gap > 0 ? mixed + gap : mixed));
        const T other = weighted(q, -(gap > 0 ? mixed : mixed - gap));
        return Terms{(1 - beta) * own + beta * other, own, (1 - beta) * (own - p * centre)};
      });
    }
  }

 private:
  struct Terms {
    T cost;
    T own;
    T slope;
  };

  template <class Team, class Formula>
  GUNWALE_HOST_DEVICE void visit(const Team& team, int64_t row, Formula formula) const {
    constexpr int kCount = Quads<T>::kCount;
    const int64_t at = row * kDivergenceWidth;
    const auto kept = [&](int field) { return static_cast<T>(state[at + field]); };
    const T lift =
        pulls != nullptr ? static_cast<T>(pulls[row].lift * out.totals->gradient_scale) : 0;
    const auto scale = static_cast<T>(rule.scale);
    const T max_p = kept(kStudentMax);
    const T rest_p = kept(kStudentRest);
    const T max_q = kept(kTeacherMax);
    const T rest_q = kept(kTeacherRest);
    const int gap = team.size();
    double cost = 0;
    double own = 0;
    for (int64_t first = 4 * team.lane(); first < student.length; first += 4 * kCount * gap) {
      const Quads<T> of_p(student, row, first, gap);
      const Quads<T> of_q(teacher, row, first, gap);
      const int left = student.remaining(first);
      Terms sums{};
#ifdef __CUDA_ARCH__
#pragma unroll
#endif
      for (int d = 0; d < kCount; ++d) {
        if (4 * d * gap >= left) break;
        Quad<T> slopes{};
        for (int i = 0; i < 4; ++i) {
          const T log_p = (of_p[4 * d + i] - max_p) * scale - rest_p;
          const T log_q = (of_q[4 * d + i] - max_q) * scale - rest_q;
          const Terms terms = formula(exponential(log_p), exponential(log_q), log_q - log_p);
          sums.cost += terms.cost;
          sums.own += terms.own;
          slopes.at[i] = weighted(lift, terms.slope);
        }
        if (pulls != nullptr) out.store(row, first + 4 * d * gap, slopes);
      }
      cost += sums.cost;
      own += sums.own;
    }
    if (costs == nullptr) return;
    cost = team_total(team, cost);
    own = team_total(team, own);
    if (team.lane() > 0) return;
    costs[row].gap += cost;
    state.set(at + kCentre, state[at + kCentre] + own);
  }
};

}  // namespace gunwale::detail::loss
