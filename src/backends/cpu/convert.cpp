#include "backends/cpu/convert.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <limits>

#include "core/half.hpp"
#include "core/layout.hpp"

namespace gunwale::detail::cpu {
namespace {

// Values pass through a small buffer, so each dtype needs one reader and one writer, not one loop
// for every other dtype.
constexpr int64_t kChunk = 256;

/// A bool as stored: files and other libraries may hold bytes other than 0 and 1.
struct Flag {
  std::uint8_t byte;
};

template <class Visitor>
void visit_real(Dtype dtype, Visitor visitor) {
  // clang-format off
  switch (dtype) {
    case Dtype::boolean: return visitor(Flag{});
    case Dtype::uint8: return visitor(std::uint8_t{});
    case Dtype::int8: return visitor(std::int8_t{});
    case Dtype::int16: return visitor(std::int16_t{});
    case Dtype::int32: return visitor(std::int32_t{});
    case Dtype::int64: return visitor(std::int64_t{});
    case Dtype::float16: return visitor(Float16{});
    case Dtype::bfloat16: return visitor(BFloat16{});
    case Dtype::float32: return visitor(float{});
    default: return visitor(double{});
  }
  // clang-format on
}

int widen(Flag value) { return value.byte != 0 ? 1 : 0; }
float widen(Float16 value) { return float16_to_float(value.bits); }
float widen(BFloat16 value) { return bfloat16_to_float(value.bits); }
template <class T>
T widen(T value) {
  return value;
}

template <class T, class Wide>
T narrow(Wide value) {
  if constexpr (std::is_same_v<T, Flag>) {
    return {value != 0};
  } else if constexpr (std::is_integral_v<T> && std::is_floating_point_v<Wide>) {
    using Range = std::numeric_limits<T>;
    if (std::isnan(value)) return 0;
    if (value >= static_cast<Wide>(Range::max())) return Range::max();
    return value <= static_cast<Wide>(Range::min()) ? Range::min() : static_cast<T>(value);
  } else if constexpr (std::is_class_v<T>) {
    return T(static_cast<double>(value));
  } else {
    return static_cast<T>(value);
  }
}

/// The real (0) or imaginary (1) parts of a run.
Run part_of(const Run& run, int part) {
  if (!is_complex(run.dtype)) return run;
  const Dtype dtype = real_dtype(run.dtype);
  return {static_cast<std::byte*>(run.data) + part * item_size(dtype), dtype, 2 * run.stride, false,
          run.neg != (part == 1 && run.conj)};
}

template <class Wide>
void convert_real(const Run& to, const Run& from, int64_t count) {
  std::array<Wide, kChunk> buffer;  // NOLINT(*-member-init): filled before it is read
  for (int64_t start = 0; start < count; start += kChunk) {
    const int64_t length = std::min(kChunk, count - start);
    visit_real(from.dtype, [&]<class T>(T) {
      const T* values = static_cast<const T*>(from.data) + start * from.stride;
      for (int64_t i = 0; i < length; ++i) {
        // NOLINTNEXTLINE(bugprone-signed-char-misuse): int8 is a number, not a character
        buffer[i] = static_cast<Wide>(widen(values[i * from.stride]));
      }
    });
    if (to.neg != from.neg) {
      for (int64_t i = 0; i < length; ++i) buffer[i] = -buffer[i];
    }
    visit_real(to.dtype, [&]<class T>(T) {
      T* values = static_cast<T*>(to.data) + start * to.stride;
      for (int64_t i = 0; i < length; ++i) values[i * to.stride] = narrow<T>(buffer[i]);
    });
  }
}

void convert_part(const Run& to, const Run& from, int64_t count) {
  if (!is_floating(to.dtype) && !is_floating(from.dtype)) {
    convert_real<int64_t>(to, from, count);
  } else {
    convert_real<double>(to, from, count);
  }
}

}  // namespace

Run Run::along(const Tensor& tensor, int64_t offset) {
  return {static_cast<std::byte*>(tensor.raw_data()) + offset * item_size(tensor.dtype()),
          tensor.dtype(), tensor.rank() > 0 ? tensor.stride(-1) : 1, tensor.is_conj(),
          tensor.is_neg()};
}

void convert_run(const Run& to, const Run& from, int64_t count) {
  if (count == 0) return;
  if (to.dtype == from.dtype && to.stride == 1 && from.stride == 1 && to.conj == from.conj &&
      to.neg == from.neg) {
    std::memcpy(to.data, from.data, count * item_size(to.dtype));
    return;
  }
  convert_part(part_of(to, 0), part_of(from, 0), count);
  if (!is_complex(to.dtype)) return;
  double zero = 0;
  convert_part(part_of(to, 1),
               is_complex(from.dtype) ? part_of(from, 1) : Run{&zero, Dtype::float64, 0}, count);
}

void convert(const Tensor& to, const Tensor& from) {
  const JointLayout layout = JointLayout{to.shape(), {to.strides(), from.strides()}}.merged();
  const int64_t length = layout.shape.back();
  const int64_t total = to.numel();
  for (int64_t start = 0; start < total; start += length) {
    Run target = Run::along(to, layout.offset_of(0, start));
    Run source = Run::along(from, layout.offset_of(1, start));
    target.stride = layout.strides[0].back();
    source.stride = layout.strides[1].back();
    convert_run(target, source, length);
  }
}

}  // namespace gunwale::detail::cpu
