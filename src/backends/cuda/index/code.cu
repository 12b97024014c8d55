// Codes rows and queries. A block is one warp, and each of its teams works in shared memory.
#include "backends/cuda/index/launches.hpp"
#include "backends/cuda/pairs/rows/working_rows.cuh"

namespace gunwale::detail::cuda {
namespace {

/// The same as for a working row, so that the metric's change gives the same bits.
__host__ __device__ int team_size(const scalar::Coding& coding) {
  return loading_team(ceil_div(coding.row.width, 4) * 4);
}

/// Calls `code(team, coder, row)` with the row's features in place.
template <class Code>
__device__ void for_each_row(const scalar::Coding& coding, Parts rows, int64_t count, Code code) {
  extern __shared__ double rooms[];
  const LaneTeam team(team_size(coding));
  double* features = rooms + threadIdx.x / team.size() * (coding.depth * 3 / 2);
  const scalar::Coder coder(team, coding, features,
                            reinterpret_cast<float*>(features + coding.depth),
                            reinterpret_cast<float*>(features));
  const int width = coding.row.width;
  for (int64_t row = grid_thread() / team.size(); row < count;
       row += grid_threads() / team.size()) {
    team.sync();
    if (rows.dtype == Dtype::float32) {
#pragma unroll 8
      for (int k = team.lane(); k < width; k += team.size())
        features[k] = rows.as<float>()[row * width + k];
    } else {
      for (int k = team.lane(); k < width; k += team.size())
        features[k] = rows.stored<double>(row * width + k);
    }
    code(team, coder, row);
  }
}

__global__ void __launch_bounds__(32)
    rows_kernel(const __grid_constant__ scalar::Coding coding, Parts rows, int64_t count,
                std::uint8_t* high, std::uint8_t* low, scalar::CodeMarks* marks) {
  for_each_row(coding, rows, count, [&](const LaneTeam& team, const auto& coder, int64_t row) {
    const int64_t at = row * (coding.depth / 2);
    const scalar::CodeMarks own = coder.code_row(high + at, low + at);
    if (team.lane() == 0) marks[row] = own;
  });
}

__global__ void __launch_bounds__(32)
    queries_kernel(const __grid_constant__ scalar::Coding coding, Parts rows, QueriesView coded,
                   Lists lists, bool starts, float limit) {
  for_each_row(coding, rows, coded.count,
               [&](const LaneTeam& team, const auto& coder, int64_t query) {
                 std::int8_t* bytes = coded.bytes + query / kPanel * kPanel * coding.depth +
                                      place_of_query(query % kPanel) * 16;
                 const scalar::QueryMarks own = coder.code_query(
                     [&](int k, std::int8_t byte) { bytes[k / 16 * 16 * kPanel + k % 16] = byte; });
                 if (team.lane() > 0) return;
                 coded.marks[query] = own;
                 if (starts) {
                   lists.counts[query] = lists.settled[query] = 0;
                   lists.limits[query] = limit;
                 }
                 if (!isnan(own.base)) return;
                 lists.counts[query] = lists.capacity + 1;
                 lists.limits[query] = scalar::kClosedLimit;
               });
}

Launcher::Grid grid_for(const scalar::Coding& coding, int64_t rows) {
  const int teams = 32 / team_size(coding);
  return {ceil_div(rows, teams), 32, teams * coding.depth * 12};
}

}  // namespace

void code_rows(const Launcher& launch, const scalar::Coding& coding, const Tensor& rows,
               const Planes& codes) {
  launch(rows_kernel, grid_for(coding, rows.size(0)), coding, Parts::of(rows), rows.size(0),
         address_of<std::uint8_t>(codes[0]), address_of<std::uint8_t>(codes[1]),
         address_of<scalar::CodeMarks>(codes[2]));
}

void code_queries(const Launcher& launch, const scalar::Coding& coding, const Tensor& queries,
                  const QueriesView& coded, const Lists& lists, std::optional<float> limit) {
  launch(queries_kernel, grid_for(coding, coded.count), coding, Parts::of(queries), coded, lists,
         limit.has_value(), limit.value_or(0));
}

}  // namespace gunwale::detail::cuda
