// Call-wide statistics from a sample of the base: the centre, the scale and a search's pivots.
#include <cub/block/block_reduce.cuh>

#include "backends/cuda/pairs/launches.hpp"
#include "backends/cuda/runtime/threads.cuh"
#include "backends/shared/pairs/row_summary.hpp"

namespace gunwale::detail::cuda {
namespace {

constexpr int kThreads = kPivotSample;

__device__ double root_weight(const MetricView& metric, int64_t k) {
  return metric.recipe.formula == Formula::weighted_squares ? metric.row.weights[k] : 1;
}

/// Thread 0 gets the largest of the block's values.
__device__ double block_max(double value) {
  using Reduce = cub::BlockReduce<double, kThreads>;
  __shared__ Reduce::TempStorage room;
  return Reduce(room).Reduce(value, [](double a, double b) { return fmax(a, b); });
}

__device__ void set_scale(const MetricView& metric, double spread) {
  metric.fit->scale = scalar::call_scale(spread, true);
  metric.fit->pivots = 1;
}

/// A thread for each feature. One block sets the scale itself, and several store their `spreads`.
/// Inner products change with the origin, so theirs stays at 0.
template <class T>
__global__ void centre_kernel(const __grid_constant__ MetricView metric, RowsView sample,
                              double* spreads) {
  constexpr int kMostRows = 64;
  const int64_t step = ceil_div(sample.count, kMostRows);
  const int rows = sample.count / step;
  const int64_t blocks = ceil_div(metric.pitch, kThreads);
  for (int64_t block = blockIdx.x; block < blocks; block += gridDim.x) {
    const int64_t k = block * kThreads + threadIdx.x;
    double spread = 0;
    if (k < metric.pitch) {
      // The summary would wait for each value in turn.
      const T* first = static_cast<const T*>(sample.working) + k;
      T values[kMostRows];
#pragma unroll
      for (int row = 0; row < kMostRows; ++row) {
        values[row] = first[min(row, rows - 1) * step * metric.pitch];
      }
      const auto value = [&](int64_t row) { return static_cast<double>(values[row]); };
      const double centre = scalar::robust_mean(rows, value);
      const auto feature =
          scalar::rounded_summary(centre, scalar::robust_spread(rows, value, centre));
      metric.pivots[k] = metric.recipe.formula == Formula::products ? 0 : feature.centre;
      spread = fmax(0.0, feature.spread * root_weight(metric, k));
    }
    spread = block_max(spread);
    if (threadIdx.x == 0 && blocks == 1) set_scale(metric, spread);
    if (threadIdx.x == 0 && blocks > 1) spreads[block] = spread;
    __syncthreads();
  }
}

/// One block.
__global__ void scale_kernel(const __grid_constant__ MetricView metric, const double* spreads) {
  double spread = 0;
  for (int64_t at = threadIdx.x; at < ceil_div(metric.pitch, kThreads); at += kThreads) {
    spread = fmax(spread, spreads[at]);
  }
  spread = block_max(spread);
  if (threadIdx.x == 0) set_scale(metric, spread);
}

/// Where a pair lies in the lower triangle, diagonal included.
__device__ int gap_at(int i, int j) { return max(i, j) * (max(i, j) + 1) / 2 + min(i, j); }

/// Squared distances between the sample's rows, with each row's from the centre on the diagonal.
template <class T>
__global__ void gaps_kernel(const __grid_constant__ MetricView metric, RowsView sample,
                            double* gaps) {
  const LaneTeam team(8);
  const auto* rows = static_cast<const T*>(sample.working);
  const int64_t count = sample.count;
  for (int64_t pair = grid_thread() / 8; pair < count * count; pair += grid_threads() / 8) {
    const int i = pair / count;
    const int j = pair % count;
    if (j > i) continue;
    const T* a = rows + i * metric.pitch;
    const T* b = rows + j * metric.pitch;
    const double gap = scalar::team_sum(team, metric.row.width, [&](int64_t k) {
      const double difference =
          (a[k] - (a == b ? metric.pivots[k] : b[k])) * root_weight(metric, k);
      return difference * difference;
    });
    if (team.lane() == 0) gaps[gap_at(i, j)] = gap;
  }
}

/// The median of the block's positive, finite values; 0 if there are none.
__device__ double block_median(double value) {
  __shared__ double values[kThreads];
  __shared__ double median;
  const bool counts = value > 0 && value < kInfinity;
  values[threadIdx.x] = counts ? value : kInfinity;
  if (threadIdx.x == 0) median = 0;
  const int count = __syncthreads_count(counts);
  int place = 0;
  for (int i = 0; i < kThreads; ++i) {
    place += values[i] < value || (values[i] == value && i < threadIdx.x) ? 1 : 0;
  }
  if (counts && place == count / 2) median = value;
  __syncthreads();
  const double result = median;
  __syncthreads();
  return result;
}

/// One block, a thread for each sampled row. The filter's error follows a row's distance from its
/// pivot, so inside a tight cluster it can tell pairs apart only if that cluster has one. Rows are
/// tried farthest first, and one is kept if it brings others much closer to a pivot than they were.
template <class T>
__global__ void pivots_kernel(const __grid_constant__ MetricView metric, RowsView sample,
                              const double* gaps) {
  using Pick = cub::KeyValuePair<int, double>;
  using Reduce = cub::BlockReduce<Pick, kThreads>;
  __shared__ Reduce::TempStorage room;
  __shared__ Pick farthest;
  __shared__ int kept[kMaxPivots];

  const int me = threadIdx.x;
  const int count = sample.count;
  const double own = me < count ? gaps[gap_at(me, me)] : 0;
  const double from_centre = own < kInfinity ? own : 0;
  double from_pivot = from_centre;
  double from_tried = from_centre;
  int pivots = 1;
  // Outliers are tried first and gather no one; after this many in a row the rest will not either.
  constexpr int kMostMisses = 16;
  const int tries = metric.recipe.formula == Formula::products ? 0 : count;
  for (int tried = 0, misses = 0; tried < tries && misses < kMostMisses && pivots < kMaxPivots;
       ++tried) {
    const Pick best = Reduce(room).Reduce(Pick(me, from_tried), cub::ArgMax());
    if (me == 0) farthest = best;
    __syncthreads();
    const Pick pick = farthest;
    // Distances between pivots must not have lost bits to underflow.
    if (pick.value < 0x1p-900) break;
    const double gap = me == pick.key || me >= count ? 0 : gaps[gap_at(pick.key, me)];
    const bool gathers = __syncthreads_count(gap < from_pivot / 16) >= 3;
    from_tried = fmin(from_tried, gap);
    misses = gathers ? 0 : misses + 1;
    if (!gathers) continue;
    from_pivot = fmin(from_pivot, gap);
    if (me == 0) kept[pivots] = pick.key;
    ++pivots;
  }

  // Float16 has room for rows 256 times as far out as a typical one of length 16, and the distances
  // between clusters must fit as well.
  const double typical = sqrt(block_median(from_pivot));
  const double overall = sqrt(block_median(from_centre));
  if (me == 0) {
    metric.fit->scale = 16 * scalar::unit_scale(fmax(typical, overall / 64));
    metric.fit->pivots = pivots;
  }
  for (int p = 1; p < pivots; ++p) {
    const T* row = static_cast<const T*>(sample.working) + kept[p] * metric.pitch;
    for (int64_t k = me; k < metric.pitch; k += kThreads)
      metric.pivots[p * metric.pitch + k] = row[k];
  }
  for (int pair = me; pair < pivots * pivots; pair += kThreads) {
    const int p = pair / pivots;
    const int q = pair % pivots;
    metric.fit->between[p][q] = p == q ? 0 : gaps[gap_at(kept[p > 0 ? p : q], kept[q > 0 ? q : p])];
  }
}

template <class T>
void fit_as(const Launcher& launch, const MetricView& metric, Form form, const RowsView& sample,
            double* scratch) {
  const int64_t blocks = ceil_div(metric.pitch, kThreads);
  launch(centre_kernel<T>, {blocks, kThreads}, metric, sample, scratch);
  if (form == Form::filter) {
    launch(gaps_kernel<T>, {ceil_div(sample.count * sample.count * 8, kThreads), kThreads}, metric,
           sample, scratch);
    launch(pivots_kernel<T>, {1, kThreads}, metric, sample, scratch);
  } else if (blocks != 1) {
    launch(scale_kernel, {1, kThreads}, metric, scratch);
  }
}

}  // namespace

int64_t fit_scratch(const MetricView& metric, Form form, int64_t sample_rows) {
  const int64_t gaps = form == Form::filter ? pair_count(sample_rows + 1) : 0;
  return std::max(gaps, ceil_div(metric.pitch, kThreads));
}

void fit_sample(const Launcher& launch, const MetricView& metric, Form form, const RowsView& sample,
                double* scratch) {
  (metric.wide ? fit_as<double> : fit_as<float>)(launch, metric, form, sample, scratch);
}

}  // namespace gunwale::detail::cuda
