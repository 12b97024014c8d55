#include "cluster/hierarchy.hpp"

#include <cmath>
#include <numeric>

namespace gunwale::detail {
namespace {

constexpr int64_t kNone = -1;
constexpr int64_t kRoot = 0;

/// A density is 1 over a height. Clusters come after their parents, and siblings side by side.
struct Cluster {
  int64_t parent;
  double size;
  /// The densities at which it appears, and at which its last rows leave it.
  double birth;
  double death = 0;
  /// The sum over its rows of the density at which they leave, less its birth.
  double stability = 0;
  bool is_selected = false;
};

/// The cluster that a node is part of, or that it fell out of at that density.
struct Place {
  int64_t cluster = kNone;
  double density = -1;
};

struct Condensed {
  std::vector<Cluster> clusters;
  /// For each node.
  std::vector<Place> places;
};

/// Going down the tree, a merge splits a cluster if both sides are large enough. Otherwise the
/// small sides fall out of it. Equal rows are never split.
Condensed condense(std::span<const Merge> merges, int64_t reachable, int64_t min_size) {
  const int64_t rows = std::ssize(merges) + 1;
  Condensed tree{{{kNone, 0, 0}}, std::vector<Place>(2 * rows - 1)};
  if (reachable < 2) return tree;
  tree.places[rows + reachable - 2].cluster = kRoot;
  for (int64_t at = reachable - 2; at >= 0; --at) {
    const Place place = tree.places[rows + at];
    const std::array sides{static_cast<int64_t>(merges[at].first),
                           static_cast<int64_t>(merges[at].second)};
    const double density = 1 / merges[at].height;
    const auto size_of = [&](int64_t node) { return node < rows ? 1 : merges[node - rows].size; };
    const auto stays = [&](int64_t node) {
      return size_of(node) >= static_cast<double>(min_size) && std::isfinite(density);
    };
    const bool splits = stays(sides[0]) && stays(sides[1]);
    for (const int64_t side : sides) {
      tree.places[side] = place;
      if (place.density >= 0 || (stays(side) && !splits)) continue;
      Cluster& left = tree.clusters[place.cluster];
      left.stability += (density - left.birth) * size_of(side);
      left.death = density;
      if (splits && place.cluster == kRoot) left.size += size_of(side);
      tree.places[side] = splits ? Place{std::ssize(tree.clusters)} : Place{place.cluster, density};
      if (splits) tree.clusters.push_back({place.cluster, size_of(side), density});
    }
  }
  return tree;
}

/// A selected cluster overrides those below it.
void select(std::vector<Cluster>& clusters, const HdbscanOptions& settings) {
  const auto most = static_cast<double>(settings.max_cluster_size.value_or(kUnlimited));
  // The best sum of stabilities below each cluster, or -1 for a leaf.
  std::vector<double> below(clusters.size(), -1);
  for (int64_t at = std::ssize(clusters) - 1; at >= 0; --at) {
    Cluster& cluster = clusters[at];
    cluster.is_selected =
        settings.leaves ? below[at] < 0 : below[at] <= cluster.stability && cluster.size <= most;
    if (at == kRoot) break;
    below[cluster.parent] = std::max(below[cluster.parent], 0.0) +
                            (cluster.is_selected ? cluster.stability : std::max(below[at], 0.0));
  }
  if (settings.leaves || !settings.allow_single_cluster) clusters[kRoot].is_selected = false;

  // A cluster that appears below epsilon gives way to its parent. Children come later, so this
  // passes up a chain.
  const double epsilon = settings.cluster_selection_epsilon;
  std::vector<bool> was_raised(clusters.size());
  for (int64_t at = std::ssize(clusters) - 1; at > kRoot; --at) {
    const Cluster& cluster = clusters[at];
    const double height = 1 / cluster.birth;
    const bool is_low = was_raised[at] ? height <= epsilon : height < epsilon;
    if (!cluster.is_selected || !is_low ||
        (cluster.parent == kRoot && !settings.allow_single_cluster))
      continue;
    clusters[cluster.parent].is_selected = true;
    was_raised[cluster.parent] = true;
  }
}

}  // namespace

void link_singly(const Tree& tree, std::span<Merge> merges) {
  const int64_t rows = std::ssize(merges) + 1;
  std::vector<int64_t> parents(rows);
  std::iota(parents.begin(), parents.end(), 0);
  std::vector<int64_t> nodes = parents;
  const scalar::Forest sets{parents.data()};
  const auto size_of = [&](int64_t node) { return node < rows ? 1 : merges[node - rows].size; };
  for (int64_t at = 0; at < rows - 1; ++at) {
    const Edge& edge = tree.edges[at];
    const auto [first, second] = std::minmax({nodes[sets.root(edge.a)], nodes[sets.root(edge.b)]});
    merges[at] = {static_cast<double>(first), static_cast<double>(second), edge.length,
                  size_of(first) + size_of(second)};
    sets.join(edge.a, edge.b);
    nodes[sets.root(edge.a)] = rows + at;
  }
}

void select_clusters(std::span<const Merge> merges, int64_t reachable,
                     const HdbscanOptions& settings, std::span<int64_t> labels,
                     std::span<double> probabilities) {
  auto [clusters, places] = condense(merges, reachable, settings.min_cluster_size);
  select(clusters, settings);
  // The highest selected cluster at or above each.
  std::vector<int64_t> owners(clusters.size());
  for (int64_t at = 0; at < std::ssize(clusters); ++at) {
    const int64_t above = at == kRoot ? kNone : owners[clusters[at].parent];
    owners[at] = above == kNone && clusters[at].is_selected ? at : above;
  }
  // All rows are in the root, so as a cluster it keeps only those that stay longest.
  const double epsilon = settings.cluster_selection_epsilon;
  const double least_in_root = epsilon > 0 ? 1 / epsilon : clusters[kRoot].death;
  std::vector<int64_t> numbers(clusters.size(), kNone);
  int64_t numbered = 0;
  for (std::size_t row = 0; row < labels.size(); ++row) {
    const auto [cluster, density] = places[row];
    const int64_t owner = cluster == kNone ? kNone : owners[cluster];
    labels[row] = -1;
    probabilities[row] = 0;
    if (owner == kNone || (owner == kRoot && density < least_in_root)) continue;
    if (numbers[owner] == kNone) numbers[owner] = numbered++;
    labels[row] = numbers[owner];
    probabilities[row] = density >= clusters[owner].death ? 1 : density / clusters[owner].death;
  }
}

}  // namespace gunwale::detail
