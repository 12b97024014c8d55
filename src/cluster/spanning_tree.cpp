#include "cluster/spanning_tree.hpp"

#include <numeric>

#include "backends/shared/steps.hpp"
#include "cluster/linking.hpp"

namespace gunwale::detail {
namespace {

using scalar::Candidate;

/// Longer lists leave fewer rows to search again.
constexpr int64_t kLeastNeighbors = 10;
/// The ordinal of infinity. No edge is that long.
constexpr uint64_t kNoEdge = 0xfff0'0000'0000'0000;

}  // namespace

/// Lengths are ordinals.
class SpanningTree::Rounds {
 public:
  Rounds(const SpanningTree& owner, PairRun& run, const Candidate* lists)
      : owner_(owner),
        run_(run),
        rows_(owner.job_.rows()),
        k_(owner.k_),
        lists_(lists),
        groups_(address_of<int64_t>(owner.groups_.host()), rows_),
        cores_(address_of<uint64_t>(owner.cores_.host())),
        bridges_(address_of<Candidate>(owner.bridges_.host())),
        floors_(rows_),
        shortest_(rows_),
        doubts_(rows_) {
    std::iota(groups_.begin(), groups_.end(), 0);
    std::fill_n(bridges_, rows_, Candidate::last());
    tree_.edges.reserve(rows_);
    for (int64_t row = 0; row < rows_; ++row) {
      const Candidate* list = lists + row * k_;
      const int64_t core = owner.min_samples_ - 2;
      const bool is_lost = k_ > 0 && list[std::max<int64_t>(core, 0)].ordinal >= kNoEdge;
      cores_[row] = is_lost ? kNoEdge : (core >= 0 ? list[core].ordinal : scalar::ordinal_of(0));
      floors_[row] = k_ < rows_ - 1 ? list[k_ - 1].ordinal : kNoEdge;
      tree_.reachable += is_lost ? 0 : 1;
    }
    owner.cores_.upload(run.call(), {rows_});
  }

  Tree finish() && {
    // A round that joins few groups is followed by a search, after which half of them join.
    for (bool searches = false; groups_left() > 1;) {
      const int64_t before = groups_left();
      survey();
      if (searches && search()) survey();
      join_sure_groups();
      if (searches && groups_left() == before) break;
      searches = before - groups_left() <= before / 8;
    }
    std::ranges::stable_sort(tree_.edges, {}, &Edge::length);
    join_at_infinity();
    return std::move(tree_);
  }

 private:
  struct Link {
    uint64_t length = kNoEdge;
    int64_t a = 0;
    int64_t b = 0;
  };

  [[nodiscard]] int64_t groups_left() const { return tree_.reachable - std::ssize(tree_.edges); }
  [[nodiscard]] bool is_in_doubt(int64_t row) const {
    return floors_[row] < shortest_[groups_[row]].length;
  }

  /// Finds each group's shortest known edge, and counts its rows that might have a shorter one. Of
  /// equal edges a row keeps its own to the nearest row.
  void survey() {
    std::ranges::fill(shortest_, Link{});
    const auto offer = [&](int64_t a, Candidate found) {
      Link& shortest = shortest_[groups_[a]];
      const uint64_t length = std::max(found.ordinal, cores_[a]);
      if (length >= shortest.length) return false;
      const Link link{std::max(length, cores_[found.index]), a, found.index};
      if (link.length < shortest.length && groups_[link.b] != groups_[a]) shortest = link;
      return true;
    };
    for (int64_t row = 0; row < rows_; ++row) {
      if (row % 65536 == 0) run_.call().poll();
      for (int64_t i = 0; i < k_ && offer(row, lists_[row * k_ + i]);) ++i;
      offer(row, bridges_[row]);
    }
    std::ranges::fill(doubts_, 0);
    for (int64_t row = 0; row < rows_; ++row) doubts_[groups_[row]] += is_in_doubt(row) ? 1 : 0;
  }

  /// Settles all groups but the one with most doubts, which the others will reach.
  bool search() {
    const Call& call = run_.call();
    const int64_t spared = std::ranges::max_element(doubts_) - doubts_.begin();
    auto* limits = address_of<uint64_t>(owner_.limits_.host());
    // The next survey counts anew.
    std::size_t count = 0;
    for (int64_t row = 0; row < rows_; ++row) {
      if (groups_[row] == spared || !is_in_doubt(row)) continue;
      doubts_[count++] = row;
      limits[row] = shortest_[groups_[row]].length - 1;
      bridges_[row] = Candidate::last();
    }
    if (count == 0) return false;
    const std::span queries = std::span(doubts_).first(count);
    const scalar::Heaps nearest{1, address_of<Candidate>(owner_.bridges_.upload(call, {rows_, 2})),
                                address_of<uint64_t>(owner_.limits_.upload(call, {rows_})),
                                address_of<std::int32_t>(owner_.locks_)};
    const rule::Bridge bridge{nearest, address_of<int64_t>(owner_.groups_.upload(call, {rows_})),
                              address_of<uint64_t>(owner_.cores_.device())};
    const Rows& x = owner_.job_.inputs.x;
    run_.sweep_all({RowStack(x, queries), RowStack(x)}, {0, std::ssize(queries)}, {bridge});
    owner_.bridges_.download(call, {rows_, 2});
    for (const int64_t row : queries) {
      floors_[row] = std::min(bridges_[row].ordinal, shortest_[groups_[row]].length);
    }
    return true;
  }

  /// Edges that would close a cycle are all of one length, so any of them may be left out.
  void join_sure_groups() {
    for (int64_t group = 0; group < rows_; ++group) {
      const auto [length, a, b] = shortest_[group];
      if (doubts_[group] == 0 && length < kNoEdge && scalar::Forest{groups_.data()}.join(a, b)) {
        tree_.edges.push_back({scalar::key_of(length), a, b});
      }
    }
    flatten(groups_);
  }

  void join_at_infinity() {
    int64_t first = -1;
    for (const bool lost : {false, true}) {
      for (int64_t row = 0; row < rows_; ++row) {
        if (groups_[row] != row || (cores_[row] == kNoEdge) != lost) continue;
        if (first >= 0) tree_.edges.push_back({INFINITY, first, row});
        if (first < 0) first = row;
      }
    }
  }

  const SpanningTree& owner_;
  PairRun& run_;
  int64_t rows_;
  int64_t k_;
  const Candidate* lists_;
  /// A Forest, which is flat between rounds.
  std::span<int64_t> groups_;
  uint64_t* cores_;
  /// The edge that each row's last search found.
  Candidate* bridges_;
  /// A row has no shorter edge out of its group, except in its list.
  std::vector<uint64_t> floors_;
  /// By the lowest row of each group.
  std::vector<Link> shortest_;
  std::vector<int64_t> doubts_;
  Tree tree_;
};

SpanningTree::SpanningTree(Job& job, int64_t min_samples)
    : job_(job),
      min_samples_(min_samples),
      k_(std::max<int64_t>(0,
                           std::min(std::max(min_samples - 1, kLeastNeighbors), job.rows() - 1))),
      graph_(job, k_) {}

void SpanningTree::take_buffers(Workspace& workspace, TileShape tile) {
  const int64_t rows = job_.rows();
  graph_.take_buffers(workspace, tile);
  if (!home_of(job_.device).is_cpu()) lists_ = workspace.take_host(Dtype::int64, {rows, k_, 2});
  for (Mirror* each : {&groups_, &cores_, &limits_})
    *each = Mirror::at_home(workspace, Dtype::int64, {rows});
  bridges_ = Mirror::at_home(workspace, Dtype::int64, {rows, 2});
  locks_ = take_at_home(workspace, Dtype::int32, {rows});
  // The vectors of Rounds, and room to sort the edges.
  workspace.reserve(0, multiply_sizes(rows, 88));
}

Tree SpanningTree::build(PairRun& run) {
  Call& call = run.call();
  Tensor lists = graph_.build(run);
  steps_on(lists.device())
      .run(call, {step::SortHeap{address_of<Candidate>(lists), k_}}, job_.rows());
  if (lists_.defined()) {
    const Tensor there = std::exchange(lists, front_of(lists_, lists.shape()));
    lists.copy_from(there, call.context());
  }
  clear(call, locks_);
  return Rounds(*this, run, address_of<Candidate>(lists)).finish();
}

}  // namespace gunwale::detail
