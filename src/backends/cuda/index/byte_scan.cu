// The scan for many queries, at the speed of tensor cores: the product of pairs/loops/product.cuh
// over whole bytes, with an epilogue that bounds each pair.
#include "backends/cuda/index/lists.cuh"
#include "backends/cuda/pairs/loops/product.cuh"

namespace gunwale::detail::cuda {
namespace {

/// What goes with a panel of bytes.
struct alignas(16) PanelMarks {
  /// By place: a row's step, term, length and fine loss.
  float4 rows[kPanel];
  std::uint32_t allowed[kPanel / 32];
  int64_t first_place;
};

constexpr int kJoinThreads = 256;

/// A block takes a panel. Four lanes read 64 consecutive bytes of a row.
__global__ void __launch_bounds__(kJoinThreads)
    join_kernel(const __grid_constant__ ScanView scan, uint4* bytes, PanelMarks* marks) {
  const int chunks = scan.depth / 32;
  for (int64_t visit = blockIdx.x; visit < scan.visits; visit += gridDim.x) {
    const int64_t panel = scan.panel(visit);
    const RunView run = scan.run_of(panel);
    const int64_t first = (panel - run.first_panel) * kPanel;
    const int own = threadIdx.x;
    if (own < kPanel) {
      const scalar::CodeMarks row = run.marks[min(first + own, run.count - 1)];
      marks[visit].rows[place_for_words(own)] = {row.step, row.term, row.length, row.fine_loss()};
    }
    if (own < kPanel / 32) marks[visit].allowed[own] = allowed_word(run, first + 32 * own);
    if (own == 0) marks[visit].first_place = panel * kPanel;

    uint4* to = bytes + visit * 2 * chunks * kPanel;
#pragma unroll 2
    for (int at = own; at < ceil_div(chunks, 4) * 4 * kPanel; at += kJoinThreads) {
      const int place = at / 4 % kPanel;
      const int chunk = at / (4 * kPanel) * 4 + at % 4;
      // The inverse of place_for_words.
      const int64_t row = first + place % 8 / 2 * 32 + place / 8 * 2 + place % 2;
      if (chunk >= chunks || row >= run.count) continue;
      const uint4 high = __ldcs(reinterpret_cast<const uint4*>(run.high) + row * chunks + chunk);
      const uint4 low = __ldcs(reinterpret_cast<const uint4*>(run.low) + row * chunks + chunk);
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const auto join = [&](unsigned a, unsigned b) {
          return ((a >> 4 * half & 0x0f0f0f0fU) << 4 | (b >> 4 * half & 0x0f0f0f0fU)) ^ 0x80808080U;
        };
        to[(half * chunks + chunk) * kPanel + place] = {join(high.x, low.x), join(high.y, low.y),
                                                        join(high.z, low.z), join(high.w, low.w)};
      }
    }
  }
}

struct BoundEpilogue {
  using Sum = int;
  static constexpr int kSharedBytes = sizeof(PanelMarks::rows);

  int halves;
  QueriesView queries;
  Lists lists;
  const PanelMarks* marks;

  __device__ int depth() const { return halves; }
  static constexpr int period(int depth) { return depth; }
  __device__ static int64_t panel(int64_t visit) { return visit; }
  __device__ static bool skips(int64_t /*row*/, int64_t /*visit*/) { return false; }

  class Warp {
   public:
    __device__ Warp(const BoundEpilogue& epilogue, std::byte* shared)
        : epilogue_(epilogue), rows_(reinterpret_cast<float4*>(shared)) {}

    __device__ static void skip(int64_t /*row*/, int64_t /*visit*/) {}

    __device__ __forceinline__ void begin(int64_t row, int64_t visit) {
      const PanelMarks& marks = epilogue_.marks[visit];
#pragma unroll
      for (int i = 0; i < 4; ++i) loaded_[i] = __ldg(marks.rows + 32 * i + warp_lane());
      allowed_ = __ldg(marks.allowed + warp_lane() % 4);
      if (row == row_) return;
      row_ = row;
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const int64_t query = min(row + 8 * i + warp_lane() / 4, epilogue_.queries.count - 1);
        const scalar::QueryMarks own = epilogue_.queries.marks[query];
        const float inverse = 1 / own.step;
        queries_[i] = {(epilogue_.lists.limits[query] - own.base) * inverse, -own.slope * inverse,
                       own.loss * inverse, own.reach * inverse};
        is_open_[i] = epilogue_.lists.limits[query] != scalar::kClosedLimit &&
                      row + 8 * i + warp_lane() / 4 == query;
      }
    }

    /// The limit less QueryMarks::lower, in steps of the query, has a sign if the pair is out.
    __device__ __forceinline__ void finish(int64_t row, int64_t visit,
                                           const WarpSums<Sum>& sums) const {
      const auto sum_of = [&](int i, int bit) {
        return sums[i / 2][bit / 2 * 4 + i % 2 * 2 + bit % 2];
      };
      __syncwarp();
#pragma unroll
      for (int i = 0; i < 4; ++i) rows_[32 * i + warp_lane()] = loaded_[i];
      __syncwarp();
      unsigned bits[4] = {};
#pragma unroll
      for (int bit = 31; bit >= 0; --bit) {
        const float4 base = rows_[bit / 2 * 8 + warp_lane() % 4 * 2 + bit % 2];
#pragma unroll
        for (int i = 0; i < 4; ++i) {
          const float4 own = queries_[i];
          float room = fmaf(own.w, base.w, fmaf(own.z, base.z, fmaf(own.y, base.y, own.x)));
          room = fmaf(base.x, static_cast<float>(sum_of(i, bit)), room);
          bits[i] = __funnelshift_l(__float_as_uint(room), bits[i], 1);
        }
      }
#pragma unroll
      for (int i = 0; i < 4; ++i) bits[i] = is_open_[i] ? ~bits[i] & allowed_ : 0;
      if ((bits[0] | bits[1] | bits[2] | bits[3]) == 0) return;

      const Lists& lists = epilogue_.lists;
      const int64_t first = epilogue_.marks[visit].first_place + warp_lane() % 4 * 32;
      int places[4];
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        places[i] =
            bits[i] != 0 ? reserve(lists, row + 8 * i + warp_lane() / 4, __popc(bits[i])) : 0;
      }
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        for (; bits[i] != 0; bits[i] &= bits[i] - 1) {
          const int bit = __ffs(bits[i]) - 1;
          // Picked by comparisons, since an index would move the sums out of their registers.
          int product = 0;
#pragma unroll
          for (int other = 0; other < 32; ++other)
            product = other == bit ? sum_of(i, other) : product;
          put_raw(lists, row + 8 * i + warp_lane() / 4, places[i]++, product, first + bit);
        }
      }
    }

   private:
    const BoundEpilogue& epilogue_;
    float4* rows_;
    int64_t row_ = -1;
    float4 loaded_[4];
    float4 queries_[4];
    bool is_open_[4];
    unsigned allowed_ = 0;
  };
};

}  // namespace

int64_t joined_panel_bytes(int depth) { return int64_t{kPanel} * depth + sizeof(PanelMarks); }

void scan_bytes(const Launcher& launch, const ScanView& scan, std::byte* room) {
  auto* marks = reinterpret_cast<PanelMarks*>(room + scan.visits * kPanel * scan.depth);
  launch(join_kernel, {scan.visits, kJoinThreads}, scan, reinterpret_cast<uint4*>(room), marks);
  launch_product(launch, scan.depth / 2, scan.queries.bytes, scan.queries.count, room, scan.visits,
                 BoundEpilogue{scan.depth / 2, scan.queries, scan.lists, marks});
}

}  // namespace gunwale::detail::cuda
