// What the array ops share: checks of their arguments, and a call that allocates within limits.
#pragma once

#include <vector>

#include "array/kernels.hpp"
#include "core/fail.hpp"
#include "core/layout.hpp"
#include "gunwale/ops/operands.hpp"

namespace gunwale::detail {

/// Throws unless `tensor` is defined and the op table has its dtype and device.
void require_input(std::string_view op, const Tensor& tensor, std::string_view variant = "");
void require_same_device(std::string_view op, const Tensor& a, const Tensor& b);
/// Throws unless `dtype` holds `value`, but for rounding.
void require_fits(std::string_view op, const ops::Scalar& value, Dtype dtype);

/// `dim` counted from the front. As in PyTorch, a tensor with no axes takes 0 and -1.
int axis_of(std::string_view op, int64_t dim, int rank);
/// Marks each axis of `dims`, which may name none twice.
std::vector<bool> marked_axes(std::string_view op, const Shape& dims, int rank);

/// "[3, -1]", for a list that is not a shape.
std::string list_text(const Shape& values);

/// The axes from the slowest in memory to the fastest. Those that do not move keep their places.
Shape memory_order(const Tensor& tensor);
/// Axis i of the view is axis order[i] of the tensor. Unchecked.
Tensor permuted(Tensor tensor, const Shape& order);
/// The same elements with no lazy flags: what is stored.
Tensor as_stored(const Tensor& tensor);
/// The real (0) or imaginary (1) parts of a complex tensor.
Tensor part_of(const Tensor& tensor, int part);
/// The elements (..., i, i), in one last axis.
Tensor diagonal_of(const Tensor& matrices);
Number number_of(const ops::Scalar& value);

/// Kernels run in the stream's order, and are skipped for tensors with no elements.
class ArrayCall {
 public:
  /// `op` is a string literal.
  ArrayCall(std::string_view op, Device device, const Context& context);

  [[nodiscard]] Call& call() { return call_; }
  [[nodiscard]] const ArrayKernels& kernels() const { return kernels_; }

  /// Uninitialised, with its axes in memory in `order`; row-major if that is empty.
  Tensor result(const Shape& shape, Dtype dtype, const Shape& order = {});
  /// Counts against the memory budget for as long as it lives.
  Tensor scratch(const Shape& shape, Dtype dtype);
  Tensor scratch_copy(const Tensor& tensor, Dtype dtype);
  /// The bytes of scratch that may still be taken.
  [[nodiscard]] int64_t room() const;
  /// Whether the limits on one array admit this many elements.
  [[nodiscard]] bool admits(int64_t elements, Dtype dtype) const;

  /// Operands are broadcast to the shape of `map.out`.
  void map(Map map);
  /// `from` is broadcast, and must not overlap `to`.
  void copy(const Tensor& to, const Tensor& from);
  void fill(const Tensor& out, const ops::Scalar& value);
  void generate(const Tensor& out, const Sequence& sequence);
  /// Folds the marked axes of `values`. `out` has the others, in order.
  void reduce(Folding reduction, const std::vector<bool>& folded);
  /// Waits for the device.
  ops::Scalar read(const Tensor& one_element);

 private:
  struct Held {
    std::weak_ptr<void> block;
    int64_t bytes;
  };

  std::shared_ptr<void> allocate(const Shape& shape, Dtype dtype, bool is_scratch);
  [[nodiscard]] int64_t scratch_held() const;

  Call call_;
  const ArrayKernels& kernels_;
  int64_t result_bytes_ = 0;
  std::vector<Held> scratch_;
};

}  // namespace gunwale::detail
