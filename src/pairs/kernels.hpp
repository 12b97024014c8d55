// The seam between the distance ops and a back end. The ops validate, plan and move rows; a back
// end sees one tile at a time, with every tensor already on its device.
#pragma once

#include <memory>

#include "core/tile_shape.hpp"
#include "core/workspace.hpp"
#include "pairs/metric/recipe.hpp"

namespace gunwale::detail {

enum class Task : std::uint8_t { distances, nearest, within, ranks };
enum class Side : std::uint8_t { queries, base };

/// All that the choice of kernels may depend on. No limit is among it, so none changes a result.
struct DistanceProblem {
  MetricRecipe recipe;
  /// False for cdist and pdist.
  bool search = false;
  /// float32 or float64: whose error bound holds.
  Dtype precision = Dtype::float32;
  /// Real numbers in a row: twice the features if they are complex.
  int64_t width = 0;
  TileShape whole;
  /// The rows given to `load` are the caller's own, and stay as they are. This flag may choose only
  /// among kernels that give the same bits.
  bool is_resident = false;
  /// The base is kept for any number of queries, whatever `whole` says.
  bool is_indexed = false;

  /// Working rows are padded with zeros to this length.
  [[nodiscard]] int64_t pitch() const { return round_up(width > 0 ? width : 1, 4); }
  /// The narrowest type of working rows that keeps the bound. Whitening rounds each row before two
  /// are subtracted, and a modulus squares its parts.
  [[nodiscard]] Dtype working_dtype() const {
    return recipe.change == RowChange::whiten || recipe.takes_pairs() ? Dtype::float64 : precision;
  }
};

/// Per-feature constants: float64, `pitch` long, and undefined where the metric has none.
struct MetricConstants {
  /// The formula's weights; their square roots for weighted_squares.
  Tensor weights;
  /// Multiplied into each row as it is changed.
  Tensor factors;
  /// Whitening maps a row v to R (v - origin), with R upper triangular, width x width.
  Tensor origin;
  Tensor whitening;
};

/// Rows in a back end's own layouts, in buffers that are loaded tile after tile.
struct PreparedRows {
  virtual ~PreparedRows() = default;
  int64_t batch = 0;
  int64_t count = 0;
  /// The position of row 0 in the whole input.
  int64_t first = -1;
};

struct OutputTile {
  /// batch x rows x columns with any strides, or pdist's whole vector if `condensed_rows` is set.
  Tensor values;
  /// Only pairs whose column comes after their row are wanted.
  bool upper_only = false;
  int64_t condensed_rows = 0;
};

enum class SelfRule : std::uint8_t { none, skip_same, skip_up_to_same };

/// The pairs that a search leaves out, by position in the whole inputs.
struct SkippedPairs {
  SelfRule self = SelfRule::none;
  /// int64 compressed rows, each sorted and without repeats or the query itself; or undefined.
  Tensor offsets;
  Tensor indices;
};

/// The rows of one tile of a search.
struct SearchTile {
  const PreparedRows& queries;
  const PreparedRows& base;
  const SkippedPairs& skipped;
};

/// Runs tiles of one Task, and owns the scratch for that. Tensors with an entry for each query are
/// contiguous and cover the tile's queries; counts and indices are int64.
class TileWorker {
 public:
  virtual ~TileWorker() = default;

  virtual void distances(Call& call, const PreparedRows& x, const PreparedRows& y,
                         const OutputTile& out) = 0;

  /// Keeps each query's k nearest so far. Base rows from 0 on start a new search.
  virtual void offer_nearest(Call& call, const SearchTile& tile) = 0;
  virtual void finish_nearest(Call& call, const Tensor& distances, const Tensor& indices) = 0;

  /// Adds to each query's cursor the number of its neighbours. If `indices` is defined, they are
  /// first written there and to `distances`, from the cursor on and by rising index.
  virtual void collect_within(Call& call, const SearchTile& tile, double radius,
                              const Tensor& cursors, const Tensor& indices,
                              const Tensor& distances) = 0;

  /// Measures the distance to each query's target, where that is among the tile's base rows.
  virtual void measure_targets(Call& call, const SearchTile& tile, const Tensor& targets) = 0;
  /// Once every target is measured, adds the rows that are closer and those that tie.
  virtual void count_ranks(Call& call, const SearchTile& tile, const Tensor& targets,
                           const Tensor& closer, const Tensor& ties) = 0;
};

/// The kernels chosen for one problem, with its call-wide statistics. After `fit`, any number of
/// threads may share them.
class DistanceKernels {
 public:
  virtual ~DistanceKernels() = default;

  [[nodiscard]] virtual TilePreference preference(Task task) const = 0;
  /// True if a tile may hold several batch elements, and one `fit` serves them all.
  [[nodiscard]] virtual bool takes_batches() const = 0;
  /// How many evenly spaced base rows `fit` needs; perhaps none.
  [[nodiscard]] virtual int64_t sample_rows() const = 0;

  /// Fixes the centre and scale, which decide speed and rounding but never the bound. `sample` is
  /// 1 x sample_rows x features.
  virtual void fit(Call& call, const MetricConstants& constants, const Tensor& sample) = 0;

  [[nodiscard]] virtual std::unique_ptr<PreparedRows> make_rows(Workspace& workspace, Side side,
                                                                int64_t batch,
                                                                int64_t count) const = 0;
  /// `rows` is batch x count x features, with any dtype, strides and flags.
  virtual void load(Call& call, PreparedRows& prepared, const Tensor& rows) const = 0;

  [[nodiscard]] virtual std::unique_ptr<TileWorker> make_worker(Workspace& workspace, Task task,
                                                                TileShape tile,
                                                                int64_t k) const = 0;
};

}  // namespace gunwale::detail
