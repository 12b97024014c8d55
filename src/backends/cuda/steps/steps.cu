// Steps, sorting and the sums of groups.
#include <bit>
#include <cub/device/device_radix_sort.cuh>

#include "backends/cuda/pairs/rows/working_rows.cuh"
#include "backends/cuda/runtime/backend.hpp"
#include "backends/cuda/runtime/runtime.hpp"
#include "backends/shared/steps.hpp"
#include "pairs/steps.hpp"

namespace gunwale::detail::cuda {
namespace {

constexpr int kThreads = 128;

/// A team beyond a warp is a whole block.
template <class Chosen>
constexpr int kStepThreads = std::max(kThreads, Chosen::kTeam);

template <class Chosen>
__global__ void __launch_bounds__(kStepThreads<Chosen>) step_kernel(Chosen chosen, int64_t count) {
  for (int64_t at = grid_thread() / Chosen::kTeam; at < count;
       at += grid_threads() / Chosen::kTeam) {
    if constexpr (Chosen::kTeam > 32) {
      chosen(BlockTeam(), at);
    } else {
      chosen(LaneTeam(Chosen::kTeam), at);
    }
  }
}

__global__ void number_kernel(const int64_t* labels, int64_t count, int64_t* keys, int64_t* rows) {
  for (int64_t row = grid_thread(); row < count; row += grid_threads()) {
    keys[row] = labels[row];
    rows[row] = row;
  }
}

struct SumsJob {
  SourceRows rows;
  int64_t count;
  int64_t features;
  int64_t groups;
  /// The rows by group, and the group of each of those.
  const int64_t* members;
  const int64_t* labels;
  const double* weights;
  /// Null, or two factors that take each row to unit length.
  double* scales;
  double* inverse_lengths;
  const double* about;
  double* sums;
};

/// Two factors that take a row to unit length.
__device__ double2 unit_factors(const SumsJob& job, const LaneTeam& team, int64_t row) {
  const auto value = [&](int64_t k) { return job.rows.read<double>(job.rows.origin(0, row), k); };
  const int64_t wide = job.rows.parts.dtype == Dtype::float64 ? job.features : 0;
  const double scale =
      scalar::unit_scale(scalar::team_max(team, wide, [&](int64_t k) { return fabs(value(k)); }));
  const double squares = scalar::team_sum(team, job.features, [&](int64_t k) {
    const double scaled = value(k) * scale;
    return scaled * scaled;
  });
  return {scale, 1 / sqrt(squares)};
}

__global__ void __launch_bounds__(kThreads) lengths_kernel(const __grid_constant__ SumsJob job) {
  const LaneTeam team(8);
  for (int64_t row = grid_thread() / 8; row < job.count; row += grid_threads() / 8) {
    const double2 factors = unit_factors(job, team, row);
    if (team.lane() > 0) continue;
    job.scales[row] = factors.x;
    job.inverse_lengths[row] = factors.y;
  }
}

/// Here the job's labels are by row.
__global__ void __launch_bounds__(kThreads)
    squares_kernel(const __grid_constant__ SumsJob job, bool unit_rows, double* squares) {
  const LaneTeam team(32);
  for (int64_t row = grid_thread() / 32; row < job.count; row += grid_threads() / 32) {
    const double2 factors = unit_rows ? unit_factors(job, team, row) : double2{1, 1};
    const double* centre = job.about + job.labels[row] * job.features;
    const int64_t origin = job.rows.origin(0, row);
    const double sum = scalar::team_sum(team, job.features, [&](int64_t k) {
      const double gap = job.rows.read<double>(origin, k) * factors.x * factors.y - centre[k];
      return gap * gap;
    });
    if (team.lane() == 0) squares[row] = sum;
  }
}

__device__ int64_t first_member(const SumsJob& job, int64_t group) {
  int64_t low = 0;
  for (int64_t high = job.count; low < high;) {
    const int64_t middle = (low + high) / 2;
    job.labels[middle] < group ? low = middle + 1 : high = middle;
  }
  return low;
}

/// A warp takes 32 features of a group. It has the loads of 32 members on their way before it adds
/// the first. T is the type of the rows, or void for any.
template <class T>
__global__ void __launch_bounds__(kThreads) sums_kernel(const __grid_constant__ SumsJob job) {
  using Value = std::conditional_t<std::is_void_v<T>, double, float>;
  constexpr int kAtOnce = std::is_void_v<T> ? 4 : 32;
  const int64_t parts = max(int64_t{1}, ceil_div(job.features, 32));
  const bool is_plain = job.weights == nullptr && job.scales == nullptr;
  for (int64_t item = grid_thread() / 32; item < job.groups * parts; item += grid_threads() / 32) {
    const int64_t group = item / parts;
    const int64_t feature = item % parts * 32 + warp_lane();
    const bool is_inside = feature < job.features;
    double* sums = job.sums + group * (job.features + 1);
    double sum = is_inside ? sums[feature] : 0;
    double total = sums[job.features];
    const double centre =
        is_inside && job.about != nullptr ? job.about[group * job.features + feature] : 0;
    const int64_t end = first_member(job, group + 1);
    int64_t first = first_member(job, group);
    const auto member_at = [&](int64_t at) {
      return job.members[min(at + warp_lane(), job.count - 1)];
    };
    for (int64_t next = member_at(first); first < end; first += kAtOnce) {
      const int64_t own = next;
      next = member_at(first + kAtOnce);
      Value values[kAtOnce];
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i) {
        const int64_t origin = __shfl_sync(kWholeWarp, job.rows.origin(0, own), i);
        if constexpr (std::is_void_v<T>) {
          values[i] = is_inside ? job.rows.read<double>(origin, feature) : 0;
        } else {
          values[i] = is_inside ? static_cast<float>(job.rows.run<T>(origin)[feature]) : 0;
        }
      }
      const double weight = job.weights != nullptr ? job.weights[own] : 1;
      const double scale = job.scales != nullptr ? job.scales[own] : 1;
      const double inverse = job.scales != nullptr ? job.inverse_lengths[own] : 1;
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i) {
        const auto of_member = [&](double value) {
          return is_plain ? 1 : __shfl_sync(kWholeWarp, value, i);
        };
        double value = values[i] * of_member(scale) * of_member(inverse);
        if (job.about != nullptr) value = (value - centre) * (value - centre);
        const double times = of_member(weight);
        if (first + i >= end) continue;
        sum += times * value;
        total += times;
      }
    }
    if (is_inside) sums[feature] = sum;
    if (feature == 0) sums[job.features] = total;
  }
}

class Kernels final : public StepKernels {
 public:
  void run(Call& call, const Step& step, int64_t count) const override {
    const Launcher launch(call);
    std::visit(
        [&]<class Chosen>(const Chosen& chosen) {
          launch(step_kernel<Chosen>,
                 {ceil_div(count * Chosen::kTeam, kStepThreads<Chosen>), kStepThreads<Chosen>},
                 chosen, count);
        },
        step.chosen);
  }

  void sort(Call& call, SortBuffers& pairs, int64_t count, int bits) const override {
    if (count == 0 || bits == 0) return;
    const Launcher launch(call);
    cub::DoubleBuffer keys(address_of<uint64_t>(pairs.keys[0]),
                           address_of<uint64_t>(pairs.keys[1]));
    cub::DoubleBuffer values(address_of<uint64_t>(pairs.values[0]),
                             address_of<uint64_t>(pairs.values[1]));
    std::size_t bytes = pairs.room.nbytes();
    check(cub::DeviceRadixSort::SortPairs(pairs.room.raw_data(), bytes, keys, values, count, 0,
                                          bits, launch.stream()),
          "sorting");
    if (keys.selector != 0) std::swap(pairs.keys[0], pairs.keys[1]);
    if (values.selector != 0) std::swap(pairs.values[0], pairs.values[1]);
  }

  void add_rows(Call& call, const GroupSums& task, SortBuffers& scratch) const override {
    const Launcher launch(call);
    const int64_t count = task.rows.size(0);
    const int64_t groups = task.sums.size(0);
    launch(number_kernel, {ceil_div(count, 256), 256}, address_of<int64_t>(task.labels), count,
           address_of<int64_t>(scratch.keys[0]), address_of<int64_t>(scratch.values[0]));
    sort(call, scratch, count, std::bit_width<uint64_t>(groups - 1));
    const Tensor& rows = task.rows;
    const SumsJob job{SourceRows::of(rows.unsqueeze(0), {}),
                      count,
                      rows.size(1),
                      groups,
                      address_of<int64_t>(scratch.values[0]),
                      address_of<int64_t>(scratch.keys[0]),
                      address_of<double>(task.weights),
                      task.unit_rows ? address_of<double>(scratch.keys[1]) : nullptr,
                      address_of<double>(scratch.values[1]),
                      address_of<double>(task.about),
                      address_of<double>(task.sums)};
    if (task.unit_rows) launch(lengths_kernel, {ceil_div(8 * count, kThreads), kThreads}, job);
    auto* kernel = sums_kernel<void>;
    if (rows.stride(1) == 1 && !rows.is_neg()) {
      if (rows.dtype() == Dtype::float32) kernel = sums_kernel<float>;
      if (rows.dtype() == Dtype::float16) kernel = sums_kernel<__half>;
      if (rows.dtype() == Dtype::bfloat16) kernel = sums_kernel<__nv_bfloat16>;
    }
    launch(kernel, {ceil_div(groups * ceil_div(job.features + 1, 32), kThreads / 32), kThreads},
           job);
  }

  void measure_rows(Call& call, const GroupSums& task, double* squares) const override {
    SumsJob job{SourceRows::of(task.rows.unsqueeze(0), {}), task.rows.size(0), task.rows.size(1)};
    job.labels = address_of<int64_t>(task.labels);
    job.about = address_of<double>(task.about);
    const Launcher launch(call);
    launch(squares_kernel, {ceil_div(32 * job.count, kThreads), kThreads}, job, task.unit_rows,
           squares);
  }
};

}  // namespace

const StepKernels& step_kernels() {
  static const Kernels kernels;
  return kernels;
}

}  // namespace gunwale::detail::cuda
