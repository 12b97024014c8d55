// The float32 Euclidean gradient as a matrix product on float64 tensor cores. With w = upstream /
// distance and rows measured from the first other row, a row's pull is a sum(w) - sum(w b). Where
// those two cancel too far to vouch for, its terms are summed one by one.
// docs/internals/accuracy.md has the margin.
#include "backends/cuda/pairs/gradient/gradient.hpp"
#include "backends/cuda/pairs/launches.hpp"
#include "backends/cuda/pairs/loops/double_blocks.cuh"
#include "backends/shared/pairs/gradient_math.hpp"

namespace gunwale::detail::cuda {
namespace {

/// A warp takes 16 rows by up to kGroups groups of 8 features. A stage has 8 other rows for each.
constexpr int kWarps = 4;
constexpr int kRows = 16 * kWarps;
constexpr int kGroups = 14;
constexpr int kStage = 8 * kWarps;
/// Other rows whose products are summed before they are subtracted.
constexpr int kRun = 1024;
/// A pull that reaches this share of |a| sum(|w|) is within 2^-18 of its terms' summed magnitudes.
constexpr double kLeastShare = 0x1p-24;

struct PairMatrix {
  const float* values;
  int row_stride;
  int column_stride;

  [[nodiscard]] constexpr const float* at(int64_t row, int64_t column) const {
    return values + row * row_stride + column * column_stride;
  }
};

struct ProductPass {
  const float* rows;
  const float* others;
  float* sums;
  PairMatrix upstream;
  PairMatrix distances;
  float factor;
  int64_t count;
  int64_t columns;
  int pitch;
  /// Of 8 features, in a tile.
  int groups;
  /// Other rows in a split.
  int64_t span;
  /// splits x count x pitch pulls, and splits x count sums of |w|.
  float* pulls;
  float* sizes;

  [[nodiscard]] constexpr int64_t splits() const { return ceil_div(columns, span); }
  [[nodiscard]] constexpr int64_t tiles_across() const { return ceil_div(pitch, 8 * groups); }
  [[nodiscard]] constexpr int64_t tiles() const { return ceil_div(count, kRows) * tiles_across(); }
};

/// Where a block works. Lane l has rows l / 4 and l / 4 + 8 of its warp, and of each 8 other rows,
/// l % 4 and l % 4 + 4. Rows and features past an edge repeat those on it, and are not stored.
struct Place {
  int64_t rows[2];
  int feature;
  int64_t split;
};

/// A thread's share of a stage, as it is loaded.
struct Loaded {
  float2 upstream[kWarps][2];
  float2 distances[kWarps][2];
  float2 others[kGroups];
};

__device__ __forceinline__ void load_stage(const ProductPass& pass, const Place& place,
                                           int64_t column, Loaded& loaded) {
  const int last = min(pass.columns - column, int64_t{kStage}) - 1;
  const auto column_of = [&](int step, int half) {
    return min(8 * step + 4 * half + warp_lane() % 4, last);
  };
  const auto load = [&](const PairMatrix& matrix, float2(&to)[kWarps][2]) {
#pragma unroll
    for (int r = 0; r < 2; ++r) {
      const float* line = matrix.at(min(place.rows[r], pass.count - 1), column);
#pragma unroll
      for (int step = 0; step < kWarps; ++step) {
        to[step][r] = {__ldg(line + column_of(step, 0) * matrix.column_stride),
                       __ldg(line + column_of(step, 1) * matrix.column_stride)};
      }
    }
  };
  load(pass.distances, loaded.distances);
  load(pass.upstream, loaded.upstream);
  const float* first = pass.others + (column + column_of(threadIdx.x / 32, 0)) * pass.pitch;
  const float* second = pass.others + (column + column_of(threadIdx.x / 32, 1)) * pass.pitch;
#pragma unroll
  for (int group = 0; group < kGroups; ++group) {
    const int k = min(place.feature + 8 * group + warp_lane() / 4, pass.pitch - 1);
    if (group < pass.groups) loaded.others[group] = {__ldg(first + k), __ldg(second + k)};
  }
}

/// The product of two floats neither overflows nor underflows here.
__device__ __forceinline__ double weight_of(float upstream, float distance, bool exists) {
  float inverse = 0;
  asm("rcp.approx.f32 %0, %1;" : "=f"(inverse) : "f"(distance));
  // The reciprocal of a larger distance lacks digits, and infinity sends the row to be repaired.
  if (distance > 0x1p126F) inverse = distance * distance;
  const bool pulls = exists && distance != 0;
  return static_cast<double>(pulls ? upstream : 0) * (pulls ? inverse : 0);
}

/// A run's sums for a lane's two rows: of w b for two features of each group, of w, and of |w|.
struct RunSums {
  double2 products[kGroups][2];
  double weights[2];
  double sizes[2];
};

struct Shared {
  double2 others[kWarps][kGroups][32];
  double centre[8 * kGroups];
};

__device__ __forceinline__ void sum_run(const ProductPass& pass, const Place& place, int64_t begin,
                                        int64_t end, Shared& shared, RunSums& sums) {
  Loaded loaded;
  load_stage(pass, place, begin, loaded);
#pragma unroll 1
  for (int64_t column = begin; column < end; column += kStage) {
    __syncthreads();
#pragma unroll
    for (int group = 0; group < kGroups; ++group) {
      if (group >= pass.groups) break;
      const double centre = shared.centre[8 * group + warp_lane() / 4];
      const float2 two = loaded.others[group];
      shared.others[threadIdx.x / 32][group][warp_lane()] = {two.x - centre, two.y - centre};
    }
    const int left = min(end - column, int64_t{kStage}) - warp_lane() % 4;
    double2 weights[kWarps][2];
#pragma unroll
    for (int at = 0; at < 2 * kWarps; ++at) {
      const int step = at / 2;
      const int r = at % 2;
      const float2 upstream = loaded.upstream[step][r];
      const float2 distances = loaded.distances[step][r];
      const double2 w{weight_of(pass.factor * upstream.x, distances.x, 8 * step < left),
                      weight_of(pass.factor * upstream.y, distances.y, 8 * step + 4 < left)};
      weights[step][r] = w;
      sums.weights[r] += w.x + w.y;
      sums.sizes[r] += fabs(w.x) + fabs(w.y);
    }
    if (column + kStage < end) load_stage(pass, place, column + kStage, loaded);
    __syncthreads();
#pragma unroll
    for (int step = 0; step < kWarps; ++step) {
#pragma unroll
      for (int group = 0; group < kGroups; group += 2) {
        if (group >= pass.groups) break;
#pragma unroll
        for (const int one : {group, group + 1}) {
          multiply_blocks(sums.products[one][0], sums.products[one][1], weights[step][0],
                          weights[step][1], shared.others[step][one][warp_lane()]);
        }
      }
    }
  }
}

/// Stores the pulls of a split's first run, and adds those of its later ones.
__device__ __forceinline__ void store_run(const ProductPass& pass, const Place& place,
                                          const Shared& shared, const RunSums& sums,
                                          bool is_first) {
#pragma unroll
  for (int r = 0; r < 2; ++r) {
    const double weight = LaneTeam(4).sum(sums.weights[r]);
    const double size = LaneTeam(4).sum(sums.sizes[r]);
    if (place.rows[r] >= pass.count) continue;
    // The loads come first, since the compiler moves none past a branch.
    float2 own[kGroups];
#pragma unroll
    for (int group = 0; group < kGroups; ++group) {
      const int k = min(place.feature + 8 * group + warp_lane() % 4 * 2, pass.pitch - 2);
      own[group] =
          __ldg(reinterpret_cast<const float2*>(pass.rows + place.rows[r] * pass.pitch + k));
    }
    const int64_t line = place.split * pass.count + place.rows[r];
    if (place.feature == 0 && warp_lane() % 4 == 0) {
      pass.sizes[line] = __double2float_ru(size + (is_first ? 0 : pass.sizes[line]));
    }
#pragma unroll
    for (int group = 0; group < kGroups; ++group) {
      const int within = 8 * group + warp_lane() % 4 * 2;
      const int k = place.feature + within;
      if (group >= pass.groups || k >= pass.pitch) continue;
      const float2 a = own[group];
      auto& pull = *reinterpret_cast<float2*>(pass.pulls + line * pass.pitch + k);
      const float2 before = is_first ? float2{} : pull;
      const double2 products = sums.products[group][r];
      pull = {
          before.x + static_cast<float>((a.x - shared.centre[within]) * weight - products.x),
          before.y + static_cast<float>((a.y - shared.centre[within + 1]) * weight - products.y)};
    }
  }
}

__global__ void __launch_bounds__(32 * kWarps, 2)
    pull_products_kernel(const __grid_constant__ ProductPass pass) {
  __shared__ Shared shared;
  for (int64_t unit = blockIdx.x; unit < pass.tiles() * pass.splits(); unit += gridDim.x) {
    const int64_t tile = unit % pass.tiles();
    const int64_t row =
        tile / pass.tiles_across() * kRows + threadIdx.x / 32 * 16 + warp_lane() / 4;
    const Place place{{row, row + 8},
                      static_cast<int>(tile % pass.tiles_across()) * 8 * pass.groups,
                      unit / pass.tiles()};
    __syncthreads();
    if (threadIdx.x < 8 * kGroups) {
      shared.centre[threadIdx.x] =
          pass.others[min(place.feature + int(threadIdx.x), pass.pitch - 1)];
    }
    const int64_t first = place.split * pass.span;
    const int64_t end = min(pass.columns, first + pass.span);
    for (int64_t begin = first; begin < end; begin += kRun) {
      RunSums sums = {};
      sum_run(pass, place, begin, min(end, begin + kRun), shared, sums);
      store_run(pass, place, shared, sums, begin == first);
    }
  }
}

/// The second kernel gives a warp to each 128 features of a row, and a lane to each four.
constexpr int kPieceWarps = 8;

struct Piece {
  int64_t row;
  int feature;

  static __device__ Piece of(const ProductPass& pass, int64_t number) {
    const int across = ceil_div(pass.pitch, 128);
    return {number / across, static_cast<int>(number % across) * 128 + 4 * warp_lane()};
  }
};

__device__ __forceinline__ Packed<float> four_at(const ProductPass& pass, const float* matrix,
                                                 int64_t row, int feature) {
  return *reinterpret_cast<const Packed<float>*>(matrix + row * pass.pitch +
                                                 min(feature, pass.pitch - 4));
}

/// Adds up the splits. Returns whether the whole piece can be vouched for.
__device__ bool gather_piece(const ProductPass& pass, Piece piece, double (&pulls)[4]) {
  double size = 0;
#pragma unroll 4
  for (int64_t line = piece.row; line < pass.splits() * pass.count; line += pass.count) {
    const Packed<float> part = four_at(pass, pass.pulls, line, piece.feature);
    for (int k = 0; k < 4; ++k) pulls[k] += part.at[k];
    size += pass.sizes[line];
  }
  const Packed<float> a = four_at(pass, pass.rows, piece.row, piece.feature);
  const Packed<float> centre = four_at(pass, pass.others, 0, piece.feature);
  bool vouched = true;
  for (int k = 0; k < 4; ++k) {
    const double least = kLeastShare * size * fabs(static_cast<double>(a.at[k]) - centre.at[k]);
    vouched &= isfinite(pulls[k]) && fabs(pulls[k]) >= least;
  }
  return __all_sync(kWholeWarp, vouched);
}

/// A warp's share of the other rows, term by term.
__device__ void sum_terms(const ProductPass& pass, Piece piece, double (&pulls)[4]) {
  const Packed<float> a = four_at(pass, pass.rows, piece.row, piece.feature);
  for (int64_t first = threadIdx.x / 32 * 32; first < pass.columns; first += 32 * kPieceWarps) {
    const int64_t column = min(first + warp_lane(), pass.columns - 1);
    const float distance = *pass.distances.at(piece.row, column);
    const auto [weight, inverse] = scalar::coefficients_of(
        Slope::euclidean, false, pass.factor * *pass.upstream.at(piece.row, column), distance);
    if (__all_sync(kWholeWarp, weight == 0 && isfinite(distance))) continue;
    const int count = min(pass.columns - first, int64_t{32});
    float sums[4] = {};
#pragma unroll 8
    for (int j = 0; j < count; ++j) {
      const Packed<float> b = four_at(pass, pass.others, first + j, piece.feature);
      const float its_weight = __shfl_sync(kWholeWarp, weight, j);
      const float its_inverse = __shfl_sync(kWholeWarp, inverse, j);
      for (int k = 0; k < 4; ++k) {
        sums[k] = scalar::add_slope<Slope::euclidean, false>(sums[k], a.at[k], b.at[k], 0.0F,
                                                             its_weight, its_inverse, 0.0F);
      }
    }
    for (int k = 0; k < 4; ++k) pulls[k] += sums[k];
  }
}

__global__ void __launch_bounds__(32 * kPieceWarps)
    settle_pulls_kernel(const __grid_constant__ ProductPass pass, int64_t pieces) {
  __shared__ double shares[kPieceWarps][32][4];
  const int warp = threadIdx.x / 32;
  for (int64_t first = int64_t{blockIdx.x} * kPieceWarps; first < pieces;
       first += int64_t{gridDim.x} * kPieceWarps) {
    const Piece own = Piece::of(pass, first + warp);
    const bool exists = first + warp < pieces;
    double pulls[4] = {};
    const bool open = exists && !gather_piece(pass, own, pulls);
    // Open pieces are few, so the whole block takes each.
    const bool any_open = __syncthreads_or(open);
    for (int turn = 0; any_open && turn < kPieceWarps; ++turn) {
      if (!__syncthreads_or(open && warp == turn)) continue;
      double share[4] = {};
      sum_terms(pass, Piece::of(pass, first + turn), share);
      for (int k = 0; k < 4; ++k) shares[warp][warp_lane()][k] = share[k];
      __syncthreads();
      for (int k = 0; k < 4 && warp == turn; ++k) {
        pulls[k] = 0;
        for (const auto& other : shares) pulls[k] += other[warp_lane()][k];
      }
    }
    for (int k = 0; k < 4 && exists && own.feature < pass.pitch; ++k) {
      pass.sums[own.row * pass.pitch + own.feature + k] += static_cast<float>(pulls[k]);
    }
  }
}

PairMatrix matrix_of(const Tensor& values) {
  return {address_of<float>(values), static_cast<int>(values.stride(1)),
          static_cast<int>(values.stride(2))};
}

}  // namespace

bool pulls_by_products(const Launcher& launch, const GradientPass& pass) {
  // Other GPUs lack fast float64 products, and a smaller pass ends before a second launch would.
  constexpr int64_t kLeastWork = int64_t{1} << 24;
  const int64_t pitch = pass.rows.size(2);
  const int64_t work = multiply_sizes(pass.rows.numel(), pass.others.size(1));
  const bool pays = pitch >= 16 && work >= kLeastWork;
  return pass.slope == Slope::euclidean && pass.rows.dtype() == Dtype::float32 &&
         pass.rows.size(0) == 1 && pitch <= 65536 && work > 0 && has_plain_pairs(pass) &&
         launch.gpu().architecture == 90 && kernel_override() != KernelOverride::portable &&
         (pays || kernel_override() == KernelOverride::tensor);
}

void add_pull_products(const Launcher& launch, const GradientPass& given, const Tensor& scratch) {
  const int64_t count = given.rows.size(1);
  const auto pitch = static_cast<int>(given.rows.size(2));
  const int64_t room = scratch.numel() / (pitch + 1);
  // Groups are multiplied in twos.
  const int64_t groups = ceil_div(pitch, 8);
  const int64_t even_groups = round_up(ceil_div(groups, ceil_div(groups, kGroups)), 2);
  const int64_t step = ceil_div(count, ceil_div(count, room));
  for (int64_t first = 0; first < count; first += step) {
    ProductPass pass{.rows = address_of<float>(given.rows) + first * pitch,
                     .others = address_of<float>(given.others),
                     .sums = address_of<float>(given.sums) + first * pitch,
                     .upstream = matrix_of(given.upstream.slice(1, first, count)),
                     .distances = matrix_of(given.distances.slice(1, first, count)),
                     .factor = static_cast<float>(given.factor),
                     .count = std::min(step, count - first),
                     .columns = given.others.size(1),
                     .pitch = pitch,
                     .groups = static_cast<int>(even_groups)};
    // Two waves of the two blocks that a multiprocessor runs at once.
    const int64_t splits =
        std::clamp<int64_t>(4 * launch.gpu().multiprocessors / pass.tiles(), 1, room / pass.count);
    pass.span = round_up(ceil_div(pass.columns, splits), 4 * kStage);
    pass.pulls = address_of<float>(scratch);
    pass.sizes = pass.pulls + pass.splits() * pass.count * pitch;
    launch(pull_products_kernel, {pass.tiles() * pass.splits(), 32 * kWarps}, pass);
    const int64_t pieces = pass.count * ceil_div(pitch, 128);
    launch(settle_pulls_kernel, {ceil_div(pieces, kPieceWarps), 32 * kPieceWarps}, pass, pieces);
  }
}

}  // namespace gunwale::detail::cuda
