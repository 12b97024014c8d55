// What each element-wise op does to one element, for the host and for GPU threads.
#pragma once

#include <bit>
#include <type_traits>

#include "array/terms.hpp"
#include "backends/shared/array/complex_math.hpp"

namespace gunwale::detail::element {

template <class T>
inline constexpr bool kIsComplex = false;
template <class T>
inline constexpr bool kIsComplex<Complex<T>> = true;

template <class T>
GUNWALE_ELEMENT T from_number(const Number& number) {
  if constexpr (kIsComplex<T>) {
    using Part = decltype(T::real);
    return {static_cast<Part>(number.real), static_cast<Part>(number.imag)};
  } else if constexpr (std::is_integral_v<T>) {
    return static_cast<T>(number.integer);
  } else {
    return static_cast<T>(number.real);
  }
}

/// Whether `op` has a kernel for the work type T.
template <class T>
constexpr bool applies(MapOp op) {
  const bool rounds = op == MapOp::div_trunc || op == MapOp::div_floor;
  if constexpr (std::is_integral_v<T>) return op != MapOp::div && op <= MapOp::sgn;
  return kIsComplex<T> ? !rounds && op != MapOp::finite_or_zero : op != MapOp::isreal;
}

/// Integers wrap, and dividing one by zero gives 0.
template <MapOp kOp, class T>
GUNWALE_ELEMENT T on_integers(T a, T b, T alpha) {
  using Unsigned = std::conditional_t<sizeof(T) == 8, uint64_t, std::uint32_t>;
  const auto x = static_cast<Unsigned>(a);  // NOLINT(bugprone-signed-char-misuse): a number
  const auto y = static_cast<Unsigned>(b);  // NOLINT(bugprone-signed-char-misuse)
  const auto negated = static_cast<T>(0 - x);
  const bool negative = a != 0 && !(a > 0);
  if constexpr (kOp == MapOp::add) return static_cast<T>(x + static_cast<Unsigned>(alpha) * y);
  if constexpr (kOp == MapOp::mul) return static_cast<T>(x * y);
  if constexpr (kOp == MapOp::neg) return negated;
  if constexpr (kOp == MapOp::abs) return negative ? negated : a;
  if constexpr (kOp == MapOp::sgn) return static_cast<T>(negative ? -1 : a != 0);
  if (b == 0) return 0;
  if (std::is_signed_v<T> && b == static_cast<T>(-1)) return negated;
  const bool down = kOp == MapOp::div_floor && a % b != 0 && negative == (b > 0);
  return static_cast<T>(a / b - (down ? 1 : 0));
}

/// Python's a // b. floor(a / b) would be wrong where the quotient rounds up to an integer.
template <class T>
GUNWALE_LONG_ELEMENT T floor_quotient(T a, T b) {
  if (b == 0) return a / b;
  const T rest = std::fmod(a, b);
  const T near = (a - rest) / b - (rest != 0 && (b < 0) != (rest < 0) ? 1 : 0);
  if (near == 0) return std::copysign(T{0}, a / b);
  const T whole = std::floor(near);
  return near - whole > T{0.5} ? whole + 1 : whole;
}

template <MapOp kOp, class T>
GUNWALE_ELEMENT auto on_reals(T a, [[maybe_unused]] T b, [[maybe_unused]] T alpha) {
  if constexpr (kOp == MapOp::add) return a + alpha * b;
  if constexpr (kOp == MapOp::mul) return a * b;
  if constexpr (kOp == MapOp::div) return a / b;
  if constexpr (kOp == MapOp::div_trunc) return std::trunc(a / b);
  if constexpr (kOp == MapOp::div_floor) return floor_quotient(a, b);
  if constexpr (kOp == MapOp::neg) return -a;
  if constexpr (kOp == MapOp::abs) return std::fabs(a);
  if constexpr (kOp == MapOp::sgn) return a > 0 ? T{1} : (a < 0 ? T{-1} : T{0});
  if constexpr (kOp == MapOp::exp) return std::exp(a);
  if constexpr (kOp == MapOp::log) return std::log(a);
  if constexpr (kOp == MapOp::sqrt) return std::sqrt(a);
  if constexpr (kOp == MapOp::finite_or_zero) return is_finite(a) ? a : T{0};
  if constexpr (kOp == MapOp::isfinite) return static_cast<std::uint8_t>(is_finite(a));
  if constexpr (kOp == MapOp::isinf) return static_cast<std::uint8_t>(is_infinite(a));
}

template <class T>
GUNWALE_ELEMENT Complex<T> product(Complex<T> a, Complex<T> b) {
#ifdef __CUDACC__
  const T opposite = -a.imag;
#else
  // GCC 12 fuses a vector of alternating sums and differences whatever -ffp-contract says, though
  // not the scalars that end the loop. It does not see through a sign that is flipped as a bit.
  using Bits = std::conditional_t<sizeof(T) == 4, std::uint32_t, uint64_t>;
  const T opposite = std::bit_cast<T>(std::bit_cast<Bits>(a.imag) ^ std::bit_cast<Bits>(-T{0}));
#endif
  return {a.real * b.real + opposite * b.imag, a.real * b.imag + a.imag * b.real};
}

template <class To, class From>
GUNWALE_ELEMENT Complex<To> with_parts(Complex<From> z) {
  return {static_cast<To>(z.real), static_cast<To>(z.imag)};
}

template <MapOp kOp, class T>
GUNWALE_ELEMENT auto on_complex(Complex<T> a, [[maybe_unused]] Complex<T> b,
                                [[maybe_unused]] Complex<T> alpha) {
  [[maybe_unused]] constexpr bool kNarrow = sizeof(T) == 4;
  [[maybe_unused]] const Complex<double> z = with_parts<double>(a);
  if constexpr (kOp == MapOp::add) {
    // A real alpha scales each part alone, so that an infinite part leaves the other a number.
    const Complex<T> term =
        alpha.imag == 0 ? Complex<T>{alpha.real * b.real, alpha.real * b.imag} : product(alpha, b);
    return Complex<T>{a.real + term.real, a.imag + term.imag};
  }
  if constexpr (kOp == MapOp::mul) return product(a, b);
  if constexpr (kOp == MapOp::div) {
    return with_parts<T>(complex_div<kNarrow>(z, with_parts<double>(b)));
  }
  if constexpr (kOp == MapOp::neg) return Complex<T>{-a.real, -a.imag};
  if constexpr (kOp == MapOp::abs) return static_cast<T>(complex_abs<kNarrow>(z));
  if constexpr (kOp == MapOp::sgn) return with_parts<T>(complex_sgn<kNarrow>(z));
  if constexpr (kOp == MapOp::exp && kNarrow) return single_exp(a);
  if constexpr (kOp == MapOp::exp && !kNarrow) return complex_exp(z);
  if constexpr (kOp == MapOp::log && kNarrow) return single_log(a);
  if constexpr (kOp == MapOp::log && !kNarrow) return complex_log(z);
  if constexpr (kOp == MapOp::sqrt) return with_parts<T>(complex_sqrt<kNarrow>(z));
  if constexpr (kOp == MapOp::isfinite) {
    return static_cast<std::uint8_t>(int{is_finite(a.real)} & int{is_finite(a.imag)});
  }
  if constexpr (kOp == MapOp::isinf) {
    return static_cast<std::uint8_t>(int{is_infinite(a.real)} | int{is_infinite(a.imag)});
  }
  if constexpr (kOp == MapOp::isreal) return static_cast<std::uint8_t>(a.imag == 0);
}

/// A T; or its real type for the abs of a complex number; or a byte for a test.
template <MapOp kOp, class T>
GUNWALE_ELEMENT auto apply(T a, T b, T alpha) {
  if constexpr (kIsComplex<T>) {
    return on_complex<kOp>(a, b, alpha);
  } else if constexpr (std::is_integral_v<T>) {
    return on_integers<kOp>(a, b, alpha);
  } else {
    return on_reals<kOp>(a, b, alpha);
  }
}

/// Calls `visitor` with the op as a std::integral_constant, if it applies to T.
template <class T, int kIndex = 0, class Visitor>
GUNWALE_ELEMENT void visit_op(MapOp op, const Visitor& visitor) {
  constexpr auto kOp = static_cast<MapOp>(kIndex);
  if constexpr (applies<T>(kOp)) {
    if (op == kOp) return visitor(std::integral_constant<MapOp, kOp>());
  }
  if constexpr (operands_of(static_cast<MapOp>(kIndex + 1)) > 0)
    visit_op<T, kIndex + 1>(op, visitor);
}

/// Calls `visitor` with a value of the type that elements of `dtype` are computed in.
template <class Visitor>
void visit_work(Dtype dtype, const Visitor& visitor) {
  // clang-format off
  switch (work_dtype(dtype)) {
    case Dtype::uint8: return visitor(std::uint8_t{});
    case Dtype::int8: return visitor(std::int8_t{});
    case Dtype::int16: return visitor(std::int16_t{});
    case Dtype::int32: return visitor(std::int32_t{});
    case Dtype::int64: return visitor(std::int64_t{});
    case Dtype::float32: return visitor(float{});
    case Dtype::float64: return visitor(double{});
    case Dtype::complex64: return visitor(Complex<float>{});
    default: return visitor(Complex<double>{});
  }
  // clang-format on
}

/// The larger, or NaN if either is.
template <class T>
GUNWALE_ELEMENT T maximum(T a, T b) {
  if constexpr (std::is_floating_point_v<T>) {
    if (std::isnan(b)) return b;
  }
  return b > a ? b : a;
}

/// Turns the stored bits of a real element into a key that is lowest for the best: topk's order.
/// NaN is above infinity, and the two zeros tie.
class RankKey {
 public:
  RankKey(Dtype dtype, bool largest)
      : sign_(uint64_t{1} << (8 * item_size(dtype) - 1)),
        flip_(largest ? 2 * sign_ - 1 : 0),
        is_unsigned_(dtype == Dtype::uint8) {
    if (!is_floating(dtype)) return;
    int fraction_bits = dtype == Dtype::float64 ? 52 : 23;
    if (item_size(dtype) == 2) fraction_bits = dtype == Dtype::float16 ? 10 : 7;
    infinity_ = (sign_ - 1) >> fraction_bits << fraction_bits;
  }

  GUNWALE_ELEMENT uint64_t operator()(uint64_t bits) const {
    if (infinity_ == 0) return (is_unsigned_ ? bits : bits ^ sign_) ^ flip_;
    const uint64_t magnitude = bits & (sign_ - 1);
    const uint64_t ordered = (bits & sign_) != 0 ? sign_ - magnitude : sign_ + magnitude;
    return (magnitude > infinity_ ? 2 * sign_ - 1 : ordered) ^ flip_;
  }

 private:
  uint64_t sign_;
  uint64_t flip_;
  uint64_t infinity_ = 0;
  bool is_unsigned_;
};

/// An element of a row, in a selection.
struct Ranked {
  uint64_t key;
  int64_t index;

  GUNWALE_ELEMENT bool operator<(const Ranked& other) const {
    return key != other.key ? key < other.key : index < other.index;
  }
};

}  // namespace gunwale::detail::element
