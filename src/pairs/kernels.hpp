// The seam between the engine and a back end. The engine validates, plans and moves rows; a back
// end sees one tile at a time, with every tensor already on its device.
#pragma once

#include <memory>

#include "core/tile_shape.hpp"
#include "core/workspace.hpp"
#include "pairs/epilogue.hpp"
#include "pairs/metric/recipe.hpp"

namespace gunwale::detail {

enum class Side : std::uint8_t { queries, base };

/// All that the choice of kernels may depend on. No limit is among it, so none changes a result.
struct PairProblem {
  MetricRecipe recipe;
  /// The tiles are screened, so their distances need only be bounded.
  bool search = false;
  /// float32 or float64: whose error bound holds.
  Dtype precision = Dtype::float32;
  /// Real numbers in a row: twice the features if they are complex, and 3 on a sphere.
  int64_t width = 0;
  TileShape whole;
  /// The rows given to `load` are the caller's own, and stay as they are. This flag may choose only
  /// among kernels that give the same bits.
  bool is_resident = false;
  /// A screen may also be given epilogue::Visit.
  bool visits = false;
  /// The epilogue is Assign, and the same queries will meet one base after another.
  bool assigns = false;
  /// The screen goes through a spatial tree. It is then never given Measure or Count.
  bool by_tree = false;

  /// The rows that kernels are fitted to: the base, unless that is going to change.
  [[nodiscard]] int64_t fitted_rows() const { return assigns ? whole.rows : whole.columns; }
  /// Working rows are padded with zeros to this length.
  [[nodiscard]] int64_t pitch() const { return round_up(width > 0 ? width : 1, 4); }
  /// The narrowest type of working rows that keeps the bound. A modulus squares its parts.
  [[nodiscard]] Dtype working_dtype() const {
    return recipe.changes_in_float64() || recipe.takes_pairs() ? Dtype::float64 : precision;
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
  /// If defined, what a screen names the rows by, in place of their positions.
  Tensor ids;
  /// The same on the host.
  const int64_t* host_ids = nullptr;

  [[nodiscard]] int64_t name(int64_t row) const {
    return host_ids != nullptr ? host_ids[row] : first + row;
  }
};

struct PairTile {
  const PreparedRows& queries;
  const PreparedRows& base;
  const RowFilter& filter;
  /// Among the tiles of the base that these queries meet, which come by rising position.
  bool is_first = true;
  bool is_last = true;
};

/// A main loop with the scratch for one kind of epilogue.
class PairWorker {
 public:
  virtual ~PairWorker() = default;
  virtual void run(Call& call, const PairTile& tile, const Epilogue& chosen) = 0;
};

/// The kernels chosen for one problem, with its call-wide statistics. After `fit`, any number of
/// threads may share them.
class PairKernels {
 public:
  virtual ~PairKernels() = default;

  [[nodiscard]] virtual TilePreference preference(const Epilogue& like, int threads) const = 0;
  /// True if a tile may hold several batch elements, and one `fit` serves them all.
  [[nodiscard]] virtual bool takes_batches() const = 0;
  /// How many of the fitted rows, evenly spaced, `fit` needs; perhaps none.
  [[nodiscard]] virtual int64_t sample_rows() const = 0;

  /// Fixes the centre and scale, which decide speed and rounding but never the bound. `sample` is
  /// 1 x sample_rows x features.
  virtual void fit(Call& call, const MetricConstants& constants, const Tensor& sample) = 0;

  [[nodiscard]] virtual std::unique_ptr<PreparedRows> make_rows(Workspace& workspace, Side side,
                                                                int64_t batch,
                                                                int64_t count) const = 0;
  /// `rows` is batch x count x features, with any dtype, strides and flags.
  virtual void load(Call& call, PreparedRows& prepared, const Tensor& rows) const = 0;

  /// For epilogues of the kind and sizes of `like`, whose tensors are not read. One that is made to
  /// Count can also Measure.
  [[nodiscard]] virtual std::unique_ptr<PairWorker> make_worker(Workspace& workspace,
                                                                TileShape tile,
                                                                const Epilogue& like) const = 0;
};

/// Both sides are contiguous, on the call's device, and of one real dtype.
class SquareformKernels {
 public:
  virtual ~SquareformKernels() = default;

  virtual void expand(Call& call, const Tensor& matrix, const Tensor& condensed) const = 0;
  virtual void condense(Call& call, const Tensor& condensed, const Tensor& matrix) const = 0;
  /// The first element that differs from its mirror image, or from 0 on the diagonal, as a
  /// row-major position; kUnlimited if there is none.
  virtual int64_t find_asymmetry(Call& call, const Tensor& matrix) const = 0;
};

}  // namespace gunwale::detail
