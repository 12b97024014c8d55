// The split form's epilogue: from products to distances, with NaN and a flag for each pair that
// would miss the bound.
#include "backends/cuda/pairs/loops/product.cuh"
#include "backends/cuda/runtime/elements.cuh"

namespace gunwale::detail::cuda {
namespace {

enum class Ending : std::uint8_t { root, square, product };

/// For a normal, positive x. One Newton epilogue makes the hardware's estimate exact on squares.
__device__ __forceinline__ float fast_root(float x) {
  float inverse;
  asm("rsqrt.approx.ftz.f32 %0, %1;" : "=f"(inverse) : "f"(x));
  const float root = x * inverse;
  return fmaf(fmaf(-root, root, x), 0.5F * inverse, root);
}

template <Ending kEnding>
struct DistanceEpilogue {
  /// Sums pass through shared memory eight rows at a time, so that a warp stores consecutive bytes
  /// whatever the result's alignment. The padding spreads the rows over the banks.
  static constexpr int kPitch = kPanel + 8;
  struct Staging {
    float sums[8][kPitch];
    SplitMarks rows[32];
  };
  using Sum = float;
  static constexpr int kSharedBytes = sizeof(Staging);

  MetricView metric;
  RowsView x;
  RowsView y;
  OutputView out;
  std::uint32_t* flags;
  /// The result is float32 with rows on 16 bytes. Lane l then takes columns 4 l to 4 l + 3 of a
  /// panel, and otherwise columns l, l + 32 and so on.
  bool in_fours;

  __device__ int depth() const { return metric.depth; }
  /// A query's third part is its first. Its padding meets zeros, so any finite values will do.
  constexpr int period(int /*depth*/) const { return 2 * 8 * metric.chunks(); }
  __device__ static int64_t panel(int64_t visit) { return visit; }
  __device__ bool skips(int64_t row, int64_t visit) const {
    return (visit + 1) * kPanel <= out.first_wanted(row);
  }

  class Warp {
   public:
    __device__ Warp(const DistanceEpilogue& epilogue, std::byte* shared)
        : epilogue_(epilogue), staged_(*reinterpret_cast<Staging*>(shared)) {
      const double scale = epilogue.metric.fit != nullptr ? epilogue.metric.fit->scale : 1;
      unscale_ = static_cast<float>(1 / scale);
      unscale_again_ = static_cast<float>(1 / scale / epilogue.metric.recipe.divisor);
    }

    __device__ void skip(int64_t row, int64_t visit) const { store_flags(row, visit, 0); }

    __device__ __forceinline__ void begin(int64_t row, int64_t visit) {
      row_ = static_cast<const SplitMarks*>(epilogue_.x.marks)[row + warp_lane()];
#pragma unroll
      for (int c = 0; c < 4; ++c) {
        columns_[c] =
            static_cast<const SplitMarks*>(epilogue_.y.marks)[visit * kPanel + place_of(c)];
      }
    }

    __device__ __forceinline__ void finish(int64_t row, int64_t visit, const WarpSums<Sum>& sums) {
      const OutputView& out = epilogue_.out;
      const int64_t column = visit * kPanel;
      const bool whole = row + 32 <= epilogue_.x.count && column + kPanel <= epilogue_.y.count &&
                         column >= out.first_wanted(row + 31) && out.column_stride == 1;
      if (kEnding != Ending::product) row_.unscale *= -2;
      __syncwarp();
      staged_.rows[warp_lane()] = row_;
      missed_ = 0;
#pragma unroll 1
      for (int group = 0; group < 4; ++group) {
        __syncwarp();
        // A switch keeps the sums' indices constant, and the loop keeps the code small.
        // clang-format off
        switch (group) {
          case 0: stage(sums[0], 0); break;
          case 1: stage(sums[0], 2); break;
          case 2: stage(sums[1], 0); break;
          default: stage(sums[1], 2);
        }
        // clang-format on
        __syncwarp();
        if (!whole) {
          store_edge(row, column, 8 * group);
        } else if (epilogue_.in_fours) {
          store_fours(row, column, 8 * group);
        } else if (out.dtype == Dtype::float32) {
          store_whole<float>(row, column, 8 * group);
        } else if (out.dtype == Dtype::float16) {
          store_whole<__half>(row, column, 8 * group);
        } else {
          store_whole<__nv_bfloat16>(row, column, 8 * group);
        }
      }
      if (__any_sync(kWholeWarp, missed_ != 0)) {
        missed_ = LaneTeam(32).reduce(missed_, [](unsigned a, unsigned b) { return a | b; });
      }
      store_flags(row, visit, missed_);
    }

   private:
    __device__ void store_flags(int64_t row, int64_t visit, unsigned rows) const {
      if (warp_lane() == 0)
        epilogue_.flags[row / 32 * ceil_div(epilogue_.y.count, kPanel) + visit] = rows;
    }

    __device__ __forceinline__ void stage(const float (&sums)[64], int first) const {
      auto* line = reinterpret_cast<float2*>(staged_.sums[warp_lane() / 4]) + warp_lane() % 4;
#pragma unroll
      for (int j = 0; j < 16; ++j) line[4 * j] = {sums[4 * j + first], sums[4 * j + first + 1]};
    }

    /// The lane's column c, within the panel.
    __device__ __forceinline__ int place_of(int c) const {
      return epilogue_.in_fours ? 4 * warp_lane() + c : 32 * c + warp_lane();
    }

    /// NaN if it would miss the bound.
    __device__ __forceinline__ float distance(float product, const SplitMarks& a, int c) const {
      const SplitMarks& b = columns_[c];
      const float sum = product * a.unscale;
      constexpr auto kMissed = static_cast<float>(kNaN);
      if (kEnding == Ending::product) return a.error + b.error <= 1 ? sum * b.unscale : kMissed;
      const float lengths = a.squared_length + b.squared_length;
      const float square = fmaf(sum, b.unscale, lengths);
      const float value = kEnding == Ending::root ? fast_root(square) : square * unscale_again_;
      return square >= fmaf(lengths, a.error + b.error, 0x1p-48F) ? value * unscale_ : kMissed;
    }

    // In these two, every value comes before the first store, which no load could be moved past.

    __device__ __forceinline__ void store_fours(int64_t row, int64_t column, int first) {
      const int64_t stride = epilogue_.out.row_stride;
      float* to = static_cast<float*>(epilogue_.out.data) + (row + first) * stride + column;
      float4 values[8];
#pragma unroll
      for (int r = 0; r < 8; ++r) {
        const SplitMarks a = staged_.rows[first + r];
        const float4 sums = reinterpret_cast<const float4*>(staged_.sums[r])[warp_lane()];
        values[r] = {distance(sums.x, a, 0), distance(sums.y, a, 1), distance(sums.z, a, 2),
                     distance(sums.w, a, 3)};
      }
      unsigned missed = 0;
#pragma unroll
      for (int r = 0; r < 8; ++r, to += stride) {
        const float4 four = values[r];
        __stcs(reinterpret_cast<float4*>(to) + warp_lane(), four);
        missed |= isnan((four.x + four.y) + (four.z + four.w)) ? 1U << r : 0;
      }
      missed_ |= missed << first;
    }

    template <class T>
    __device__ __forceinline__ void store_whole(int64_t row, int64_t column, int first) {
      const OutputView& out = epilogue_.out;
      T* to = static_cast<T*>(out.data) + out.row_offset(0, row + first) + column + warp_lane();
      // Each condensed row is one shorter than the last.
      int64_t stride = out.row_offset(0, row + first + 1) - out.row_offset(0, row + first);
      const int shrink = out.condensed_rows > 0 ? 1 : 0;
      float values[8][4];
#pragma unroll
      for (int r = 0; r < 8; ++r) {
        const SplitMarks a = staged_.rows[first + r];
#pragma unroll
        for (int c = 0; c < 4; ++c)
          values[r][c] = distance(staged_.sums[r][32 * c + warp_lane()], a, c);
      }
      unsigned missed = 0;
#pragma unroll
      for (int r = 0; r < 8; ++r, to += stride, stride -= shrink) {
#pragma unroll
        for (int c = 0; c < 4; ++c) __stcs(to + 32 * c, static_cast<T>(values[r][c]));
        missed |= isnan(values[r][0] + values[r][1] + values[r][2] + values[r][3]) ? 1U << r : 0;
      }
      missed_ |= missed << first;
    }

    __device__ __forceinline__ void store_edge(int64_t row, int64_t column, int first) {
      const OutputView& out = epilogue_.out;
#pragma unroll 1
      for (int r = first; r < first + 8 && row + r < epilogue_.x.count; ++r) {
        const SplitMarks a = staged_.rows[r];
        const int64_t origin = out.row_offset(0, row + r);
#pragma unroll
        for (int c = 0; c < 4; ++c) {
          const int64_t j = column + place_of(c);
          if (j >= epilogue_.y.count || j < out.first_wanted(row + r)) continue;
          const float value = distance(staged_.sums[r % 8][place_of(c)], a, c);
          store_distance(out.data, out.dtype, origin + j * out.column_stride, value);
          if (isnan(value)) missed_ |= 1U << r;
        }
      }
    }

    const DistanceEpilogue& epilogue_;
    Staging& staged_;
    float unscale_;
    float unscale_again_;
    /// Lane l holds the marks of the warp's row l, and of its own columns.
    SplitMarks row_;
    SplitMarks columns_[4];
    unsigned missed_;
  };
};

template <Ending kEnding>
void launch_ending(const Launcher& launch, const MetricView& metric, const RowsView& x,
                   const RowsView& y, const OutputView& out, std::uint32_t* flags) {
  const bool in_fours = out.dtype == Dtype::float32 && out.condensed_rows == 0 &&
                        out.row_stride % 4 == 0 &&
                        reinterpret_cast<std::uintptr_t>(out.data) % 16 == 0;
  launch_product(launch, metric.depth, x.packed, x.count, y.packed, ceil_div(y.count, kPanel),
                 DistanceEpilogue<kEnding>{metric, x, y, out, flags, in_fours});
}

}  // namespace

void split_distances(const Launcher& launch, const MetricView& metric, const RowsView& x,
                     const RowsView& y, const OutputView& out, std::uint32_t* flags) {
  auto* run = metric.recipe.root ? launch_ending<Ending::root> : launch_ending<Ending::square>;
  if (metric.recipe.formula == Formula::products) run = launch_ending<Ending::product>;
  run(launch, metric, x, y, out, flags);
}

}  // namespace gunwale::detail::cuda
