// The order of launches for each task. A search alternates two kernels: a fast one proposes pairs
// as bits, and the exact path decides on them. A bit for every pair cannot overflow, so no data,
// however many duplicates it has, needs a second route or a wait for the host.
#include <cmath>
#include <functional>

#include "backends/cuda/pairs/kernels.hpp"
#include "backends/cuda/pairs/launches.hpp"

namespace gunwale::detail::cuda {
namespace {

using scalar::Candidate;

constexpr int64_t kPanelWords = kPanel / 32;
/// Proposals of one round: 128 MiB, unless there are so many queries that a round would be narrow.
constexpr int64_t kRoundWords = int64_t{1} << 25;
constexpr int64_t kLeastRoundPanels = 8;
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
  rows.first += first;
  rows.count = count;
  return search;
}

class Worker final : public TileWorker {
 public:
  Worker(const MetricView& metric, Form form, Workspace& workspace, Task task, TileShape tile,
         int64_t k)
      : metric_(metric), form_(form), k_(k) {
    const int64_t panels = ceil_div(tile.columns, kPanel);
    if (task == Task::distances) {
      if (packs_rows(form)) {
        bits_ = workspace.take(Dtype::int32, {round_up(tile.rows, kTileRows) / 32, panels});
      }
      return;
    }
    const int64_t words =
        std::min(multiply_sizes(tile.rows, panels * kPanelWords),
                 std::max(kRoundWords, tile.rows * kLeastRoundPanels * kPanelWords));
    bits_ = workspace.take(Dtype::int32, {words});
    bounds_ = workspace.take(Dtype::float64, {tile.rows, 2});
    if (task != Task::within) limits_ = workspace.take(Dtype::int64, {tile.rows, 2});
    if (task == Task::nearest) {
      entries_ = workspace.take(Dtype::int64, {tile.rows, pool_capacity(), 2});
      counts_ = workspace.take(Dtype::int64, {tile.rows});
    }
  }

  void distances(Call& call, const PreparedRows& x, const PreparedRows& y,
                 const OutputTile& tile) override {
    const Tensor& values = tile.values;
    const bool condensed = tile.condensed_rows > 0;
    const OutputView out{values.raw_data(),
                         values.dtype(),
                         tile.upper_only,
                         condensed ? 0 : values.stride(0),
                         condensed ? 0 : values.stride(1),
                         values.stride(-1),
                         tile.condensed_rows,
                         x.first,
                         y.first};
    const Launcher launch(call);
    if (form_ == Form::flat)
      return flat_distances(launch, metric_, source_of(x), source_of(y), out);
    if (form_ == Form::direct) {
      const auto run = metric_.wide ? Direct<double>::distances : Direct<float>::distances;
      return run(launch, metric_, view_of(x), view_of(y), out);
    }
    auto* flags = address_of<std::uint32_t>(bits_);
    (form_ == Form::split ? split_distances : matrix_distances)(launch, metric_, view_of(x),
                                                                view_of(y), out, flags);
    const auto repair = metric_.wide ? Direct<double>::repair : Direct<float>::repair;
    repair(launch, metric_, view_of(x), view_of(y), out, flags);
  }

  void offer_nearest(Call& call, const SearchTile& tile) override {
    const Launcher launch(call);
    SearchView search = view_for(tile);
    search.proposals.step = scalar::scattering_step(search.proposals.panels);
    if (tile.base.first == 0) clear_pools(launch, pools(), tile.queries.count);
    Proposals& proposals = search.proposals;
    const int64_t widest = room_for(std::min(tile.queries.count, kLeastGroup));
    const int64_t seeded = tile.base.first == 0 ? seed_panels(search, widest) : 0;
    if (seeded > 0) {
      proposals.visits = seeded;
      for_each_group(search, [&](const SearchView& group, const Pools& own) {
        (form_ == Form::flat ? flat_scores : filter_scores)(launch, group);
        propose_seeds(launch, group, k_);
        offer_proposed(launch, group, own, true);
      });
    }
    // With the limit from n rows, the next 2n propose about 2k pairs for each query. The seeds'
    // panels come round last.
    const int64_t least = ceil_div(2 * k_, kPanel) * (tile.base.first == 0 ? 1 : 16);
    for (int64_t seen = 0; seen < proposals.panels; seen += proposals.visits) {
      const int64_t wanted = std::max(least, 2 * std::max(seen, seeded));
      const int64_t left = proposals.panels - seen;
      proposals.first_visit = seeded + seen;
      proposals.visits = std::min(widest, left <= wanted + wanted / 2 ? left : wanted);
      for_each_group(search, [&](const SearchView& group, const Pools& own) {
        set_bounds(launch, group, form_, own.limits, 0);
        propose(launch, group);
        offer_proposed(launch, group, own, false);
      });
    }
  }

  void finish_nearest(Call& call, const Tensor& distances, const Tensor& indices) override {
    sort_pools(Launcher(call), pools(), metric_.recipe, distances, indices);
  }

  void collect_within(Call& call, const SearchTile& tile, double radius, const Tensor& cursors,
                      const Tensor& indices, const Tensor& distances) override {
    const Launcher launch(call);
    SearchView search = view_for(tile);
    const double key = radius * metric_.recipe.sign();
    set_bounds(launch, search, form_, nullptr, key);
    for_each_round(search, [&] {
      propose(launch, search);
      collect_proposed(launch, search, key, address_of<int64_t>(cursors), indices, distances);
    });
  }

  void measure_targets(Call& call, const SearchTile& tile, const Tensor& targets) override {
    cuda::measure_targets(Launcher(call), view_for(tile), address_of<int64_t>(targets), limits());
  }

  void count_ranks(Call& call, const SearchTile& tile, const Tensor& /*targets*/,
                   const Tensor& closer, const Tensor& ties) override {
    const Launcher launch(call);
    SearchView search = view_for(tile);
    search.proposals.closer = address_of<int64_t>(closer);
    set_bounds(launch, search, form_, limits(), 0);
    for_each_round(search, [&] {
      propose(launch, search);
      rank_proposed(launch, search, limits(), address_of<int64_t>(ties),
                    search.proposals.first_visit == 0);
    });
  }

 private:
  /// A pool takes a warp's 32 candidates at once, and is cut back when it may not.
  [[nodiscard]] int64_t pool_capacity() const { return 2 * k_ + 32; }
  [[nodiscard]] Candidate* limits() const { return address_of<Candidate>(limits_); }
  [[nodiscard]] Pools pools() const {
    return {k_, pool_capacity(), address_of<Candidate>(entries_), address_of<int64_t>(counts_),
            limits()};
  }

  [[nodiscard]] SearchView view_for(const SearchTile& tile) const {
    return {metric_,
            view_of(tile.queries),
            view_of(tile.base),
            scalar::SkipList::of(tile.skipped),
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

  /// Moves the search's proposals over all panels, for all queries at once.
  void for_each_round(SearchView& search, const std::function<void()>& round) const {
    Proposals& proposals = search.proposals;
    for (; proposals.first_visit < proposals.panels; proposals.first_visit += proposals.visits) {
      proposals.visits =
          std::min(room_for(search.queries.count), proposals.panels - proposals.first_visit);
      round();
    }
  }

  void propose(const Launcher& launch, const SearchView& search) const {
    if (form_ == Form::filter) return filter_propose(launch, search);
    if (form_ == Form::flat) return flat_propose(launch, search);
    (metric_.wide ? Direct<double>::propose : Direct<float>::propose)(launch, search);
  }

  const MetricView& metric_;
  Form form_;
  int64_t k_;
  /// The proposals of a round, or the flags of pairs to repair.
  Tensor bits_;
  Tensor bounds_;
  Tensor limits_;
  Tensor entries_;
  Tensor counts_;
};

}  // namespace

std::unique_ptr<TileWorker> make_worker(const MetricView& metric, Form form, Workspace& workspace,
                                        Task task, TileShape tile, int64_t k) {
  return std::make_unique<Worker>(metric, form, workspace, task, tile, k);
}

}  // namespace gunwale::detail::cuda
