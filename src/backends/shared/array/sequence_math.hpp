// The values of a Sequence. Random ones use only integer arithmetic and the operations that IEEE
// 754 rounds exactly, so every device draws the same bits.
#pragma once

#include <cstring>

#include "array/terms.hpp"
#include "backends/shared/array/complex_math.hpp"
#include "backends/shared/array/stored_bits.hpp"

namespace gunwale::detail::element {

#ifdef __CUDACC__
#define GUNWALE_UNROLLED _Pragma("unroll")
#else
#define GUNWALE_UNROLLED _Pragma("GCC unroll 16")
#endif

struct RandomBits {
  uint64_t first;
  uint64_t second;
};

/// Philox4x32-10 (Salmon, Moraes, Dror and Shaw, 2011), with the counter's upper half zero.
GUNWALE_ELEMENT RandomBits philox(uint64_t seed, uint64_t counter) {
  using Word = std::uint32_t;
  Word a = static_cast<Word>(counter);
  Word b = static_cast<Word>(counter >> 32);
  Word c = 0;
  Word d = 0;
  GUNWALE_UNROLLED
  for (Word round = 0; round < 10; ++round) {
    const uint64_t left = uint64_t{0xD2511F53U} * a;
    const uint64_t right = uint64_t{0xCD9E8D57U} * c;
    a = static_cast<Word>(right >> 32) ^ b ^ (static_cast<Word>(seed) + round * 0x9E3779B9U);
    c = static_cast<Word>(left >> 32) ^ d ^ (static_cast<Word>(seed >> 32) + round * 0xBB67AE85U);
    b = static_cast<Word>(right);
    d = static_cast<Word>(left);
  }
  return {uint64_t{b} << 32 | a, uint64_t{d} << 32 | c};
}

/// The top 52 bits as a fraction in [0, 1).
GUNWALE_ELEMENT double fraction(uint64_t bits) {
  return same_bits<double>(uint64_t{1023} << 52 | bits >> 12) - 1;
}

/// log(u) for normal u: with u = 2^e m and m near 1, e log 2 + 2 atanh((m - 1) / (m + 1)).
GUNWALE_ELEMENT double portable_log(double u) {
  constexpr uint64_t kRootHalf = 0x3FE6A09E667F3BCDU;
  const uint64_t shifted = same_bits<uint64_t>(u) + ((uint64_t{1023} << 52) - kRootHalf);
  const auto m = same_bits<double>((shifted << 12 >> 12) + kRootHalf);
  const double e = same_bits<double>(uint64_t{1075} << 52 | shifted >> 52) - (0x1p52 + 1023);
  const double s = (m - 1) / (m + 1);
  double series = 0;
  GUNWALE_UNROLLED
  for (int k = 21; k > 0; k -= 2) series = series * (s * s) + 1.0 / k;
  return e * 0.693147180559945309417 + 2 * s * series;
}

/// A uniform point on the unit circle: Taylor series within an eighth of a turn of one axis, which
/// the two lowest bits choose.
GUNWALE_ELEMENT Complex<double> on_circle(uint64_t bits) {
  const double x = (fraction(bits) - 0.5) * 1.570796326794896619231;
  double cosine = 1;
  double sine = 1;
  GUNWALE_UNROLLED
  for (int k = 16; k > 0; k -= 2) {
    cosine = 1 - x * x * (1.0 / (k * (k - 1))) * cosine;
    sine = 1 - x * x * (1.0 / (k * (k + 1))) * sine;
  }
  const double sign = same_bits<double>(uint64_t{1023} << 52 | bits << 63);
  const bool turn = (bits & 2) != 0;
  return {sign * (turn ? -x * sine : cosine), sign * (turn ? cosine : x * sine)};
}

/// Numbers 2 * pair and 2 * pair + 1 of a random sequence. A complex element takes two.
template <Sequence::Kind kKind>
GUNWALE_ELEMENT Complex<double> random_pair(const Sequence& sequence, int64_t pair) {
  const RandomBits bits = philox(sequence.seed, pair);
  if constexpr (kKind == Sequence::Kind::uniform) {
    // No more bits than the dtype has, so that none rounds up to 1.
    const uint64_t kept = ~uint64_t{0} << (64 - sequence.digits);
    return {fraction(bits.first & kept), fraction(bits.second & kept)};
  } else if constexpr (kKind == Sequence::Kind::bernoulli) {
    return {fraction(bits.first) < sequence.chance ? 1.0 : 0.0,
            fraction(bits.second) < sequence.chance ? 1.0 : 0.0};
  } else {
    // Box and Muller's transform.
    const double radius = sequence.spread * std::sqrt(-2 * portable_log(1 - fraction(bits.first)));
    const Complex<double> direction = on_circle(bits.second);
    return {radius * direction.real, radius * direction.imag};
  }
}

/// Measured from the nearer end, so that both ends are exact.
GUNWALE_ELEMENT double evenly_spaced(double start, double end, int64_t steps, int64_t index) {
  if (index == 0) return start;
  if (index == steps - 1) return end;
  const auto gaps = static_cast<double>(steps - 1);
  const double step = is_finite(end - start) ? (end - start) / gaps : end / gaps - start / gaps;
  return index < steps / 2 ? start + step * static_cast<double>(index)
                           : end - step * static_cast<double>(steps - 1 - index);
}

/// Element `index` of a linear or power sequence.
GUNWALE_LONG_ELEMENT Complex<double> spaced_value(const Sequence& sequence, int64_t index,
                                                  bool complex) {
  const double x = evenly_spaced(sequence.start.real, sequence.end.real, sequence.steps, index);
  const double y = evenly_spaced(sequence.start.imag, sequence.end.imag, sequence.steps, index);
  if (sequence.kind == Sequence::Kind::linear) return {x, y};
  const double base = sequence.base;
  if (complex && (y != 0 || base < 0)) {
    const Complex<double> rate = complex_log({base, 0});
    return complex_exp({x * rate.real - y * rate.imag, x * rate.imag + y * rate.real});
  }
  // A whole power must not fall just short, or an integer dtype would truncate it.
  const double power = std::pow(base, x);
  return {x >= 0 && x == std::rint(x) && base == std::rint(base) ? std::rint(power) : power, 0};
}

}  // namespace gunwale::detail::element
