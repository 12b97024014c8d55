// The launches for a screen, which alternates two kernels: a main loop proposes pairs as bits, and
// a visitor measures them on the exact path. A bit for every pair cannot overflow, so no data,
// however many duplicates it has, needs a second route or a wait for the host.
#include <cmath>
#include <functional>

#include "backends/cuda/pairs/kernels.hpp"
#include "backends/cuda/pairs/launches.hpp"
#include "backends/shared/pairs/rounds.hpp"
#include "backends/shared/pairs/rules.hpp"

namespace gunwale::detail::cuda {
namespace {

using scalar::Candidate;

constexpr int64_t kPanelWords = kPanel / 32;
/// Proposals of one round: 128 MiB, unless there are so many queries that a round would be narrow.
constexpr int64_t kRoundWords = int64_t{1} << 25;
constexpr int64_t kLeastRoundPanels = 8;
/// Under a rule, a row of a tile adds no more than this, so that scratch is linear in the rows.
constexpr int64_t kWordsOfARow = 128;
/// A column within a round is a 32-bit number.
constexpr int64_t kMostRoundPanels = int64_t{1} << 20;
/// So many queries fill a GPU. A wide round takes them in groups, of no fewer than this.
constexpr int64_t kLeastGroup = 16 * kTileRows;
/// About how many pairs the filter takes in the time that the exact path takes one, for a full
/// group. With fewer queries the filter still fills the GPU, and the exact path does not.
constexpr int64_t kExactCost = 64;

/// The search for `count` queries from `first` on, which is a multiple of kTileRows.
SearchView part_of(SearchView search, int64_t first, int64_t count) {
  const MetricView& metric = search.metric;
  const int64_t item = metric.wide ? 8 : 4;
  const auto skip = [first](void*& buffer, int64_t row_bytes) {
    if (buffer != nullptr) buffer = static_cast<std::byte*>(buffer) + first * row_bytes;
  };
  RowsView& rows = search.queries;
  skip(rows.working, metric.pitch * item);
  skip(rows.floors, item);
  skip(rows.lengths, item);
  skip(rows.packed, metric.depth * 2);
  skip(rows.marks, sizeof(double));
  if (rows.normalisers != nullptr) {
    rows.given += first * metric.pitch;
    rows.normalisers += first;
  }
  if (rows.ids != nullptr) rows.ids += first;
  rows.first += first;
  rows.count = count;
  return search;
}

class ScreenWorker final : public PairWorker {
 public:
  ScreenWorker(const MetricView& metric, Form form, Workspace& workspace, TileShape tile,
               const epilogue::Keep* keep, bool visits)
      : metric_(metric), form_(form) {
    const int64_t words =
        std::min(multiply_sizes(tile.rows, ceil_div(tile.columns, kPanel) * kPanelWords),
                 std::max(kRoundWords, tile.rows * kLeastRoundPanels * kPanelWords));
    const int64_t linear = multiply_sizes(tile.rows + tile.columns, kWordsOfARow);
    bits_ = workspace.take(Dtype::int32, {visits ? std::min(words, linear) : words});
    bounds_ = workspace.take(Dtype::float64, {tile.rows, 2});
    if (keep == nullptr) return;
    k_ = keep->k;
    limits_ = workspace.take(Dtype::int64, {tile.rows, 2});
    entries_ = workspace.take(Dtype::int64, {tile.rows, pool_capacity(), 2});
    counts_ = workspace.take(Dtype::int64, {tile.rows});
  }

  void run(Call& call, const PairTile& tile, const Epilogue& chosen) override {
    const Launcher launch(call);
    std::visit([&](const auto& visitor) { visit(launch, tile, visitor); },
               std::get<epilogue::Screen>(chosen));
  }

 private:
  void visit(const Launcher& launch, const PairTile& tile, const epilogue::Keep& keep) const {
    SearchView search = view_for(tile);
    search.proposals.step = scalar::scattering_step(search.proposals.panels);
    if (tile.is_first) clear_pools(launch, pools(), tile.queries.count);
    const int64_t widest = room_for(std::min(tile.queries.count, kLeastGroup));
    const int64_t seeded = tile.is_first ? seed_panels(search, widest) : 0;
    if (seeded > 0) {
      search.proposals.visits = seeded;
      for_each_group(search, [&](const SearchView& group, const Pools& own) {
        (form_ == Form::flat ? flat_scores : filter_scores)(launch, group);
        propose_seeds(launch, group, k_);
        keep_proposed(launch, group, own, true);
      });
    }
    // The seeds' panels come round last.
    for_each_round(search, {widest, ceil_div(2 * k_, kPanel) * (tile.is_first ? 1 : 16), seeded},
                   [&] {
                     for_each_group(search, [&](const SearchView& group, const Pools& own) {
                       set_bounds(launch, group, form_, own.limits, 0);
                       propose(launch, group);
                       keep_proposed(launch, group, own, false);
                     });
                   });
    if (tile.is_last) sort_pools(launch, pools(), metric_.recipe, keep.distances, keep.indices);
  }

  void visit(const Launcher& launch, const PairTile& tile, const epilogue::List& list) const {
    SearchView search = view_for(tile);
    const double key = list.limit * metric_.recipe.sign();
    set_bounds(launch, search, form_, nullptr, key);
    for_each_round(search, {room_for(tile.queries.count)}, [&] {
      propose(launch, search);
      list_proposed(launch, search, key, address_of<int64_t>(list.cursors), list.indices,
                    list.distances);
    });
  }

  void visit(const Launcher& launch, const PairTile& tile, const epilogue::Measure& chosen) const {
    measure_limits(launch, view_for(tile), address_of<int64_t>(chosen.rows),
                   address_of<Candidate>(chosen.limits));
  }

  void visit(const Launcher& launch, const PairTile& tile, const epilogue::Count& count) const {
    SearchView search = view_for(tile);
    search.proposals.closer = address_of<int64_t>(count.closer);
    const auto* limits = address_of<Candidate>(count.limits);
    set_bounds(launch, search, form_, limits, 0);
    for_each_round(search, {room_for(tile.queries.count)}, [&] {
      propose(launch, search);
      count_proposed(launch, search, limits, address_of<int64_t>(count.ties),
                     search.proposals.first_visit == 0);
    });
  }

  void visit(const Launcher& launch, const PairTile& tile, const epilogue::Visit& chosen) const {
    const PairRule& rule = *chosen.rule;
    const SearchView whole = view_for(tile);
    const int64_t queries = tile.queries.count;
    // Under a triangle, each group of queries starts from its own diagonal.
    const bool upper_only = tile.filter.self == SelfRule::skip_up_to_same;
    const int64_t step =
        upper_only ? std::clamp(round_up(queries / 16, kTileRows), kLeastGroup / 4, 2 * kLeastGroup)
                   : queries;
    for (int64_t first = 0; first < queries; first += step) {
      SearchView search = part_of(whole, first, std::min(step, queries - first));
      Proposals& proposals = search.proposals;
      const int64_t passed =
          upper_only ? std::max<int64_t>(0, search.queries.first + 1 - tile.base.first) / kPanel
                     : 0;
      if (rule.narrows()) proposals.step = scalar::scattering_step(proposals.panels);
      const Rounds rounds{room_for(search.queries.count), rule.narrows() ? 1 : kUnlimited};
      rounds.for_each(proposals.panels - passed, [&](int64_t done, int64_t count) {
        proposals.first_visit = passed + done;
        proposals.visits = count;
        if (done == 0 || rule.narrows()) set_reaches(launch, search, form_, rule);
        propose(launch, search);
        apply_to_proposed(launch, search, rule);
      });
    }
  }

  /// A pool takes a warp's 32 candidates at once, and is cut back when it may not.
  [[nodiscard]] int64_t pool_capacity() const { return 2 * k_ + 32; }
  [[nodiscard]] Pools pools() const {
    return {k_, pool_capacity(), address_of<Candidate>(entries_), address_of<int64_t>(counts_),
            address_of<Candidate>(limits_)};
  }

  [[nodiscard]] SearchView view_for(const PairTile& tile) const {
    return {metric_,
            view_of(tile.queries),
            view_of(tile.base),
            scalar::SkipList::of(tile.filter),
            {0, 0, 1, ceil_div(tile.base.count, kPanel), address_of<std::uint32_t>(bits_),
             bounds_.raw_data(), nullptr}};
  }

  /// The panels whose proposals fit for this many queries.
  [[nodiscard]] int64_t room_for(int64_t queries) const {
    return std::min(kMostRoundPanels, bits_.numel() / (queries * kPanelWords));
  }

  /// The panels to draw seeds from, or 0. Seeds from a share f of n rows cost f n products, and
  /// leave about k / f pairs to measure. They are of use only among well over k words.
  [[nodiscard]] int64_t seed_panels(const SearchView& search, int64_t widest) const {
    const int64_t panels = search.proposals.panels;
    const int64_t cost =
        kExactCost * std::clamp<int64_t>(kLeastGroup / search.queries.count, 1, 64);
    const double rows =
        std::sqrt(static_cast<double>(cost * k_) * static_cast<double>(panels * kPanel));
    const int64_t wanted = std::max(static_cast<int64_t>(rows) / kPanel, k_);
    const int64_t chosen = std::min({wanted, panels, widest});
    return form_ != Form::direct && chosen * kPanelWords > k_ + k_ / 4 + 4 ? chosen : 0;
  }

  /// Takes the queries of a round in even groups whose proposals fit.
  void for_each_group(const SearchView& search,
                      const std::function<void(const SearchView&, const Pools&)>& group) const {
    const int64_t queries = search.queries.count;
    const int64_t room = bits_.numel() / (search.proposals.visits * kPanelWords);
    const int64_t groups = room >= queries ? 1 : ceil_div(queries, room / kTileRows * kTileRows);
    const int64_t step = round_up(ceil_div(queries, groups), kTileRows);
    for (int64_t first = 0; first < queries; first += step) {
      group(part_of(search, first, std::min(step, queries - first)), pools().from(first));
    }
  }

  /// Moves the search's proposals over all panels, starting after those that were seen.
  static void for_each_round(SearchView& search, Rounds rounds,
                             const std::function<void()>& round) {
    rounds.for_each(search.proposals.panels, [&](int64_t first, int64_t count) {
      search.proposals.first_visit = rounds.seen + first;
      search.proposals.visits = count;
      round();
    });
  }

  void propose(const Launcher& launch, const SearchView& search) const {
    if (form_ == Form::filter) return filter_propose(launch, search);
    if (form_ == Form::flat) return flat_propose(launch, search);
    (metric_.wide ? Direct<double>::propose : Direct<float>::propose)(launch, search);
  }

  const MetricView& metric_;
  Form form_;
  int64_t k_ = 0;
  /// The proposals of a round.
  Tensor bits_;
  Tensor bounds_;
  Tensor limits_;
  Tensor entries_;
  Tensor counts_;
};

}  // namespace

std::unique_ptr<PairWorker> WorkerRequest::operator()(const epilogue::Screen& like) const {
  return std::make_unique<ScreenWorker>(metric, form, workspace, tile,
                                        std::get_if<epilogue::Keep>(&like), visits);
}

}  // namespace gunwale::detail::cuda
