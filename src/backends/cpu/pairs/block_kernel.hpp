// The SIMD kernels, behind an interface that is the same for every instruction set.
#pragma once

#include <array>
#include <memory>
#include <string>

#include "backends/shared/pairs/exact_distance.hpp"
#include "backends/shared/pairs/leader.hpp"

namespace gunwale::detail::cpu {

/// A block's sums stay in the second-level cache.
inline constexpr int64_t kBlockRows = 48;
inline constexpr int64_t kBlockColumns = 256;
/// Packed rows are padded to these, which every register tile divides.
inline constexpr int64_t kRowGroup = 12;
inline constexpr int64_t kColumnGroup = 32;

struct BlockSpec {
  MetricRecipe recipe;
  int64_t width = 0;
  /// Squared distances come from |a|^2 + |b|^2 - 2 a.b over centred rows, not from the formula.
  bool matrix_form = false;
  /// The matrix form's error, as a share of |a|^2 + |b|^2.
  double matrix_error = 0;
  /// The relative error that its squared distances may have.
  double matrix_tolerance = 1;
  /// The packed rows are rounded, as in rounded_rows.hpp.
  bool rounded = false;
};

/// Up to kBlockRows x kBlockColumns pairs.
template <class P>
struct Block {
  /// Panels of panel_height() and of panel_width() rows, each stored feature by feature.
  const P* x;
  const P* y;
  const P* weights;
  int64_t rows;
  int64_t columns;
  double scale;
  /// Sum s of pair (i, j) is at s * plane + i * pitch + j.
  P* sums;
  int64_t pitch;
  int64_t plane;
};

/// What a block's row needs besides its sums. A mark is a row's floor or, in the matrix form, its
/// squared length, and is NaN for a row that the form cannot take.
template <class P>
struct RowMarks {
  P x_mark;
  const P* y_marks;
  /// For inner products alone.
  P x_length;
  const P* y_lengths;
};

/// Room for what a kernel says of a block's row: the columns that it leaves open and, from a
/// screen, upper bounds on their keys. Those are stored by column.
template <class P>
struct OpenPairs {
  std::array<std::uint16_t, kBlockColumns> columns;
  std::array<P, kBlockColumns> uppers;
};

template <class P>
class BlockKernel {
 public:
  virtual ~BlockKernel() = default;

  [[nodiscard]] virtual int64_t panel_height() const = 0;
  [[nodiscard]] virtual int64_t panel_width() const = 0;
  [[nodiscard]] virtual int sums_per_pair() const = 0;

  virtual void accumulate(const Block<P>& block) const = 0;

  /// Writes a row's distances to `to` in whole vectors, perhaps over its first sums. Lists the
  /// columns that need the exact path in `open`, and returns how many.
  virtual int finish_row(const Block<P>& block, int64_t row, const RowMarks<P>& marks, P* to,
                         std::uint16_t* open) const = 0;

  /// Replaces a row's first sums with lower bounds on the keys, as scaled squares in the matrix
  /// form. Counts in `closer` the columns surely below `low`, and lists in `open` the others that
  /// are not surely above `high`.
  virtual int screen_row(const Block<P>& block, int64_t row, const RowMarks<P>& marks, P low,
                         P high, OpenPairs<P>& open, int64_t& closer) const = 0;

  /// The Leader among a row's columns, in the same units, for a formula of squares. It may write
  /// over the row's sums.
  [[nodiscard]] virtual scalar::Leader lead_row(const Block<P>& block, int64_t row,
                                                const RowMarks<P>& marks,
                                                OpenPairs<P>& open) const = 0;

  /// The exact path, over working rows padded to a multiple of 4.
  [[nodiscard]] virtual double exact(const scalar::RowPair<float>& pair) const = 0;
  [[nodiscard]] virtual double exact(const scalar::RowPair<double>& pair) const = 0;
};

/// The exact path without SIMD, for what the vector version leaves.
template <class T>
[[gnu::noinline]] double exact_by_scalars(const scalar::RowPair<T>& pair,
                                          const MetricRecipe& recipe,
                                          const FormulaConstants& constants) {
  return scalar::exact_distance(scalar::Solo{}, pair, recipe, constants);
}

/// For the best instruction set that this processor has.
template <class P>
std::unique_ptr<BlockKernel<P>> make_block_kernel(const BlockSpec& spec);
template <>
std::unique_ptr<BlockKernel<float>> make_block_kernel(const BlockSpec& spec);
template <>
std::unique_ptr<BlockKernel<double>> make_block_kernel(const BlockSpec& spec);
std::string simd_target();
/// False for an instruction set with no products of 16-bit lanes.
bool has_rounded_products();

}  // namespace gunwale::detail::cpu
