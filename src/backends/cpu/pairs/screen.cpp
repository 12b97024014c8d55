#include "backends/cpu/pairs/screen.hpp"

#include "backends/cpu/pairs/block_walk.hpp"
#include "backends/cpu/pairs/shortlist.hpp"
#include "backends/cpu/pairs/sort_candidates.hpp"

namespace gunwale::detail::cpu {
namespace {

using scalar::Candidate;
using scalar::SkipList;

const CpuRows& own(const PreparedRows& rows) { return static_cast<const CpuRows&>(rows); }

/// Half results are the float32 result rounded once.
void store_distance(const Tensor& distances, int64_t at, double value) {
  auto single = static_cast<float>(value);
  if (distances.dtype() == Dtype::float64) {
    address_of<double>(distances)[at] = value;
  } else if (distances.dtype() == Dtype::float32) {
    address_of<float>(distances)[at] = single;
  } else {
    convert_run(Run::along(distances, at), {&single, Dtype::float32}, 1);
  }
}

/// The same for a row of a block.
template <class P>
void store_row(const Run& to, P* values, int64_t count) {
  if (sizeof(P) == 4 || item_size(to.dtype) > 2)
    return convert_run(to, {values, dtype_of<P>}, count);
  std::array<float, kBlockColumns> singles;  // NOLINT(*-member-init): filled as far as it is read
  convert_run({singles.data(), Dtype::float32}, {values, dtype_of<P>}, count);
  convert_run(to, {singles.data(), Dtype::float32}, count);
}

template <class P>
class Worker final : public TileWorker {
 public:
  Worker(const FittedKernel<P>& fitted, Workspace& workspace, Task task, TileShape tile, int64_t k)
      : fitted_(fitted), recipe_(fitted.problem.recipe), walk_(fitted, workspace, tile), k_(k) {
    if (task == Task::nearest) {
      // With few queries, threads split the base and keep a shortlist each.
      lists_ = std::max(tile.rows, std::min(tile.rows, kBlockRows) * workspace.threads());
      // The smallest tile needs little more than its k rows, whichever side the planner may cut.
      room_ = std::min({2 * k + 8, tile.columns, multiply_sizes(tile.rows, kBlockColumns)});
      state_ = workspace.take(Dtype::int64, {lists_, k, 2});
      counts_ = workspace.take(Dtype::int64, {lists_, sizeof(ShortlistCounts) / 8});
      bounds_ = workspace.take(dtype_of<P>, {lists_, 2, room_});
      columns_ = workspace.take(Dtype::int64, {lists_, room_});
      measured_ = workspace.take(Dtype::int64, {workspace.threads(), 2 * room_, 2});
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
      const int open = fitted_.kernel->finish_row(line.block, line.row_in_block, line.marks, values,
                                                  line.open.columns.data());
      for (int i = 0; i < open; ++i) {
        const int64_t at = line.open.columns[i];
        values[at] = static_cast<P>(
            walk_.exact(own(x), own(y), line.element, line.row, line.first_column + at));
      }
      if (!in_place) store_row(to, values + skipped, line.block.columns - skipped);
    });
  }

  void offer_nearest(Call& call, const SearchTile& tile) override {
    auto* counts = address_of<ShortlistCounts>(counts_);
    if (tile.base.first == 0) {
      queries_ = tile.queries.count;
      splits_ = std::min<int64_t>(lists_ / queries_, call.threads());
      std::fill_n(address_of<Candidate>(state_), splits_ * queries_ * k_, Candidate::last());
      std::fill_n(counts, splits_ * queries_, ShortlistCounts{});
    }
    const SkipList skipped = SkipList::of(tile.skipped);
    const WalkOrder order{
        .splits = splits_,
        .step = scalar::scattering_step(ceil_div(tile.base.count, kBlockColumns))};
    walk_.run(call, own(tile.queries), own(tile.base), order, [&](const BlockRow<P>& line) {
      const int64_t number = line.row * splits_ + line.split;
      int64_t closer = 0;
      const auto limit = static_cast<P>(counts[number].limit);
      const int open = screen(line, kNoBound, limit, closer);
      if (open == 0) return;
      const Shortlist<P> list = shortlist(number);
      for (int i = 0; i < open; ++i) {
        const int64_t at = line.open.columns[i];
        const int64_t column = line.first_column + at;
        if (line.values()[at] > list.limit() ||
            skipped.contains(tile.queries.first + line.row, tile.base.first + column)) {
          continue;
        }
        list.add(line.values()[at], line.open.uppers[at], column);
        if (list.counts.waiting < room_) continue;
        thin(list, k_ / 8 + 1);
        // What is left is too close to tell apart by bounds.
        if (list.counts.waiting > room_ / 4 * 3) settle(tile, line.row, list, line.worker);
      }
    });
    in_chunks(call, queries_ * splits_, [&](int64_t number, int worker) {
      thin(shortlist(number), k_ / 64);
      settle(tile, number / splits_, shortlist(number), worker);
    });
  }

  void finish_nearest(Call& call, const Tensor& distances, const Tensor& indices) override {
    in_chunks(call, queries_, [&](int64_t row, int /*worker*/) {
      Candidate* best = shortlist(row * splits_).kept;
      for (int64_t split = 1; split < splits_; ++split) {
        const Shortlist<P> other = shortlist(row * splits_ + split);
        shortlist(row * splits_).keep(other.kept, other.counts.kept);
      }
      for (int64_t i = 0; i < k_; ++i) {
        address_of<int64_t>(indices)[row * k_ + i] = best[i].index;
        store_distance(distances, row * k_ + i, best[i].distance(recipe_));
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
        const Candidate found = measure(tile, line.row, line.first_column + line.open.columns[i]);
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
      for (int i = 0; i < open; ++i) tally(line.row, line.first_column + line.open.columns[i], 1);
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

  [[nodiscard]] Shortlist<P> shortlist(int64_t number) const {
    P* bounds = address_of<P>(bounds_) + 2 * number * room_;
    return {k_,
            address_of<ShortlistCounts>(counts_)[number],
            address_of<Candidate>(state_) + number * k_,
            bounds,
            bounds + room_,
            address_of<int64_t>(columns_) + number * room_};
  }

  /// Drops the waiting pairs that k others rule out, but for about `spare`.
  void thin(const Shortlist<P>& list, int64_t spare) const {
    if (list.counts.waiting <= k_) return;
    double bound = scalar::at_least<P>(list.kth_upper(spare));
    if (fitted_.spec.matrix_form) {
      // Keys that overflow or underflow tie, though their scaled squares do not.
      if (bound > screened(0x1p1000)) return;
      bound = std::max(bound, screened(0x1p-1000));
    }
    list.tighten(scalar::at_least<P>(bound));
  }

  /// Measures the waiting pairs.
  void settle(const SearchTile& tile, int64_t row, const Shortlist<P>& list, int worker) const {
    constexpr int64_t kAhead = 4;
    Candidate* found = address_of<Candidate>(measured_) + worker * 2 * room_;
    const int64_t waiting = std::exchange(list.counts.waiting, 0);
    int64_t count = 0;
    for (int64_t at = 0; at < waiting; ++at) {
      if (at + kAhead < waiting) walk_.prefetch(own(tile.base), list.columns[at + kAhead]);
      found[count] = measure(tile, row, list.columns[at]);
      count += found[count] < list.kept[k_ - 1] ? 1 : 0;
    }
    sort_candidates(found, count, found + room_);
    list.keep(found, count);
    list.tighten(scalar::at_least<P>(screened(scalar::key_of(list.kept[k_ - 1].ordinal))));
  }

  /// Calls `visit(number, worker)` for so many lists, in tasks of a few thousand neighbours.
  void in_chunks(Call& call, int64_t lists, const std::function<void(int64_t, int)>& visit) const {
    const int64_t chunk = ceil_div(2048, k_);
    parallel_for(call, ceil_div(lists, chunk), [&](int64_t task, int worker) {
      for (int64_t at = task * chunk; at < std::min(lists, (task + 1) * chunk); ++at) {
        visit(at, worker);
      }
    });
  }

  const FittedKernel<P>& fitted_;
  MetricRecipe recipe_;
  BlockWalk<P> walk_;
  int64_t k_;
  /// The kept rows for `nearest`; the targets' keys for `ranks`.
  Tensor state_;
  /// The rest of each Shortlist, in which `room_` pairs can wait.
  Tensor counts_;
  Tensor bounds_;
  Tensor columns_;
  /// For each thread, with room to sort them.
  Tensor measured_;
  int64_t lists_ = 0;
  int64_t room_ = 0;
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
