// What a warp does with 16 x 256 logits in its registers. Value 4 b + 2 r + c of a lane is in its
// row r, which is lane / 4 + 8 r, and in column 8 b + 2 (lane % 4) + c.
#pragma once

#include <cfloat>
#include <numbers>

#include "backends/cuda/loss/fused_job.cuh"

namespace gunwale::detail::cuda::fused {

inline constexpr float kNoMax = loss::kNoMax<float>;
inline constexpr float kLn2 = std::numbers::ln2_v<float>;
/// Stands for a target, or a logit outside the tile. Under a cap, -infinity would still count.
inline constexpr float kAbsent = -FLT_MAX;

__device__ __forceinline__ float power_of_2(float x) {
  float power;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(power) : "f"(x));
  return power;
}

/// Takes -infinity to a fall that has no share either, and keeps NaN.
__device__ __forceinline__ float finite(float fall) {
  asm("max.NaN.f32 %0, %0, 0fC3480000;" : "+f"(fall));
  return fall;
}

/// Falls from one logit, in powers of 2.
template <bool kCapped>
class Falls {
 public:
  struct Fall {
    float value;
    float cap_slope;
  };

  __device__ __forceinline__ Falls(const Job& job, float max)
      : scale_(job.scale), cap_(job.cap), top_(kCapped ? bent(max).value * cap_ : max) {}

  __device__ __forceinline__ Fall of(float logit) const {
    if constexpr (!kCapped) return {(logit - top_) * scale_, 1};
    const Fall tanh = bent(logit);
    return {logit == kAbsent ? kAbsent : fmaf(tanh.value, cap_, -top_), tanh.cap_slope};
  }

 private:
  /// The hardware's own tanh has only 11 bits.
  __device__ __forceinline__ Fall bent(float logit) const {
    const float decay = power_of_2(-fabsf(logit * scale_));
    const float inverse = __fdividef(1, 1 + decay);
    return {copysignf((1 - decay) * inverse, logit), 4 * decay * inverse * inverse};
  }

  float scale_;
  float cap_;
  float top_;
};

template <Mode kMode, bool kCapped>
class Epilogue {
  static constexpr bool kSums = kMode == Mode::sums || kMode == Mode::sums_both_ways;
  static constexpr bool kHasPulls = !kSums;
  static constexpr bool kSeesTargets = kSums || kMode == Mode::shares;
  using Logits = float[128];

 public:
  /// Starts the loads that `finish` needs, so that the products hide them.
  __device__ __forceinline__ Epilogue(const Job& job, std::byte* shared, int top, int left)
      : job_(job), shared_(shared), top_(top), left_(left) {
#pragma unroll
    for (int r = 0; r < 2; ++r) {
      const int row = min(row_of(r), job.rows - 1);
      if constexpr (kSeesTargets)
        own_[r] = row_of(r) < job.rows ? job.aims.column(row, job.first_class + left,
                                                         min(kColumns, job.columns - left))
                                       : -1;
      if constexpr (kHasPulls) {
        const RowPull& pull = job.row_pulls[row];
        pulls_[r] = {static_cast<float>(pull.max), static_cast<float>(pull.lift),
                     static_cast<float>(pull.tilt) * kLn2};
      }
    }
    const int column = min(left + static_cast<int>(threadIdx.x), job.columns - 1);
    if constexpr (kMode == Mode::slopes_both_ways) {
      const RowPull& pull = job.column_pulls[column];
      of_column_ = {static_cast<float>(pull.max), static_cast<float>(pull.lift)};
    } else if (job.bias.data != nullptr) {
      of_column_.x = static_cast<float>(job.bias.read(column));
    }
  }

  __device__ __forceinline__ void finish(Logits& logits) {
    if (kMode == Mode::slopes_both_ways || job_.bias.data != nullptr) {
      sync_warps();
      reinterpret_cast<float2*>(shared_ + kColumnValues)[threadIdx.x] = of_column_;
      sync_warps();
      if constexpr (kMode != Mode::slopes_both_ways) {
#pragma unroll
        for (int i = 0; i < 128; ++i) logits[i] += column_values(i).x;
      }
    }
    if constexpr (kSeesTargets) set_apart(logits);
    if constexpr (kSums) sum_rows(logits);
    if constexpr (kMode == Mode::sums_both_ways) {
      if (left_ < job_.summed_columns) sum_columns(logits);
    }
    if constexpr (kMode == Mode::shares) store_shares(logits);
    if constexpr (!kSeesTargets) store_slopes(logits);
  }

 private:
  struct Pull {
    float max;
    float lift;
    float tilt;
  };

  __device__ static void sync_warps() {
    asm volatile("bar.sync 1, %0;" ::"n"(32 * kWarps) : "memory");
  }
  __device__ static constexpr int half_of(int i) { return i / 2 % 2; }
  __device__ static int column_of(int i) { return i / 4 * 8 + warp_lane() % 4 * 2 + i % 2; }
  __device__ int row_of(int r) const {
    return top_ + threadIdx.x / 32 * 16 + warp_lane() / 4 + 8 * r;
  }
  __device__ std::byte* room(int warp) const { return shared_ + kWarpRooms + warp * kWarpRoom; }

  __device__ __forceinline__ float2 column_values(int i) const {
    const float4 both = reinterpret_cast<const float4*>(shared_ + kColumnValues)[column_of(i) / 2];
    return i % 2 == 0 ? float2{both.x, both.y} : float2{both.z, both.w};
  }

  __device__ static float row_max(float value) {
    return LaneTeam(4).reduce(value, [](float a, float b) { return fmaxf(a, b); });
  }

  /// Few tiles have a target or an edge.
  __device__ __forceinline__ void set_apart(Logits& logits) {
    const int width = min(kColumns, job_.columns - left_);
    const auto is_here = [&](int r) { return own_[r] >= 0 && own_[r] < width; };
    const bool is_cut =
        width < kColumns || (kMode == Mode::sums_both_ways && row_of(1) >= job_.rows);
    if (!__any_sync(kWholeWarp, is_cut || is_here(0) || is_here(1))) return;
    float targets[2] = {};
#pragma unroll
    for (int i = 0; i < 128; ++i) {
      const int r = half_of(i);
      const int column = column_of(i);
      if (kMode == Mode::sums && column < own_[r]) before_[r] = fmaxf(before_[r], logits[i]);
      if (column == own_[r]) targets[r] = logits[i];
      if (column == own_[r] || column >= width || row_of(r) >= job_.rows) logits[i] = kAbsent;
    }
#pragma unroll
    for (int r = 0; r < 2; ++r) {
      if (is_here(r) && own_[r] / 2 % 4 == warp_lane() % 4)
        job_.summaries[row_of(r)].target = targets[r];
    }
  }

  __device__ __forceinline__ void write_part(int r, float max, float sum, float moment) const {
    const LaneTeam row(4);
    const Part part{max, row.sum(sum), kSums ? row.sum(moment) * kLn2 : 0,
                    kMode == Mode::sums ? row_max(own_[r] == kColumns ? max : before_[r]) : kNoMax};
    if (row.lane() == 0 && row_of(r) < job_.rows)
      job_.row_parts[int64_t{row_of(r)} * job_.across + left_ / kColumns] = part;
  }

  __device__ __forceinline__ void sum_rows(const Logits& logits) const {
    float max[2] = {kNoMax, kNoMax};
#pragma unroll
    for (int i = 0; i < 128; ++i) max[half_of(i)] = fmaxf(max[half_of(i)], logits[i]);
#pragma unroll
    for (float& one : max) one = row_max(one);
    const Falls<kCapped> falls[2] = {{job_, max[0]}, {job_, max[1]}};
    float sums[2] = {};
    float moments[2] = {};
#pragma unroll
    for (int i = 0; i < 128; ++i) {
      const int r = half_of(i);
      const float fall = finite(falls[r].of(logits[i]).value);
      const float share = power_of_2(fall);
      sums[r] += share;
      moments[r] = fmaf(share, fall, moments[r]);
    }
#pragma unroll
    for (int r = 0; r < 2; ++r) write_part(r, max[r], sums[r], moments[r]);
  }

  /// Of the eight lanes that share some columns, the g-th gets the sum of everyone's g-th value.
  __device__ __forceinline__ static float scatter_sums(float (&values)[8]) {
#pragma unroll
    for (int half = 4; half > 0; half /= 2) {
      const bool is_upper = (warp_lane() & 4 * half) != 0;
#pragma unroll
      for (int i = 0; i < half; ++i) {
        const float sent = is_upper ? values[i] : values[i + half];
        values[i] =
            (is_upper ? values[i + half] : values[i]) + __shfl_xor_sync(kWholeWarp, sent, 4 * half);
      }
    }
    return values[0];
  }

  /// Each warp sums its rows, and then each thread merges the warps' parts of one column.
  __device__ __forceinline__ void sum_columns(const Logits& logits) const {
    sync_warps();
    const int group = warp_lane() / 4;
#pragma unroll
    for (int first = 0; first < 128; first += 16) {
      float sums[8];
      float moments[8];
      float own_max = 0;
#pragma unroll
      for (int j = 0; j < 8; ++j) {
        const int i = first + j / 2 * 4 + j % 2;
        float max = fmaxf(fmaxf(logits[i], logits[i + 2]), kNoMax);
#pragma unroll
        for (int gap = 4; gap < 32; gap *= 2)
          max = fmaxf(max, __shfl_xor_sync(kWholeWarp, max, gap));
        if (j == group) own_max = max;
        const float upper = finite((logits[i] - max) * job_.scale);
        const float lower = finite((logits[i + 2] - max) * job_.scale);
        const float of_upper = power_of_2(upper);
        const float of_lower = power_of_2(lower);
        sums[j] = of_upper + of_lower;
        moments[j] = fmaf(of_upper, upper, of_lower * lower);
      }
      const int column = column_of(first + group / 2 * 4 + group % 2);
      reinterpret_cast<Part*>(room(threadIdx.x / 32))[column] = {own_max, scatter_sums(sums),
                                                                 scatter_sums(moments), kNoMax};
    }
    sync_warps();
    const auto part_of = [&](int warp) {
      return reinterpret_cast<const Part*>(room(warp))[threadIdx.x];
    };
    Part all{kNoMax, 0, 0, kNoMax};
#pragma unroll
    for (int warp = 0; warp < kWarps; ++warp) all.max = fmaxf(all.max, part_of(warp).max);
#pragma unroll
    for (int warp = 0; warp < kWarps; ++warp) {
      const Part part = part_of(warp);
      const float fall = finite((part.max - all.max) * job_.scale);
      all.sum = fmaf(power_of_2(fall), part.sum, all.sum);
      all.moment = fmaf(power_of_2(fall) * kLn2, fmaf(fall, part.sum, part.moment), all.moment);
    }
    const int column = left_ + threadIdx.x;
    if (column < job_.summed_columns)
      job_.column_parts[int64_t{column} * 2 * job_.down + top_ / kRows] = all;
  }

  /// Writes `value(i)` in bfloat16, or 0 in a row that is idle. Two boxes take turns in the warp's
  /// room, each with the 16-byte pieces of a row permuted by the row's number.
  template <class Value>
  __device__ __forceinline__ void store(const bool (&is_idle)[2], Value value) const {
    const int lane = warp_lane();
    const auto own_room =
        static_cast<hopper::Shared>(__cvta_generic_to_shared(room(threadIdx.x / 32)));
#pragma unroll
    for (int box = 0; box < kColumns / kBoxWidth; ++box) {
      const hopper::Shared start = own_room + box % 2 * kWarpRoom / 2;
      if (lane == 0) hopper::wait_stores<1>();
      __syncwarp();
#pragma unroll
      for (int piece = 0; piece < 8; piece += 2) {
        std::uint32_t pairs[4];
#pragma unroll
        for (int j = 0; j < 4; ++j) {
          const int i = 32 * box + 4 * piece + 2 * j;
          const float low = value(i);
          const auto both = same_bits<std::uint32_t>(__floats2bfloat162_rn(low, value(i + 1)));
          pairs[j] = is_idle[j % 2] ? 0 : both;
        }
        hopper::store_blocks(start + lane % 16 * 128 + ((piece + lane / 16) ^ lane % 8) * 16,
                             pairs);
      }
      hopper::publish();
      __syncwarp();
      if (lane == 0) hopper::store_box(&job_.out, left_ + box * kBoxWidth, row_of(0), start);
    }
  }

  __device__ __forceinline__ void store_shares(const Logits& logits) const {
    const Falls<kCapped> falls[2] = {{job_, pulls_[0].max}, {job_, pulls_[1].max}};
    float max[2] = {kNoMax, kNoMax};
    float sums[2] = {};
    store({pulls_[0].lift == 0, pulls_[1].lift == 0}, [&](int i) {
      const int r = half_of(i);
      const auto fall = falls[r].of(logits[i]);
      const float share = power_of_2(fall.value);
      max[r] = fmaxf(max[r], logits[i]);
      sums[r] += share;
      return kCapped ? share * fall.cap_slope : share;
    });
#pragma unroll
    for (int r = 0; r < 2; ++r) write_part(r, row_max(max[r]), sums[r], 0);
  }

  __device__ __forceinline__ void store_slopes(const Logits& logits) const {
    const Falls<kCapped> falls[2] = {{job_, pulls_[0].max}, {job_, pulls_[1].max}};
    // Both ways, a row with no lift of its own may still be pulled by the columns.
    const auto is_idle = [&](int r) {
      return pulls_[r].lift == 0 && pulls_[r].tilt == 0 &&
             (kMode == Mode::slopes || pulls_[r].max == -kNoMax);
    };
    store({is_idle(0), is_idle(1)}, [&](int i) {
      const Pull& pull = pulls_[half_of(i)];
      const auto fall = falls[half_of(i)].of(logits[i]);
      if constexpr (kMode == Mode::slopes_both_ways) {
        const float2 column = column_values(i);
        return fmaf(power_of_2(fall.value), pull.lift,
                    power_of_2((logits[i] - column.x) * job_.scale) * column.y);
      }
      const float slope = power_of_2(fall.value) * fmaf(pull.tilt, finite(fall.value), pull.lift);
      return kCapped ? slope * fall.cap_slope : slope;
    });
  }

  const Job& job_;
  std::byte* shared_;
  int top_;
  int left_;
  /// See Aims::column.
  int own_[2]{};
  float before_[2] = {kNoMax, kNoMax};
  Pull pulls_[2]{};
  /// The bias, or the maximum and the lift, of this thread's column.
  float2 of_column_{};
};

}  // namespace gunwale::detail::cuda::fused
