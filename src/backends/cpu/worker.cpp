#include "backends/cpu/worker.hpp"

#include "backends/cpu/block_walk.hpp"
#include "backends/shared/search_order.hpp"

namespace gunwale::detail::cpu {
namespace {

using scalar::Candidate;
using scalar::SkipList;

const CpuRows& own(const PreparedRows& rows) { return static_cast<const CpuRows&>(rows); }

/// Half results are the float32 result rounded once.
void store_distance(const Tensor& distances, int64_t at, double value) {
  if (distances.dtype() != Dtype::float64) value = static_cast<float>(value);
  convert_run(Run::along(distances, at), {&value, Dtype::float64}, 1);
}

/// Puts `entry` in place of the top of a max-heap.
void replace_top(Candidate* heap, int64_t size, Candidate entry) {
  int64_t at = 0;
  for (int64_t child = 1; child < size; child = 2 * at + 1) {
    if (child + 1 < size && heap[child] < heap[child + 1]) ++child;
    if (!(entry < heap[child])) break;
    heap[at] = heap[child];
    at = child;
  }
  heap[at] = entry;
}

template <class P>
class Worker final : public TileWorker {
 public:
  Worker(const FittedKernel<P>& fitted, Workspace& workspace, Task task, TileShape tile, int64_t k)
      : fitted_(fitted), recipe_(fitted.problem.recipe), walk_(fitted, workspace, tile), k_(k) {
    if (task == Task::nearest) {
      // With few queries, threads split the base and keep a heap each.
      heap_count_ = std::max(tile.rows, std::min(tile.rows, kBlockRows) * workspace.threads());
      state_ = workspace.take(Dtype::int64, {heap_count_, k, 2});
    } else if (task == Task::ranks) {
      state_ = workspace.take(Dtype::float64, {tile.rows});
    }
  }

  void distances(Call& call, const PreparedRows& x, const PreparedRows& y,
                 const OutputTile& out) override {
    const bool condensed = out.condensed_rows > 0;
    const Shape& strides = out.values.strides();
    const Run origin = Run::along(out.values, 0);
    const int64_t item = item_size(origin.dtype);
    const WalkOrder order{.upper_only = out.upper_only, .independent = true};
    walk_.run(call, own(x), own(y), order, [&](const BlockRow<P>& line) {
      const int64_t row = x.first + line.row;
      const int64_t column = y.first + line.first_column;
      const int64_t skipped = out.upper_only ? std::max<int64_t>(0, row + 1 - column) : 0;
      if (skipped >= line.block.columns) return;
      const int64_t offset =
          condensed ? (condensed_origin(out.condensed_rows, row) + column + skipped) * strides[0]
                    : line.element * strides[0] + line.row * strides[1] +
                          (line.first_column + skipped) * strides[2];
      Run to = origin;
      to.data = static_cast<std::byte*>(origin.data) + offset * item;
      if (origin.stride == 1) {
        // The next row's lines arrive while this one is finished, so that storing it does not wait.
        const int64_t ahead = condensed ? 0 : strides[1] * item;
        for (int64_t at = 0; at < (line.block.columns - skipped) * item; at += 64) {
          const auto address = reinterpret_cast<std::uintptr_t>(to.data) + ahead + at;
          __builtin_prefetch(reinterpret_cast<const void*>(address), 1);
        }
      }
      const bool in_place = origin.stride == 1 && origin.dtype == dtype_of<P> && skipped == 0 &&
                            line.block.columns % kColumnGroup == 0;
      P* values = in_place ? static_cast<P*>(to.data) : line.values();
      const int open =
          fitted_.kernel->finish_row(line.block, line.row_in_block, line.marks, values, line.open);
      for (int i = 0; i < open; ++i) {
        values[line.open[i]] = static_cast<P>(
            walk_.exact(own(x), own(y), line.element, line.row, line.first_column + line.open[i]));
      }
      if (!in_place) fitted_.kernel->store_row(values + skipped, line.block.columns - skipped, to);
    });
  }

  void offer_nearest(Call& call, const SearchTile& tile) override {
    auto* heaps = address_of<Candidate>(state_);
    if (tile.base.first == 0) {
      queries_ = tile.queries.count;
      splits_ = std::min<int64_t>(heap_count_ / queries_, call.threads());
      std::fill_n(heaps, splits_ * queries_ * k_, Candidate::last());
    }
    const SkipList skipped = SkipList::of(tile.skipped);
    const WalkOrder order{
        .splits = splits_,
        .step = scalar::scattering_step(ceil_div(tile.base.count, kBlockColumns))};
    walk_.run(call, own(tile.queries), own(tile.base), order, [&](const BlockRow<P>& line) {
      Candidate* heap = heaps + (line.row * splits_ + line.split) * k_;
      P high = scalar::at_least<P>(screened(scalar::key_of(heap->ordinal)));
      int64_t closer = 0;
      const int open = screen(line, kNoBound, high, closer);
      for (int i = 0; i < open; ++i) {
        if (line.values()[line.open[i]] > high) continue;
        const Candidate found = measure(tile, line.row, line.first_column + line.open[i]);
        if (!(found < *heap) || skipped.contains(tile.queries.first + line.row, found.index)) {
          continue;
        }
        replace_top(heap, k_, found);
        high = scalar::at_least<P>(screened(scalar::key_of(heap->ordinal)));
      }
    });
  }

  void finish_nearest(Call& call, const Tensor& distances, const Tensor& indices) override {
    const int64_t chunk = ceil_div(4096, k_);
    parallel_for(call, ceil_div(queries_, chunk), [&](int64_t task, int /*worker*/) {
      for (int64_t row = task * chunk; row < std::min(queries_, (task + 1) * chunk); ++row) {
        Candidate* best = address_of<Candidate>(state_) + row * splits_ * k_;
        std::sort(best, best + splits_ * k_);
        for (int64_t i = 0; i < k_; ++i) {
          address_of<int64_t>(indices)[row * k_ + i] = best[i].index;
          store_distance(distances, row * k_ + i, best[i].distance(recipe_));
        }
      }
    });
  }

  void collect_within(Call& call, const SearchTile& tile, double radius, const Tensor& cursors,
                      const Tensor& indices, const Tensor& distances) override {
    const uint64_t limit = scalar::ordinal_of(radius * recipe_.sign());
    const P high = scalar::at_least<P>(screened(radius * recipe_.sign()));
    const SkipList skipped = SkipList::of(tile.skipped);
    const WalkOrder order{.upper_only = skipped.self == SelfRule::skip_up_to_same};
    walk_.run(call, own(tile.queries), own(tile.base), order, [&](const BlockRow<P>& line) {
      int64_t closer = 0;
      const int open = screen(line, kNoBound, high, closer);
      for (int i = 0; i < open; ++i) {
        const Candidate found = measure(tile, line.row, line.first_column + line.open[i]);
        if (found.ordinal > limit || skipped.contains(tile.queries.first + line.row, found.index)) {
          continue;
        }
        const int64_t at = address_of<int64_t>(cursors)[line.row]++;
        // The bound holds even if the rows have changed since they were counted.
        if (!indices.defined() || at >= indices.size(0)) continue;
        address_of<int64_t>(indices)[at] = found.index;
        store_distance(distances, at, found.distance(recipe_));
      }
    });
  }

  void measure_targets(Call& /*call*/, const SearchTile& tile, const Tensor& targets) override {
    for (int64_t row = 0; row < tile.queries.count; ++row) {
      const int64_t column = address_of<int64_t>(targets)[row] - tile.base.first;
      if (column < 0 || column >= tile.base.count) continue;
      address_of<double>(state_)[row] = scalar::key_of(measure(tile, row, column).ordinal);
    }
  }

  void count_ranks(Call& call, const SearchTile& tile, const Tensor& targets, const Tensor& closer,
                   const Tensor& ties) override {
    const auto* keys = address_of<double>(state_);
    const auto tally = [&](int64_t row, int64_t column, int amount) {
      const Candidate found = measure(tile, row, column);
      const uint64_t target = scalar::ordinal_of(keys[row]);
      if (found.ordinal > target || found.index == address_of<int64_t>(targets)[row]) return;
      address_of<int64_t>(found.ordinal < target ? closer : ties)[row] += amount;
    };
    const SkipList skipped = SkipList::of(tile.skipped);
    walk_.run(call, own(tile.queries), own(tile.base), {}, [&](const BlockRow<P>& line) {
      const double key = screened(keys[line.row]);
      const int open = screen(line, scalar::at_most<P>(key), scalar::at_least<P>(key),
                              address_of<int64_t>(closer)[line.row]);
      for (int i = 0; i < open; ++i) tally(line.row, line.first_column + line.open[i], 1);
      if (line.first_column != 0) return;
      // The screen counts rows without naming them, so the skipped ones are taken off again.
      const auto take_off = [&](int64_t index) {
        const int64_t column = index - tile.base.first;
        if (column >= 0 && column < tile.base.count) tally(line.row, column, -1);
      };
      const int64_t query = tile.queries.first + line.row;
      if (skipped.self != SelfRule::none) take_off(query);
      for (int64_t i = skipped.begin(query); i < skipped.end(query); ++i) {
        take_off(skipped.indices[i]);
      }
    });
  }

 private:
  static constexpr P kNoBound = -std::numeric_limits<P>::infinity();

  /// A key in the units of screen_row.
  [[nodiscard]] double screened(double key) const {
    return fitted_.spec.matrix_form ? scalar::scaled_square(key, fitted_.scale, recipe_) : key;
  }

  int screen(const BlockRow<P>& line, P low, P high, int64_t& closer) const {
    return fitted_.kernel->screen_row(line.block, line.row_in_block, line.marks, low, high,
                                      line.open, closer);
  }

  [[nodiscard]] Candidate measure(const SearchTile& tile, int64_t row, int64_t column) const {
    const double distance = walk_.exact(own(tile.queries), own(tile.base), 0, row, column);
    return {scalar::ordinal_of(distance * recipe_.sign()), tile.base.first + column};
  }

  const FittedKernel<P>& fitted_;
  MetricRecipe recipe_;
  BlockWalk<P> walk_;
  int64_t k_;
  /// Heaps of k Candidates for `nearest`; the targets' keys for `ranks`.
  Tensor state_;
  int64_t heap_count_ = 0;
  int64_t queries_ = 0;
  int64_t splits_ = 1;
};

}  // namespace

template <class P>
std::unique_ptr<TileWorker> make_worker(const FittedKernel<P>& fitted, Workspace& workspace,
                                        Task task, TileShape tile, int64_t k) {
  return std::make_unique<Worker<P>>(fitted, workspace, task, tile, k);
}

template std::unique_ptr<TileWorker> make_worker(const FittedKernel<float>&, Workspace&, Task,
                                                 TileShape, int64_t);
template std::unique_ptr<TileWorker> make_worker(const FittedKernel<double>&, Workspace&, Task,
                                                 TileShape, int64_t);

}  // namespace gunwale::detail::cpu
