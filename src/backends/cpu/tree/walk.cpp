// Compiled once for each instruction set: foreach_target.h includes this file again.
#include "backends/cpu/tree/walk.hpp"

#include "backends/cpu/simd/simd_targets.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/tree/walk.cpp"
// clang-format off
#include <hwy/foreach_target.h>
#include <hwy/highway.h>
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace gunwale::detail::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;
using Doubles = hn::CappedTag<double, 4>;
using Vector = hn::Vec<Doubles>;
constexpr int64_t kLanes = hn::MaxLanes(Doubles());

template <Norm kNorm>
HWY_INLINE Vector add_gap(Vector sum, Vector gap) {
  if constexpr (kNorm == Norm::squares) return hn::MulAdd(gap, gap, sum);
  if constexpr (kNorm == Norm::absolute) return hn::Add(sum, hn::Abs(gap));
  // Unlike Max, this gives NaN on every processor for a row that is all NaN.
  return hn::IfThenElse(hn::Lt(hn::Abs(gap), sum), sum, hn::Abs(gap));
}

/// `gap`, or the way around a periodic box between values of these magnitudes if that is shorter.
HWY_INLINE Vector shorter_way(Vector gap, Vector half, Vector own, Vector other) {
  const Vector around = hn::Add(hn::Sub(half, own), hn::Sub(half, other));
  return hn::IfThenElse(hn::Lt(around, hn::Abs(gap)), around, gap);
}

/// Never NaN, since a gap that is NaN counts as 0.
template <Norm kNorm, bool kWraps>
HWY_INLINE double gauge_of_box(const double* box, int64_t pitch, Vector scale, const double* query,
                               const double* halves) {
  const Doubles d;
  Vector sum = hn::Zero(d);
  for (int64_t k = 0; k < pitch; k += kLanes) {
    const Vector own = hn::LoadU(d, query + k);
    const Vector below = hn::Sub(hn::LoadU(d, box + k), own);
    const Vector above = hn::Sub(own, hn::LoadU(d, box + pitch + k));
    Vector gap = hn::Or(hn::IfThenElseZero(hn::Gt(below, hn::Zero(d)), below),
                        hn::IfThenElseZero(hn::Gt(above, hn::Zero(d)), above));
    if constexpr (kWraps) {
      const Vector farthest =
          hn::Max(hn::Neg(hn::LoadU(d, box + k)), hn::LoadU(d, box + pitch + k));
      gap = shorter_way(gap, hn::LoadU(d, halves + k), hn::Abs(own), farthest);
    }
    sum = add_gap<kNorm>(sum, hn::Mul(gap, scale));
  }
  return hn::GetLane(kNorm == Norm::largest ? hn::MaxOfLanes(d, sum) : hn::SumOfLanes(d, sum));
}

template <Norm kNorm, bool kWraps>
HWY_INLINE void visit_leaf(const TreeView& tree, Subtree leaf, Vector scale, const double* query,
                           const double* halves, TreeVisitor& visitor) {
  const Doubles d;
  constexpr int64_t kVectors = kLeafRows / kLanes;
  Vector sums[kVectors];
  for (Vector& sum : sums) sum = hn::Zero(d);
  const double* points = tree.points + leaf.first_leaf * tree.width * kLeafRows;
  for (int64_t k = 0; k < tree.width; ++k, points += kLeafRows) {
    const Vector own = hn::Set(d, query[k]);
    for (int64_t i = 0; i < kVectors; ++i) {
      const Vector other = hn::LoadU(d, points + i * kLanes);
      Vector gap = hn::Sub(other, own);
      if constexpr (kWraps)
        gap = shorter_way(gap, hn::Set(d, halves[k]), hn::Abs(own), hn::Abs(other));
      sums[i] = add_gap<kNorm>(sums[i], hn::Mul(gap, scale));
    }
  }
  double gauges[kLeafRows];
  std::uint32_t closed = 0;
  for (int64_t i = 0; i < kVectors; ++i) {
    hn::StoreU(sums[i], d, gauges + i * kLanes);
    std::uint8_t bits[8] = {};
    hn::StoreMaskBits(d, hn::Gt(sums[i], hn::Set(d, visitor.high)), bits);
    closed |= std::uint32_t{bits[0]} << i * kLanes;
  }
  const int64_t first = leaf.first_leaf * kLeafRows;
  const std::uint32_t open = ~closed & ~0U >> (kLeafRows - (tree.end_of(leaf) - first));
  if (open != 0) visitor.take(first, gauges, open);
}

template <Norm kNorm, bool kWraps>
void walk_by(const TreeView& given, double scale, const double* query, const double* halves,
             TreeVisitor& visitor) {
  struct Waiting {
    Subtree part;
    double gauge;
  };
  const TreeView tree = given;
  const Vector scales = hn::Set(Doubles(), scale);
  const auto waiting = [&](Subtree part) HWY_ATTR {
    const double* box = tree.boxes + part.node * 2 * tree.pitch;
    return Waiting{part, gauge_of_box<kNorm, kWraps>(box, tree.pitch, scales, query, halves)};
  };
  Waiting stack[64];
  stack[0] = waiting(tree.root());
  for (int size = 1; size > 0;) {
    for (Waiting next = stack[--size]; !(next.gauge > visitor.high);) {
      const Subtree part = next.part;
      if ((visitor.is_choosy || tree.nodes[part.node].is_point) && !visitor.wants(part)) break;
      if (part.leaves == 1) {
        visit_leaf<kNorm, kWraps>(tree, part, scales, query, halves, visitor);
        break;
      }
      const Waiting left = waiting(part.left());
      const Waiting right = waiting(part.right());
      const bool goes_right = right.gauge != left.gauge ? right.gauge < left.gauge
                                                        : tree.nodes[right.part.node].least_name <
                                                              tree.nodes[left.part.node].least_name;
      stack[size++] = goes_right ? left : right;
      next = goes_right ? right : left;
    }
  }
}

template <bool kWraps>
auto* walk_for(Norm norm) {
  if (norm == Norm::squares) return walk_by<Norm::squares, kWraps>;
  return norm == Norm::absolute ? walk_by<Norm::absolute, kWraps> : walk_by<Norm::largest, kWraps>;
}

void walk_any(const TreeView& tree, Norm norm, double scale, const double* query,
              const double* halves, TreeVisitor& visitor) {
  (halves != nullptr ? walk_for<true>(norm) : walk_for<false>(norm))(tree, scale, query, halves,
                                                                     visitor);
}

/// Each key's place is the number of lesser ones, which takes no branch to find.
void sort_by_ranks(const std::int32_t* keys, int count, std::int32_t* sorted) {
  const hn::CappedTag<std::int32_t, 8> d;
  constexpr int kCount = hn::MaxLanes(d);
  std::int32_t ranks[kMostWaiting];
  for (int first = 0; first < count; first += 2 * kCount) {
    const auto low = hn::LoadU(d, keys + first);
    const auto high = hn::LoadU(d, keys + first + kCount);
    auto low_ranks = hn::Zero(d);
    auto high_ranks = hn::Zero(d);
    for (int at = 0; at < count; ++at) {
      const auto key = hn::Set(d, keys[at]);
      low_ranks = hn::Sub(low_ranks, hn::VecFromMask(d, hn::Lt(key, low)));
      high_ranks = hn::Sub(high_ranks, hn::VecFromMask(d, hn::Lt(key, high)));
    }
    hn::StoreU(low_ranks, d, ranks + first);
    hn::StoreU(high_ranks, d, ranks + first + kCount);
  }
  for (int at = 0; at < count; ++at) sorted[ranks[at]] = keys[at];
}

}  // namespace
}  // namespace gunwale::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace gunwale::detail::cpu {

HWY_EXPORT(walk_any);
HWY_EXPORT(sort_by_ranks);

void sort_distinct(const std::int32_t* keys, int count, std::int32_t* sorted) {
  HWY_DYNAMIC_DISPATCH(sort_by_ranks)(keys, count, sorted);
}

void walk_tree(const TreeView& tree, Norm norm, double scale, const double* query,
               const double* half_periods, TreeVisitor& visitor) {
  HWY_DYNAMIC_DISPATCH(walk_any)(tree, norm, scale, query, half_periods, visitor);
}

}  // namespace gunwale::detail::cpu
#endif
