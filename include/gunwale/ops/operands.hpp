// Numbers as operands, and the dtype in which operands meet.
#pragma once

#include <complex>
#include <concepts>
#include <cstdint>
#include <utility>

#include "gunwale/tensor.hpp"

namespace gunwale::ops {

/// A plain number. It has a kind but no precision, so 0.5 leaves a float16 tensor float16.
class Scalar {
 public:
  Scalar() = default;
  template <std::integral T>
  Scalar(T value)
      : dtype_(std::same_as<T, bool> ? Dtype::boolean : Dtype::int64),
        integer_(static_cast<std::int64_t>(value)),
        value_(static_cast<double>(value)) {}
  template <std::floating_point T>
  Scalar(T value) : dtype_(Dtype::float64), value_(static_cast<double>(value)) {}
  template <class T>
  Scalar(std::complex<T> value) : dtype_(Dtype::complex128), value_(value) {}

  /// boolean, int64, float64 or complex128.
  [[nodiscard]] Dtype dtype() const { return dtype_; }
  /// The exact value of a bool or an integer; 0 for the other kinds.
  [[nodiscard]] std::int64_t integer() const { return integer_; }
  [[nodiscard]] double real() const { return value_.real(); }
  [[nodiscard]] std::complex<double> complex() const { return value_; }

 private:
  Dtype dtype_ = Dtype::int64;
  std::int64_t integer_ = 0;
  std::complex<double> value_;
};

/// A tensor or a number.
class Operand {
 public:
  Operand(Tensor tensor) : tensor_(std::move(tensor)) {}
  template <std::convertible_to<Scalar> T>
  Operand(T number) : number_(number), is_number_(true) {}

  [[nodiscard]] bool is_number() const { return is_number_; }
  [[nodiscard]] const Tensor& tensor() const { return tensor_; }
  [[nodiscard]] const Scalar& number() const { return number_; }

 private:
  Tensor tensor_;
  Scalar number_;
  bool is_number_ = false;
};

/// The smallest dtype that holds both, by PyTorch's table.
Dtype promote_types(Dtype a, Dtype b);
/// PyTorch's rule: tensors with axes outrank those without, which outrank numbers, and a lower rank
/// counts only if it is of a higher kind (bool, integer, floating, complex).
Dtype result_type(const Operand& a, const Operand& b);

}  // namespace gunwale::ops
