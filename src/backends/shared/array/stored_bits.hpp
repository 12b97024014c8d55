// Real elements as plain bits, for kernels that only move and compare them.
#pragma once

#include <cstring>

#include "core/arithmetic.hpp"
#include "gunwale/dtype.hpp"

namespace gunwale::detail {

/// std::bit_cast, which a GPU's compiler lacks.
template <class To, class From>
GUNWALE_HOST_DEVICE inline To same_bits(const From& from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(&to, &from, sizeof(To));
  return to;
}

/// Calls `visitor` with an unsigned integer of the dtype's size.
template <class Visitor>
void visit_bits(Dtype dtype, Visitor visitor) {
  // clang-format off
  switch (item_size(dtype)) {
    case 1: return visitor(std::uint8_t{});
    case 2: return visitor(std::uint16_t{});
    case 4: return visitor(std::uint32_t{});
    default: return visitor(std::uint64_t{});
  }
  // clang-format on
}

/// Compares elements by value, except that NaN equals NaN.
class StoredValues {
 public:
  explicit StoredValues(Dtype dtype) {
    if (!is_floating(dtype)) return;
    magnitude_ = ~uint64_t{0} >> (65 - 8 * item_size(dtype));
    int fraction_bits = dtype == Dtype::float64 ? 52 : 23;
    if (item_size(dtype) == 2) fraction_bits = dtype == Dtype::float16 ? 10 : 7;
    infinity_ = magnitude_ >> fraction_bits << fraction_bits;
  }

  [[nodiscard]] GUNWALE_HOST_DEVICE bool equal(uint64_t a, uint64_t b) const {
    const bool zeros = ((a | b) & magnitude_) == 0;
    return a == b || zeros || ((a & magnitude_) > infinity_ && (b & magnitude_) > infinity_);
  }

 private:
  uint64_t magnitude_ = ~uint64_t{0};
  uint64_t infinity_ = ~uint64_t{0};
};

}  // namespace gunwale::detail
