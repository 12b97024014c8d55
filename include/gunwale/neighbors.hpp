// Exact searches that never hold the distance matrix.
//
// Rows are compared by their distance in float64, before it is rounded to the result's type, then
// by lowest index. NaN comes last, and under inner_product larger means closer. Passing `{}` as the
// base searches each query's other rows.
#pragma once

#include <cstdint>
#include <memory>

#include "gunwale/options.hpp"
#include "gunwale/tiles.hpp"

namespace gunwale {

/// Both are queries x k, closest first; `indices` is int64.
struct Neighbors {
  Tensor distances;
  Tensor indices;
};

/// Compressed rows: query i owns entries `offsets[i]` to `offsets[i + 1]`, by rising index.
struct RadiusNeighbors {
  Tensor offsets;
  Tensor indices;
  Tensor distances;
};

/// Both are int64 with the shape of the targets. Neither counts the target or excluded rows.
struct Ranks {
  Tensor closer;
  Tensor ties;
};

Neighbors knn(const Rows& queries, const Rows& base, std::int64_t k,
              const DistanceOptions& options = {});
void knn(const Rows& queries, const Rows& base, std::int64_t k, NeighborSink& sink,
         const DistanceOptions& options = {});

/// The k closest of each query's candidates, in knn's order and on the host. The candidates are the
/// results of searches in parts of a base, side by side, with indices into the whole base. If they
/// were asked for in float64, this gives the bits of one search for distances of `dtype`.
Neighbors merge_neighbors(const Neighbors& candidates, std::int64_t k, Metric metric,
                          Dtype dtype = Dtype::float64);

/// The rows at `radius` or closer. Pairs are counted before the result is allocated.
RadiusNeighbors radius_neighbors(const Rows& queries, const Rows& base, double radius,
                                 const DistanceOptions& options = {});
void radius_neighbors(const Rows& queries, const Rows& base, double radius, PairSink& sink,
                      const DistanceOptions& options = {});

/// `targets` holds rows of the base: [queries], or [queries, t] for several per query.
Ranks rank(const Rows& queries, const Rows& base, const Tensor& targets,
           const DistanceOptions& options = {});

/// The keywords of a search in an Index, as in DistanceOptions.
struct SearchOptions {
  std::optional<Dtype> dtype{};
  Exclusions exclude{};
  std::optional<std::int64_t> max_pairs{};
  std::optional<std::int64_t> memory{};
  Context context{};
};

/// A base that is uploaded and prepared once. It owns its copy, which must fit on the device, and
/// any number of threads may search it. Results are made where the queries are.
///
/// It finds what `knn` would, except that variances and covariances are estimated from the base
/// alone. Queries of a wider type than the base, such as float64 among float32, are not rounded:
/// each such search prepares the base again, unless the index was made with `dtype = float64`.
class Index {
 public:
  explicit Index(const Rows& base, const DistanceOptions& options = {});

  [[nodiscard]] std::int64_t size() const;
  [[nodiscard]] std::int64_t features() const;
  [[nodiscard]] Metric metric() const;
  [[nodiscard]] Device device() const;
  /// A copy of the base, on the host.
  [[nodiscard]] Tensor rows() const;

  [[nodiscard]] Neighbors knn(const Rows& queries, std::int64_t k,
                              const SearchOptions& options = {}) const;
  [[nodiscard]] RadiusNeighbors radius_neighbors(const Rows& queries, double radius,
                                                 const SearchOptions& options = {}) const;
  [[nodiscard]] Ranks rank(const Rows& queries, const Tensor& targets,
                           const SearchOptions& options = {}) const;

 private:
  struct State;
  std::shared_ptr<const State> state_;
};

}  // namespace gunwale
