// A block sums the pulls on 128 rows x 32 features. With few such tiles the other rows are split
// among blocks, whose partial sums a second kernel adds in a fixed order.
#include "backends/cuda/elements.cuh"
#include "backends/cuda/gradient.hpp"
#include "backends/cuda/runtime.hpp"
#include "backends/cuda/threads.cuh"
#include "backends/shared/gradient_math.hpp"

namespace gunwale::detail::cuda {
namespace {

constexpr int kThreads = 256;
constexpr int kRows = 128;
constexpr int kFeatures = 32;
/// Enough tiles to fill a large GPU several times over.
constexpr int64_t kWantedTiles = 1024;

template <class T>
struct alignas(16) Four {
  T values[4];
};

template <class T>
struct PassView {
  T p_less_one;
  T factor;
  const T* rows;
  const T* others;
  T* sums;
  T* partials;
  int64_t rows_stride;
  int64_t others_stride;
  int64_t count;
  int64_t columns;
  int64_t pitch;
  /// Batch elements with sums of their own, and those that add to each.
  int64_t side_by_side;
  int64_t merged;
  int64_t splits;
  Parts upstream;
  Parts distances;
  scalar::PairIndex upstream_index;
  scalar::PairIndex distances_index;

  [[nodiscard]] constexpr int64_t tiles() const {
    return side_by_side * ceil_div(count, kRows) * ceil_div(pitch, kFeatures);
  }
};

/// Other rows in one pass through shared memory.
template <class T>
constexpr int kStage = 128 / sizeof(T);

template <class T>
struct Stage {
  Four<T> others[kStage<T>][kFeatures / 4];
  /// The spare group spreads a column over the banks.
  Four<T> weights[kStage<T>][kRows / 4 + 1];
  Four<T> seconds[kStage<T>][kRows / 4 + 1];
};

template <class T, Slope kSlope, bool kPairs>
__device__ __forceinline__ void fill_stage(Stage<T>& stage, const PassView<T>& pass,
                                           int64_t element, int64_t row, int64_t column,
                                           int64_t feature) {
  if (const int j = threadIdx.x / 8; j < kStage<T>) {
    const int64_t k = min(feature + threadIdx.x % 8 * 4, pass.pitch - 4);
    stage.others[j][threadIdx.x % 8] =
        *reinterpret_cast<const Four<T>*>(pass.others + element * pass.others_stride +
                                          min(column + j, pass.columns - 1) * pass.pitch + k);
  }
  constexpr bool kReads = reads_distances(kSlope);
  // Neighbouring threads take whichever axis is contiguous.
  const bool down = (kReads ? pass.distances_index : pass.upstream_index).row_stride == 1;
  const auto read = [](const Parts& parts, int64_t at) {
    const T value = parts.dtype == dtype_of<T> ? __ldg(parts.as<T>() + at) : parts.stored<T>(at);
    return parts.negate_real ? -value : value;
  };
#pragma unroll 4
  for (int pair = threadIdx.x; pair < kRows * kStage<T>; pair += kThreads) {
    const int r = down ? pair % kRows : pair / kStage<T>;
    const int c = down ? pair / kRows : pair % kStage<T>;
    const int64_t i = row + r;
    const int64_t j = column + c;
    scalar::Coefficients<T> found{};
    if (i < pass.count && j < pass.columns && pass.upstream_index.has(i, j)) {
      const T upstream = read(pass.upstream, pass.upstream_index.at(element, i, j));
      const T distance = kReads ? read(pass.distances, pass.distances_index.at(element, i, j)) : 0;
      found = scalar::coefficients_of(kSlope, kPairs, pass.factor * upstream, distance);
    }
    stage.weights[c][r / 4].values[r % 4] = found.weight;
    if (kReads) stage.seconds[c][r / 4].values[r % 4] = found.second;
  }
}

template <class T, Slope kSlope, bool kPairs>
__device__ __forceinline__ void add_stage(const Stage<T>& stage, int columns, const Four<T> (&a)[4],
                                          T p_less_one, Four<T> (&totals)[4]) {
  Four<T> sums[4] = {};
#pragma unroll(kSlope == Slope::powers || kPairs ? 1 : 4)
  for (int c = 0; c < columns; ++c) {
    const Four<T> b = stage.others[c][threadIdx.x % 8];
    const Four<T> weights = stage.weights[c][threadIdx.x / 8];
    const Four<T> seconds = stage.seconds[c][threadIdx.x / 8];
#pragma unroll
    for (int at = 0; at < 16; ++at) {
      const int r = at / 4;
      const int k = at % 4;
      T size = scalar::magnitude(a[r].values[k] - b.values[k]);
      if constexpr (kPairs) {
        size = scalar::modulus(a[r].values[k & 2] - b.values[k & 2],
                               a[r].values[k | 1] - b.values[k | 1]);
      }
      sums[r].values[k] =
          scalar::add_slope<kSlope, kPairs>(sums[r].values[k], a[r].values[k], b.values[k], size,
                                            weights.values[r], seconds.values[r], p_less_one);
    }
  }
#pragma unroll
  for (int at = 0; at < 16; ++at) totals[at / 4].values[at % 4] += sums[at / 4].values[at % 4];
}

template <class T, Slope kSlope, bool kPairs>
__global__ void __launch_bounds__(kThreads) pull_kernel(const __grid_constant__ PassView<T> pass) {
  __shared__ Stage<T> stage;
  const int64_t across = ceil_div(pass.pitch, kFeatures);
  const int64_t down = ceil_div(pass.count, kRows);
  const int64_t stages = ceil_div(pass.columns, kStage<T>);
  for (int64_t unit = blockIdx.x; unit < pass.tiles() * pass.splits; unit += gridDim.x) {
    const int64_t feature = unit % across * kFeatures;
    const int64_t row = unit / across % down * kRows;
    const int64_t own = unit / across / down % pass.side_by_side;
    const int64_t split = unit / pass.tiles();
    const int64_t my_row = row + threadIdx.x / 8 * 4;
    const int64_t k = feature + threadIdx.x % 8 * 4;
    Four<T> a[4];
    Four<T> totals[4] = {};
#pragma unroll
    for (int r = 0; r < 4; ++r) {
      a[r] = *reinterpret_cast<const Four<T>*>(pass.rows + own * pass.rows_stride +
                                               min(my_row + r, pass.count - 1) * pass.pitch +
                                               min(k, pass.pitch - 4));
    }
    for (int64_t at = split; at < pass.merged * stages; at += pass.splits) {
      const int64_t element = pass.merged > 1 ? at / stages : 0;
      const int64_t column = (at - element * stages) * kStage<T>;
      __syncthreads();
      fill_stage<T, kSlope, kPairs>(stage, pass, own + element, row, column, feature);
      __syncthreads();
      add_stage<T, kSlope, kPairs>(stage, min(int64_t{kStage<T>}, pass.columns - column), a,
                                   pass.p_less_one, totals);
    }
#pragma unroll
    for (int r = 0; r < 4; ++r) {
      if (my_row + r >= pass.count || k >= pass.pitch) continue;
      const int64_t within = (my_row + r) * pass.pitch + k;
      if (pass.splits > 1) {
        const int64_t matrix = (split * pass.side_by_side + own) * pass.count * pass.pitch;
        *reinterpret_cast<Four<T>*>(pass.partials + matrix + within) = totals[r];
      } else {
#pragma unroll
        for (int i = 0; i < 4; ++i)
          pass.sums[own * pass.rows_stride + within + i] += totals[r].values[i];
      }
    }
  }
}

template <class T>
__global__ void gather_kernel(const __grid_constant__ PassView<T> pass) {
  const int64_t matrix = pass.count * pass.pitch;
  const int64_t all = pass.side_by_side * matrix;
  for (int64_t at = grid_thread(); at < all; at += grid_threads()) {
    double sum = 0;
    for (int64_t split = 0; split < pass.splits; ++split) sum += pass.partials[split * all + at];
    pass.sums[at / matrix * pass.rows_stride + at % matrix] += static_cast<T>(sum);
  }
}

/// Normalizes, or with `sums` projects.
template <class T>
__global__ void unit_rows_kernel(T* rows, T* sums, double* lengths, int64_t count, int64_t pitch) {
  const LaneTeam team(8);
  for (int64_t row = grid_thread() / 8; row < count; row += grid_threads() / 8) {
    if (sums != nullptr) {
      scalar::project_row(team, sums + row * pitch, rows + row * pitch, pitch, lengths[row]);
      continue;
    }
    const double length = scalar::normalize_row(team, rows + row * pitch, pitch);
    if (team.lane() == 0) lengths[row] = length;
  }
}

template <class T>
void add_as(const Launcher& launch, const GradientPass& pass, const Tensor& scratch) {
  const int64_t count = pass.rows.size(1);
  const bool merges = pass.rows.stride(0) == 0;
  PassView<T> view{static_cast<T>(pass.p - 1),
                   static_cast<T>(pass.factor),
                   address_of<T>(pass.rows),
                   address_of<T>(pass.others),
                   address_of<T>(pass.sums),
                   address_of<T>(scratch),
                   pass.rows.stride(0),
                   pass.others.stride(0),
                   count,
                   pass.others.size(1),
                   pass.rows.size(2),
                   merges ? 1 : pass.rows.size(0),
                   merges ? pass.rows.size(0) : 1,
                   1,
                   Parts::of(pass.upstream),
                   Parts::of(pass.distances),
                   scalar::PairIndex::of(pass.upstream, count),
                   scalar::PairIndex::of(pass.distances, count)};
  view.splits = std::max<int64_t>(
      1, std::min({kWantedTiles / view.tiles(), view.merged * ceil_div(view.columns, 2 * kStage<T>),
                   scratch.numel() / (view.side_by_side * count * view.pitch)}));
  scalar::visit_slope(pass.slope, [&]<Slope kSlope>(std::integral_constant<Slope, kSlope>) {
    auto* kernel = pull_kernel<T, kSlope, false>;
    if constexpr (sizeof(T) == 8 && kSlope >= Slope::absolute) {
      if (pass.pairs) kernel = pull_kernel<T, kSlope, true>;
    }
    launch(kernel, {view.tiles() * view.splits, kThreads}, view);
  });
  if (view.splits == 1) return;
  launch(gather_kernel<T>, {ceil_div(view.side_by_side * count * view.pitch, kThreads), kThreads},
         view);
}

template <class T>
void unit_rows_as(Call& call, const Tensor& rows, const Tensor& sums, const Tensor& lengths) {
  const Launcher launch(call);
  launch(unit_rows_kernel<T>, {ceil_div(rows.size(0) * 8, kThreads), kThreads}, address_of<T>(rows),
         address_of<T>(sums), address_of<double>(lengths), rows.size(0), rows.size(1));
}

class Kernels final : public GradientKernels {
 public:
  [[nodiscard]] int64_t scratch_elements(int64_t rows, int64_t pitch) const override {
    return std::min(kWantedTiles * kRows * kFeatures, multiply_sizes(rows * pitch, 256));
  }

  void add(Call& call, const GradientPass& pass, const Tensor& scratch) const override {
    (pass.rows.dtype() == Dtype::float32 ? add_as<float> : add_as<double>)(Launcher(call), pass,
                                                                           scratch);
  }

  void normalize(Call& call, const Tensor& rows, const Tensor& lengths) const override {
    project(call, {}, rows, lengths);
  }

  void project(Call& call, const Tensor& sums, const Tensor& rows,
               const Tensor& lengths) const override {
    (rows.dtype() == Dtype::float32 ? unit_rows_as<float> : unit_rows_as<double>)(call, rows, sums,
                                                                                  lengths);
  }
};

}  // namespace

const GradientKernels& gradient_kernels() {
  static const Kernels kernels;
  return kernels;
}

}  // namespace gunwale::detail::cuda
