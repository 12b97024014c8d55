// What the array kernels are asked for, as plain values that a GPU can be passed.
#pragma once

#include "core/arithmetic.hpp"
#include "gunwale/dtype.hpp"

namespace gunwale::detail {

enum class MapOp : std::uint8_t {
  // Of two operands.
  add,
  mul,
  div,
  div_trunc,
  div_floor,
  // Of one.
  neg,
  abs,
  sgn,
  exp,
  log,
  sqrt,
  finite_or_zero,
  isfinite,
  isinf,
  isreal,
};

/// 0 for a number that is no MapOp.
constexpr int operands_of(MapOp op) {
  // clang-format off
  using enum MapOp;
  switch (op) {
    case add: case mul: case div: case div_trunc: case div_floor: return 2;
    case neg: case abs: case sgn: case exp: case log: case sqrt: case finite_or_zero:
    case isfinite: case isinf: case isreal: return 1;
  }
  // clang-format on
  return 0;
}

constexpr bool is_binary(MapOp op) { return operands_of(op) == 2; }

/// The dtype in which elements of `dtype` are computed.
constexpr Dtype work_dtype(Dtype dtype) {
  if (dtype == Dtype::float16 || dtype == Dtype::bfloat16) return Dtype::float32;
  if (dtype == Dtype::complex32) return Dtype::complex64;
  return dtype == Dtype::boolean ? Dtype::uint8 : dtype;
}

/// A constant: `integer` for integer work, and otherwise the two parts.
struct Number {
  int64_t integer = 0;
  double real = 0;
  double imag = 0;
};

enum class Fold : std::uint8_t { sum, max };

/// Values that are a function of their position.
struct Sequence {
  enum class Kind : std::uint8_t { linear, power, uniform, normal, bernoulli };
  Kind kind;

  /// linear and power: evenly spaced values, or `base` to the power of them.
  Number start{};
  Number end{};
  int64_t steps = 0;
  double base = 0;

  uint64_t seed = 0;
  /// uniform: the random bits in a value. normal: the standard deviation. bernoulli: the chance
  /// of 1.
  int digits = 0;
  double spread = 1;
  double chance = 0;
};

}  // namespace gunwale::detail
