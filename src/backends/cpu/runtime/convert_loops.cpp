// Compiled once for each instruction set: foreach_target.h includes this file again.
#include "backends/cpu/runtime/convert_loops.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>

#include "backends/cpu/simd/array_targets.hpp"
#include "core/half.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/runtime/convert_loops.cpp"
// clang-format off
#include <hwy/foreach_target.h>
#include <hwy/highway.h>
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace gunwale::detail::cpu::HWY_NAMESPACE {
namespace {

/// A bool as stored: files and other libraries may hold bytes other than 0 and 1.
enum class Flag : std::uint8_t {};
enum class Half : std::uint16_t {};
enum class Brain : std::uint16_t {};

template <class Visitor>
void visit_real(Dtype dtype, const Visitor& visitor) {
  // clang-format off
  switch (dtype) {
    case Dtype::boolean: return visitor(Flag{});
    case Dtype::uint8: return visitor(std::uint8_t{});
    case Dtype::int8: return visitor(std::int8_t{});
    case Dtype::int16: return visitor(std::int16_t{});
    case Dtype::int32: return visitor(std::int32_t{});
    case Dtype::int64: return visitor(std::int64_t{});
    case Dtype::float16: return visitor(Half{});
    case Dtype::bfloat16: return visitor(Brain{});
    case Dtype::float32: return visitor(float{});
    default: return visitor(double{});
  }
  // clang-format on
}

template <class T>
constexpr bool kIsShortFloat = std::is_same_v<T, Half> || std::is_same_v<T, Brain>;

/// The neighbouring float with an odd last bit, which a second rounding to fewer bits cannot
/// mistake for a tie.
HWY_INLINE float round_to_odd(double value) {
  const auto nearest = static_cast<float>(value);
  const std::uint32_t beyond = std::fabs(nearest) > std::fabs(value) ? 1 : 0;
  const std::uint32_t inexact = nearest != value ? 1 : 0;
  return std::bit_cast<float>((std::bit_cast<std::uint32_t>(nearest) - beyond) | inexact);
}

template <class To, class From>
HWY_INLINE To converted(From value) {
  if constexpr (std::is_same_v<From, Flag>) {
    return value != Flag{} ? 1 : 0;
  } else if constexpr (std::is_same_v<From, Half>) {
    return float16_to_float(static_cast<std::uint16_t>(value));
  } else if constexpr (std::is_same_v<From, Brain>) {
    return bfloat16_to_float(static_cast<std::uint16_t>(value));
  } else if constexpr (std::is_same_v<To, Flag>) {
    return static_cast<Flag>(value != 0);
  } else if constexpr (kIsShortFloat<To> && !std::is_same_v<From, float>) {
    return converted<To>(round_to_odd(static_cast<double>(value)));
  } else if constexpr (kIsShortFloat<To>) {
    return To{std::is_same_v<To, Half> ? float_to_float16(value) : float_to_bfloat16(value)};
  } else if constexpr (std::is_integral_v<To> && std::is_floating_point_v<From>) {
    using Range = std::numeric_limits<To>;
    const bool high = value >= static_cast<From>(Range::max());
    const From floored = value < static_cast<From>(Range::min()) ? Range::min() : value;
    const auto inside = static_cast<To>(high ? 0 : (std::isnan(value) ? 0 : floored));
    return high ? Range::max() : inside;
  } else {
    return static_cast<To>(value);
  }
}

template <class To, class From>
HWY_NOINLINE void convert_loop(To* HWY_RESTRICT to, const From* HWY_RESTRICT from, int64_t count) {
  int64_t i = 0;
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2 && !defined(HWY_DISABLE_F16C)
  // The hardware rounds as half.hpp does.
  if constexpr (std::is_same_v<From, Half>) {
    for (; i + 8 <= count; i += 8) {
      const __m128i halves = _mm_loadu_si128(reinterpret_cast<const __m128i*>(from + i));
      _mm256_storeu_ps(to + i, _mm256_cvtph_ps(halves));
    }
  } else if constexpr (std::is_same_v<To, Half> && std::is_same_v<From, float>) {
    for (; i + 8 <= count; i += 8) {
      const __m128i halves = _mm256_cvtps_ph(_mm256_loadu_ps(from + i), _MM_FROUND_TO_NEAREST_INT);
      _mm_storeu_si128(reinterpret_cast<__m128i*>(to + i), halves);
    }
  }
#endif
  for (; i < count; ++i) to[i] = converted<To>(from[i]);
}

/// Whether values of type From are ever carried as Wide.
template <class From, class Wide>
constexpr bool widens_to() {
  const bool whole = std::is_integral_v<From> || std::is_same_v<From, Flag>;
  if (std::is_same_v<Wide, int64_t>) return whole && sizeof(From) < 8;
  return std::is_same_v<Wide, float> ? sizeof(From) < 4 : std::is_same_v<From, std::int32_t>;
}

/// Values pass through a type that holds them exactly, so a dtype needs a few loops and not one for
/// every other dtype.
template <class Wide>
void convert_through(void* to, Dtype to_dtype, const void* from, Dtype from_dtype, int64_t count) {
  const auto widen = [&](Wide* wide, int64_t start, int64_t length) HWY_ATTR {
    visit_real(from_dtype, [&]<class From>(From) HWY_ATTR {
      if constexpr (widens_to<From, Wide>()) {
        convert_loop(wide, static_cast<const From*>(from) + start, length);
      }
    });
  };
  const auto narrow = [&](const Wide* wide, int64_t start, int64_t length) HWY_ATTR {
    visit_real(to_dtype, [&]<class To>(To) HWY_ATTR {
      if constexpr (!std::is_same_v<To, Wide>) {
        convert_loop(static_cast<To*>(to) + start, wide, length);
      }
    });
  };
  if (to_dtype == dtype_of<Wide>) return widen(static_cast<Wide*>(to), 0, count);
  if (from_dtype == dtype_of<Wide>) return narrow(static_cast<const Wide*>(from), 0, count);
  constexpr int64_t kLength = 512;
  Wide buffer[kLength];
  for (int64_t start = 0; start < count; start += kLength) {
    widen(buffer, start, std::min(kLength, count - start));
    narrow(buffer, start, std::min(kLength, count - start));
  }
}

void convert_any(void* to, Dtype to_dtype, const void* from, Dtype from_dtype, int64_t count) {
  const bool bytes = to_dtype <= Dtype::int8 && from_dtype <= Dtype::int8;
  if (to_dtype == from_dtype) {
    std::memcpy(to, from, count * item_size(to_dtype));
  } else if (bytes && (to_dtype == Dtype::boolean || from_dtype == Dtype::boolean)) {
    convert_loop(static_cast<std::uint8_t*>(to), static_cast<const Flag*>(from), count);
  } else if (from_dtype == Dtype::int64 ||
             (to_dtype <= Dtype::int64 && from_dtype < Dtype::int64)) {
    convert_through<int64_t>(to, to_dtype, from, from_dtype, count);
  } else if (from_dtype == Dtype::int32 || from_dtype == Dtype::float64) {
    convert_through<double>(to, to_dtype, from, from_dtype, count);
  } else {
    convert_through<float>(to, to_dtype, from, from_dtype, count);
  }
}

}  // namespace
}  // namespace gunwale::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace gunwale::detail::cpu {

HWY_EXPORT(convert_any);

void convert_reals(void* to, Dtype to_dtype, const void* from, Dtype from_dtype, int64_t count) {
  HWY_DYNAMIC_DISPATCH(convert_any)(to, to_dtype, from, from_dtype, count);
}

}  // namespace gunwale::detail::cpu
#endif
