#include "gunwale/dtype.hpp"

#include <array>
#include <cmath>

#include "core/fail.hpp"
#include "core/half.hpp"

namespace gunwale {
namespace {

struct DtypeRow {
  Dtype dtype;
  std::string_view name;
  std::int64_t bytes;
  Dtype part;
};

constexpr std::array<DtypeRow, 13> kDtypes = {{
    {Dtype::boolean, "bool", 1, Dtype::boolean},
    {Dtype::uint8, "uint8", 1, Dtype::uint8},
    {Dtype::int8, "int8", 1, Dtype::int8},
    {Dtype::int16, "int16", 2, Dtype::int16},
    {Dtype::int32, "int32", 4, Dtype::int32},
    {Dtype::int64, "int64", 8, Dtype::int64},
    {Dtype::float16, "float16", 2, Dtype::float16},
    {Dtype::bfloat16, "bfloat16", 2, Dtype::bfloat16},
    {Dtype::float32, "float32", 4, Dtype::float32},
    {Dtype::float64, "float64", 8, Dtype::float64},
    {Dtype::complex32, "complex32", 4, Dtype::float16},
    {Dtype::complex64, "complex64", 8, Dtype::float32},
    {Dtype::complex128, "complex128", 16, Dtype::float64},
}};

const DtypeRow& row_of(Dtype dtype) {
  const auto index = static_cast<std::size_t>(dtype);
  if (index >= kDtypes.size()) detail::fail("dtype", "{} is not a dtype", index);
  return kDtypes[index];
}

// Rounds to the neighbouring float with an odd last bit, which a second rounding to fewer bits
// cannot mistake for a tie.
float round_to_odd(double value) {
  const auto nearest = static_cast<float>(value);
  if (!std::isfinite(nearest) || nearest == value) return nearest;
  const auto bits = std::bit_cast<std::uint32_t>(nearest);
  return std::bit_cast<float>((std::abs(nearest) > std::abs(value) ? bits - 1 : bits) | 1U);
}

}  // namespace

std::span<const Dtype> all_dtypes() {
  static constexpr auto kAll = [] {
    std::array<Dtype, kDtypes.size()> all{};
    for (std::size_t i = 0; i < all.size(); ++i) all[i] = kDtypes[i].dtype;
    return all;
  }();
  return kAll;
}

std::string to_string(Dtype dtype) { return std::string(row_of(dtype).name); }

Dtype parse_dtype(std::string_view name) {
  for (const DtypeRow& row : kDtypes) {
    if (row.name == name) return row.dtype;
  }
  detail::fail("dtype", "unknown dtype '{}'; expected one of {}", name,
               detail::list_names(all_dtypes()));
}

std::int64_t item_size(Dtype dtype) { return row_of(dtype).bytes; }
bool is_floating(Dtype dtype) { return dtype >= Dtype::float16 && dtype <= Dtype::float64; }
bool is_complex(Dtype dtype) { return real_dtype(dtype) != dtype; }
Dtype real_dtype(Dtype dtype) { return row_of(dtype).part; }

Float16::Float16(double value) : bits(detail::float_to_float16(round_to_odd(value))) {}
Float16::operator double() const { return detail::float16_to_float(bits); }

BFloat16::BFloat16(double value) : bits(detail::float_to_bfloat16(round_to_odd(value))) {}
BFloat16::operator double() const { return detail::bfloat16_to_float(bits); }

}  // namespace gunwale
