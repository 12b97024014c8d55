// Thins each query's candidates between rounds, and measures those that are left. A block takes a
// query.
#include "backends/cuda/index/launches.hpp"
#include "backends/cuda/pairs/visitors/proposed.cuh"

namespace gunwale::detail::cuda {
namespace {

using scalar::Bounded;

constexpr int kMostThreads = 512;

/// Every thread of the block gets the result. Combining with `none` changes nothing.
template <class Combine>
__device__ unsigned of_block(unsigned value, unsigned none, Combine combine) {
  __shared__ unsigned warps[kMostThreads / 32];
  const LaneTeam warp(32);
  value = warp.reduce(value, combine);
  __syncthreads();
  if (warp_lane() == 0) warps[threadIdx.x / 32] = value;
  __syncthreads();
  return warp.reduce(warp_lane() < blockDim.x / 32 ? warps[warp_lane()] : none, combine);
}

/// Floats as integers in the same order, and back.
__device__ unsigned rank_of(float value) {
  const unsigned bits = __float_as_uint(value);
  return bits >> 31 != 0 ? ~bits : bits | 1U << 31;
}
__device__ float value_of(unsigned rank) {
  return __uint_as_float(rank >> 31 != 0 ? rank ^ 1U << 31 : ~rank);
}

/// The limit, or a lower one that k upper bounds are within, and few more unless they tie.
__device__ float lowered(const Bounded* entries, int count, int k, float limit) {
  if (k == 0 || count < k) return limit;
  unsigned low = ~0U;
  unsigned high = 0;
  for (int at = threadIdx.x; at < count; at += blockDim.x) {
    low = min(low, rank_of(entries[at].upper));
    high = max(high, rank_of(entries[at].upper));
  }
  low = of_block(low, ~0U, [](unsigned a, unsigned b) { return min(a, b); });
  high = min(rank_of(limit), of_block(high, 0, [](unsigned a, unsigned b) { return max(a, b); }));
  while (low < high) {
    const unsigned middle = low + (high - low) / 2;
    unsigned within = 0;
    for (int at = threadIdx.x; at < count; at += blockDim.x)
      within += rank_of(entries[at].upper) <= middle ? 1 : 0;
    within = of_block(within, 0, [](unsigned a, unsigned b) { return a + b; });
    if (within < k) {
      low = middle + 1;
      continue;
    }
    high = middle;
    if (within <= k + k / 8) break;
  }
  return value_of(high);
}

/// Moves the entries that stay to the front, in no order, and returns how many they are.
template <class Entry, class Stays>
__device__ int compact(Entry* entries, int count, Stays stays) {
  __shared__ int kept;
  __syncthreads();
  if (threadIdx.x == 0) kept = 0;
  for (int first = 0; first < count; first += blockDim.x) {
    const int at = first + threadIdx.x;
    const Entry entry = entries[min(at, count - 1)];
    __syncthreads();
    if (at < count && stays(entry)) entries[atomicAdd(&kept, 1)] = entry;
  }
  __syncthreads();
  return kept;
}

__global__ void __launch_bounds__(kMostThreads)
    tighten_kernel(const __grid_constant__ ScanView scan) {
  const Lists& lists = scan.lists;
  for (int64_t query = blockIdx.x; query < scan.queries.count; query += gridDim.x) {
    const int64_t count = lists.counts[query];
    const int settled = lists.settled[query];
    if (count == settled) continue;
    if (count > lists.capacity) {
      if (threadIdx.x == 0) lists.limits[query] = scalar::kClosedLimit;
      continue;
    }
    Bounded* entries = lists.entries + query * lists.capacity;
    const scalar::QueryMarks own = scan.queries.marks[query];
    for (int at = settled + threadIdx.x; at < count; at += blockDim.x) {
      const Bounded raw = entries[at];
      const RunView& run = scan.run_of(raw.slot / kPanel);
      const int64_t row = raw.slot - run.first_panel * kPanel;
      const scalar::CodeMarks marks = run.marks[row];
      const int product = __float_as_int(raw.lower);
      entries[at] = {own.lower(marks, product, marks.fine_loss()), own.upper(marks, product),
                     run.first + row};
    }
    __syncthreads();
    const float limit = lowered(entries, count, lists.k, lists.limits[query]);
    const int left =
        compact(entries, count, [&](const Bounded& entry) { return entry.lower <= limit; });
    if (threadIdx.x > 0) continue;
    lists.counts[query] = lists.settled[query] = left;
    lists.limits[query] = limit;
  }
}

struct MeasureJob {
  MetricRecipe recipe;
  FormulaConstants constants;
  int width;
  Parts queries;
  int64_t query_count;
  const SegmentView* segments;
  Dtype dtype;
  int item;
  Lists lists;
};

/// A row of any dtype.
struct AnyRow {
  Parts parts;

  __device__ AnyRow(const void* first, Dtype dtype) : parts{const_cast<void*>(first), dtype, 1} {}
  __device__ float operator[](int64_t k) const { return parts.stored<float>(k); }
  __device__ Packed<float> pack(int at, int width) const {
    Packed<float> values = {};
    for (int i = 0; i < 4 && 4 * at + i < width; ++i) values.at[i] = (*this)[4 * at + i];
    return values;
  }
};

/// A row of float32 in whole, aligned packs.
struct PackedRow {
  const float* values;

  __device__ PackedRow(const void* first, Dtype /*dtype*/)
      : values(static_cast<const float*>(first)) {}
  __device__ float operator[](int64_t k) const { return __ldg(values + k); }
  __device__ Packed<float> pack(int at, int /*width*/) const {
    return reinterpret_cast<const Packed<float>*>(values)[at];
  }
};

template <class Row>
__device__ __forceinline__ scalar::Normaliser normaliser_of(const Row& row, int width) {
  return scalar::unit_length_of(LaneTeam(loading_team(ceil_div(width, 4) * 4)), row, {width}, false,
                                false);
}

/// By a whole warp, in which each team of kPairTeam lanes has a row or null. The sums are taken in
/// the order of sum_packs, and so have its bits.
template <class Row>
__device__ __forceinline__ double exact_key(const MeasureJob& job, const double* query,
                                            const void* address) {
  const bool is_angular = job.recipe.is_angular();
  scalar::Normaliser to;
  const int loaders = loading_team(ceil_div(job.width, 4) * 4);
  for (int turn = 0; is_angular && turn < loaders; turn += kPairTeam) {
    const int owner = warp_lane() / loaders * loaders + turn;
    const auto other = __shfl_sync(kWholeWarp, reinterpret_cast<std::uintptr_t>(address), owner);
    if (other == 0) continue;
    const scalar::Normaliser found =
        normaliser_of(Row(reinterpret_cast<const void*>(other), job.dtype), job.width);
    if (warp_lane() / kPairTeam == owner / kPairTeam) to = found;
  }
  if (address == nullptr) return kNaN;

  const LaneTeam team(kPairTeam);
  const Row row(address, job.dtype);
  const auto parameters = scalar::Parameters<double>::from(job.constants, 1);
  const int packs = ceil_div(job.width, 4);
  const auto sum = [&]<class F>(F, auto changed) {
    scalar::Sums<double> sums{};
#pragma unroll 4
    for (int at = team.lane(); at < packs; at += kPairTeam) {
      const Packed<float> values = row.pack(at, job.width);
#pragma unroll
      for (int i = 0; i < 4; ++i)
        F::add(sums, query[4 * at + i], changed(values.at[i]), 1.0, parameters);
    }
    sums.first = team.sum(sums.first);
    return F::finish(sums, parameters);
  };
  if (is_angular) return sum(scalar::Squares{}, [&](float value) { return to.plain(value); });
  return job.recipe.is_euclidean() ? sum(scalar::Squares{}, Widened{})
                                   : -sum(scalar::Products{}, Widened{});
}

template <class Row>
__global__ void __launch_bounds__(kMostThreads)
    measure_kernel(const __grid_constant__ MeasureJob job) {
  extern __shared__ double own[];
  const Lists& lists = job.lists;
  for (int64_t query = blockIdx.x; query < job.query_count; query += gridDim.x) {
    __syncthreads();
    if (lists.counts[query] > lists.capacity) {
      if (threadIdx.x == 0) lists.settled[query] = 0;
      continue;
    }
    Parts queries = job.queries;
    const auto given = [&](int k) { return queries.stored<float>(query * job.width + k); };
    const int pitch = ceil_div(job.width, 4) * 4;
    for (int k = threadIdx.x; k < pitch; k += blockDim.x) own[k] = k < job.width ? given(k) : 0;
    __syncthreads();
    if (job.recipe.is_angular()) {
      const struct {
        const double* values;
        __device__ float operator[](int64_t k) const { return values[k]; }
      } as_floats{own};
      const scalar::Normaliser to = normaliser_of(as_floats, job.width);
      __syncthreads();
      for (int k = threadIdx.x; k < pitch; k += blockDim.x) own[k] = to.plain(own[k]);
      __syncthreads();
    }

    Bounded* entries = lists.entries + query * lists.capacity;
    auto* measured = reinterpret_cast<scalar::Candidate*>(entries);
    int count = lists.counts[query];
    float limit = lists.limits[query];
    // The rows that set the limit come first: their distances halve the margin for the others.
    for (int pass = 0; pass < 2; ++pass) {
      const int span = pass == 0 ? 32 : 32 / kPairTeam;
      for (int first = threadIdx.x / 32 * span; first < count; first += blockDim.x / 32 * span) {
        const int at = first + warp_lane();
        const bool is_taken =
            warp_lane() < span && at < count && (pass == 1 || entries[at].upper <= limit);
        for (unsigned left = __ballot_sync(kWholeWarp, is_taken); left != 0;) {
          int chosen = -1;
          for (int team = 0; team < 32 / kPairTeam && left != 0; ++team, left &= left - 1) {
            if (team == warp_lane() / kPairTeam) chosen = first + __ffs(left) - 1;
          }
          const Slot slot = chosen >= 0 ? entries[chosen].slot : 0;
          const SegmentView segment = job.segments[segment_of(slot)];
          const auto* row = static_cast<const std::byte*>(segment.rows) +
                            row_of_slot(slot) * job.width * job.item;
          const double key = exact_key<Row>(job, own, chosen >= 0 ? row : nullptr);
          __syncwarp();
          if (chosen < 0 || warp_lane() % kPairTeam != 0) continue;
          if (pass == 0) {
            entries[chosen].upper = scalar::limit_for(key, job.recipe);
          } else {
            measured[chosen] = {scalar::ordinal_of(key), segment.ids[row_of_slot(slot)]};
          }
        }
      }
      __syncthreads();
      if (pass == 1) break;
      limit = lowered(entries, count, lists.k, limit);
      count = compact(entries, count, [&](const Bounded& entry) { return entry.lower <= limit; });
    }
    count = compact(measured, count, [&](const scalar::Candidate& found) {
      return limit > scalar::kNaNKey / 2 ||
             scalar::in_bound_units(scalar::key_of(found.ordinal), job.recipe) <= limit;
    });
    if (threadIdx.x == 0) lists.settled[query] = count;
  }
}

/// Few queries cannot fill a GPU, so each gets a large block.
int threads_for(const Launcher& launch, int64_t queries) {
  return queries <= 2 * launch.gpu().multiprocessors ? kMostThreads : 128;
}

}  // namespace

void tighten(const Launcher& launch, const ScanView& scan) {
  launch(tighten_kernel, {scan.queries.count, threads_for(launch, scan.queries.count)}, scan);
}

void measure_lists(const Launcher& launch, const PairProblem& problem, const Tensor& queries,
                   const SegmentView* segments, Dtype dtype, const Lists& lists) {
  const int width = problem.width;
  const bool in_packs = dtype == Dtype::float32 && width % 4 == 0;
  launch(
      in_packs ? measure_kernel<PackedRow> : measure_kernel<AnyRow>,
      {queries.size(0), threads_for(launch, queries.size(0)),
       static_cast<int>(problem.pitch() * sizeof(double))},
      {problem.recipe, formula_constants<double>(problem.recipe, width), width, Parts::of(queries),
       queries.size(0), segments, dtype, static_cast<int>(item_size(dtype)), lists});
}

}  // namespace gunwale::detail::cuda
