// The seam between the array ops and a back end: a few general kernels. No tensor given to one is
// empty, and none that it writes overlaps itself.
#pragma once

#include "array/terms.hpp"
#include "core/call.hpp"

namespace gunwale::detail {

/// A tensor, or `number` where that is undefined.
struct MapOperand {
  Tensor tensor{};
  Number number{};
};

/// out = op(a, b), for tensors of one shape with any dtypes, strides and flags. An operand either
/// is `out` or does not overlap it.
struct Map {
  MapOp op;
  /// Operands are converted to this, a work_dtype.
  Dtype work;
  Tensor out;
  MapOperand a;
  MapOperand b{};
  /// What `add` multiplies b by.
  Number alpha{};
};

/// Folds the axes of `values` that follow those of `out`.
struct Folding {
  Fold fold;
  /// Any dtype of the same kind as the values, any strides, no flags.
  Tensor out;
  Tensor values;
  /// If defined, it has the shape and dtype of `values` and multiplies them.
  Tensor factors{};
  /// Divides a floating sum before it is rounded.
  double divisor = 1;
};

/// The best values along the last axis of `rows`, best first. No tensor has flags.
struct Selection {
  Tensor rows;
  bool largest;
  /// Contiguous, with the rows' shape but for k in the last axis.
  Tensor values;
  Tensor indices;
};

class ArrayKernels {
 public:
  virtual ~ArrayKernels() = default;

  virtual void map(Call& call, const Map& map) const = 0;
  /// As DeviceQueue::convert, with the call's threads and limits.
  virtual void copy(Call& call, const Tensor& to, const Tensor& from) const = 0;
  /// Stores the bytes of one element, from the host, in each element of `out`.
  virtual void fill(Call& call, const Tensor& out, const void* element) const = 0;
  /// `out` is contiguous and has no flags.
  virtual void generate(Call& call, const Tensor& out, const Sequence& sequence) const = 0;
  /// Zeroes the elements (b, i, j) with i > j.
  virtual void clear_below_diagonal(Call& call, const Tensor& matrices) const = 0;

  /// Scratch is uint8. With less than the bytes asked for, even none, `reduce` is only slower.
  [[nodiscard]] virtual int64_t reduce_bytes(const Folding& reduction) const = 0;
  virtual void reduce(Call& call, const Folding& reduction, const Tensor& scratch) const = 0;

  /// What one worker needs. `select` uses as many as the scratch has room for, at least one.
  [[nodiscard]] virtual int64_t select_bytes(int64_t length, int64_t k) const = 0;
  [[nodiscard]] virtual int64_t select_workers(const Call& call) const = 0;
  virtual void select(Call& call, const Selection& selection, const Tensor& scratch) const = 0;
};

}  // namespace gunwale::detail
