// From a spanning tree to HDBSCAN's clusters (Campello, Moulavi and Sander, 2013).
#pragma once

#include "cluster/spanning_tree.hpp"
#include "gunwale/cluster.hpp"

namespace gunwale::detail {

/// A row of SciPy's linkage matrix. Merge i of n rows makes node n + i.
struct Merge {
  double first;
  double second;
  double height;
  double size;
};

void link_singly(const Tree& tree, std::span<Merge> merges);

/// From the merges of the first `reachable` rows to be joined. The others are noise.
void select_clusters(std::span<const Merge> merges, int64_t reachable,
                     const HdbscanOptions& settings, std::span<int64_t> labels,
                     std::span<double> probabilities);

}  // namespace gunwale::detail
