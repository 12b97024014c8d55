// The direct form in tiles of few rows, from rows wherever they lie. A result that is small, or has
// a short side, would not repay a prepared copy of them, and would leave a large tile mostly idle.
#include <cuda_pipeline.h>

#include "backends/cuda/pairs/launches.hpp"
#include "backends/cuda/pairs/loops/direct_job.cuh"
#include "backends/cuda/runtime/strided.cuh"
#include "backends/shared/array/element_math.hpp"
#include "backends/shared/pairs/row_summary.hpp"

namespace gunwale::detail::cuda {
namespace {

constexpr int kThreads = 256;
/// A thread takes one column, and every kLevels-th row.
constexpr int kColumns = kDirectColumns;
constexpr int kLevels = kThreads / kColumns;
constexpr int kThreadRows = 4;
constexpr int kRows = kLevels * kThreadRows;
/// Lanes that fetch one row.
constexpr int kTeam = kThreads / kColumns;
constexpr int kSlicePacks = kSumBlock / 4;

/// Of the RowsViews, distances use only the counts.
struct FlatJob : DirectJob {
  SourceRows x_source;
  SourceRows y_source;
  /// Null unless the rows have yet to be masked by them.
  const double* factors;
  /// A screen writes the scores of filter_scores in place of proposals.
  bool scores;
  /// kRows, or kLevels.
  int tile_rows;
};

/// The values that a working row would hold.
struct SourceRow {
  const SourceRows* rows;
  int64_t origin;
  const double* factors;

  __device__ __noinline__ float operator[](int64_t k) const {
    const auto value = rows->read<float>(origin, k);
    return factors != nullptr ? scalar::masked(value, factors[k]) : value;
  }
};

/// kSumBlock features of a tile's rows. The spare pack spreads neighbouring rows over the banks.
struct Slice {
  using Line = Packed<float>[kSlicePacks + 1];
  Line x[kRows];
  Line y[kColumns];
  Packed<float> weights[kSlicePacks];
};

/// The row itself if its packs can be copied as they lie, or else null.
__device__ __forceinline__ const float* whole_packs_of(SourceRow row) {
  const float* floats = row.rows->run<float>(row.origin);
  const bool suits = row.factors == nullptr && row.rows->has_runs_of(Dtype::float32) &&
                     reinterpret_cast<std::uintptr_t>(floats) % 16 == 0;
  return suits ? floats : nullptr;
}

/// Starts to copy this lane's packs of `count` such numbers.
__device__ __forceinline__ void fetch_packs(Packed<float>* to, const float* from, int count) {
#pragma unroll
  for (int i = 0; i < kSlicePacks / kTeam; ++i) {
    const int pack = threadIdx.x % kTeam + i * kTeam;
    if (4 * pack < count) __pipeline_memcpy_async(to + pack, from + 4 * pack, 16);
  }
}

/// Copies this lane's packs of the `count` numbers from `first` on, padded with zeros.
__device__ __noinline__ void fetch(Packed<float>* to, SourceRow row, int first, int count) {
  const int lane = threadIdx.x % kTeam;
  const auto has_runs_of = [&](Dtype dtype) {
    return row.factors == nullptr && row.rows->has_runs_of(dtype);
  };
  const auto copy = [&](auto read) {
    Packed<float> held[kSlicePacks / kTeam];
#pragma unroll
    for (int i = 0; i < kSumBlock / kTeam; ++i) {
      const int k = 4 * (lane + i / 4 * kTeam) + i % 4;
      held[i / 4].at[i % 4] = k < count ? read(first + k) : 0;
    }
#pragma unroll
    for (int i = 0; i < kSlicePacks / kTeam; ++i) to[lane + i * kTeam] = held[i];
  };
  const Dtype dtype = row.rows->parts.dtype;
  const bool is_integer = dtype <= Dtype::int64;
  if (is_integer || !has_runs_of(dtype)) return copy([&](int k) { return row[k]; });
  visit_floating(dtype, [&]<class Stored>(Stored) {
    const Stored* run = row.rows->run<Stored>(row.origin);
    copy([&](int k) { return static_cast<float>(unpacked(run[k])); });
  });
}

/// The floor of the packs that this lane has fetched. A row's is the highest of all its lanes'.
__device__ float slice_floor(const MetricView& metric, const Packed<float>* line, int packs) {
  return scalar::floor_of<float>(scalar::Solo{}, metric.row.width, metric.recipe, [&](auto visit) {
#pragma unroll
    for (int i = 0; i < kSlicePacks / kTeam; ++i) {
      const int at = threadIdx.x % kTeam + i * kTeam;
      const Packed<float> pack = at < packs ? line[at] : Packed<float>{};
      for (const float value : pack.at) visit(value);
    }
  });
}

/// The whole warp must call it: teams that each name their own lanes would take turns.
__device__ float team_floor(float floor) {
  for (int gap = kTeam / 2; gap > 0; gap /= 2)
    floor = element::maximum(floor, __shfl_xor_sync(kWholeWarp, floor, gap));
  return floor;
}

/// Where a tile lies. Those at an edge have fewer rows or columns, perhaps none.
struct Place {
  int64_t element;
  int64_t row;
  int64_t column;
  int64_t across;
  int rows;
  int columns;
};

struct Pairs {
  /// NaN where they cannot be trusted. Those outside the tile mean nothing.
  float distances[kThreadRows];
  float floors[kThreadRows];
};

/// The whole block must call it.
template <class F>
__device__ __forceinline__ Pairs compute(const FlatJob& job, const Place& place) {
  __shared__ Slice slices[2];
  __shared__ float x_floors[kRows];
  __shared__ float y_floors[kColumns];
  const MetricView& metric = job.metric;
  const PackFormula<float, F> formula(metric);
  const int width = metric.row.width;
  const int pitch = metric.pitch;
  const int line = threadIdx.x / kTeam;
  const int column = threadIdx.x % kColumns;
  const int level = threadIdx.x / kColumns;
  const auto own_row = [&](const SourceRows& rows, int64_t first_row) {
    return SourceRow{&rows, rows.origin(place.element, first_row + line), job.factors};
  };
  // With few warps on a processor, the time of a long row is that of a slice's instructions.
  const float* y_packs = whole_packs_of(own_row(job.y_source, place.column));
  const float* x_packs = whole_packs_of(own_row(job.x_source, place.row));
  const auto fetch_slice = [&](int first) {
    Slice& slice = slices[first / kSumBlock % 2];
    const int count = min(kSumBlock, width - first);
    const auto fetch_line = [&](Packed<float>* to, const float* packs, const SourceRows& rows,
                                int64_t first_row) {
      if (packs != nullptr && count % 4 == 0) return fetch_packs(to, packs + first, count);
      fetch(to, own_row(rows, first_row), first, count);
    };
    if (first < pitch && line < place.columns)
      fetch_line(slice.y[line], y_packs, job.y_source, place.column);
    if (first < pitch && line < place.rows)
      fetch_line(slice.x[line], x_packs, job.x_source, place.row);
    __pipeline_commit();
    if (threadIdx.x < kSumBlock && first + threadIdx.x < pitch) {
      slice.weights[threadIdx.x / 4].at[threadIdx.x % 4] = formula.weight(first + threadIdx.x);
    }
  };

  scalar::Sums<float> totals[kThreadRows] = {};
  float x_floor = 0;
  float y_floor = 0;
  fetch_slice(0);
  for (int first = 0; first < pitch; first += kSumBlock) {
    const Slice& slice = slices[first / kSumBlock % 2];
    const int packs = min(kSumBlock, pitch - first) / 4;
    fetch_slice(first + kSumBlock);
    __pipeline_wait_prior(1);
    if (line < place.columns)
      y_floor = element::maximum(y_floor, slice_floor(metric, slice.y[line], packs));
    if (line < place.rows)
      x_floor = element::maximum(x_floor, slice_floor(metric, slice.x[line], packs));
    if (first + kSumBlock >= pitch) {
      y_floor = team_floor(y_floor);
      x_floor = team_floor(x_floor);
      if (threadIdx.x % kTeam == 0) y_floors[line] = y_floor;
      if (threadIdx.x % kTeam == 0 && line < kRows) x_floors[line] = x_floor;
    }
    __syncthreads();
    scalar::Sums<float> sums[kThreadRows] = {};
    const auto add_rows = [&](auto count) {
#pragma unroll(decltype(count)::value == 1 ? 8 : 2)
      for (int pack = 0; pack < packs; ++pack) {
#pragma unroll
        for (int r = 0; r < count; ++r) {
          formula.add_pack(sums[r], slice.x[level + r * kLevels][pack], slice.y[column][pack],
                           slice.weights[pack]);
        }
      }
    };
    if (level + kLevels < place.rows) {
      add_rows(std::integral_constant<int, kThreadRows>{});
    } else if (level < place.rows) {
      add_rows(std::integral_constant<int, 1>{});
    }
#pragma unroll
    for (int r = 0; r < kThreadRows; ++r) totals[r] = merge_sums<F>(totals[r], sums[r]);
    if (first + kSumBlock < pitch) __syncthreads();
  }
  Pairs pairs;
#pragma unroll
  for (int r = 0; r < kThreadRows; ++r) {
    pairs.floors[r] = x_floors[level + r * kLevels] + y_floors[column];
    pairs.distances[r] = formula.finish(totals[r], pairs.floors[r]);
  }
  return pairs;
}

template <class F>
__device__ __noinline__ void store_exactly(const FlatJob& job, int64_t element, int64_t row,
                                           int64_t column, int64_t at, float floors) {
  const MetricView& metric = job.metric;
  const scalar::RowPair<float, SourceRow> pair{
      {&job.x_source, job.x_source.origin(element, row), job.factors},
      {&job.y_source, job.y_source.origin(element, column), job.factors},
      metric.row.weights,
      metric.row.width,
      floors};
  store_distance(job.out.data, job.out.dtype, at,
                 scalar::exact_distance_by<F>(scalar::Solo{}, pair, metric.recipe, metric.exact));
}

// An epilogue says where a tile's columns are, and takes each of its pairs. A warp comes as one.

struct FlatStore {
  __device__ static int64_t column(const FlatJob& /*job*/, int64_t across) {
    return across * kColumns;
  }

  template <class F>
  __device__ __forceinline__ static void finish(const FlatJob& job, const Place& place, int64_t row,
                                                int64_t column, float distance, float floors) {
    if (column >= job.y.count || column < job.out.first_wanted(row)) return;
    const int64_t at = job.out.row_offset(place.element, row) + column * job.out.column_stride;
    if (isnan(distance)) return store_exactly<F>(job, place.element, row, column, at, floors);
    store_distance(job.out.data, job.out.dtype, at, distance);
  }
};

/// Writes a word of the proposals for the warp's 32 columns.
struct FlatScreen {
  __device__ static int64_t column(const FlatJob& job, int64_t across) {
    return job.screened_column(across);
  }

  template <class F>
  __device__ __forceinline__ static void finish(const FlatJob& job, const Place& place, int64_t row,
                                                int64_t column, float distance, float /*floors*/) {
    const bool inside = column < job.y.count;
    const KeyRange<float> key = key_range<F>(job, row, column, distance);
    unsigned word = 0;
    if (job.scores) {
      const float score = inside && isfinite(key.high) ? -key.high : -kInfinity;
      const float best = LaneTeam(32).reduce(score, [](float a, float b) { return fmaxf(a, b); });
      word = (__float_as_uint(best) & ~31U) | (__ffs(__ballot_sync(kWholeWarp, score == best)) - 1);
    } else {
      const float limit = static_cast<const float*>(job.proposals.bounds)[2 * row + 1];
      word = __ballot_sync(kWholeWarp, inside && !(key.low > limit));
    }
    const int64_t at = (row * job.tiles_across + place.across) * 2 + threadIdx.x % kColumns / 32;
    if (warp_lane() == 0) job.proposals.bits[at] = word;
  }
};

template <class F>
__global__ void __launch_bounds__(kThreads, 4) flat_kernel(const __grid_constant__ FlatJob job) {
  for (int64_t index = blockIdx.x; index < job.tiles(); index += gridDim.x) {
    // Blocks that run together share their rows of y.
    const auto [outer, down] = Division(index, job.tiles_down);
    const auto [element, across] = Division(outer, job.tiles_across);
    Place place{element, down * job.tile_rows, 0, across};
    place.column =
        job.choose<FlatStore, FlatScreen>([&]<class E>(E) { return E::column(job, place.across); });
    if (place.column + kColumns <= job.out.first_wanted(place.row)) continue;
    place.rows = min(job.x.count - place.row, int64_t{job.tile_rows});
    place.columns = max(min(job.y.count - place.column, int64_t{kColumns}), int64_t{0});
    if (index != blockIdx.x) __syncthreads();
    const Pairs pairs = compute<F>(job, place);
#pragma unroll
    for (int r = 0; r < kThreadRows; ++r) {
      const int64_t row = place.row + threadIdx.x / kColumns + r * kLevels;
      if (row >= place.row + place.rows) break;
      job.choose<FlatStore, FlatScreen>([&]<class E>(E) {
        E::template finish<F>(job, place, row, place.column + threadIdx.x % kColumns,
                              pairs.distances[r], pairs.floors[r]);
      });
    }
  }
}

void launch_flat(const Launcher& launch, FlatJob job) {
  job.tiles_down = ceil_div(job.x.count, kRows);
  // A block takes its slices one after another, so long rows want every processor to have some.
  const bool is_sparse =
      job.tiles() <= launch.gpu().multiprocessors && job.metric.pitch > 4 * kSumBlock;
  job.tile_rows = is_sparse ? kLevels : kRows;
  job.tiles_down = ceil_div(job.x.count, job.tile_rows);
  scalar::visit_formula<false>(job.metric.recipe, [&]<class F>(F) {
    if constexpr (F::kCost != Cost::heavy) launch(flat_kernel<F>, {job.tiles(), kThreads}, job);
  });
}

void launch_search(const Launcher& launch, const SearchView& search, bool scores) {
  const auto working = [&](const RowsView& rows) {
    return SourceRows{{rows.working, Dtype::float32, 1}, 0, search.metric.pitch, 1, 0};
  };
  launch_flat(launch, {DirectJob::screening(search), working(search.queries), working(search.base),
                       nullptr, scores});
}

}  // namespace

bool has_flat_kernel(const MetricRecipe& recipe, Dtype working, int64_t width) {
  const bool is_heavy = scalar::cost_of(recipe) == Cost::heavy;
  return working == Dtype::float32 && !is_heavy && width > 0 && width < (int64_t{1} << 30);
}

void flat_distances(const Launcher& launch, const MetricView& metric, const Tensor& x,
                    const Tensor& y, const OutputView& out) {
  // Every formula gives the same bits for its rows in either order, so the short side goes down.
  const bool turns = !out.upper_only && y.size(1) <= kMostFlatRows && y.size(1) < x.size(1);
  const Tensor& down = turns ? y : x;
  const Tensor& across = turns ? x : y;
  const auto counts = [](const Tensor& rows) { return RowsView{{}, rows.size(0), rows.size(1)}; };
  const int64_t tiles_across = ceil_div(across.size(1), kColumns);
  FlatJob job{{metric, counts(down), counts(across), out, {}, nullptr, 0, tiles_across}};
  job.x_source = SourceRows::of(down, metric.recipe);
  job.y_source = SourceRows::of(across, metric.recipe);
  job.factors = metric.row.factors;
  if (turns) std::swap(job.out.row_stride, job.out.column_stride);
  launch_flat(launch, job);
}

void flat_propose(const Launcher& launch, const SearchView& search) {
  launch_search(launch, search, false);
}

void flat_scores(const Launcher& launch, const SearchView& search) {
  launch_search(launch, search, true);
}

}  // namespace gunwale::detail::cuda
