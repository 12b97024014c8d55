#include "backends/cpu/pairs/bytes/byte_walks.hpp"

#include "backends/shared/pairs/search_order.hpp"
#include "core/parallel.hpp"

namespace gunwale::detail::cpu {
namespace {

using scalar::Leader;
using Scratch = ByteRows::Scratch;
constexpr int64_t kGroupRows = ByteRows::kGroupRows;
constexpr int64_t kProbed = 2 * kGroupRows;

/// Queries of a tile.
struct Spaced {
  int64_t first;
  int64_t step;
  int64_t count;

  [[nodiscard]] int64_t operator[](int64_t at) const { return first + at * step; }
};

Spaced probe_of(const PairTile& tile) { return {0, tile.queries.count / kProbed, kProbed}; }

void for_each_task(Call& call, const PairTile& tile, const std::function<void(Spaced, int)>& task) {
  const int64_t rows = tile.queries.count;
  const int64_t step = kGroupRows * std::clamp<int64_t>(rows / (4 * kGroupRows * call.threads()), 1,
                                                        ByteRows::kTaskRows / kGroupRows);
  parallel_for(call, ceil_div(rows, step), [&](int64_t at, int worker) {
    task({at * step, 1, std::min(step, rows - at * step)}, worker);
  });
}

/// Calls `visit(query's place, its bounds)` for one stretch of the base.
template <class Visit>
void for_each_line(const ByteRows& bytes, Scratch& scratch, int64_t queries, int64_t column,
                   int64_t columns, Visit visit) {
  for (int64_t group = 0; group < queries; group += kGroupRows) {
    bytes.bound(scratch, group, column, columns);
    for (int64_t at = group; at < std::min(queries, group + kGroupRows); ++at)
      visit(at, std::span(scratch.bounds[at - group], columns));
  }
}

/// Measures the base rows whose bounds do not put them clearly behind the leader, starting with the
/// likeliest. Returns how many.
int settle(const ByteRows& bytes, int64_t query, float offset, std::span<float> bounds,
           int64_t first, Leader& leader) {
  const auto rivals_from = [&] { return leader.upper * (1 + 0x1p-8) + std::abs(offset) * 0x1p-10; };
  std::array<std::uint16_t, ByteRows::kColumns> open;  // NOLINT(*-member-init): list_open fills it
  int measured = 0;
  for (const float ceiling : {bytes.least(bounds) + offset, 0x1p100F}) {
    const float high = std::min(ceiling, scalar::at_least<float>(rivals_from()));
    for (const int at :
         std::span(open.data(), bytes.list_open(bounds, offset, high, nullptr, open.data()))) {
      if (std::exchange(bounds[at], INFINITY) + offset > rivals_from()) continue;
      const auto [lower, upper] = bytes.measure(query, first + at);
      leader.merge({lower, upper, kInfinity, first + at});
      ++measured;
    }
  }
  leader.rival = std::min(leader.rival, rivals_from());
  return measured;
}

/// Each pair waits for the next, while its base row comes from memory.
class PairQueue {
 public:
  PairQueue(const ByteRows& bytes, const ByteVisitor& visitor) : bytes_(bytes), visitor_(visitor) {}

  void offer(int64_t query, int64_t row, float least) {
    const float limit = visitor_.pair_limit(query, row);
    if (limit < 0 || least > limit) return;
    // A query that is out of range has no bounds.
    if (std::isnan(least)) return visitor_.take(query, row, kInfinity);
    bytes_.prefetch(row);
    flush();
    waiting_ = {query, row, limit};
  }

  void flush() {
    const auto [query, row, limit] = std::exchange(waiting_, {});
    if (query < 0) return;
    const auto [lower, upper] = bytes_.measure(query, row);
    if (!(lower > limit)) visitor_.take(query, row, upper);
  }

 private:
  struct Pair {
    int64_t query = -1;
    int64_t row = 0;
    float limit = 0;
  };

  const ByteRows& bytes_;
  const ByteVisitor& visitor_;
  Pair waiting_;
};

}  // namespace

bool lead_by_bytes(Call& call, const ByteRows& bytes, const PairTile& tile,
                   const std::function<void(int64_t, const Leader&)>& report) {
  using Leaders = std::array<Leader, ByteRows::kTaskRows>;
  const int64_t columns = tile.base.count;
  const auto lead = [&](Spaced queries, Scratch& scratch, Leaders& leaders) {
    bytes.round_queries(scratch, queries.first, queries.step, queries.count);
    int64_t measured = 0;
    for (int64_t column = 0; column < columns; column += ByteRows::kColumns) {
      for_each_line(bytes, scratch, queries.count, column,
                    std::min(ByteRows::kColumns, columns - column),
                    [&](int64_t at, std::span<float> bounds) {
                      const float offset = scratch.offset(at);
                      if (std::isnan(offset)) {
                        leaders[at].rival = -kInfinity;
                      } else {
                        measured += settle(bytes, queries[at], offset, bounds, column, leaders[at]);
                      }
                    });
    }
    return measured;
  };
  // A measurement costs what bytes save on a dozen pairs.
  if (Leaders unused; lead(probe_of(tile), bytes.scratch(0), unused) > kProbed * columns / 16)
    return false;
  for_each_task(call, tile, [&](Spaced queries, int worker) {
    Leaders leaders;
    lead(queries, bytes.scratch(worker), leaders);
    for (int64_t at = 0; at < queries.count; ++at) report(queries[at], leaders[at]);
    call.advance(queries.count * columns);
  });
  return true;
}

bool visit_by_bytes(Call& call, const ByteRows& bytes, const PairTile& tile,
                    const ByteVisitor& visitor) {
  // This leaves room in the cache for the rows that are measured.
  constexpr int64_t kStretch = ByteRows::kColumns / 2;
  const int64_t columns = tile.base.count;
  const auto sift = [&](Spaced queries, Scratch& scratch, int64_t column, const auto& use) {
    const int64_t count = std::min(kStretch, columns - column);
    std::array<float, kStretch> highs{};
    for (int64_t at = 0; at < count && visitor.base_limit; ++at)
      highs[at] = visitor.base_limit(column + at);
    std::array<std::uint16_t, kStretch> open{};
    for_each_line(bytes, scratch, queries.count, column, count,
                  [&](int64_t at, std::span<float> bounds) {
                    const int64_t query = queries[at];
                    const float offset = scratch.offset(at);
                    const int listed =
                        bytes.list_open(bounds, offset, visitor.query_limit(query),
                                        visitor.base_limit ? highs.data() : nullptr, open.data());
                    for (const int place : std::span(open.data(), listed))
                      use(query, column + place, bounds[place] + offset);
                  });
  };

  const Spaced probe = probe_of(tile);
  bytes.round_queries(bytes.scratch(0), probe.first, probe.step, probe.count);
  int64_t probed = 0;
  int64_t left = 0;
  for (int64_t column = 0; column < columns; column += round_up(columns / 8 + 1, kStretch)) {
    probed += kProbed * std::min(kStretch, columns - column);
    sift(probe, bytes.scratch(0), column, [&](int64_t, int64_t, float) { ++left; });
  }
  // The limits of base rows are those of neighbours, which will fall severalfold.
  if (left > probed / (visitor.base_limit ? 8 : 32)) return false;

  const bool upper_only = tile.filter.self == SelfRule::skip_up_to_same;
  for_each_task(call, tile, [&](Spaced queries, int worker) {
    Scratch& scratch = bytes.scratch(worker);
    const int64_t passed = upper_only ? tile.queries.first + queries.first - tile.base.first : 0;
    if (passed >= columns) return;
    bytes.round_queries(scratch, queries.first, 1, queries.count);
    PairQueue waiting(bytes, visitor);
    for (int64_t column = std::max<int64_t>(0, passed) / 16 * 16; column < columns;
         column += kStretch) {
      sift(queries, scratch, column,
           [&](int64_t query, int64_t row, float least) { waiting.offer(query, row, least); });
      call.advance(queries.count * std::min(kStretch, columns - column));
      poll_task();
    }
    waiting.flush();
  });
  return true;
}

}  // namespace gunwale::detail::cpu
