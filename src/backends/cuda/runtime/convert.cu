#include "backends/cuda/runtime/runtime.hpp"
#include "backends/cuda/runtime/strided.cuh"

namespace gunwale::detail::cuda {
namespace {

constexpr int kThreads = 256;
constexpr int kPack = 8;

template <class Wide>
__global__ void convert_kernel(Parts to, Parts from, const __grid_constant__ Walk<2> walk,
                               int64_t count) {
  for (int64_t index = grid_thread(); index < count; index += grid_threads()) {
    const auto at = walk(index);
    write_element(to, at.of[0], from.read<Wide>(at.of[1], 0), from.read<Wide>(at.of[1], 1));
  }
}

template <class To, class From>
__global__ void convert_packs_kernel(To* to, const From* from, int64_t count) {
  const int64_t packs = count / kPack;
  for (int64_t pack = grid_thread(); pack < packs; pack += grid_threads()) {
    const auto values = reinterpret_cast<const Packed<From, kPack>*>(from)[pack];
    Packed<To, kPack> results;
#pragma unroll
    for (int i = 0; i < kPack; ++i) results.at[i] = rounded_to<To>(unpacked(values.at[i]));
    reinterpret_cast<Packed<To, kPack>*>(to)[pack] = results;
  }
  const int64_t last = packs * kPack + grid_thread();
  if (last < count) to[last] = rounded_to<To>(unpacked(from[last]));
}

/// A warp copies a row of `length` units. The steps of `from` are in bytes.
template <class Unit>
__global__ void gather_kernel(Unit* __restrict to, const std::byte* __restrict from,
                              const int64_t* rows, int64_t count, int64_t length, int64_t row_step,
                              int64_t step) {
  for (int64_t row = grid_thread() / 32; row < count; row += grid_threads() / 32) {
    const std::byte* source = from + rows[row] * row_step;
#pragma unroll 4
    for (int64_t at = warp_lane(); at < length; at += 32)
      to[row * length + at] = *reinterpret_cast<const Unit*>(source + at * step);
  }
}

/// Converts between float32 and a floating dtype, or their complex forms, if both are packed.
bool convert_packs(const Launcher& launch, const Tensor& to, const Tensor& from) {
  const bool widens = real_dtype(to.dtype()) == Dtype::float32;
  const Dtype other = real_dtype(widens ? from.dtype() : to.dtype());
  if (!is_floating(other) || (!widens && real_dtype(from.dtype()) != Dtype::float32)) return false;
  if (is_complex(to.dtype()) != is_complex(from.dtype())) return false;
  if (!is_packed(to) || !is_packed(from)) return false;
  const int64_t count = to.numel() * (is_complex(to.dtype()) ? 2 : 1);
  const Launcher::Grid grid{ceil_div(count, kPack * kThreads), kThreads};
  visit_floating(other, [&]<class T>(T) {
    if (widens) {
      launch(convert_packs_kernel<float, T>, grid, address_of<float>(to), address_of<T>(from),
             count);
    } else {
      launch(convert_packs_kernel<T, float>, grid, address_of<T>(to), address_of<float>(from),
             count);
    }
  });
  return true;
}

}  // namespace

cudaError_t try_loading_kernels() {
  cudaFuncAttributes attributes{};
  return cudaFuncGetAttributes(&attributes, convert_kernel<double>);
}

void gather(const Launcher& launch, const Tensor& to, const Tensor& from, const Tensor& rows) {
  const int64_t item = item_size(to.dtype());
  const int64_t bytes = to.size(1) * item;
  const int64_t row_step = from.stride(0) * item;
  const bool is_run = from.stride(1) == 1;
  const auto copy_in = [&]<class Unit>(Unit) {
    launch(gather_kernel<Unit>, {ceil_div(to.size(0), kThreads / 32), kThreads},
           address_of<Unit>(to), address_of<std::byte>(from), address_of<int64_t>(rows), to.size(0),
           bytes / sizeof(Unit), row_step, is_run ? sizeof(Unit) : from.stride(1) * item);
  };
  const auto places = reinterpret_cast<std::uintptr_t>(to.raw_data()) |
                      reinterpret_cast<std::uintptr_t>(from.raw_data()) | bytes | row_step;
  // The lowest bit of these is the widest unit. An element may be aligned only as its parts are.
  const int64_t unit = is_run ? std::min<uint64_t>(places & -places, 16) : item;
  if (unit == 16) return is_run ? copy_in(uint4{}) : copy_in(std::array<std::uint32_t, 4>{});
  if (unit == 8) return copy_in(std::array<std::uint32_t, 2>{});
  if (unit == 4) return is_run ? copy_in(0U) : copy_in(std::array<std::uint16_t, 2>{});
  unit == 2 ? copy_in(std::uint16_t{}) : copy_in(std::uint8_t{});
}

void convert(const Launcher& launch, const Tensor& to, const Tensor& from) {
  if (convert_packs(launch, to, from)) return;
  const bool whole = !is_floating(real_dtype(from.dtype())) && !has_flags(to);
  launch(whole ? convert_kernel<int64_t> : convert_kernel<double>,
         {ceil_div(to.numel(), 4 * kThreads), kThreads}, Parts::of(to), Parts::of(from),
         Walk<2>::of(0, to.rank(), to, from), to.numel());
}

}  // namespace gunwale::detail::cuda
