// A block sums the pulls on a tile of rows by features, whose shape follows the rows' length. With
// few such tiles the other rows are split among blocks, whose partial sums a second kernel adds in
// a fixed order.
#include <cuda_pipeline.h>

#include "backends/cuda/pairs/gradient/gradient.hpp"
#include "backends/cuda/runtime/elements.cuh"
#include "backends/cuda/runtime/runtime.hpp"
#include "backends/cuda/runtime/threads.cuh"
#include "backends/shared/pairs/gradient_repair.hpp"

namespace gunwale::detail::cuda {
namespace {

constexpr int kThreads = 256;
/// The most threads across a tile's features, and down its rows, of which each takes four.
constexpr int kMostAcross = 16;
constexpr int kMostDown = 28;
constexpr int64_t kMostPartials = int64_t{1} << 22;

/// Groups of four features that a thread holds for each of its rows.
template <class T>
constexpr int kHeld = 8 / sizeof(T);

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
  /// See has_plain_pairs.
  bool plain;
  int across;
  int down;

  [[nodiscard]] constexpr int64_t tiles_across() const {
    return ceil_div(pitch, 4 * kHeld<T> * across);
  }
  [[nodiscard]] constexpr int64_t tiles_down() const { return ceil_div(count, 4 * down); }
  [[nodiscard]] constexpr int64_t tiles() const {
    return side_by_side * tiles_down() * tiles_across();
  }
};

/// Other rows in one pass through shared memory.
template <class T>
constexpr int kStage = 128 / sizeof(T);

template <class T>
struct Stage {
  Packed<T, 4> others[kStage<T>][kHeld<T> * kMostAcross];
  /// The spare group spreads a column over the banks.
  Packed<T, 4> weights[kStage<T>][kMostDown + 1];
  Packed<T, 4> seconds[kStage<T>][kMostDown + 1];
};

template <class T>
using Held = Packed<T, 4>[4][kHeld<T>];

template <class T, class Visit>
__device__ __forceinline__ void for_each_held(Visit visit) {
#pragma unroll
  for (int at = 0; at < 4 * kHeld<T>; ++at) visit(at / kHeld<T>, at % kHeld<T>);
}

template <class T>
constexpr T kLeastNormal = std::numeric_limits<T>::min();

template <class T>
struct PairValues {
  T upstream;
  T distance;
};

/// In any dtype and layout; zeros where there is no pair.
template <class T>
__device__ __noinline__ PairValues<T> read_pair(const PassView<T>& pass, bool with_distance,
                                                int64_t element, int64_t i, int64_t j) {
  if (i >= pass.count || j >= pass.columns || !pass.upstream_index.has(i, j)) return {};
  return {pass.upstream.template read<T>(pass.upstream_index.at(element, i, j), 0),
          with_distance ? pass.distances.template read<T>(pass.distances_index.at(element, i, j), 0)
                        : 0};
}

/// Returns whether this thread stored a `second` that the Euclidean slope cannot leave out.
template <class T, Slope kSlope, bool kPairs>
__device__ __forceinline__ bool fill_stage(Stage<T>& stage, const PassView<T>& pass,
                                           int64_t element, int64_t row, int64_t column,
                                           int64_t feature) {
  constexpr int kLine = kHeld<T> * kMostAcross;
  const int64_t k = min(feature + threadIdx.x % kLine * 4, pass.pitch - 4);
#pragma unroll
  for (int first = 0; first < kStage<T>; first += kThreads / kLine) {
    const int c = first + threadIdx.x / kLine;
    const T* from = pass.others + element * pass.others_stride +
                    min(column + c, pass.columns - 1) * pass.pitch + k;
#pragma unroll
    for (int i = 0; i < 4; i += 16 / sizeof(T)) {
      __pipeline_memcpy_async(stage.others[c][threadIdx.x % kLine].at + i, from + i, 16);
    }
  }
  __pipeline_commit();

  constexpr bool kReads = reads_distances(kSlope);
  // Neighbouring threads take whichever axis is contiguous.
  const bool by_rows = (kReads ? pass.distances_index : pass.upstream_index).row_stride == 1;
  // Pairs past an edge repeat those on it; no sum that is kept takes them.
  const int last_row = min(pass.count - row, int64_t{4 * kMostDown}) - 1;
  const int last_column = min(pass.columns - column, int64_t{kStage<T>}) - 1;
  const auto origin = [&](const Parts& parts, const scalar::PairIndex& index) {
    return parts.as<T>() + element * index.batch_stride + row * index.row_stride +
           column * index.column_stride;
  };
  const T* upstream = origin(pass.upstream, pass.upstream_index);
  const T* distances = origin(pass.distances, pass.distances_index);
  bool needs_seconds = false;
#pragma unroll 1
  for (int at = threadIdx.x; at < pass.down * kStage<T>; at += kThreads) {
    const int group = by_rows ? at / (2 * kStage<T>)*2 + at % 2 : at / kStage<T>;
    const int c = (by_rows ? at / 2 : at) % kStage<T>;
    const auto read = [&](const T* values, const scalar::PairIndex& index, int r) {
      return __ldg(values + (min(4 * group + r, last_row) * static_cast<int>(index.row_stride) +
                             min(c, last_column) * static_cast<int>(index.column_stride)));
    };
    PairValues<T> pairs[4];
    if (pass.plain) {
#pragma unroll
      for (int r = 0; r < 4; ++r) {
        pairs[r] = {read(upstream, pass.upstream_index, r),
                    kReads ? read(distances, pass.distances_index, r) : 0};
      }
    } else {
#pragma unroll
      for (int r = 0; r < 4; ++r) {
        pairs[r] = read_pair(pass, kReads, element, row + 4 * group + r, column + c);
      }
    }
    Packed<T, 4> weights;
    Packed<T, 4> seconds;
#pragma unroll
    for (int r = 0; r < 4; ++r) {
      auto [weight, second] = scalar::coefficients_of(
          kSlope, kPairs, pass.factor * pairs[r].upstream, pairs[r].distance);
      if constexpr (kSlope == Slope::euclidean) {
        // One coefficient does for two, unless their product overflows or underflows.
        const T both = weight * second;
        const bool safe = isfinite(both) && (weight == 0 || fabs(both) >= kLeastNormal<T>);
        if (safe) weight = both, second = 1;
        needs_seconds |= !safe;
      }
      weights.at[r] = weight;
      seconds.at[r] = second;
    }
    stage.weights[c][group] = weights;
    if (kReads) stage.seconds[c][group] = seconds;
  }
  __pipeline_wait_prior(0);
  return needs_seconds;
}

/// `group` and `lane` are the thread's place down and across the tile.
template <class T, Slope kSlope, bool kPairs>
__device__ __forceinline__ void add_stage(const Stage<T>& stage, const PassView<T>& pass,
                                          int columns, int group, int lane, const Held<T>& a,
                                          Held<T>& totals) {
  Held<T> sums = {};
#pragma unroll(kSlope == Slope::squares || kSlope == Slope::products ? 2 : 1)
  for (int c = 0; c < columns; ++c) {
    const Packed<T, 4> weights = stage.weights[c][group];
    const Packed<T, 4> seconds = stage.seconds[c][group];
#pragma unroll
    for (int h = 0; h < kHeld<T>; ++h) {
      const Packed<T, 4> others = stage.others[c][h * pass.across + lane];
      const T(&b)[4] = others.at;
#pragma unroll
      for (int at = 0; at < 16; ++at) {
        const int r = at / 4;
        const int k = at % 4;
        const T(&own)[4] = a[r][h].at;
        T& sum = sums[r][h].at[k];
        if constexpr (kSlope == Slope::absolute && sizeof(T) == 4) {
          // The gap lends its sign bit, which takes half the comparisons of add_slope.
          const float gap = own[k] - b[k];
          const unsigned sign = __float_as_uint(gap) & 0x80000000U;
          if (gap != 0) sum += __uint_as_float(__float_as_uint(weights.at[r]) ^ sign);
          continue;
        }
        T size = scalar::magnitude(own[k] - b[k]);
        if constexpr (kPairs) size = scalar::modulus(own[k & 2] - b[k & 2], own[k | 1] - b[k | 1]);
        sum = scalar::add_slope<kSlope, kPairs>(sum, own[k], b[k], size, weights.at[r],
                                                seconds.at[r], pass.p_less_one);
      }
    }
  }
  for_each_held<T>([&](int r, int h) {
#pragma unroll
    for (int k = 0; k < 4; ++k) totals[r][h].at[k] += sums[r][h].at[k];
  });
}

template <class T, Slope kSlope, bool kPairs>
__global__ void __launch_bounds__(kThreads, 2)
    pull_kernel(const __grid_constant__ PassView<T> pass) {
  __shared__ Stage<T> stage;
  const int64_t stages = ceil_div(pass.columns, kStage<T>);
  const int group = threadIdx.x / pass.across;
  const int lane = threadIdx.x % pass.across;
  for (int64_t unit = blockIdx.x; unit < pass.tiles() * pass.splits; unit += gridDim.x) {
    const int64_t feature = unit % pass.tiles_across() * pass.across * 4 * kHeld<T>;
    const int64_t row = unit / pass.tiles_across() % pass.tiles_down() * 4 * pass.down;
    const int64_t own = unit / pass.tiles_across() / pass.tiles_down() % pass.side_by_side;
    const int64_t split = unit / pass.tiles();
    const auto row_of = [&](int r) { return row + 4 * group + r; };
    const auto feature_of = [&](int h) { return feature + 4 * (h * pass.across + lane); };
    Held<T> a;
    Held<T> totals = {};
    for_each_held<T>([&](int r, int h) {
      a[r][h] = *reinterpret_cast<const Packed<T, 4>*>(pass.rows + own * pass.rows_stride +
                                                       min(row_of(r), pass.count - 1) * pass.pitch +
                                                       min(feature_of(h), pass.pitch - 4));
    });
    for (int64_t at = split; at < pass.merged * stages; at += pass.splits) {
      const int64_t element = pass.merged > 1 ? at / stages : 0;
      const int64_t column = (at - element * stages) * kStage<T>;
      __syncthreads();
      const bool needs_seconds = __syncthreads_or(
          fill_stage<T, kSlope, kPairs>(stage, pass, own + element, row, column, feature));
      const int columns = group < pass.down ? min(int64_t{kStage<T>}, pass.columns - column) : 0;
      if (kSlope == Slope::euclidean && !needs_seconds) {
        add_stage<T, Slope::squares, false>(stage, pass, columns, group, lane, a, totals);
      } else {
        add_stage<T, kSlope, kPairs>(stage, pass, columns, group, lane, a, totals);
      }
    }
    for_each_held<T>([&](int r, int h) {
      if (group >= pass.down || row_of(r) >= pass.count || feature_of(h) >= pass.pitch) return;
      const int64_t within = row_of(r) * pass.pitch + feature_of(h);
      if (pass.splits > 1) {
        const int64_t matrix = (split * pass.side_by_side + own) * pass.count * pass.pitch;
        *reinterpret_cast<Packed<T, 4>*>(pass.partials + matrix + within) = totals[r][h];
        return;
      }
#pragma unroll
      for (int k = 0; k < 4; ++k) {
        pass.sums[own * pass.rows_stride + within + k] += totals[r][h].at[k];
      }
    });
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

template <class T>
__global__ void spoiled_kernel(T* sums, bool* flags, int64_t count, int64_t pitch) {
  const LaneTeam team(pitch > 64 ? 32 : 8);
  for (int64_t row = grid_thread() / team.size(); row < count;
       row += grid_threads() / team.size()) {
    const bool spoiled = scalar::clear_if_spoiled(team, sums + row * pitch, pitch);
    if (team.lane() == 0) flags[row] = spoiled;
  }
}

/// A warp for each row of the sums.
template <class T>
__global__ void __launch_bounds__(kThreads)
    repair_kernel(const __grid_constant__ PassView<T> pass, scalar::SlopeRule rule,
                  const bool* flags) {
  for (int64_t at = grid_thread() / 32; at < pass.side_by_side * pass.count;
       at += grid_threads() / 32) {
    const int64_t own = at / pass.count;
    const int64_t row = at % pass.count;
    const int64_t start = own * pass.rows_stride + row * pass.pitch;
    if (!flags[start / pass.pitch]) continue;
    for (int64_t element = own; element < own + pass.merged; ++element) {
      const auto pull_of = [&](int64_t j) {
        const PairValues<T> pair = read_pair(pass, reads_distances(rule.slope), element, row, j);
        return scalar::PairPull<T>{static_cast<double>(pass.factor) * pair.upstream, pair.distance,
                                   pass.others + element * pass.others_stride + j * pass.pitch};
      };
      scalar::repair_row<4>(LaneTeam(32), rule, pass.rows + start, pass.columns, pass.pitch,
                            pull_of, pass.sums + start);
    }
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
PassView<T> view_of(const GradientPass& pass, const Tensor& scratch) {
  const int64_t count = pass.rows.size(1);
  const bool merges = pass.rows.stride(0) == 0;
  return {static_cast<T>(pass.p - 1),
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
}

template <class T>
void add_as(const Launcher& launch, const GradientPass& pass, const Tensor& scratch) {
  PassView<T> view = view_of<T>(pass, scratch);
  const int64_t count = view.count;
  view.plain = has_plain_pairs(pass);
  const int64_t lanes = ceil_div(view.pitch, 4 * kHeld<T>);
  view.across = static_cast<int>(ceil_div(lanes, ceil_div(lanes, kMostAcross)));
  // An even number, since fill_stage takes groups of rows in twos.
  view.down = std::min(kMostDown, kThreads / view.across / 2 * 2);
  // Two blocks run on a multiprocessor at once.
  const int64_t wanted = 4 * launch.gpu().multiprocessors;
  view.splits = std::max<int64_t>(
      1, std::min({wanted / view.tiles(), view.merged * ceil_div(view.columns, 2 * kStage<T>),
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

template <class Visit>
void visit_rows(const Tensor& rows, Visit visit) {
  rows.dtype() == Dtype::float32 ? visit(float{}) : visit(double{});
}

class Kernels final : public GradientKernels {
 public:
  [[nodiscard]] int64_t pack() const override { return 4; }
  [[nodiscard]] int64_t scratch_elements(int64_t rows, int64_t pitch) const override {
    return std::min(kMostPartials, multiply_sizes(rows * pitch, 256));
  }

  void add(Call& call, const GradientPass& pass, const Tensor& scratch) const override {
    const Launcher launch(call);
    if (pulls_by_products(launch, pass)) return add_pull_products(launch, pass, scratch);
    visit_rows(pass.rows, [&]<class T>(T) { add_as<T>(launch, pass, scratch); });
  }

  void find_spoiled(Call& call, const SpoiledRows& spoiled) const override {
    const Launcher launch(call);
    const Tensor& sums = spoiled.sums;
    visit_rows(sums, [&]<class T>(T) {
      launch(spoiled_kernel<T>, {ceil_div(sums.size(0) * 32, kThreads), kThreads},
             address_of<T>(sums), address_of<bool>(spoiled.flags), sums.size(0), sums.size(1));
    });
  }

  void repair(Call& call, const GradientPass& pass, const SpoiledRows& spoiled) const override {
    const Launcher launch(call);
    visit_rows(pass.rows, [&]<class T>(T) {
      const PassView<T> view = view_of<T>(pass, {});
      launch(repair_kernel<T>, {ceil_div(view.side_by_side * view.count * 32, kThreads), kThreads},
             view, scalar::SlopeRule::of(pass), spoiled.first_of(pass));
    });
  }

  void normalize(Call& call, const Tensor& rows, const Tensor& lengths) const override {
    project(call, {}, rows, lengths);
  }

  void project(Call& call, const Tensor& sums, const Tensor& rows,
               const Tensor& lengths) const override {
    const Launcher launch(call);
    visit_rows(rows, [&]<class T>(T) {
      launch(unit_rows_kernel<T>, {ceil_div(rows.size(0) * 8, kThreads), kThreads},
             address_of<T>(rows), address_of<T>(sums), address_of<double>(lengths), rows.size(0),
             rows.size(1));
    });
  }
};

}  // namespace

bool has_plain_pairs(const GradientPass& pass) {
  const auto is_plain = [&](const Tensor& values) {
    return values.rank() == 3 && values.dtype() == pass.rows.dtype() && !values.is_neg() &&
           std::max(std::abs(values.stride(1)), std::abs(values.stride(2))) < 1 << 23;
  };
  return is_plain(pass.upstream) && (is_plain(pass.distances) || !reads_distances(pass.slope));
}

const GradientKernels& gradient_kernels() {
  static const Kernels kernels;
  return kernels;
}

}  // namespace gunwale::detail::cuda
