// The screen: bounds settle most pairs, and the rest are measured for a visitor.
#include "backends/cpu/pairs/block_walk.hpp"
#include "backends/cpu/pairs/bytes/byte_walks.hpp"
#include "backends/cpu/pairs/results.hpp"
#include "backends/cpu/pairs/shortlist.hpp"
#include "backends/cpu/pairs/sort_candidates.hpp"
#include "backends/cpu/pairs/workers.hpp"
#include "backends/shared/pairs/rules.hpp"

namespace gunwale::detail::cpu {
namespace {

using scalar::Candidate;
using scalar::SkipList;

template <class P>
class ScreenWorker final : public PairWorker {
 public:
  ScreenWorker(const FittedKernel<P>& fitted, Workspace& workspace, TileShape tile,
               const epilogue::Keep* keep)
      : fitted_(fitted), recipe_(fitted.problem.recipe), walk_(fitted, workspace, tile) {
    if (fitted.problem.visits)
      bytes_ = make_byte_rows(fitted.problem, fitted.working_dtype, workspace, tile);
    if (keep == nullptr) return;
    k_ = keep->k;
    // With few queries, threads split the base and keep a shortlist each.
    lists_ = std::max(tile.rows, std::min(tile.rows, kBlockRows) * workspace.threads());
    // The smallest tile needs little more than its k rows, whichever side the planner may cut.
    room_ = std::min({2 * k_ + 8, tile.columns, multiply_sizes(tile.rows, kBlockColumns)});
    kept_ = workspace.take(Dtype::int64, {lists_, k_, 2});
    counts_ = workspace.take(Dtype::int64, {lists_, sizeof(ShortlistCounts) / 8});
    bounds_ = workspace.take(dtype_of<P>, {lists_, 2, room_});
    columns_ = workspace.take(Dtype::int64, {lists_, room_});
    measured_ = workspace.take(Dtype::int64, {workspace.threads(), 2 * room_, 2});
  }

  void run(Call& call, const PairTile& tile, const Epilogue& chosen) override {
    std::visit([&](const auto& visitor) { visit(call, tile, visitor); },
               std::get<epilogue::Screen>(chosen));
  }

 private:
  static constexpr P kNoBound = -std::numeric_limits<P>::infinity();

  void visit(Call& call, const PairTile& tile, const epilogue::Keep& keep) {
    auto* counts = address_of<ShortlistCounts>(counts_);
    const int64_t queries = tile.queries.count;
    const int64_t splits = std::min<int64_t>(lists_ / queries, call.threads());
    if (tile.is_first) {
      std::fill_n(address_of<Candidate>(kept_), splits * queries * k_, Candidate::last());
      std::fill_n(counts, splits * queries, ShortlistCounts{});
    }
    const SkipList skipped = SkipList::of(tile.filter);
    const WalkOrder order{
        .splits = splits,
        .step = scalar::scattering_step(ceil_div(tile.base.count, kBlockColumns))};
    walk_.run(call, own(tile.queries), own(tile.base), order, [&](const BlockRow<P>& line) {
      const int64_t number = line.row * splits + line.split;
      int64_t closer = 0;
      const auto limit = static_cast<P>(counts[number].limit);
      const int open = screen(line, kNoBound, limit, closer);
      if (open == 0) return;
      const Shortlist<P> list = shortlist(number);
      if (open == line.block.columns && open > 4 * k_) seed(tile, line, skipped, list);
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
    in_chunks(call, queries * splits, [&](int64_t number, int worker) {
      thin(shortlist(number), k_ / 64);
      settle(tile, number / splits, shortlist(number), worker);
    });
    if (!tile.is_last) return;
    in_chunks(call, queries, [&](int64_t row, int /*worker*/) {
      Candidate* best = shortlist(row * splits).kept;
      for (int64_t split = 1; split < splits; ++split) {
        const Shortlist<P> other = shortlist(row * splits + split);
        shortlist(row * splits).keep(other.kept, other.counts.kept);
      }
      write_nearest(keep, row, best, recipe_);
    });
  }

  void visit(Call& call, const PairTile& tile, const epilogue::List& list) {
    const uint64_t limit = scalar::ordinal_of(list.limit * recipe_.sign());
    const P high = scalar::at_least<P>(screened(list.limit * recipe_.sign()));
    const SkipList skipped = SkipList::of(tile.filter);
    const WalkOrder order{.upper_only = skipped.self == SelfRule::skip_up_to_same};
    walk_.run(call, own(tile.queries), own(tile.base), order, [&](const BlockRow<P>& line) {
      int64_t closer = 0;
      const int open = screen(line, kNoBound, high, closer);
      for (int i = 0; i < open; ++i) {
        const int64_t column = line.first_column + line.open.columns[i];
        if (skipped.contains(tile.queries.first + line.row, tile.base.first + column)) continue;
        const Candidate found = measure(tile, line.row, column);
        if (found.ordinal <= limit) append(list, line.row, found, recipe_);
      }
    });
  }

  void visit(Call& /*call*/, const PairTile& tile, const epilogue::Measure& chosen) {
    for (int64_t row = 0; row < tile.queries.count; ++row) {
      const int64_t column = address_of<int64_t>(chosen.rows)[row] - tile.base.first;
      if (column < 0 || column >= tile.base.count) continue;
      address_of<Candidate>(chosen.limits)[row] = measure(tile, row, column);
    }
  }

  void visit(Call& call, const PairTile& tile, const epilogue::Count& count) {
    const auto* limits = address_of<Candidate>(count.limits);
    const auto tally = [&](int64_t row, int64_t column, int amount) {
      const Candidate found = measure(tile, row, column);
      const Candidate limit = limits[row];
      if (found.ordinal > limit.ordinal || found.index == limit.index) return;
      address_of<int64_t>(found.ordinal < limit.ordinal ? count.closer : count.ties)[row] += amount;
    };
    const SkipList skipped = SkipList::of(tile.filter);
    walk_.run(call, own(tile.queries), own(tile.base), {}, [&](const BlockRow<P>& line) {
      const double key = screened(scalar::key_of(limits[line.row].ordinal));
      const int open = screen(line, scalar::at_most<P>(key), scalar::at_least<P>(key),
                              address_of<int64_t>(count.closer)[line.row]);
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

  void visit(Call& call, const PairTile& tile, const epilogue::Visit& chosen) {
    const PairRule& rule = *chosen.rule;
    const SkipList skipped = SkipList::of(tile.filter);
    if (bytes_ && !rule.narrows() && bytes_->start(call, tile, fitted_.scale) &&
        visit_by_bytes(call, *bytes_, tile, byte_visitor(rule, tile, skipped))) {
      return;
    }
    const WalkOrder order{
        .upper_only = skipped.self == SelfRule::skip_up_to_same,
        .independent = true,
        .step =
            rule.narrows() ? scalar::scattering_step(ceil_div(tile.base.count, kBlockColumns)) : 1};
    walk_.run(call, own(tile.queries), own(tile.base), order, [&](const BlockRow<P>& line) {
      rule.with([&](const auto& each) { apply(each, tile, skipped, line); });
    });
  }

  [[nodiscard]] ByteVisitor byte_visitor(const PairRule& rule, const PairTile& tile,
                                         const SkipList& skipped) const {
    const auto high = [this](uint64_t limit) {
      return scalar::at_least<float>(screened(scalar::key_of(limit)));
    };
    ByteVisitor visitor;
    visitor.query_limit = [&, high](int64_t row) {
      return high(rule.reach(tile.queries.name(row)));
    };
    if (const auto* graph = std::get_if<rule::Graph>(&rule.chosen)) {
      visitor.query_limit = [&, high, graph](int64_t row) {
        return high(graph->own_limit(tile.queries.name(row)));
      };
      visitor.base_limit = [&, high, graph](int64_t row) {
        return high(graph->own_limit(tile.base.name(row)));
      };
    }
    visitor.pair_limit = [&, high](int64_t row, int64_t column) {
      if (skipped.contains(tile.queries.first + row, tile.base.first + column)) return -1.0F;
      const uint64_t limit = rule.limit(tile.queries.name(row), tile.base.name(column));
      return limit == scalar::kNoKey ? -1.0F : high(limit);
    };
    visitor.take = [&, this](int64_t row, int64_t column, double upper) {
      const int64_t a = tile.queries.name(row);
      const uint64_t reach = rule.reach(a);
      const bool is_sure =
          !rule.reads_key() && upper < scalar::at_most<double>(screened(scalar::key_of(reach)));
      rule.offer(a, tile.base.name(column), is_sure ? reach : measure(tile, row, column).ordinal);
    };
    return visitor;
  }

  /// Pairs are first all sifted, so that their rows are on the way when they are needed.
  template <class Rule>
  void apply(const Rule& rule, const PairTile& tile, const SkipList& skipped,
             const BlockRow<P>& line) const {
    const int64_t a = tile.queries.name(line.row);
    int64_t closer = 0;
    const int open = screen(line, kNoBound,
                            scalar::at_least<P>(screened(scalar::key_of(rule.reach(a)))), closer);
    int left = 0;
    for (int i = 0; i < open; ++i) {
      const std::uint16_t at = line.open.columns[i];
      const uint64_t limit = rule.limit(a, tile.base.name(line.first_column + at));
      const P high = scalar::at_least<P>(screened(scalar::key_of(limit)));
      line.open.columns[left] = at;
      left +=
          static_cast<int>(limit != scalar::kNoKey) & static_cast<int>(!(line.values()[at] > high));
    }
    for (int i = 0; i < left && rule.reads_key(); ++i)
      walk_.prefetch(own(tile.base), line.first_column + line.open.columns[i]);
    for (int i = 0; i < left; ++i) {
      const int64_t at = line.open.columns[i];
      const int64_t column = line.first_column + at;
      const int64_t b = tile.base.name(column);
      const uint64_t limit = rule.limit(a, b);
      if (limit == scalar::kNoKey ||
          skipped.contains(tile.queries.first + line.row, tile.base.first + column))
        continue;
      const bool is_sure =
          !rule.reads_key() &&
          line.open.uppers[at] < scalar::at_most<P>(screened(scalar::key_of(limit)));
      const uint64_t key = is_sure ? limit : measure(tile, line.row, column).ordinal;
      if (key <= limit) rule.take(a, b, key);
    }
  }

  /// A key in the units of screen_row.
  [[nodiscard]] double screened(double key) const {
    return fitted_.spec.matrix_form ? scalar::scaled_square(key, fitted_.scale, recipe_) : key;
  }

  int screen(const BlockRow<P>& line, P low, P high, int64_t& closer) const {
    return fitted_.kernel->screen_row(line.block, line.row_in_block, line.marks, low, high,
                                      line.open, closer);
  }

  [[nodiscard]] Candidate measure(const PairTile& tile, int64_t row, int64_t column) const {
    const double distance = walk_.exact(own(tile.queries), own(tile.base), 0, row, column);
    return {scalar::ordinal_of(distance * recipe_.sign()), tile.base.name(column)};
  }

  [[nodiscard]] Shortlist<P> shortlist(int64_t number) const {
    P* bounds = address_of<P>(bounds_) + 2 * number * room_;
    return {k_,
            address_of<ShortlistCounts>(counts_)[number],
            address_of<Candidate>(kept_) + number * k_,
            bounds,
            bounds + room_,
            address_of<int64_t>(columns_) + number * room_};
  }

  /// Takes a limit from a row in which every pair is open, so that few of them have to wait. The
  /// best pairs of any k groups give one, and with 2k groups or more it is nearly the tightest.
  void seed(const PairTile& tile, const BlockRow<P>& line, const SkipList& skipped,
            const Shortlist<P>& list) const {
    std::array<P, kBlockColumns> best;  // NOLINT(*-member-init): filled as far as it is read
    int64_t groups = line.block.columns;
    constexpr P kFar = std::numeric_limits<P>::infinity();
    for (int64_t at = 0; at < groups; ++at) best[at] = std::min(kFar, line.open.uppers[at]);
    for (int64_t at = 0; at < groups && !skipped.is_empty(); ++at) {
      if (skipped.contains(tile.queries.first + line.row, tile.base.first + line.first_column + at))
        best[at] = kFar;
    }
    while (groups >= 4 * k_ + 8) {
      groups /= 2;
      for (int64_t at = 0; at < groups; ++at) best[at] = std::min(best[at], best[groups + at]);
    }
    tighten(list, kth_least<P>(std::span(best.data(), groups), k_, k_ / 8 + 1));
  }

  /// Drops the waiting pairs that k others rule out, but for about `spare`.
  void thin(const Shortlist<P>& list, int64_t spare) const {
    if (list.counts.waiting <= k_) return;
    tighten(list, kth_least<P>(std::span(list.uppers, list.counts.waiting), k_, spare));
  }

  /// With a bound that k pairs are within.
  void tighten(const Shortlist<P>& list, P upper) const {
    double bound = scalar::at_least<P>(upper);
    if (fitted_.spec.matrix_form) {
      // Keys that overflow or underflow tie, though their scaled squares do not.
      if (bound > screened(0x1p1000)) return;
      bound = std::max(bound, screened(0x1p-1000));
    }
    list.tighten(scalar::at_least<P>(bound));
  }

  /// Measures the waiting pairs.
  void settle(const PairTile& tile, int64_t row, const Shortlist<P>& list, int worker) const {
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
  /// May be null.
  std::unique_ptr<ByteRows> bytes_;
  int64_t k_ = 0;
  /// The parts of each Shortlist, in which `room_` pairs can wait.
  Tensor kept_;
  Tensor counts_;
  Tensor bounds_;
  Tensor columns_;
  /// For each thread, with room to sort them.
  Tensor measured_;
  int64_t lists_ = 0;
  int64_t room_ = 0;
};

}  // namespace

template <class P>
std::unique_ptr<PairWorker> WorkerRequest<P>::operator()(const epilogue::Screen& like) const {
  return std::make_unique<ScreenWorker<P>>(fitted, workspace, tile,
                                           std::get_if<epilogue::Keep>(&like));
}

template std::unique_ptr<PairWorker> WorkerRequest<float>::operator()(
    const epilogue::Screen&) const;
template std::unique_ptr<PairWorker> WorkerRequest<double>::operator()(
    const epilogue::Screen&) const;

}  // namespace gunwale::detail::cpu
