// From working rows to the float16 panels that tensor cores multiply. docs/internals/accuracy.md
// derives both packings and their margins.
#include <cuda_fp16.h>

#include <utility>

#include "backends/cuda/pairs/launches.hpp"
#include "backends/cuda/pairs/rows/working_rows.cuh"

namespace gunwale::detail::cuda {
namespace {

/// Conversions are the slow step, and small blocks spread a few rows over more multiprocessors.
constexpr int kThreads = 64;

/// Lanes that share a row, each taking whole chunks. That sets the order of the row's sums, so it
/// depends on the width alone.
__host__ __device__ int team_size(const MetricView& metric) { return metric.pitch <= 160 ? 8 : 16; }

/// What a tensor core can lose to truncation in a step of 16 products, relative to the largest
/// partial sum. Hopper keeps one more bit than the chips before it.
#if __CUDA_ARCH__ == 900
constexpr double kStepError = 5 * 0x1p-23;
#else
constexpr double kStepError = 10 * 0x1p-23;
#endif

struct alignas(16) Chunk {
  __half values[8];
};

__device__ int place_in_panel(int row, Side side, Form form) {
  if (side == Side::queries) return place_of_query(row);
  return form == Form::filter ? place_for_words(row) : row;
}

/// From a row of whole, aligned packs. Those past `width` are not read.
template <class T>
__device__ void read_chunk(const T* row, int width, int chunk, double (&values)[8]) {
#pragma unroll
  for (int first = 0; first < 8; first += Packed<T>::kCount) {
    const int k = 8 * chunk + first;
    const Packed<T> pack = k < width ? *reinterpret_cast<const Packed<T>*>(row + k) : Packed<T>{};
#pragma unroll
    for (int i = 0; i < Packed<T>::kCount; ++i) values[first + i] = pack.at[i];
  }
}

/// The centre that is a pivot, or with null the origin.
struct Pivot {
  const double* values;
  int width;

  __device__ void operator()(int chunk, double (&centre)[8]) const {
    read_chunk(values, values != nullptr ? width : 0, chunk, centre);
  }
};

/// One row on its way into a panel. Rows that only pad the panel read as zeros.
template <class T>
class RowPacker {
 public:
  __device__ RowPacker(const MetricView& metric, const RowsView& rows, int64_t row, Form form)
      : team(team_size(metric)),
        metric_(metric),
        width_(row < rows.count ? metric.row.width : 0),
        values_(static_cast<const T*>(rows.working) + row * metric.pitch),
        chunks_(static_cast<Chunk*>(rows.packed) + row / kPanel * kPanel * (metric.depth / 8) +
                place_in_panel(row % kPanel, rows.side, form)) {}

  /// Calls `visit(chunk, values)` for this lane's chunks of (row - centre) * weight * scale, where
  /// `centre(chunk, values)` fills in a chunk of the centre.
  template <class Centre, class Visit>
  __device__ void for_each_chunk(Centre centre, double scale, Visit visit) const {
    for (int chunk = team.lane(); chunk < metric_.chunks(); chunk += team.size()) {
      double values[8];
      double origin[8];
      read_chunk(values_, width_, chunk, values);
      centre(chunk, origin);
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        const int k = chunk * 8 + i;
        values[i] = k < width_ ? (values[i] - origin[i]) * weight(k) * scale : 0;
      }
      visit(chunk, values);
    }
  }

  template <class Centre>
  __device__ double squared_length(Centre centre, double scale) const {
    double sum = 0;
    for_each_chunk(centre, scale, [&](int, const double(&values)[8]) {
      for (const double value : values) sum = fma(value, value, sum);
    });
    return team.sum(sum);
  }

  __device__ void store(int chunk, const Chunk& values) const { chunks_[chunk * kPanel] = values; }

  const LaneTeam team;

 private:
  __device__ double weight(int k) const {
    return metric_.row.weights != nullptr ? metric_.row.weights[k] : 1;
  }

  const MetricView& metric_;
  int width_;
  const T* values_;
  Chunk* chunks_;
};

template <class Pack>
__device__ void for_each_row(const MetricView& metric, const RowsView& rows, Pack pack) {
  const int group = rows.side == Side::queries ? kTileRows : kPanel;
  const int shift = __ffs(team_size(metric)) - 1;
  for (int64_t row = grid_thread() >> shift; row < ceil_div(rows.count, group) * group;
       row += grid_threads() >> shift) {
    pack(row);
  }
}

__device__ double widen(__half value) { return __half2float(value); }

/// A fixed, evenly spread number in ±2^-11 for each feature: a whole step of the high parts of a
/// unit row. Without it, a row of few distinct values would round the same way in every feature.
__device__ double dither(int k) {
  unsigned hash = (k + 1) * 0x9e3779b1U;
  hash = (hash ^ hash >> 15) * 0x85ebca6bU;
  return static_cast<int>(hash ^ hash >> 13) * 0x1p-42;
}

/// Each row is scaled by its own power of two to a length just under 2^12, and split into whole
/// numbers `high` and a rest `low`. Products of high parts then add up exactly in float32, however
/// many there are. Queries hold [high, low, high] and the base [low, all, high], so that one long
/// product sums the small terms first.
template <class T>
__global__ void __launch_bounds__(kThreads)
    split_kernel(const __grid_constant__ MetricView metric, RowsView rows, double tolerance) {
  const bool products = metric.recipe.formula == Formula::products;
  const bool angular = metric.recipe.is_angular();
  const double scale = metric.fit != nullptr ? metric.fit->scale : 1;
  const Pivot pivot{angular || products ? nullptr : metric.pivots,
                    static_cast<int>(metric.row.width)};
  const auto centre = [&](int chunk, double(&values)[8]) {
    pivot(chunk, values);
#pragma unroll
    for (int i = 0; i < 8 && angular; ++i) values[i] = dither(8 * chunk + i);
  };
  const int chunks = metric.chunks();
  const bool query = rows.side == Side::queries;

  for_each_row(metric, rows, [&](int64_t row) {
    const RowPacker<T> packer(metric, rows, row, Form::split);
    const double squared = packer.squared_length(centre, scale);
    // A tiny Euclidean row counts as the centre itself, which the last step's floor allows for.
    const bool tiny = squared < 0x1p-100;
    const bool usable = squared < 0x1p100 && !(products && tiny && squared > 0);
    const double length = sqrt(squared);
    const double room = 4096 - 2 * sqrt(static_cast<double>(metric.row.width));
    double own_scale = 2048 * scalar::unit_scale(length);
    if (length * own_scale > room) own_scale /= 2;

    float low_squares = 0;
    float lost_squares = 0;
    packer.for_each_chunk(centre, scale * own_scale, [&](int chunk, const double(&values)[8]) {
      Chunk high, low, all;
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        const double value = usable && !tiny ? values[i] : 0;
        const auto single = static_cast<float>(value);
        all.values[i] = __float2half_rn(single);
        high.values[i] = __float2half_rn(rintf(single));
        const auto rest = static_cast<float>(value - widen(high.values[i]));
        low.values[i] = __float2half_rn(rest);
        const float lost = rest - __half2float(low.values[i]);
        low_squares = fmaf(rest, rest, low_squares);
        lost_squares = fmaf(lost, lost, lost_squares);
      }
      packer.store(chunk, query ? high : low);
      packer.store(chunks + chunk, query ? low : all);
      packer.store(2 * chunks + chunk, high);
    });
    low_squares = packer.team.sum(low_squares);
    lost_squares = packer.team.sum(lost_squares);
    if (packer.team.lane() > 0) return;
    if (chunks % 2 != 0) packer.store(3 * chunks, Chunk{});

    const double low_error = (query ? 0x1p-11 : 0) + chunks * kStepError + 0x1p-23;
    const double rounding = (sqrtf(lost_squares) + sqrtf(low_squares) * low_error) * 1.07;
    const double error = (tiny ? 0 : rounding / (length * own_scale)) + 5 * 0x1p-24;
    // Cosine's bound is absolute, so only pairs that may be 0 apart need the direct form.
    static_cast<SplitMarks*>(rows.marks)[row] = {
        static_cast<float>(usable ? squared : kNaN),
        static_cast<float>(usable ? 1 / own_scale : kNaN),
        static_cast<float>(angular ? 0x1p-16 : error / tolerance)};
  });
}

struct Rounded {
  double squared_length;
  double squared_loss;
};

/// Stores the row in float16, or zeros if it is not `usable`. The length covers it before and
/// after.
template <class T, class Centre>
__device__ Rounded store_rounded(const RowPacker<T>& packer, Centre centre, double scale,
                                 bool usable) {
  double length = 0;
  double loss = 0;
  packer.for_each_chunk(centre, scale, [&](int chunk, const double(&values)[8]) {
    Chunk rounded;
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      const double value = usable ? values[i] : 0;
      rounded.values[i] = __float2half_rn(static_cast<float>(value));
      const double lost = value - widen(rounded.values[i]);
      length = fma(value, value, length);
      loss = fma(lost, lost, loss);
    }
    packer.store(chunk, rounded);
  });
  loss = packer.team.sum(loss);
  const double reach = sqrt(packer.team.sum(length)) + sqrt(loss);
  return {reach * reach, loss};
}

__device__ __half round_up_to_half(double value) {
  return __float2half_ru(__double2float_ru(value));
}

/// Lane l stores extra chunk l, up to the end of the last step of 16.
template <class T>
__device__ void store_extras(const RowPacker<T>& packer, const MetricView& metric, Chunk extras) {
  const int chunks = metric.chunks();
  const int end = filter_depth(metric) / 8;
  for (int at = chunks + packer.team.lane(); at < end; at += packer.team.size()) {
    packer.store(at, std::exchange(extras, Chunk{}));
  }
}

/// With a and b measured from their own pivots p and q, as r and s,
///   |a - b|^2 = U(a, q) + U(b, p) - 2 r.s,  where U(a, q) = |a - q|^2 - |p - q|^2 / 2.
/// Two extra features for each pivot, a U and a one-hot, make the product pick the right U, so it
/// comes out as -|a - b|^2 / 2. Each U is lowered by its row's error, which makes that an upper
/// bound.
template <class T>
__global__ void __launch_bounds__(kThreads)
    euclidean_filter_kernel(const __grid_constant__ MetricView metric, RowsView rows) {
  constexpr double kHot = 256;
  const double scale = metric.fit->scale;
  const int pivots = metric.fit->pivots;
  const double accumulation = (metric.depth / 16 + 1) * kStepError;
  const auto pivot = [&](int p) {
    return Pivot{metric.pivots + p * metric.pitch, static_cast<int>(metric.row.width)};
  };

  for_each_row(metric, rows, [&](int64_t row) {
    const RowPacker<T> packer(metric, rows, row, Form::filter);
    const int lane = packer.team.lane();
    double gaps[4] = {};  // to pivots 4 * lane and on
    double nearest = kInfinity;
    int own = 0;
    for (int p = 0; p < pivots; ++p) {
      const double gap = packer.squared_length(pivot(p), scale);
#pragma unroll
      for (int i = 0; i < 4; ++i) gaps[i] = p == 4 * lane + i ? gap : gaps[i];
      own = gap < nearest ? p : own;
      nearest = fmin(nearest, gap);
    }
    const bool usable = nearest < kMostFilterSquare;
    const Rounded rounded = store_rounded(packer, pivot(own), scale, usable);
    const double margin =
        rounded.squared_loss * 0x1p12 + rounded.squared_length * (0x1p-12 + accumulation);

    Chunk extras{};
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const int p = 4 * lane + i;
      if (p >= pivots) continue;
      const double between = metric.fit->between[own][p] * scale * scale;
      const double term = gaps[i] - between / 2;
      const double lowered =
          term - margin - fabs(term) * accumulation - (gaps[i] + between) * 1e-10;
      // Infinity makes every product with this row infinite or NaN, and both are proposed.
      const __half bound = round_up_to_half(usable ? -lowered / (2 * kHot) : kInfinity);
      const __half hot = __double2half(p == own ? kHot : 0);
      extras.values[2 * i] = rows.side == Side::queries ? bound : hot;
      extras.values[2 * i + 1] = rows.side == Side::queries ? hot : bound;
      if (!metric.bounds_both_sides || p != own) continue;
      // The true errors are within what the term was lowered by, and may have either sign.
      const double own_gap = 2 * (term - lowered) + (lowered + 2 * kHot * widen(bound));
      static_cast<FilterMarks*>(rows.marks)[row] = {__double2float_ru(sqrt(nearest)),
                                                    __double2float_ru(own_gap),
                                                    __double2float_ru(2 * margin), own};
    }
    store_extras(packer, metric, extras);
  });
}

/// Two extra features add |a - a'| |b| + |a'| |b - b'| and the sum's own error to the product of
/// the rounded rows a' and b', which makes it an upper bound. A query has a scale of its own.
template <class T>
__global__ void __launch_bounds__(kThreads)
    product_filter_kernel(const __grid_constant__ MetricView metric, RowsView rows) {
  const double accumulation = (metric.depth / 16 + 2) * kStepError;
  const Pivot origin{nullptr, 0};
  const bool query = rows.side == Side::queries;

  for_each_row(metric, rows, [&](int64_t row) {
    const RowPacker<T> packer(metric, rows, row, Form::filter);
    const double length = row < rows.count ? static_cast<const T*>(rows.lengths)[row] : 0;
    const double scale = query ? 1024 * scalar::unit_scale(length) : metric.fit->scale;
    const bool usable = length * scale < 0x1p15;
    const Rounded rounded = store_rounded(packer, origin, scale, usable);
    const double reach = sqrt(rounded.squared_length);
    const double loss = sqrt(rounded.squared_loss);
    Chunk extras{};
    if (packer.team.lane() == 0) {
      const double first = query ? loss + reach * accumulation : reach;
      extras.values[0] = round_up_to_half(usable ? first : kInfinity);
      extras.values[1] = round_up_to_half(query ? reach : loss);
      if (query) static_cast<double*>(rows.marks)[row] = scale;
    }
    store_extras(packer, metric, extras);
  });
}

Launcher::Grid grid_for(const MetricView& metric, const RowsView& rows) {
  return {round_up(rows.count, kTileRows) * team_size(metric) / kThreads, kThreads};
}

}  // namespace

void pack_split(const Launcher& launch, const MetricView& metric, const RowsView& rows) {
  launch(metric.wide ? split_kernel<double> : split_kernel<float>, grid_for(metric, rows), metric,
         rows, squared_tolerance(metric.recipe, true));
}

void pack_filter(const Launcher& launch, const MetricView& metric, const RowsView& rows) {
  auto* kernel = metric.wide ? euclidean_filter_kernel<double> : euclidean_filter_kernel<float>;
  if (metric.recipe.formula == Formula::products) {
    kernel = metric.wide ? product_filter_kernel<double> : product_filter_kernel<float>;
  }
  launch(kernel, grid_for(metric, rows), metric, rows);
}

}  // namespace gunwale::detail::cuda
