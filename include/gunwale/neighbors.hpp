// Exact searches that never hold the distance matrix.
//
// Rows are compared by their distance in float64, before it is rounded to the result's type, then
// by lowest index. NaN comes last, and under inner_product larger means closer. Passing `{}` as the
// base searches each query's other rows.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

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

/// Leading axes are a batch, and broadcast. With `options.lengths`, a list that is short, or that
/// belongs to padding, ends in the index -1 and the worst distance.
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

namespace detail {
struct IndexState;
class Selected;
}  // namespace detail

/// A set of ids for a search to keep to. It remembers where it found them, so reusing one is cheap,
/// and it follows the index's changes. Ids that the index lacks are passed over.
class Selection {
 public:
  /// One axis of integers, in any order.
  explicit Selection(const Tensor& ids, const Context& context = {});

 private:
  friend class Index;
  std::shared_ptr<detail::Selected> state_;
};

/// The keywords of a search in an Index, as in DistanceOptions. `exclude` holds ids.
struct SearchOptions {
  std::optional<Dtype> dtype{};
  Exclusions exclude{};
  std::optional<std::int64_t> max_pairs{};
  std::optional<std::int64_t> memory{};
  Context context{};
  /// A list of neighbours that this leaves short ends in the id -1 and the worst distance.
  std::optional<Selection> only{};
};

/// What is known of rows besides their values.
struct RowNames {
  /// From 0 to 2^63 - 2, without repeats. By default the next ones that have never been used.
  Tensor ids{};
  /// None, or a text in UTF-8 for each row. An empty one is no label.
  std::vector<std::string> labels{};
};

struct IndexOptions {
  RowNames names{};
  /// The most bytes of rows and codes to hold on the device. The rest stay on the host or, for a
  /// CPU, in a file. By default all must fit.
  std::optional<std::int64_t> resident{};
  /// None, or a name for each feature. They are only kept.
  std::vector<std::string> feature_names{};
  /// Automatic ids start here at the earliest.
  std::int64_t next_id = 0;
};

/// A copy of all that an index holds, by rising id, as its constructor takes it.
struct IndexContents {
  Tensor rows;
  DistanceOptions metric;
  IndexOptions options;
};

struct SaveOptions {
  /// If false, a folder that holds another index is an IoError.
  bool replaces = true;
  Context context{};
};

struct OpenOptions {
  Device device = Device::cpu();
  std::optional<std::int64_t> resident{};
  Context context{};
};

/// Rows with ids, which can be changed, saved and searched. Copies refer to the same index.
///
/// Any number of threads may use it. A search sees it as it was between two changes, and a change
/// that throws has no effect. Every call has finished with the device when it returns.
///
/// It finds what `knn` would among its rows in the order of their ids, except that variances and
/// covariances are fixed when it is made. Results are made where the queries are. A query with one
/// axis gives results without the queries' axis.
class Index {
 public:
  /// `base` may have no rows. It sets the features and the dtype.
  explicit Index(const Rows& base, const DistanceOptions& metric = {},
                 const IndexOptions& options = {});
  static Index open(const std::string& folder, const OpenOptions& options = {});
  /// Whether `save` has finished there.
  static bool is_saved_in(const std::string& folder);

  [[nodiscard]] std::int64_t size() const;
  [[nodiscard]] std::int64_t features() const;
  [[nodiscard]] Dtype dtype() const;
  [[nodiscard]] Metric metric() const;
  [[nodiscard]] Device device() const;
  /// The metric with its parameters.
  [[nodiscard]] DistanceOptions options() const;
  [[nodiscard]] const std::vector<std::string>& feature_names() const;
  [[nodiscard]] std::int64_t next_id() const;

  // These return host tensors.

  /// In rising order.
  [[nodiscard]] Tensor ids() const;
  /// In the order of `ids`.
  [[nodiscard]] Tensor rows() const;
  /// The rows of one axis of ids. Throws OutOfRange for an id that is not there.
  [[nodiscard]] Tensor get(const Tensor& ids, const Context& context = {}) const;
  [[nodiscard]] bool contains(std::int64_t id) const;
  /// Empty if the row has none.
  [[nodiscard]] std::string label(std::int64_t id) const;
  [[nodiscard]] bool has_labels() const;
  [[nodiscard]] IndexContents contents() const;

  /// Returns the rows' ids. A known id replaces its row, which keeps its label unless labels are
  /// given. Rows with a value that the index's dtype cannot hold are refused.
  Tensor add(const Rows& rows, const RowNames& names = {}, const Context& context = {});
  /// Returns how many of the ids were there.
  std::int64_t remove(const Tensor& ids, const Context& context = {});

  /// Replaces the index in `folder` at once, and writes only what has changed since it was opened
  /// from there or saved there. Throws IoError if another writer has saved there meanwhile.
  /// Changes wait until it is done, and searches do not.
  void save(const std::string& folder, const SaveOptions& options = {}) const;

  [[nodiscard]] Neighbors knn(const Rows& queries, std::int64_t k,
                              const SearchOptions& options = {}) const;
  void knn(const Rows& queries, std::int64_t k, NeighborSink& sink,
           const SearchOptions& options = {}) const;
  [[nodiscard]] RadiusNeighbors radius_neighbors(const Rows& queries, double radius,
                                                 const SearchOptions& options = {}) const;
  void radius_neighbors(const Rows& queries, double radius, PairSink& sink,
                        const SearchOptions& options = {}) const;
  /// The targets are ids, which need not be among `options.only`.
  [[nodiscard]] Ranks rank(const Rows& queries, const Tensor& targets,
                           const SearchOptions& options = {}) const;

 private:
  explicit Index(std::shared_ptr<detail::IndexState> state) : state_(std::move(state)) {}
  static detail::Selected* selected(const SearchOptions& options);

  std::shared_ptr<detail::IndexState> state_;
};

}  // namespace gunwale
