// Rows rounded to 16-bit whole numbers, whose products a search can use at twice the lanes.
// docs/accuracy.md derives the margin.
#pragma once

#include <bit>
#include <cmath>

#include "backends/shared/formula_constants.hpp"

namespace gunwale::detail::cpu {

/// Shorter rows are bound by other work, and in longer ones the margin lets too many pairs by.
inline constexpr int64_t kLeastRoundedWidth = 24;
inline constexpr int64_t kMostRoundedWidth = 1024;
/// Every row is scaled to this length, so a product of two fits in 31 bits.
inline constexpr double kRoundedLength = 32000;

/// A rounded row is this many words of two features each, then the float32 size of its steps.
constexpr int64_t rounded_words(int64_t width) { return ceil_div(width, 2); }

/// What rounding adds to the matrix form's error, as a share of the two squared lengths.
inline double rounding_error(int64_t width) {
  const double lost = 0.51 * std::sqrt(static_cast<double>(width)) / kRoundedLength;
  return lost * (2 + lost) + 4 * kRoundoff<float>;
}

/// Rounds a packed row in place. One too short to matter, or with a NaN length, becomes zeros.
inline void round_row(float* packed, int64_t step, int64_t width, double squared_length) {
  const bool is_kept = squared_length > 0x1p-200;
  const auto size = static_cast<float>(is_kept ? std::sqrt(squared_length) / kRoundedLength : 0);
  const float inverse = is_kept ? 1 / size : 0;
  const auto whole = [&](int64_t k) -> std::uint32_t {
    if (!is_kept || k == width) return 0;
    // Adding 1.5 * 2^23 leaves the nearest whole number in the low bits.
    return std::bit_cast<std::uint32_t>(packed[k * step] * inverse + 0x1.8p23F) & 0xffffU;
  };
  for (int64_t word = 0; word < rounded_words(width); ++word) {
    packed[word * step] = std::bit_cast<float>(whole(2 * word) | whole(2 * word + 1) << 16);
  }
  packed[rounded_words(width) * step] = size;
}

}  // namespace gunwale::detail::cpu
