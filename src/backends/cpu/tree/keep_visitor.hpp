// The walk for a query's k nearest rows.
#pragma once

#include <bit>

#include "backends/cpu/tree/query.hpp"
#include "backends/shared/pairs/rules.hpp"

namespace gunwale::detail::cpu {

using scalar::Candidate;

/// Rows wait unmeasured, in the order of their gauges, so that little more than k are measured.
/// With many neighbours, or a gauge that only bounds the key, each is measured at once.
template <class T>
class KeepVisitor final : public TreeVisitor {
 public:
  /// `kept` is in order if k is small, and otherwise a max-heap.
  KeepVisitor(const TreeQuery<T>& query, Candidate* kept, int64_t k)  // NOLINT(*-member-init)
      : query_(query), kept_(kept), k_(k) {
    tighten();
  }

  bool wants(Subtree part) override {
    settle();
    return Candidate{query_.least_key(part), query_.tree.nodes[part.node].least_name} < limit();
  }

  void take(int64_t first_place, const double* gauges, std::uint32_t open) override {
    const bool waits = k_ <= kMostInOrder && query_.gauge.is_exact() && query_.has_gauges;
    for (; open != 0; open &= open - 1) {
      const int at = std::countr_zero(open);
      const int64_t column = query_.column_at(first_place + at);
      if (query_.skips(column)) continue;
      if (waits) {
        const auto single = static_cast<float>(gauges[at] < kMostGauge ? gauges[at] : kMostGauge);
        keys_[waiting_] = (std::bit_cast<std::int32_t>(single) & ~kPlace) | waiting_;
        columns_[waiting_++] = column;
      } else if (!(gauges[at] > high)) {
        measure(column);
        tighten();
      }
    }
    if (waiting_ >= k_) thin();
  }

  /// Leaves `kept` in order if this was the last walk.
  void finish(bool is_last) {
    settle();
    if (is_last && k_ > kMostInOrder) std::sort_heap(kept_, kept_ + k_);
  }

 private:
  static constexpr int64_t kMostInOrder = 64;
  /// Stands for NaN and for any greater gauge.
  static constexpr double kMostGauge = 0x1p120;
  /// A key is a float32 gauge whose low bits hold its place among the waiting.
  static constexpr std::int32_t kPlace = kMostWaiting - 1;

  [[nodiscard]] Candidate limit() const { return kept_[k_ > kMostInOrder ? 0 : k_ - 1]; }

  void thin() {
    std::int32_t sorted[kMostWaiting];
    int64_t columns[kMostWaiting];
    sort_distinct(keys_, waiting_, sorted);
    const double kth = std::bit_cast<float>(sorted[k_ - 1] & ~kPlace);
    if (kth < kMostGauge) high = std::min(high, query_.gauge.past(kth * (1 + 0x1p-15) + 0x1p-140));
    const double most = high * (1 + 0x1p-23) + 0x1p-149;
    int left = static_cast<int>(k_);
    while (left < waiting_ && !(std::bit_cast<float>(sorted[left] & ~kPlace) > most)) ++left;
    for (int at = 0; at < left; ++at) {
      columns[at] = columns_[sorted[at] & kPlace];
      keys_[at] = (sorted[at] & ~kPlace) | at;
    }
    std::copy_n(columns, left, columns_);
    waiting_ = left;
    // The rest are too close to tell apart by gauges.
    if (waiting_ > k_ + 16) settle();
  }

  void settle() {
    if (waiting_ == 0) return;
    for (int at = 0; at < waiting_; ++at) measure(columns_[at]);
    waiting_ = 0;
    tighten();
  }

  void measure(int64_t column) {
    const Candidate found{query_.measure(column), query_.base.name(column)};
    if (!(found < limit())) return;
    if (k_ > kMostInOrder) return scalar::replace_top(kept_, k_, found);
    while (filled_ < k_ - 1 && kept_[filled_] < Candidate::last()) ++filled_;
    Candidate* at = kept_ + filled_;
    for (; at > kept_ && found < at[-1]; --at) *at = at[-1];
    *at = found;
  }

  /// Once the limit has the query's least key, only names can rule nodes out.
  void tighten() {
    high = std::min(high, query_.gauge.above(limit().ordinal));
    is_choosy = limit().ordinal <= query_.least;
  }

  const TreeQuery<T>& query_;
  Candidate* kept_;
  int64_t k_;
  /// The places before this one hold real candidates.
  int64_t filled_ = 0;
  int waiting_ = 0;
  std::int32_t keys_[kMostWaiting] = {};
  int64_t columns_[kMostWaiting];
};

}  // namespace gunwale::detail::cpu
