// The order of neighbours, and the pairs that a search leaves out.
#pragma once

#include <cstring>
#include <numeric>

#include "pairs/kernels.hpp"
#include "pairs/metric/scalar_formulas.hpp"

namespace gunwale::detail::scalar {

/// Keys as integers in the same order, with the two zeros equal and NaN after infinity.
GUNWALE_FORMULA uint64_t ordinal_of(double key) {
  constexpr uint64_t kSign = uint64_t{1} << 63;
  if (std::isnan(key)) return ~uint64_t{1};
  key += 0.0;
  uint64_t bits = 0;
  memcpy(&bits, &key, sizeof(key));
  return (bits & kSign) != 0 ? ~bits : bits | kSign;
}

GUNWALE_FORMULA double key_of(uint64_t ordinal) {
  constexpr uint64_t kSign = uint64_t{1} << 63;
  const uint64_t bits = (ordinal & kSign) != 0 ? ordinal ^ kSign : ~ordinal;
  double key = 0;
  memcpy(&key, &bits, sizeof(key));
  return key;
}

struct alignas(16) Candidate {
  uint64_t ordinal;
  int64_t index;

  /// After every real candidate; its key is NaN.
  GUNWALE_FORMULA static Candidate last() { return {~uint64_t{0}, kUnlimited}; }
  GUNWALE_FORMULA bool operator<(const Candidate& other) const {
    return ordinal != other.ordinal ? ordinal < other.ordinal : index < other.index;
  }
  [[nodiscard]] GUNWALE_FORMULA double distance(const MetricRecipe& recipe) const {
    return key_of(ordinal) * recipe.sign() + 0.0;
  }
};

/// A Euclidean key as a squared distance between rows multiplied by `scale`, sign kept.
GUNWALE_FORMULA double scaled_square(double key, double scale, const MetricRecipe& recipe) {
  const double scaled = key * scale;
  return recipe.root ? scaled * magnitude(scaled) : scaled * scale * recipe.divisor;
}

/// A T no smaller than `bound`; infinity for NaN, which comes after every key.
template <class T>
GUNWALE_FORMULA T at_least(double bound) {
  constexpr double kMost = sizeof(T) == 4 ? 0x1p127 : 0x1p1023;
  if (!(bound < kMost)) return static_cast<T>(kInfinity);
  bound = larger(bound, -kMost);
  const double least = sizeof(T) == 4 ? 0x1p-126 : 0x1p-1022;
  return static_cast<T>(bound + magnitude(bound) * 4 * kRoundoff<T> + least);
}

/// A T no larger than `bound`; very large for NaN.
template <class T>
GUNWALE_FORMULA T at_most(double bound) {
  return -at_least<T>(std::isnan(bound) ? -kInfinity : -bound);
}

/// A RowFilter as addresses.
struct SkipList {
  SelfRule self = SelfRule::none;
  const int64_t* offsets = nullptr;
  const int64_t* indices = nullptr;

  static SkipList of(const RowFilter& filter) {
    return {filter.self, static_cast<const int64_t*>(filter.offsets.raw_data()),
            static_cast<const int64_t*>(filter.indices.raw_data())};
  }

  [[nodiscard]] constexpr bool is_empty() const {
    return self == SelfRule::none && offsets == nullptr;
  }
  [[nodiscard]] GUNWALE_FORMULA int64_t begin(int64_t query) const {
    return offsets != nullptr ? offsets[query] : 0;
  }
  [[nodiscard]] GUNWALE_FORMULA int64_t end(int64_t query) const { return begin(query + 1); }

  [[nodiscard]] GUNWALE_FORMULA bool contains(int64_t query, int64_t row) const {
    if (self != SelfRule::none && row == query) return true;
    if (self == SelfRule::skip_up_to_same && row < query) return true;
    for (int64_t low = begin(query), high = end(query); low < high;) {
      const int64_t middle = low + (high - low) / 2;
      if (indices[middle] == row) return true;
      if (indices[middle] < row) {
        low = middle + 1;
      } else {
        high = middle;
      }
    }
    return false;
  }
};

/// A step that visits all of `blocks` once, spread evenly from the start. In sorted rows, a search
/// that went in order could find every block closer than the last.
inline int64_t scattering_step(int64_t blocks) {
  auto step = static_cast<int64_t>(static_cast<double>(blocks) * 0.381966) + 1;
  while (std::gcd(step, blocks) != 1) ++step;
  return step;
}

}  // namespace gunwale::detail::scalar
