// Launches the fused products, and merges the parts that they leave for each tile.
#include "backends/cuda/loss/fused_product.cuh"
#include "backends/cuda/loss/loss.hpp"
#include "backends/cuda/pairs/launches.hpp"
#include "backends/cuda/runtime/library.hpp"
#include "gunwale/error.hpp"

namespace gunwale::detail::cuda {
namespace {

using namespace fused;

/// Shares stay below e^40, so neither their sums nor the factors that undo them leave float32.
constexpr double kHighestRise = 40;

struct Merge {
  LossRule rule;
  const Part* parts;
  int64_t lines;
  int64_t count;
  Aims aims;
  int64_t first_class;
  int64_t classes;
  TokenSummary* summaries;
  /// For shares. The first merge raises the pulls that are too low, and chooses their units to be
  /// computed again; the second has nothing to do unless it did.
  RowPull* pulls = nullptr;
  int* chosen = nullptr;
  bool is_second = false;
};

/// A warp takes a line.
__global__ void __launch_bounds__(256) merge_kernel(const __grid_constant__ Merge job) {
  int* any_chosen = job.chosen + ceil_div(job.lines, kUnitRows);
  if (job.is_second && *any_chosen == 0) return;
  const LaneTeam warp(32);
  const auto larger = [](float a, float b) { return fmaxf(a, b); };
  for (int64_t line = grid_thread() / 32; line < job.lines; line += grid_threads() / 32) {
    if (job.aims.ignores(line)) continue;
    const Part* parts = job.parts + line * job.count;
    float max = kNoMax;
    float before = kNoMax;
    for (int64_t i = warp.lane(); i < job.count; i += 32) {
      max = fmaxf(max, parts[i].max);
      before = fmaxf(before, parts[i].before);
    }
    max = warp.reduce(max, larger);
    const loss::Falls<float> falls(job.rule, max);
    TokenSummary found{max, 0, 0, loss::kUndefined, warp.reduce(before, larger)};
    for (int64_t i = warp.lane(); i < job.count; i += 32) {
      TokenSummary part{0, parts[i].sum, parts[i].moment};
      if (job.pulls == nullptr) loss::rebase(part, max, falls.of(parts[i].max));
      found.sum += part.sum;
      found.moment += part.moment;
    }
    found.sum = warp.sum(found.sum);
    found.moment = warp.sum(found.moment);
    if (warp.lane() > 0) continue;
    if (job.pulls != nullptr) {
      const double rise = loss::drop<double>(job.rule, max, job.pulls[line].max);
      loss::rebase<double>(found, max, -rise);
      if (rise > kHighestRise) {
        job.pulls[line].max = max;
        job.chosen[line / kUnitRows] = *any_chosen = 1;
      }
    }
    TokenSummary& summary = job.summaries[line];
    const int64_t own = job.aims.column(line, job.first_class, job.classes);
    if (own >= 0 && own < job.classes) found.target = summary.target;
    if (job.first_class > 0) {
      loss::merge(summary, found, job.rule);
    } else {
      summary = found;
    }
  }
}

struct AimJob {
  const __nv_bfloat16* hidden;
  int64_t hidden_pitch;
  const __nv_bfloat16* weight;
  int64_t weight_pitch;
  int64_t rows;
  int64_t classes;
  int64_t features;
  Strided bias;
  Aims aims;
  RowPull* pulls;
};

/// A warp takes a row.
__global__ void __launch_bounds__(256) aim_kernel(const __grid_constant__ AimJob job) {
  using Pack = Packed<__nv_bfloat16>;
  const LaneTeam warp(32);
  for (int64_t row = grid_thread() / 32; row < job.rows; row += grid_threads() / 32) {
    const int64_t own = job.aims.column(row, 0, job.classes);
    float logit = 0;
    if (own >= 0 && own < job.classes) {
      const auto* a = reinterpret_cast<const Pack*>(job.hidden + row * job.hidden_pitch);
      const auto* b = reinterpret_cast<const Pack*>(job.weight + own * job.weight_pitch);
#pragma unroll 4
      for (int64_t k = warp.lane(); k < job.features / Pack::kCount; k += 32) {
        const Pack of_a = a[k];
        const Pack of_b = b[k];
#pragma unroll
        for (int i = 0; i < Pack::kCount; ++i)
          logit = fmaf(unpacked(of_a.at[i]), unpacked(of_b.at[i]), logit);
      }
      logit = warp.sum(logit);
      if (job.bias.data != nullptr) logit += static_cast<float>(job.bias.read(own));
    }
    // A masked target must leave the falls of masked classes defined.
    if (warp.lane() == 0)
      job.pulls[row] = {logit < kNoMax ? kNoMax : logit, job.aims.ignores(row) ? 0.0 : 1.0};
  }
}

/// A warp takes a row.
template <class T>
__global__ void __launch_bounds__(256)
    scale_rows_kernel(T* to, const T* from, int64_t pitch, int64_t rows, int64_t width,
                      const float* factors) {
  using Pack = Packed<T>;
  for (int64_t row = grid_thread() / 32; row < rows; row += grid_threads() / 32) {
    const float factor = factors[row];
    for (int64_t k = warp_lane(); k < width / Pack::kCount; k += 32) {
      Pack pack = reinterpret_cast<const Pack*>(from + row * pitch)[k];
#pragma unroll
      for (T& value : pack.at) {
        const float wide = unpacked(value);
        value = rounded_to<T>((sizeof(T) == 4 || isfinite(wide) ? wide : 0) * factor);
      }
      reinterpret_cast<Pack*>(to + row * width)[k] = pack;
    }
  }
}

/// Boxes of `rows` x 128 bytes, swizzled.
CUtensorMap map_of(const Tensor& matrix, cuuint32_t rows) {
  static const Library driver("cuda", 1);
  static const auto encode = GUNWALE_FIND(driver, cuTensorMapEncodeTiled);
  const cuuint64_t sizes[] = {static_cast<cuuint64_t>(matrix.size(1)),
                              static_cast<cuuint64_t>(matrix.size(0))};
  const cuuint64_t pitch = 2 * matrix.stride(0);
  const cuuint32_t box[] = {kBoxWidth, rows};
  const cuuint32_t steps[] = {1, 1};
  CUtensorMap map;
  const CUresult status =
      encode(&map, CU_TENSOR_MAP_DATA_TYPE_BFLOAT16, 2, matrix.raw_data(), sizes, &pitch, box,
             steps, CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B,
             CU_TENSOR_MAP_L2_PROMOTION_L2_256B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  if (status != CUDA_SUCCESS)
    throw DeviceError("CUDA error " + std::to_string(status) + " while describing a matrix");
  return map;
}

Job job_of(const FusedTile& tile, const Tensor& out = {}) {
  constexpr double kLog2e = std::numbers::log2e;
  const LossRule& rule = tile.rule;
  const int64_t features = tile.hidden.size(1);
  Job job{map_of(tile.hidden, kRows), map_of(tile.weight, kRows),
          out.defined() ? map_of(out, 16) : CUtensorMap{}};
  job.rows = static_cast<int>(tile.hidden.size(0));
  job.columns = static_cast<int>(tile.weight.size(0));
  job.steps = static_cast<int>(ceil_div(features, kBoxWidth));
  job.down = static_cast<int>(ceil_div(job.rows, kUnitRows));
  job.across = static_cast<int>(ceil_div(job.columns, kColumns));
  const int64_t most = std::clamp<int64_t>(16 * kMiB / (2 * kUnitRows * features), 4, 32);
  job.band = static_cast<int>(ceil_div(job.down, ceil_div(job.down, most)));
  job.scale = static_cast<float>(kLog2e * (rule.cap > 0 ? 2 * rule.scale / rule.cap : rule.scale));
  job.cap = static_cast<float>(kLog2e * rule.cap);
  job.bias = Strided::of(tile.bias);
  job.aims = tile.aims;
  job.first_class = tile.first_class;
  job.row_parts = address_of<Part>(tile.scratch);
  job.column_parts = job.row_parts + int64_t{job.rows} * job.across;
  return job;
}

template <Mode kMode>
void launch_product(const Launcher& launch, const Job& job) {
  auto* kernel = product_kernel<kMode, false>;
  if constexpr (kMode != Mode::sums_both_ways && kMode != Mode::slopes_both_ways) {
    if (job.cap > 0) kernel = product_kernel<kMode, true>;
  }
  check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, kSharedBytes),
        "reserving shared memory");
  const int64_t blocks = std::min<int64_t>(launch.gpu().multiprocessors, launch.max_grid());
  launch(kernel, {2 * std::min(blocks / 2, int64_t{job.down} * job.across), kThreads, kSharedBytes},
         job);
}

void launch_merge(const Launcher& launch, const Merge& merge) {
  launch(merge_kernel, {ceil_div(merge.lines, 8), 256}, merge);
}

Merge rows_of(const FusedTile& tile, const Job& job) {
  return {tile.rule, job.row_parts,   job.rows,    job.across,
          job.aims,  job.first_class, job.columns, job.summaries};
}

class Kernels final : public FusedKernels {
 public:
  /// The chosen units take the place of the columns' parts.
  [[nodiscard]] int64_t scratch_bytes(TileShape tile, bool both_ways) const override {
    const int64_t down = ceil_div(tile.rows, kUnitRows);
    const int64_t of_rows = multiply_sizes(tile.rows, ceil_div(tile.columns, kColumns));
    const int64_t rest = both_ways ? multiply_sizes(2 * down, tile.columns) : down + 1;
    return multiply_sizes(add_sizes(of_rows, rest), sizeof(Part));
  }

  void summarise(Call& call, const FusedTile& tile, TokenSummary* of_rows, TokenSummary* of_columns,
                 int64_t columns) const override {
    const Launcher launch(call);
    Job job = job_of(tile);
    job.summaries = of_rows;
    job.summed_columns = static_cast<int>(columns);
    columns > 0 ? launch_product<Mode::sums_both_ways>(launch, job)
                : launch_product<Mode::sums>(launch, job);
    launch_merge(launch, rows_of(tile, job));
    launch_merge(launch, {tile.rule,
                          job.column_parts,
                          columns,
                          2 * job.down,
                          {.has_targets = false},
                          tile.aims.first_row,
                          job.rows,
                          of_columns});
  }

  void aim(Call& call, const FusedTile& tile, RowPull* pulls) const override {
    const Launcher launch(call);
    const Tensor& hidden = tile.hidden;
    launch(aim_kernel, {ceil_div(hidden.size(0), 8), 256},
           {address_of<__nv_bfloat16>(hidden), hidden.stride(0),
            address_of<__nv_bfloat16>(tile.weight), tile.weight.stride(0), hidden.size(0),
            tile.weight.size(0), hidden.size(1), Strided::of(tile.bias), tile.aims, pulls});
  }

  void share(Call& call, const FusedTile& tile, RowPull* pulls, TokenSummary* of_rows,
             const Tensor& out) const override {
    const Launcher launch(call);
    Job job = job_of(tile, out);
    job.summaries = of_rows;
    job.row_pulls = pulls;
    Merge merge = rows_of(tile, job);
    merge.pulls = pulls;
    merge.chosen = reinterpret_cast<int*>(job.column_parts);
    check(cudaMemsetAsync(merge.chosen, 0, (job.down + 1) * sizeof(int), launch.stream()),
          "clearing");
    for (const bool is_second : {false, true}) {
      merge.is_second = is_second;
      job.chosen = is_second ? merge.chosen : nullptr;
      launch_product<Mode::shares>(launch, job);
      launch_merge(launch, merge);
    }
  }

  void scale_rows(Call& call, const Tensor& to, const Tensor& from,
                  const Tensor& factors) const override {
    const Launcher launch(call);
    const auto scale = [&]<class T>(T) {
      launch(scale_rows_kernel<T>, {ceil_div(to.size(0), 8), 256}, address_of<T>(to),
             address_of<T>(from), from.stride(0), to.size(0), to.size(1),
             address_of<float>(factors));
    };
    to.dtype() == Dtype::float32 ? scale(float{}) : scale(__nv_bfloat16{});
  }

  void slopes(Call& call, const FusedTile& tile, const RowPull* of_rows, const RowPull* of_columns,
              const Tensor& out) const override {
    const Launcher launch(call);
    Job job = job_of(tile, out);
    job.row_pulls = of_rows;
    job.column_pulls = of_columns;
    of_columns != nullptr ? launch_product<Mode::slopes_both_ways>(launch, job)
                          : launch_product<Mode::slopes>(launch, job);
  }
};

}  // namespace

const FusedKernels* fused_kernels([[maybe_unused]] Device device) {
#ifdef GUNWALE_HAS_HOPPER
  static const Kernels kernels;
  std::string reason;
  if (device.index >= built_backend(DeviceType::cuda).device_count(reason)) return nullptr;
  if (gpu(device.index).architecture == 90 && kernel_override() != KernelOverride::portable)
    return &kernels;
#endif
  return nullptr;
}

}  // namespace gunwale::detail::cuda
