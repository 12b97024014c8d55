// Rows rounded to 16-bit whole numbers, whose products a search can use at twice the lanes.
// docs/internals/accuracy.md derives the margin.
#pragma once

#include <algorithm>
#include <bit>
#include <cmath>

#include "pairs/metric/formula_constants.hpp"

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

/// A row too short to matter, or with a NaN length, becomes zeros. A zero follows an odd `width`.
inline void round_row(const float* row, int64_t width, double squared_length, float* words) {
  const int64_t count = rounded_words(width);
  if (!(squared_length > 0x1p-200)) {
    std::fill_n(words, count + 1, 0.0F);
    return;
  }
  const auto size = static_cast<float>(std::sqrt(squared_length) / kRoundedLength);
  const float inverse = 1 / size;
  // Adding 1.5 * 2^23 leaves the nearest whole number in the low bits.
  const auto whole = [&](int64_t k) {
    return std::bit_cast<std::uint32_t>(row[k] * inverse + 0x1.8p23F) & 0xffffU;
  };
  for (int64_t word = 0; word < count; ++word) {
    words[word] = std::bit_cast<float>(whole(2 * word) | whole(2 * word + 1) << 16);
  }
  words[count] = size;
}

}  // namespace gunwale::detail::cpu
