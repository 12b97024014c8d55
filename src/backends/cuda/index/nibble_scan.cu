// The scan for few queries, at the speed of memory. A warp multiplies 32 rows with up to 32
// queries, unpacking the four-bit numbers in its registers.
#include "backends/cuda/index/lists.cuh"
#include "backends/cuda/pairs/loops/warp_products.cuh"

namespace gunwale::detail::cuda {
namespace {

constexpr int kThreads = 128;

/// Sum 2 (i % 2) + e of sums[i / 2][group] is of row 8 i + lane / 4, and of query
/// 8 group + 2 (lane % 4) + e.
template <int kGroups>
using Sums = int[2][kGroups][4];

/// Adds the products with one plane. Bit i of `wanted` says whether this lane's row i is read.
template <int kGroups>
__device__ __forceinline__ void add_plane(Sums<kGroups>& sums, const std::uint8_t* first_row,
                                          unsigned wanted, const std::int8_t* panel,
                                          int first_query, int chunks) {
  constexpr int kAtOnce = kGroups == 1 ? 2 : 1;
  const int line = warp_lane() / 4;
  const auto* rows = reinterpret_cast<const uint4*>(first_row) + line * chunks;
  const auto load = [&](int first, uint4(&to)[kAtOnce][4]) {
#pragma unroll
    for (int step = 0; step < kAtOnce; ++step) {
      const int chunk = first + 4 * step + warp_lane() % 4;
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const bool is_read = chunk < chunks && (wanted >> i & 1) != 0;
        to[step][i] = is_read ? __ldcs(rows + 8 * i * chunks + chunk) : uint4{};
      }
    }
  };
  uint4 next[kAtOnce][4];
  load(0, next);
  for (int first = 0; first < chunks; first += 4 * kAtOnce) {
    uint4 held[kAtOnce][4];
    memcpy(held, next, sizeof(held));
    load(first + 4 * kAtOnce, next);
#pragma unroll
    for (int step = 0; step < kAtOnce; ++step) {
      if (first + 4 * step >= chunks) break;
      // A lane past the end has zeros for its rows, so any chunk of the queries will do.
      const int chunk = min(first + 4 * step + warp_lane() % 4, chunks - 1);
#pragma unroll
      for (int group = 0; group < kGroups; ++group) {
        const auto* query =
            reinterpret_cast<const uint4*>(panel) + place_of_query(first_query + 8 * group) + line;
        const uint4 low = __ldg(query + chunk * kPanel);
        const uint4 high = __ldg(query + (chunks + chunk) * kPanel);
        const auto multiply = [&](unsigned uint4::*word) {
          const auto unpack = [&](int i) {
            const unsigned pairs = held[step][i].*word;
            return uint2{pairs & 0x0f0f0f0fU, pairs >> 4 & 0x0f0f0f0fU};
          };
          multiply_chunks(sums[0][group], unpack(0), unpack(1), {low.*word, high.*word});
          multiply_chunks(sums[1][group], unpack(2), unpack(3), {low.*word, high.*word});
        };
        multiply(&uint4::x);
        multiply(&uint4::y);
        multiply(&uint4::z);
        multiply(&uint4::w);
      }
    }
  }
}

template <int kGroups>
__global__ void __launch_bounds__(kThreads, 4)
    nibble_kernel(const __grid_constant__ ScanView scan) {
  const unsigned bands = ceil_div(scan.queries.count, 8 * kGroups);
  const unsigned items = scan.visits * (kPanel / 32) * bands;
  const int line = warp_lane() / 4;
  const int chunks = scan.depth / 32;
  for (unsigned item = grid_thread() / 32; item < items; item += grid_threads() / 32) {
    const int first_query = item % bands * 8 * kGroups;
    const int64_t panel = scan.panel(item / bands / 4);
    const int64_t place = panel * kPanel + item / bands % 4 * 32;
    const RunView run = scan.run_of(panel);
    const int64_t first = place - run.first_panel * kPanel;
    const unsigned word = allowed_word(run, first);
    if (word == 0) continue;

    unsigned wanted = 0;
    scalar::CodeMarks marks[4] = {};
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      if ((word >> (8 * i + line) & 1) == 0) continue;
      wanted |= 1U << i;
      marks[i] = run.marks[first + 8 * i + line];
    }
    Sums<kGroups> sums = {};
    const auto add = [&](const std::uint8_t* plane) {
      add_plane<kGroups>(sums, plane + first * chunks * 16, wanted,
                         scan.queries.bytes + first_query / kPanel * kPanel * scan.depth,
                         first_query % kPanel, chunks);
    };
    const auto for_each_pair = [&](auto visit) {
#pragma unroll
      for (int column = 0; column < 2 * kGroups; ++column) {
        const int query = first_query + column / 2 * 8 + warp_lane() % 4 * 2 + column % 2;
        if (query >= scan.queries.count) continue;
        const scalar::QueryMarks own = scan.queries.marks[query];
        const float limit = scan.lists.limits[query];
#pragma unroll
        for (int i = 0; i < 4; ++i)
          visit(query, own, limit, i, sums[i / 2][column / 2][i % 2 * 2 + column % 2]);
      }
    };

    add(run.high);
    unsigned passed = 0;
    for_each_pair([&](int, const scalar::QueryMarks& own, float limit, int i, int& sum) {
      passed |= own.lower(marks[i], own.coarse_product(sum), marks[i].coarse_loss()) <= limit
                    ? 1U << i
                    : 0;
      sum *= 16;
    });
    passed |= __shfl_xor_sync(kWholeWarp, passed, 1);
    wanted &= passed | __shfl_xor_sync(kWholeWarp, passed, 2);
    if (!__any_sync(kWholeWarp, wanted != 0)) continue;

    add(run.low);
    for_each_pair([&](int query, const scalar::QueryMarks& own, float limit, int i, int& sum) {
      const int product = own.fine_product(0, sum);
      if ((wanted >> i & 1) == 0 || !(own.lower(marks[i], product, marks[i].fine_loss()) <= limit))
        return;
      put_raw(scan.lists, query, reserve(scan.lists, query, 1), product, place + 8 * i + line);
    });
  }
}

}  // namespace

void scan_nibbles(const Launcher& launch, const ScanView& scan) {
  const int groups = scan.queries.count <= 8 ? 1 : 4;
  const int64_t warps = scan.visits * (kPanel / 32) * ceil_div(scan.queries.count, 8 * groups);
  launch(groups == 1 ? nibble_kernel<1> : nibble_kernel<4>,
         {ceil_div(warps, kThreads / 32), kThreads}, scan);
}

}  // namespace gunwale::detail::cuda
