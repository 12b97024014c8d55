// Element types, and the 16-bit floats that C++20 lacks.
#pragma once

#include <complex>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>

namespace gunwale {

enum class Dtype : std::uint8_t {
  boolean,
  uint8,
  int8,
  int16,
  int32,
  int64,
  float16,
  bfloat16,
  float32,
  float64,
  complex32,
  complex64,
  complex128,
};

std::span<const Dtype> all_dtypes();
/// NumPy's and PyTorch's spelling: "bool", "float32", "complex64".
std::string to_string(Dtype dtype);
/// Throws InvalidArgument, listing the names, for an unknown one.
Dtype parse_dtype(std::string_view name);
std::int64_t item_size(Dtype dtype);
/// True for the four real floating types.
bool is_floating(Dtype dtype);
bool is_complex(Dtype dtype);
/// The type of a complex number's parts; any other type is returned as it is.
Dtype real_dtype(Dtype dtype);

/// IEEE binary16. Conversion rounds once, to nearest even.
struct Float16 {
  std::uint16_t bits = 0;
  Float16() = default;
  explicit Float16(double value);
  explicit operator double() const;
};

/// The upper half of a binary32. Conversion rounds once, to nearest even.
struct BFloat16 {
  std::uint16_t bits = 0;
  BFloat16() = default;
  explicit BFloat16(double value);
  explicit operator double() const;
};

struct Complex32 {
  Float16 real;
  Float16 imag;
};

template <class T>
struct DtypeOf;
// clang-format off
template <> struct DtypeOf<bool> { static constexpr Dtype value = Dtype::boolean; };
template <> struct DtypeOf<std::uint8_t> { static constexpr Dtype value = Dtype::uint8; };
template <> struct DtypeOf<std::int8_t> { static constexpr Dtype value = Dtype::int8; };
template <> struct DtypeOf<std::int16_t> { static constexpr Dtype value = Dtype::int16; };
template <> struct DtypeOf<std::int32_t> { static constexpr Dtype value = Dtype::int32; };
template <> struct DtypeOf<std::int64_t> { static constexpr Dtype value = Dtype::int64; };
template <> struct DtypeOf<Float16> { static constexpr Dtype value = Dtype::float16; };
template <> struct DtypeOf<BFloat16> { static constexpr Dtype value = Dtype::bfloat16; };
template <> struct DtypeOf<float> { static constexpr Dtype value = Dtype::float32; };
template <> struct DtypeOf<double> { static constexpr Dtype value = Dtype::float64; };
template <> struct DtypeOf<Complex32> { static constexpr Dtype value = Dtype::complex32; };
template <> struct DtypeOf<std::complex<float>> { static constexpr Dtype value = Dtype::complex64; };
template <> struct DtypeOf<std::complex<double>> { static constexpr Dtype value = Dtype::complex128; };
// clang-format on

template <class T>
inline constexpr Dtype dtype_of = DtypeOf<std::remove_cv_t<T>>::value;

}  // namespace gunwale
