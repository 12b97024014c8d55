#include <limits>

#include "backends/cuda/copies.hpp"
#include "backends/cuda/elements.cuh"
#include "backends/cuda/threads.cuh"
#include "core/layout.hpp"

namespace gunwale::detail::cuda {
namespace {

struct Walk {
  int axes;
  int64_t shape[Tensor::kMaxRank];
  int64_t to[Tensor::kMaxRank];
  int64_t from[Tensor::kMaxRank];
};

/// Floats saturate and NaN becomes 0; integers wrap.
template <class T, class Wide>
__device__ T to_integer(Wide value) {
  if constexpr (std::is_floating_point_v<Wide>) {
    if (isnan(value)) return 0;
    if (value >= std::numeric_limits<T>::max()) return std::numeric_limits<T>::max();
    if (value <= std::numeric_limits<T>::min()) return std::numeric_limits<T>::min();
  }
  return static_cast<T>(value);
}

template <class Wide>
__device__ void write(const Parts& to, int64_t at, Wide value) {
  // clang-format off
  switch (to.dtype) {
    case Dtype::boolean: to.as<std::uint8_t>()[at] = value != 0; break;
    case Dtype::uint8: to.as<std::uint8_t>()[at] = to_integer<std::uint8_t>(value); break;
    case Dtype::int8: to.as<std::int8_t>()[at] = to_integer<std::int8_t>(value); break;
    case Dtype::int16: to.as<std::int16_t>()[at] = to_integer<std::int16_t>(value); break;
    case Dtype::int32: to.as<std::int32_t>()[at] = to_integer<std::int32_t>(value); break;
    case Dtype::int64: to.as<std::int64_t>()[at] = to_integer<std::int64_t>(value); break;
    case Dtype::float16: to.as<__half>()[at] = __double2half(value); break;
    case Dtype::bfloat16: to.as<__nv_bfloat16>()[at] = __double2bfloat16(value); break;
    case Dtype::float32: to.as<float>()[at] = value; break;
    default: to.as<double>()[at] = value;
  }
  // clang-format on
}

template <class Wide>
__global__ void convert_kernel(Parts to, Parts from, const __grid_constant__ Walk walk,
                               int64_t count) {
  for (int64_t index = grid_thread(); index < count; index += grid_threads()) {
    int64_t target = 0;
    int64_t source = 0;
    int64_t rest = index;
    for (int axis = walk.axes - 1; axis >= 0; --axis) {
      const int64_t at = axis > 0 ? rest % walk.shape[axis] : rest;
      if (axis > 0) rest /= walk.shape[axis];
      target += at * walk.to[axis];
      source += at * walk.from[axis];
    }
    for (int part = 0; part < to.parts; ++part) {
      const Wide value = from.read<Wide>(source, part);
      const bool negate = part == 0 ? to.negate_real : to.negate_imag;
      write(to, target * to.parts + part, negate ? -value : value);
    }
  }
}

}  // namespace

void convert(const Launcher& launch, const Tensor& to, const Tensor& from) {
  const JointLayout layout = JointLayout{to.shape(), {to.strides(), from.strides()}}.merged();
  Walk walk{static_cast<int>(layout.shape.size())};
  std::copy(layout.shape.begin(), layout.shape.end(), walk.shape);
  std::copy(layout.strides[0].begin(), layout.strides[0].end(), walk.to);
  std::copy(layout.strides[1].begin(), layout.strides[1].end(), walk.from);
  const bool integers =
      !is_floating(real_dtype(to.dtype())) && !is_floating(real_dtype(from.dtype()));
  launch(integers ? convert_kernel<int64_t> : convert_kernel<double>,
         {ceil_div(to.numel(), 1024), 256}, Parts::of(to), Parts::of(from), walk, to.numel());
}

}  // namespace gunwale::detail::cuda
