// A strided view of shared storage on one device.
#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "gunwale/context.hpp"
#include "gunwale/device.hpp"
#include "gunwale/dtype.hpp"

namespace gunwale {

namespace detail {
struct Views;
}

using Shape = std::vector<std::int64_t>;

/// "3 x 4", or "scalar".
std::string to_string(const Shape& shape);

/// Copies and views share storage. Strides and the offset count elements; strides may be zero or
/// negative. Axes may be counted from the end, as -1.
class Tensor {
 public:
  static constexpr int kMaxRank = 32;

  /// An undefined tensor, which stands for "not given".
  Tensor() = default;

  /// Row-major and uninitialised. Throws OutOfMemory past the limits of `context` or the device.
  static Tensor empty(Shape shape, Dtype dtype, Device device = Device::cpu(),
                      const Context& context = {});

  /// Views the caller's memory. `data` is element (0, ..., 0), aligned for its type; no strides
  /// means row-major. `owner` is kept for as long as any view lives.
  static Tensor wrap(void* data, Shape shape, Dtype dtype, Device device = Device::cpu(),
                     Shape strides = {}, std::shared_ptr<void> owner = {});

  /// A host tensor holding a copy of `values`.
  template <class T>
  static Tensor from_values(const std::vector<T>& values, Shape shape) {
    Tensor result = empty(std::move(shape), dtype_of<T>);
    result.require_size(static_cast<std::int64_t>(values.size()));
    std::copy(values.begin(), values.end(), result.data<T>());
    return result;
  }

  [[nodiscard]] bool defined() const { return defined_; }
  [[nodiscard]] Dtype dtype() const { return dtype_; }
  [[nodiscard]] Device device() const { return device_; }
  [[nodiscard]] const Shape& shape() const { return shape_; }
  [[nodiscard]] const Shape& strides() const { return strides_; }
  [[nodiscard]] std::int64_t offset() const { return offset_; }
  [[nodiscard]] int rank() const { return static_cast<int>(shape_.size()); }
  [[nodiscard]] std::int64_t size(int axis) const { return shape_[axis_index(axis)]; }
  [[nodiscard]] std::int64_t stride(int axis) const { return strides_[axis_index(axis)]; }
  [[nodiscard]] std::int64_t numel() const;
  [[nodiscard]] std::int64_t nbytes() const;
  /// Row-major with no gaps.
  [[nodiscard]] bool is_contiguous() const;
  /// The lazy flags: stored values are conjugated or negated as they are read.
  [[nodiscard]] bool is_conj() const { return conj_; }
  [[nodiscard]] bool is_neg() const { return neg_; }

  /// The back end's handle for the storage: an address on the CPU and on CUDA.
  [[nodiscard]] void* storage_handle() const { return storage_.get(); }
  /// The address of element (0, ..., 0), on the tensor's device.
  [[nodiscard]] void* raw_data() const;
  /// The same, checked against the dtype.
  template <class T>
  [[nodiscard]] T* data() const {
    require_dtype(dtype_of<T>);
    return static_cast<T*>(raw_data());
  }

  /// Elements begin, begin + step, ... before end, along one axis.
  [[nodiscard]] Tensor slice(int axis, std::int64_t begin, std::int64_t end,
                             std::int64_t step = 1) const;
  /// Drops an axis by fixing its index.
  [[nodiscard]] Tensor select(int axis, std::int64_t index) const;
  [[nodiscard]] Tensor unsqueeze(int axis) const;
  [[nodiscard]] Tensor transpose(int first, int second) const;
  /// Broadcasts, by NumPy's rule.
  [[nodiscard]] Tensor expand(const Shape& shape) const;
  /// Another shape for a contiguous tensor.
  [[nodiscard]] Tensor view(Shape shape) const;
  [[nodiscard]] Tensor conj() const;
  [[nodiscard]] Tensor neg_view() const;

  /// This tensor if it is already as asked, else a contiguous copy with the flags resolved. A copy
  /// to the host has finished on return.
  [[nodiscard]] Tensor to(Device device, const Context& context = {}) const;
  /// Floats round to nearest even, and saturate as integers; complex to real drops the imaginary
  /// part.
  [[nodiscard]] Tensor to(Dtype dtype, const Context& context = {}) const;
  [[nodiscard]] Tensor contiguous(const Context& context = {}) const;

  /// Overwrites the elements with those of `source`: the same shape, any dtype, strides or device.
  void copy_from(const Tensor& source, const Context& context = {}) const;

  /// The elements in row-major order, converted to T, on the host.
  template <class T>
  [[nodiscard]] std::vector<T> to_vector(const Context& context = {}) const {
    const Tensor host = to(Device::cpu(), context).to(dtype_of<T>).contiguous();
    return std::vector<T>(host.data<T>(), host.data<T>() + host.numel());
  }

 private:
  friend struct detail::Views;

  [[nodiscard]] std::size_t axis_index(int axis) const;
  void require_dtype(Dtype dtype) const;
  void require_size(std::int64_t count) const;
  [[nodiscard]] Tensor copied(Dtype dtype, Device device, const Context& context) const;

  std::shared_ptr<void> storage_;
  Shape shape_;
  Shape strides_;
  std::int64_t offset_ = 0;
  Device device_;
  Dtype dtype_ = Dtype::float32;
  bool defined_ = false;
  bool conj_ = false;
  bool neg_ = false;
};

}  // namespace gunwale
