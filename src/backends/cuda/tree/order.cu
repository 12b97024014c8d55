// Puts rows in the order of a k-d tree. A segment is an aligned power of two of places, and sorting
// it along its widest feature divides it among smaller segments. Long ones are cut in eight by a
// radix sort of all rows, and a block then halves the rest in shared memory.
#include <bit>

#include "backends/cuda/pairs/rows/working_rows.cuh"
#include "backends/cuda/runtime/backend.hpp"
#include "backends/cuda/tree/tree.hpp"

namespace gunwale::detail::cuda {
namespace {

constexpr int kBlockBits = 11;
constexpr int kBlockRows = 1 << kBlockBits;
constexpr int kMostBitsOfASort = 3;
/// With more features, no order lets a walk pass over many leaves.
constexpr int64_t kMostOrderedWidth = 48;

struct Cut {
  int axis;
  /// Keys are taken from here, where they have the most digits.
  double median;
};

/// One element's rows.
template <class T>
struct Cloud {
  __device__ Cloud(const MetricView& metric, const RowsView& rows, const TreeView& tree,
                   int64_t element)
      : values(static_cast<const T*>(rows.working) + element * rows.slots * metric.pitch),
        floors(static_cast<const T*>(rows.floors) + element * rows.slots),
        width(metric.row.width),
        pitch(metric.pitch),
        length(tree.length(element)) {}

  /// By a warp, from a sample of `count` places. The spread leaves out the extremes.
  template <class ColumnAt>
  __device__ Cut cut(int64_t count, int turn, ColumnAt column_at) const {
    Cut best{turn % width, 0};
    if (count <= 0) return best;
    const int lane = warp_lane();
    const int64_t column = column_at((2 * lane + 1) * count / 64);
    double widest = -1;
    for (int step = 0; step < width; ++step) {
      const int axis = (turn + step) % width;
      T value = values[column * pitch + axis];
      const bool is_finite = !isnan(floors[column]) && isfinite(value);
      const int finite = __popc(__ballot_sync(kWholeWarp, is_finite));
      if (finite == 0) continue;
      if (!is_finite) value = static_cast<T>(kInfinity);
#pragma unroll
      for (int half = 1; half < 32; half *= 2) {
#pragma unroll
        for (int gap = half; gap > 0; gap /= 2) {
          const T other = __shfl_xor_sync(kWholeWarp, value, gap == half ? 2 * half - 1 : gap);
          value = (lane & gap) != 0 ? max(value, other) : min(value, other);
        }
      }
      const auto at = [&](int rank) -> double { return __shfl_sync(kWholeWarp, value, rank); };
      const double least = at(finite - 1) > at(0) ? 0x1p-1022 : 0;
      const double spread = fmax(at(finite - 1 - finite / 16) - at(finite / 16), least);
      const double median = at(finite / 2);
      if (spread > widest) widest = spread, best = {axis, median};
    }
    return best;
  }

  /// Rows with a NaN come after all others, and padding after those.
  __device__ uint64_t key(int64_t column, Cut cut) const {
    if (column >= length) return 0xffffffff;
    if (isnan(floors[column])) return 0xfffffffe;
    return scalar::ordinal_of(values[column * pitch + cut.axis] - cut.median) >> 32;
  }

  const T* values;
  const T* floors;
  int width;
  int64_t pitch;
  int64_t length;
};

struct OrderJob {
  MetricView metric;
  RowsView rows;
  TreeView tree;
  /// The columns in their order so far, or null.
  const int64_t* order;

  [[nodiscard]] constexpr int64_t column(int64_t element, int64_t place) const {
    return order != nullptr ? order[element * tree.count + place] : place;
  }
};

/// Writes the keys that sort each segment of 2^bits places. Every block of a segment finds its cut.
template <class T>
__global__ void keys_kernel(const __grid_constant__ OrderJob job, int bits, uint64_t* keys,
                            int64_t* columns) {
  __shared__ Cut cut;
  const int64_t count = job.tree.count;
  const int64_t blocks = ceil_div(count, kBlockRows);
  for (int64_t index = blockIdx.x; index < job.tree.batch * blocks; index += gridDim.x) {
    const int64_t element = index / blocks;
    const int64_t first = index % blocks * kBlockRows;
    const int64_t begin = first >> bits << bits;
    const Cloud<T> cloud(job.metric, job.rows, job.tree, element);
    __syncthreads();
    if (threadIdx.x < 32) {
      const Cut found = cloud.cut(min(cloud.length - begin, int64_t{1} << bits), bits,
                                  [&](int64_t at) { return job.column(element, begin + at); });
      if (threadIdx.x == 0) cut = found;
    }
    __syncthreads();
    const uint64_t segment = element * (((count - 1) >> bits) + 1) + (first >> bits);
    for (int64_t place = first + threadIdx.x; place < min(count, first + kBlockRows);
         place += blockDim.x) {
      const int64_t column = job.column(element, place);
      keys[element * count + place] = segment << 32 | cloud.key(column, cut);
      if (job.order == nullptr) columns[element * count + place] = column;
    }
  }
}

/// A block orders two rows for each of its threads. An entry is a key over a place in the block.
template <class T>
__global__ void __launch_bounds__(kBlockRows / 2)
    halve_kernel(const __grid_constant__ OrderJob job) {
  __shared__ uint64_t entries[kBlockRows];
  __shared__ Cut cuts[kBlockRows / 64];
  const int room = 2 * blockDim.x;
  const int64_t blocks = ceil_div(job.tree.count, room);
  for (int64_t index = blockIdx.x; index < job.tree.batch * blocks; index += gridDim.x) {
    const int64_t element = index / blocks;
    const int64_t first = index % blocks * room;
    const int count = min(int64_t{room}, job.tree.count - first);
    const Cloud<T> cloud(job.metric, job.rows, job.tree, element);
    const auto column_at = [&](int64_t at) {
      return job.column(element, first + (entries[at] & 0xffffffff));
    };
    __syncthreads();
    for (int at = threadIdx.x; at < count; at += blockDim.x) entries[at] = at;
    __syncthreads();
    for (int size = room; size > 32 && cloud.width <= kMostOrderedWidth; size /= 2) {
      if (count <= size / 2) continue;
      if (const int begin = threadIdx.x / 32 * size; begin < count) {
        const Cut cut = cloud.cut(min(cloud.length - first - begin, int64_t{size}), __ffs(size),
                                  [&](int64_t at) { return column_at(begin + at); });
        if (warp_lane() == 0) cuts[threadIdx.x / 32] = cut;
      }
      __syncthreads();
      for (int at = threadIdx.x; at < count; at += blockDim.x)
        entries[at] = cloud.key(column_at(at), cuts[at / size]) << 32 | (entries[at] & 0xffffffff);
      __syncthreads();
      sort_runs(BlockTeam(), entries, count, size);
    }
    for (int at = threadIdx.x; at < count; at += blockDim.x)
      job.tree.columns[element * job.tree.count + first + at] = column_at(at);
  }
}

}  // namespace

bool sorts_across_blocks(const MetricView& metric, int64_t count) {
  return count > kBlockRows && metric.row.width <= kMostOrderedWidth;
}

void order_rows(Call& call, const MetricView& metric, const RowsView& rows, const TreeView& tree,
                SortBuffers& scratch) {
  const Launcher launch(call);
  OrderJob job{metric, rows, tree, nullptr};
  int bits = std::bit_width<uint64_t>(tree.count - 1);
  while (bits > kBlockBits && sorts_across_blocks(metric, tree.count)) {
    launch(metric.wide ? keys_kernel<double> : keys_kernel<float>,
           {tree.batch * ceil_div(tree.count, kBlockRows), 512}, job, bits,
           address_of<uint64_t>(scratch.keys[0]), address_of<int64_t>(scratch.values[0]));
    const int64_t segments = tree.batch * ceil_div(tree.count, int64_t{1} << bits);
    step_kernels().sort(call, scratch, tree.batch * tree.count,
                        32 + std::bit_width<uint64_t>(segments - 1));
    job.order = address_of<int64_t>(scratch.values[0]);
    const int left = bits - kBlockBits;
    bits -= ceil_div(left, ceil_div(left, kMostBitsOfASort));
  }
  const int room = std::clamp<uint64_t>(std::bit_ceil<uint64_t>(tree.count), 64, kBlockRows);
  launch(metric.wide ? halve_kernel<double> : halve_kernel<float>,
         {tree.batch * ceil_div(tree.count, room), room / 2}, job);
}

}  // namespace gunwale::detail::cuda
