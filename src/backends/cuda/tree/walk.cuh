// A warp takes one query through a tree, nearest node first. Gauges are in the working type.
#pragma once

#include "backends/cuda/pairs/visitors/proposed.cuh"
#include "backends/cuda/tree/tree.hpp"
#include "backends/shared/tree/gauge.hpp"

namespace gunwale::detail::cuda {

__device__ __forceinline__ unsigned warp_min(unsigned value) {
#if __CUDA_ARCH__ >= 800
  return __reduce_min_sync(kWholeWarp, value);
#else
  return LaneTeam(32).reduce(value, [](unsigned a, unsigned b) { return min(a, b); });
#endif
}

__device__ __forceinline__ unsigned warp_or(unsigned value) {
#if __CUDA_ARCH__ >= 800
  return __reduce_or_sync(kWholeWarp, value);
#else
  return LaneTeam(32).reduce(value, [](unsigned a, unsigned b) { return a | b; });
#endif
}

/// The scan's exact path, for the lanes that are `open`. Rows go by their slots.
template <class T>
__device__ __noinline__ uint64_t measure_open(const SearchView& search, int64_t query, int64_t slot,
                                              bool open) {
  const unsigned all = __ballot_sync(kWholeWarp, open);
  const int count = __popc(all);
  const int64_t packed = __shfl_sync(kWholeWarp, slot, __fns(all, 0, warp_lane() + 1));
  const uint64_t key =
      measure_each<T>(search, query, warp_lane() < count ? packed : -1, count).ordinal;
  return __shfl_sync(kWholeWarp, key, lanes_before(all));
}

/// T is as in proposed.cuh.
template <class T>
class TreeQuery {
 public:
  using Value = Stored<T>;
  using Four = Packed<Value, 4>;
  static constexpr bool kIsPlain = std::is_same_v<T, PlainFloat>;

  /// Queries that are as many as the base take its order, so if they are the base, neighbouring
  /// warps read the same leaves.
  __device__ __forceinline__ TreeQuery(const TreeSearch& job, const scalar::Gauge& gauge,
                                       int64_t item)
      : job_(job), gauge_(gauge), packs_(job.search.metric.pitch / 4), scale_(gauge.scale) {
    const RowsView& queries = job.search.queries;
    const Division place(item, queries.count);
    element_ = place.quotient;
    row_ = queries.count == job.tree.count ? job.tree.columns[item] : place.remainder;
    const bool is_padding = job.tree.lengths != nullptr && row_ >= job.tree.lengths[2 * element_];
    length_ = is_padding ? 0 : job.tree.length(element_);
    values_ = static_cast<const Four*>(queries.working) + slot() * packs_;
    first_ = values_[0];
    const Value floor = static_cast<const Value*>(queries.floors)[slot()];
    kind_ = isnan(floor) ? floor : 0;
    for (int k = 0; isinf(floor) && !gauge.skips_equal_infinities() && k < 4 * packs_; ++k) {
      if (isinf(values_[k / 4].at[k % 4])) kind_ = floor;
    }
  }

  /// Among the tile's queries of all elements.
  __device__ int64_t number() const { return element_ * job_.search.queries.count + row_; }
  __device__ int64_t name() const { return job_.search.queries.name(row_); }
  /// None of its keys is less. That is infinity or NaN if it has such a value.
  __device__ uint64_t least() const { return scalar::ordinal_of(kind_); }
  __device__ bool skips(int64_t column) const {
    const SearchView& search = job_.search;
    return search.skipped.contains(search.queries.first + row_, search.base.first + column);
  }

  /// From now on, only keys up to this matter.
  __device__ __forceinline__ void limit_to(uint64_t key) {
    const double rounding = 1 + (4 * packs_ + 8) * 2 * kRoundoff<Value>;
    high_ = scalar::at_least<Value>(gauge_.above(key) * rounding);
  }

  /// The keys of the lanes that are `open`. Their rows may be given as `point`.
  __device__ __forceinline__ uint64_t measure(int64_t column, bool open,
                                              const Four* point = nullptr) const {
    const MetricView& metric = job_.search.metric;
    const int64_t other = element_ * job_.search.base.slots + column;
    if (point != nullptr && packs_ == 1 &&
        (kIsPlain || (sizeof(Value) == 8 && metric.recipe.formula == Formula::squares))) {
      // The order of sum_packs, in which each lane takes 16 bytes.
      double sums[2] = {};
#pragma unroll
      for (int k = 0; k < 4; ++k) {
        const double gap = static_cast<double>(first_.at[k]) - point->at[k];
        sums[k / Packed<Value>::kCount] = fma(gap, gap, sums[k / Packed<Value>::kCount]);
      }
      const double sum = kIsPlain ? sums[0] : sums[0] + sums[1];
      bool is_trusted = true;
      if (!kIsPlain && open) {
        const double floors =
            row_pair<Value>(metric, job_.search.queries, job_.search.base, slot(), other).floors;
        is_trusted = floors <= sum && sum <= metric.exact.highest;
      }
      if (kIsPlain || __all_sync(kWholeWarp, is_trusted))
        return scalar::ordinal_of(metric.recipe.root ? sqrt(sum) : sum);
    }
    return measure_open<T>(job_.search, slot(), other, open);
  }

  /// A node of the tree, by its number among all.
  struct Node {
    int64_t index;
    int64_t rows;
    bool is_point;
  };

  __device__ __forceinline__ uint64_t least_key(Node node) const {
    if (!node.is_point) return least();
    return __shfl_sync(kWholeWarp,
                       measure(job_.tree.names[node.index].last_column, warp_lane() == 0), 0);
  }

  /// The visitor has `wants(node)`, which is asked of points or, while it `is_choosy()`, of every
  /// node; and `take(column, open, point)` for the rows of a leaf.
  template <class Visitor>
  __device__ __forceinline__ void walk(Visitor& visitor) {
    // For each level, the children that are still to visit.
    __shared__ unsigned all_ranks[kMostLevels][kQueryThreads];
    const TreeView& tree = job_.tree;
    const auto rank_at = [&](int level) -> unsigned& { return all_ranks[level][threadIdx.x]; };
    const int lane = warp_lane();
    int level = tree.levels - 1;
    unsigned group = 0;
    for (bool is_new = true;;) {
      const int64_t first = element_ * tree.nodes + tree.starts[level] + int64_t{group} * 32;
      if (is_new)
        rank_at(level) =
            (int64_t{group} * 32 + lane) << 5 * (level + 1) < length_ ? rank_of_box(first) : ~0U;
      is_new = false;
      const unsigned own = rank_at(level);
      const unsigned least = warp_min(own);
      if (least > (rank_of(high_) | 1)) {
        if (++level == tree.levels) return;
        group /= 32;
        continue;
      }
      unsigned nearest = __ballot_sync(kWholeWarp, own == least);
      const bool asks = (least & 1) != 0 || visitor.is_choosy();
      if (asks && __popc(nearest) > 1) {
        const unsigned name =
            own == least ? min(tree.names[first + lane].least_name, int64_t{~1U}) : ~0U;
        nearest = __ballot_sync(kWholeWarp, name == warp_min(name));
      }
      const int chosen = __ffs(nearest) - 1;
      if (lane == chosen) rank_at(level) = ~0U;
      const unsigned child = group * 32 + chosen;
      if (asks) {
        const int64_t most = int64_t{32} << 5 * level;
        if (!visitor.wants({first + chosen, min(most, length_ - child * most), (least & 1) != 0}))
          continue;
      }
      if (level == 0) {
        visit_leaf(child, visitor);
      } else {
        --level, group = child, is_new = true;
      }
    }
  }

 private:
  __device__ int64_t slot() const { return element_ * job_.search.queries.slots + row_; }

  /// The leading bits of a gauge, of which the last is free for kIsPoint.
  __device__ static unsigned rank_of(float gauge) { return __float_as_uint(gauge); }
  __device__ static unsigned rank_of(double gauge) { return __double2hiint(gauge); }

  /// Adds the gaps to a box. One that is NaN counts as 0.
  __device__ __forceinline__ Value add_gaps(Value sum, int pack, const Four& low,
                                            const Four& high) const {
    const Four own = pack == 0 ? first_ : values_[pack];
    const double* halves = sizeof(Value) == 8 ? job_.search.metric.row.weights : nullptr;
#pragma unroll
    for (int k = 0; k < 4; ++k) {
      Value gap = max(max(low.at[k] - own.at[k], own.at[k] - high.at[k]), Value{0});
      if (halves != nullptr) {
        const Value half = halves[4 * pack + k];
        gap = min(gap, (half - abs(own.at[k])) + (half - max(-low.at[k], high.at[k])));
      }
      gap *= scale_;
      const scalar::Norm norm = kIsPlain ? scalar::Norm::squares : gauge_.norm;
      sum = norm == scalar::Norm::squares
                ? fma(gap, gap, sum)
                : (norm == scalar::Norm::absolute ? sum + gap : max(sum, gap));
    }
    return sum;
  }

  /// Of this lane's node in the group that starts at `first`.
  __device__ __forceinline__ unsigned rank_of_box(int64_t first) const {
    const unsigned is_point = job_.tree.flags[first + warp_lane()] & kIsPoint;
    const Four* box = static_cast<const Four*>(job_.tree.boxes) + 2 * first * packs_ + warp_lane();
    Value sum = add_gaps(0, 0, box[0], box[32]);
#pragma unroll 1
    for (int pack = 1; pack < packs_; ++pack)
      sum = add_gaps(sum, pack, box[64 * pack], box[64 * pack + 32]);
    // If no gauge can tell the nodes apart, they come by their names.
    return (kind_ == 0 ? rank_of(sum) & 0x7ffffffe : 0) | is_point;
  }

  template <class Visitor>
  __device__ __forceinline__ void visit_leaf(int64_t leaf, Visitor& visitor) const {
    const TreeView& tree = job_.tree;
    const int64_t place = 32 * leaf + warp_lane();
    const int64_t column = tree.columns[element_ * tree.count + min(place, length_ - 1)];
    const Four* points = static_cast<const Four*>(tree.points) +
                         (element_ * tree.leaves() + leaf) * 32 * packs_ + warp_lane();
    const Four point = points[0];
    Value sum = add_gaps(0, 0, point, point);
#pragma unroll 2
    for (int pack = 1; pack < packs_; ++pack)
      sum = add_gaps(sum, pack, points[32 * pack], points[32 * pack]);
    const bool open = place < length_ && !(sum > high_) && !skips(column);
    if (__any_sync(kWholeWarp, open)) visitor.take(column, open, &point);
  }

  const TreeSearch& job_;
  const scalar::Gauge& gauge_;
  int packs_;
  Value scale_;
  int64_t element_;
  int64_t row_;
  /// The base rows that it may meet.
  int64_t length_;
  const Four* values_;
  Four first_;
  /// 0, or the infinity or NaN that it has.
  float kind_;
  Value high_;
};

template <class T, class Visit>
__device__ __forceinline__ void for_each_tree_query(const TreeSearch& job, Visit visit) {
  const MetricView& metric = job.search.metric;
  MetricRecipe recipe = metric.recipe;
  if (TreeQuery<T>::kIsPlain) recipe.formula = Formula::squares;
  const scalar::Gauge gauge(recipe, metric.row.width, metric.fit->scale);
  // A block takes a run of queries, which find each other's leaves in the first-level cache.
  const int64_t count = job.tree.batch * job.search.queries.count;
  const int64_t run = ceil_div(count, gridDim.x);
  const int64_t end = min(count, (blockIdx.x + 1) * run);
  for (int64_t item = blockIdx.x * run + threadIdx.x / 32; item < end; item += kQueryWarps) {
    TreeQuery<T> query(job, gauge, item);
    visit(query);
  }
}

}  // namespace gunwale::detail::cuda
