// The filter's epilogue: a word for each 32 pairs. It holds a bit for each pair that is proposed,
// or with kScores the best of their products, whose low five bits say which pair that is.
#include "backends/cuda/pairs/loops/product.cuh"

namespace gunwale::detail::cuda {
namespace {

template <bool kScores>
struct FilterEpilogue {
  using Sum = float;
  static constexpr int kSharedBytes = 0;

  MetricView metric;
  Proposals proposals;
  int64_t queries;

  __device__ int depth() const { return filter_depth(metric); }
  static constexpr int period(int depth) { return depth; }
  __device__ int64_t panel(int64_t visit) const { return proposals.panel(visit); }
  __device__ static bool skips(int64_t /*row*/, int64_t /*visit*/) { return false; }

  class Warp {
   public:
    __device__ Warp(const FilterEpilogue& epilogue, std::byte* /*shared*/) : epilogue_(epilogue) {}

    __device__ static void skip(int64_t /*row*/, int64_t /*visit*/) {}

    __device__ __forceinline__ void begin(int64_t row, int64_t /*visit*/) {
      if (kScores || row == row_) return;
      row_ = row;
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const int64_t query = min(row + 8 * i + warp_lane() / 4, epilogue_.queries - 1);
        least_[i] = static_cast<const float*>(epilogue_.proposals.bounds)[2 * query + 1];
      }
    }

    __device__ __forceinline__ void finish(int64_t row, int64_t visit,
                                           const WarpSums<Sum>& sums) const {
      const Proposals& proposals = epilogue_.proposals;
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        // The signs of the differences are shifted into a word. A GPU's NaN has no sign, so a pair
        // that the filter cannot judge is proposed.
        unsigned ruled_out = 0;
        auto best = static_cast<float>(kNaN);
#pragma unroll
        for (int bit = 31; bit >= 0; --bit) {
          const float sum = sums[i / 2][bit / 2 * 4 + i % 2 * 2 + bit % 2];
          if constexpr (kScores) {
            best = fmaxf(best, __uint_as_float((__float_as_uint(sum) & ~31U) | bit));
          } else {
            ruled_out = __funnelshift_l(__float_as_uint(sum - least_[i]), ruled_out, 1);
          }
        }
        const int64_t query = row + 8 * i + warp_lane() / 4;
        if (query >= epilogue_.queries) continue;
        proposals.bits[(query * proposals.visits + visit) * 4 + warp_lane() % 4] =
            kScores ? __float_as_uint(best) : ~ruled_out;
      }
    }

   private:
    const FilterEpilogue& epilogue_;
    int64_t row_ = -1;
    float least_[4];
  };
};

template <bool kScores>
void launch_filter(const Launcher& launch, const SearchView& search) {
  launch_product(launch, search.metric.depth, search.queries.packed, search.queries.count,
                 search.base.packed, search.proposals.visits,
                 FilterEpilogue<kScores>{search.metric, search.proposals, search.queries.count});
}

}  // namespace

void filter_propose(const Launcher& launch, const SearchView& search) {
  launch_filter<false>(launch, search);
}

void filter_scores(const Launcher& launch, const SearchView& search) {
  launch_filter<true>(launch, search);
}

}  // namespace gunwale::detail::cuda
