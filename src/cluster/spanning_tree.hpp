// The exact minimum spanning tree of mutual reachability, by Boruvka's algorithm.
//
// Each group of rows takes its shortest edge to another. Most such edges are in the graph of
// nearest neighbours, whose lists also bound the edges that they lack. Only the rows that might
// have a shorter one search again.
#pragma once

#include "backends/shared/pairs/rules.hpp"
#include "pairs/reducers/neighbor_graph.hpp"

namespace gunwale::detail {

struct Edge {
  double length;
  int64_t a;
  int64_t b;
};

/// rows - 1 edges, by rising length.
struct Tree {
  std::vector<Edge> edges;
  /// The rows with a finite core distance, which the first edges span.
  int64_t reachable = 0;
};

class SpanningTree {
 public:
  /// `min_samples` counts the row itself, and is at most the rows.
  SpanningTree(Job& job, int64_t min_samples);

  [[nodiscard]] const NeighborGraph& graph() const { return graph_; }
  void take_buffers(Workspace& workspace, TileShape tile);
  Tree build(PairRun& run);

 private:
  class Rounds;

  const Job& job_;
  int64_t min_samples_;
  int64_t k_;
  NeighborGraph graph_;
  /// The graph on the host, if that is not its home.
  Tensor lists_;
  /// For rule::Bridge.
  Mirror groups_;
  Mirror cores_;
  Mirror limits_;
  Mirror bridges_;
  Tensor locks_;
};

}  // namespace gunwale::detail
