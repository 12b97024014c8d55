// From the caller's rows to working rows: converted, changed by the metric, and summarised.
#include "backends/cuda/pairs/launches.hpp"
#include "backends/cuda/pairs/rows/working_rows.cuh"
#include "backends/shared/pairs/row_summary.hpp"

namespace gunwale::detail::cuda {
namespace {

constexpr int kThreads = 256;

/// Converts the row at `origin`, and pads it with zeros.
template <class T>
__device__ __forceinline__ void copy_row(const LaneTeam team, const MetricView& metric,
                                         const SourceRows& source, int64_t origin, T* working) {
  const int64_t width = metric.row.width;
  const int64_t given_width = metric.recipe.given_width(width);
  if (!source.has_runs_of(dtype_of<T>)) {
    for (int64_t k = team.lane(); k < metric.pitch; k += team.size()) {
      working[k] = k < given_width ? source.read<T>(origin, k) : 0;
    }
    return;
  }
  const auto copy = [&]<class Unit>(Unit* to, const Unit* from, int64_t given, int64_t all) {
    for (int64_t first = team.lane(); first < all; first += 4 * team.size()) {
      // The loads come first, since the compiler cannot move them past the stores.
      Unit held[4] = {};
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        if (first + i * team.size() < given) held[i] = from[first + i * team.size()];
      }
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        if (first + i * team.size() < all) to[first + i * team.size()] = held[i];
      }
    }
  };
  const T* values = source.run<T>(origin);
  if (width != metric.pitch || reinterpret_cast<std::uintptr_t>(values) % 16 != 0)
    return copy(working, values, given_width, metric.pitch);
  const int64_t packs = width / Packed<T>::kCount;
  copy(reinterpret_cast<Packed<T>*>(working), reinterpret_cast<const Packed<T>*>(values), packs,
       packs);
}

template <class T>
__global__ void __launch_bounds__(kThreads)
    load_kernel(const __grid_constant__ MetricView metric, RowsView rows, SourceRows source,
                int team_size) {
  const LaneTeam team(team_size);
  const int64_t width = metric.row.width;
  for (int64_t at = grid_thread() / team_size; at < rows.batch * rows.count;
       at += grid_threads() / team_size) {
    const int64_t element = rows.batch > 1 ? at / rows.count : 0;
    const int64_t row = at - element * rows.count;
    const int64_t slot = element * rows.slots + row;
    T* working = static_cast<T*>(rows.working) + slot * metric.pitch;
    if (rows.working != source.parts.data)
      copy_row(team, metric, source, source.origin(element, row), working);
    team.sync();
    scalar::Normaliser* normaliser =
        rows.normalisers != nullptr ? rows.normalisers + slot : nullptr;
    if (normaliser != nullptr && rows.given != source.parts.data) {
      for (int64_t k = team.lane(); k < metric.pitch; k += team_size) {
        rows.given[slot * metric.pitch + k] = working[k];
      }
    }
    scalar::change_row(team, working, metric.recipe, metric.row, normaliser);
    // The padding is zeros, which change no floor.
    const T floor = scalar::floor_of<T>(team, width, metric.recipe, [&](auto visit) {
#pragma unroll 4
      for (int64_t at = team.lane(); at < metric.pitch / Packed<T>::kCount; at += team_size) {
        const Packed<T> pack = reinterpret_cast<const Packed<T>*>(working)[at];
        for (const T value : pack.at) visit(value);
      }
    });
    if (team.lane() == 0) static_cast<T*>(rows.floors)[slot] = floor;
    if (rows.lengths == nullptr) continue;
    const double length = scalar::row_length(team, working, width);
    if (team.lane() == 0) static_cast<T*>(rows.lengths)[slot] = static_cast<T>(length);
  }
}

}  // namespace

void load_rows(const Launcher& launch, const MetricView& metric, const RowsView& rows,
               const Tensor& tensor) {
  // One thread can take a short row that only needs copying.
  const bool is_copied = metric.recipe.change == RowChange::none && rows.lengths == nullptr;
  const int team = is_copied && metric.pitch <= 4 ? 1 : loading_team(metric.pitch);
  launch(metric.wide ? load_kernel<double> : load_kernel<float>,
         {ceil_div(rows.batch * rows.count, kThreads / team), kThreads}, metric, rows,
         SourceRows::of(tensor, metric.recipe), team);
}

}  // namespace gunwale::detail::cuda
