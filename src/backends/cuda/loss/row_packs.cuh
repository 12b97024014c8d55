// Rows of a floating tensor whose dtype is known only at run time, read and written in packs.
#pragma once

#include <bit>
#include <cstring>

#include "backends/cuda/runtime/runtime.hpp"
#include "backends/cuda/runtime/strided.cuh"

namespace gunwale::detail::cuda {

/// Consecutive classes in one thread's registers: 32 bytes or more, to keep enough loads in flight.
template <class T>
struct Classes {
  static constexpr int kCount = sizeof(T) == 4 ? 16 : 4;
  T values[kCount];

  __device__ T& operator[](int i) { return values[i]; }
  __device__ const T& operator[](int i) const { return values[i]; }
};

/// Evenly spaced elements, or with null data nothing.
struct Strided {
  void* data = nullptr;
  Dtype dtype = Dtype::float32;
  bool neg = false;
  int item = 4;
  int64_t stride = 1;
  int64_t count = 0;

  /// Along the last axis.
  static Strided of(const Tensor& tensor) {
    if (!tensor.defined()) return {};
    const bool is_scalar = tensor.rank() == 0;
    return {tensor.raw_data(),
            tensor.dtype(),
            tensor.is_neg(),
            static_cast<int>(item_size(tensor.dtype())),
            is_scalar ? 1 : tensor.stride(-1),
            is_scalar ? 1 : tensor.size(-1)};
  }

  /// Where packs start so that they lie on 16 bytes: at 0 or a little before it.
  __device__ int64_t first_pack() const {
    const auto past_boundary = static_cast<int>(reinterpret_cast<std::uintptr_t>(data) % 16);
    return stride == 1 ? -(past_boundary / item) : 0;
  }

  __device__ double read(int64_t j) const {
    double value = 0;
    visit_floating(dtype, [&]<class Stored>(Stored) {
      value = static_cast<double>(unpacked(static_cast<const Stored*>(data)[j * stride]));
    });
    return neg ? -value : value;
  }

  __device__ void write(int64_t j, double value) const {
    visit_floating(dtype, [&]<class Stored>(Stored) {
      static_cast<Stored*>(data)[j * stride] = rounded_to<Stored>(neg ? -value : value);
    });
  }

  /// Elements from `first` on, with `fill` for those outside the run.
  template <class T>
  __device__ __forceinline__ Classes<T> load(int64_t first, T fill) const {
    Classes<T> pack;
    visit_floating(dtype, [&]<class Stored>(Stored) {
      const Stored* from = static_cast<const Stored*>(data) + first * stride;
      if constexpr (kWords<T, Stored> != 0) {
        if (moves_whole<T>(from, first)) {
          uint4 words[kWords<T, Stored>];
          Stored stored[Classes<T>::kCount];
#pragma unroll
          for (int i = 0; i < kWords<T, Stored>; ++i) {
            words[i] = reinterpret_cast<const uint4*>(from)[i];
          }
          memcpy(stored, words, sizeof(words));
#pragma unroll
          for (int i = 0; i < Classes<T>::kCount; ++i)
            pack[i] = static_cast<T>(unpacked(stored[i]));
          return;
        }
      }
#pragma unroll
      for (int i = 0; i < Classes<T>::kCount; ++i) {
        pack[i] = holds(first + i)
                      ? static_cast<T>(unpacked(from[i * stride])) * (neg ? T(-1) : T(1))
                      : fill;
      }
    });
    return pack;
  }

  template <class T>
  __device__ __forceinline__ void store(int64_t first, const Classes<T>& pack) const {
    visit_floating(dtype, [&]<class Stored>(Stored) {
      Stored* to = static_cast<Stored*>(data) + first * stride;
      if constexpr (kWords<T, Stored> != 0) {
        if (moves_whole<T>(to, first)) {
          uint4 words[kWords<T, Stored>];
          Stored stored[Classes<T>::kCount];
#pragma unroll
          for (int i = 0; i < Classes<T>::kCount; ++i) stored[i] = rounded_to<Stored>(pack[i]);
          memcpy(words, stored, sizeof(words));
#pragma unroll
          for (int i = 0; i < kWords<T, Stored>; ++i) reinterpret_cast<uint4*>(to)[i] = words[i];
          return;
        }
      }
#pragma unroll
      for (int i = 0; i < Classes<T>::kCount; ++i) {
        if (holds(first + i)) to[i * stride] = rounded_to<Stored>(neg ? -pack[i] : pack[i]);
      }
    });
  }

  __device__ void prefetch(int64_t j) const {
    if (j < count) cuda::prefetch(static_cast<char*>(data) + j * stride * item);
  }

  __device__ bool holds(int64_t j) const { return j >= 0 && j < count; }

 private:
  /// The 16-byte words of a pack, or 0 where it does not move in words.
  template <class T, class Stored>
  static constexpr int kWords = sizeof(Stored) <= sizeof(T)
                                    ? Classes<T>::kCount * sizeof(Stored) / 16
                                    : 0;

  template <class T>
  __device__ bool moves_whole(const void* address, int64_t first) const {
    return stride == 1 && !neg && first >= 0 && first + Classes<T>::kCount <= count &&
           reinterpret_cast<std::uintptr_t>(address) % 16 == 0;
  }
};

/// The rows of an outer x inner x classes tensor.
struct StridedRows {
  Strided origin;
  int64_t inner = 1;
  int64_t outer_stride = 0;
  int64_t inner_stride = 0;

  static StridedRows of(const Tensor& tensor) {
    if (!tensor.defined()) return {};
    return {Strided::of(tensor), tensor.size(1), tensor.stride(0), tensor.stride(1)};
  }

  __device__ Strided at(int64_t row) const {
    Strided run = origin;
    if (run.data == nullptr) return run;
    const int64_t outer = row < inner ? 0 : row / inner;
    const int64_t offset = outer * outer_stride + (row - outer * inner) * inner_stride;
    run.data = static_cast<char*>(run.data) + offset * run.item;
    return run;
  }
};

/// The threads that share a row: a power of two of a warp's lanes, or the whole block.
class RowTeam {
 public:
  static constexpr int kBlock = 256;

  __device__ explicit RowTeam(int size) : size_(size) {}

  /// Where neighbouring rows are neighbours in memory, as in an image, a thread takes a whole row.
  /// Otherwise a team grows until each member has about 32 classes.
  static int size_for(const Tensor& rows) {
    const int64_t classes = rows.size(2);
    const bool rows_adjoin = rows.stride(1) == 1 && rows.size(1) >= 32;
    return rows_adjoin && rows.size(0) * rows.size(1) >= classes ? 1 : size_for(classes);
  }

  static int size_for(int64_t classes) {
    if (classes > 4096) return kBlock;
    const auto members = static_cast<unsigned>(ceil_div(classes, 32));
    return static_cast<int>(std::min(32U, std::bit_ceil(members)));
  }

  static Launcher::Grid grid(int64_t rows, int size) {
    return {ceil_div(rows, kBlock / size), kBlock};
  }

  __device__ int lane() const { return threadIdx.x & (size_ - 1); }
  __device__ int size() const { return size_; }
  __device__ int64_t first_row() const { return grid_thread() >> (__ffs(size_) - 1); }
  __device__ int64_t row_step() const { return grid_threads() >> (__ffs(size_) - 1); }

  /// Every member gets the same bits.
  template <class T, class Combine>
  __device__ T reduce(T value, Combine combine) const {
    if (size_ <= 32) return LaneTeam(size_).reduce(value, combine);
    __shared__ T of_warps[kBlock / 32];
    value = LaneTeam(32).reduce(value, combine);
    __syncthreads();  // The last reduction has been read.
    if (warp_lane() == 0) of_warps[threadIdx.x / 32] = value;
    __syncthreads();
    value = of_warps[0];
    for (int warp = 1; warp < kBlock / 32; ++warp) value = combine(value, of_warps[warp]);
    return value;
  }

  __device__ double sum(double value) const {
    return reduce(value, [](double a, double b) { return a + b; });
  }
  /// Passes over NaN.
  template <class T>
  __device__ T max(T value) const {
    return reduce(value, [](T a, T b) { return std::fmax(a, b); });
  }

 private:
  int size_;
};

}  // namespace gunwale::detail::cuda
