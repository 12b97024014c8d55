// Groups and clusters of the rows of one array, in memory that is linear in the rows.
//
// Labels are int64, and results are made where the rows are. No result depends on the memory
// budget or the threads.
#pragma once

#include <cstdint>
#include <optional>

#include "gunwale/neighbors.hpp"
#include "gunwale/plan.hpp"

namespace gunwale {

/// For each row, the lowest row that it is linked to by a chain of pairs at `radius` or closer.
Tensor duplicates(const Rows& x, double radius, const DistanceOptions& options = {});

struct DbscanOptions {
  /// A core row has so many rows within `eps`, counting itself.
  std::int64_t min_samples = 5;
  /// If defined, a bool for each row that says whether it is a core row, in place of that rule.
  Tensor cores{};
};

struct Dbscan {
  /// Clusters are numbered by their lowest core rows, and -1 is noise. A row that borders on
  /// several clusters joins the first.
  Tensor labels;
  /// Whether each row is a core row.
  Tensor cores;
};

Dbscan dbscan(const Rows& x, double eps, const DbscanOptions& settings = {},
              const DistanceOptions& options = {});

/// These mean what scikit-learn's parameters do.
struct HdbscanOptions {
  std::int64_t min_cluster_size = 5;
  /// By default min_cluster_size. It counts the row itself.
  std::optional<std::int64_t> min_samples{};
  std::optional<std::int64_t> max_cluster_size{};
  double cluster_selection_epsilon = 0;
  /// Select the leaves of the tree of clusters, and not the most stable ones.
  bool leaves = false;
  bool allow_single_cluster = false;
};

struct Hdbscan {
  /// Clusters are numbered by their lowest rows, and -1 is noise.
  Tensor labels;
  /// How strongly each row belongs to its cluster, in the type that the distances would have.
  Tensor probabilities;
  /// The single linkage of mutual reachability, as SciPy's (rows - 1) x 4 matrix of float64. Rows
  /// with no finite core distance are noise, and join last, at infinity.
  Tensor tree;
};

Hdbscan hdbscan(const Rows& x, const HdbscanOptions& settings = {},
                const DistanceOptions& options = {});

struct KmeansOptions {
  /// k x features centres to start from. By default they are chosen by a parallel k-means++.
  Tensor init{};
  /// Start from k rows that are drawn by their weights alone.
  bool random_init = false;
  std::int64_t max_iter = 300;
  /// Stop when the squared moves of the centres sum to less than this times the features' mean
  /// variance.
  double tol = 1e-4;
  std::uint64_t seed = 0;
  /// One finite weight >= 0 for each row.
  Tensor weights{};
};

struct Kmeans {
  /// k x features, in float64 unless the options name a dtype.
  Tensor centers;
  /// Each row's nearest of those centres in float64, and the lowest if several tie.
  Tensor labels;
  /// The weighted sum of the rows' squared distances from their centres, or of their cosine
  /// distances.
  double inertia = 0;
  std::int64_t iterations = 0;
};

/// Lloyd's algorithm. Under cosine, the rows count as unit vectors and the centres are such. An
/// empty cluster takes the row that is farthest from its centre.
Kmeans kmeans(const Rows& x, std::int64_t k, const KmeansOptions& settings = {},
              const DistanceOptions& options = {});

/// For each row, (b - a) / max(a, b): a is its mean distance to the other rows of its cluster, and
/// b the least mean distance to the rows of another. A row that is alone in its cluster gets 0.
///
/// `labels` has an integer for each row, on any device, with 2 to rows - 1 distinct values. The
/// result has the type that the distances would, and no matrix of them is held.
Tensor silhouette(const Rows& x, const Tensor& labels, const DistanceOptions& options = {});

// The rest is for rows that are spread over several machines.

/// As `duplicates`, for so many rows and the links in a links x 2 matrix. It runs on the host.
Tensor join_groups(std::int64_t rows, const Tensor& links);

/// What a round of k-means adds up, for some rows.
struct LabelledRows {
  Tensor labels{};
  /// Perhaps undefined.
  Tensor weights{};
  /// If defined, the squares of the rows' differences from these centres are added.
  Tensor about{};
};

/// `sums` plus each row, times its weight, in the row of its label. That is k x (features + 1) with
/// the weights in the last column, on the host. Called on blocks in order, it gives the bits of one
/// call.
Tensor add_by_label(const Tensor& sums, const Tensor& x, const LabelledRows& rows, Metric metric);

/// All tensors are on the host.
class SpreadRows {
 public:
  virtual ~SpreadRows() = default;
  [[nodiscard]] virtual Operand operand() const = 0;
  /// The rows with these numbers, which rise.
  virtual Tensor take(const Tensor& rows) = 0;
  /// knn(x, points, 1) under that metric, with distances of that dtype.
  virtual Neighbors nearest(const Tensor& points, Metric metric, Dtype dtype) = 0;
  /// add_by_label over all rows.
  virtual Tensor add(const Tensor& sums, const LabelledRows& rows, Metric metric) = 0;
};

/// Gives what `kmeans` would for all the rows on one machine.
Kmeans kmeans(SpreadRows& x, std::int64_t k, const KmeansOptions& settings = {},
              const DistanceOptions& options = {});

}  // namespace gunwale
