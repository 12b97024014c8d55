// Steps, sorting and the sums of groups, on the host's threads.
#include <numeric>

#include "backends/cpu/runtime/backend.hpp"
#include "backends/cpu/runtime/convert.hpp"
#include "backends/shared/steps.hpp"
#include "core/parallel.hpp"
#include "pairs/steps.hpp"

namespace gunwale::detail::cpu {
namespace {

/// Calls `use(first, count, terms)` for each piece of what a row adds to its group's sums.
template <class Use>
void for_each_term(const GroupSums& task, Run row, int64_t features, const double* about, Use use) {
  constexpr int64_t kPiece = Chunk::kBytes / sizeof(double);
  double values[kPiece];
  const int64_t item = item_size(row.dtype);
  const auto for_each_piece = [&](auto visit) {
    for (int64_t first = 0; first < features; first += kPiece) {
      const int64_t count = std::min(kPiece, features - first);
      Run piece = row;
      piece.data = static_cast<std::byte*>(row.data) + first * row.stride * item;
      convert_run({values, Dtype::float64}, piece, count);
      visit(first, count);
    }
  };
  double scale = 1;
  double inverse_length = 1;
  if (task.unit_rows) {
    double size = 0;
    double squares = 0;
    if (row.dtype == Dtype::float64) {
      for_each_piece([&](int64_t /*first*/, int64_t count) {
        for (int64_t k = 0; k < count; ++k) size = std::max(size, std::abs(values[k]));
      });
    }
    scale = scalar::unit_scale(size);
    for_each_piece([&](int64_t /*first*/, int64_t count) {
      for (int64_t k = 0; k < count; ++k) squares += (values[k] * scale) * (values[k] * scale);
    });
    inverse_length = 1 / std::sqrt(squares);
  }
  for_each_piece([&](int64_t first, int64_t count) {
    for (int64_t k = 0; k < count && task.unit_rows; ++k)
      values[k] = values[k] * scale * inverse_length;
    for (int64_t k = 0; k < count && about != nullptr; ++k) {
      values[k] = (values[k] - about[first + k]) * (values[k] - about[first + k]);
    }
    use(first, count, values);
  });
}

void add_row(const GroupSums& task, Run row, int64_t features, double weight, const double* about,
             double* __restrict sums) {
  const auto add = [&](int64_t first, int64_t count, const auto* terms) {
    for (int64_t k = 0; k < count; ++k) sums[first + k] += weight * terms[k];
  };
  if (row.dtype == Dtype::float32 && row.stride == 1 && !row.neg && !task.unit_rows &&
      about == nullptr) {
    add(0, features, static_cast<const float*>(row.data));
  } else {
    for_each_term(task, row, features, about, add);
  }
  sums[features] += weight;
}

class Kernels final : public StepKernels {
 public:
  void run(Call& call, const Step& step, int64_t count) const override {
    std::visit(
        [&]<class Chosen>(const Chosen& chosen) {
          constexpr int64_t kItems = 1024 / Chosen::kTeam;
          parallel_for(call, ceil_div(count, kItems), [&](int64_t task, int /*worker*/) {
            for (int64_t at = task * kItems; at < std::min(count, (task + 1) * kItems); ++at)
              chosen(scalar::Solo{}, at);
          });
        },
        step.chosen);
  }

  void sort(Call& call, SortBuffers& pairs, int64_t count, int bits) const override {
    constexpr int kDigit = 11;
    for (int shift = 0; shift < bits; shift += kDigit) {
      const auto* keys = address_of<uint64_t>(pairs.keys[0]);
      const auto* values = address_of<uint64_t>(pairs.values[0]);
      auto* sorted_keys = address_of<uint64_t>(pairs.keys[1]);
      auto* sorted_values = address_of<uint64_t>(pairs.values[1]);
      const uint64_t mask = (1U << std::min(kDigit, bits - shift)) - 1;
      std::array<int64_t, 1 << kDigit> starts{};
      for (int64_t i = 0; i < count; ++i) ++starts[keys[i] >> shift & mask];
      std::exclusive_scan(starts.begin(), starts.end(), starts.begin(), int64_t{0});
      for (int64_t i = 0; i < count; ++i) {
        const int64_t to = starts[keys[i] >> shift & mask]++;
        sorted_keys[to] = keys[i];
        sorted_values[to] = values[i];
      }
      std::swap(pairs.keys[0], pairs.keys[1]);
      std::swap(pairs.values[0], pairs.values[1]);
      call.poll();
    }
  }

  /// Each thread takes a range of the groups.
  void add_rows(Call& call, const GroupSums& task, SortBuffers& /*scratch*/) const override {
    const int64_t count = task.rows.size(0);
    const int64_t features = task.rows.size(1);
    const int64_t groups = task.sums.size(0);
    const int64_t share = ceil_div(groups, task.rows.numel() > 65536 ? call.threads() : 1);
    const auto* labels = address_of<int64_t>(task.labels);
    const auto* weights = address_of<double>(task.weights);
    const auto* about = address_of<double>(task.about);
    auto* sums = address_of<double>(task.sums);
    const Run origin = Run::along(task.rows, 0);
    const int64_t step = task.rows.stride(0) * item_size(origin.dtype);
    constexpr int64_t kAhead = 4;
    const int64_t fetched =
        origin.stride == 1 ? std::min<int64_t>(features * item_size(origin.dtype), 2048) : 0;
    parallel_for(call, ceil_div(groups, share), [&](int64_t part, int /*worker*/) {
      const auto is_own = [&](int64_t row) {
        return labels[row] >= part * share && labels[row] < (part + 1) * share;
      };
      for (int64_t row = 0; row < count; ++row) {
        if (row % 65536 == 0) poll_task();
        // The processor cannot foresee which rows a thread skips.
        if (row + kAhead < count && is_own(row + kAhead)) {
          const char* next = static_cast<char*>(origin.data) + (row + kAhead) * step;
          for (int64_t at = 0; at < fetched; at += 64) __builtin_prefetch(next + at);
        }
        if (!is_own(row)) continue;
        const int64_t group = labels[row];
        Run values = origin;
        values.data = static_cast<std::byte*>(origin.data) + row * step;
        add_row(task, values, features, weights != nullptr ? weights[row] : 1,
                about != nullptr ? about + group * features : nullptr,
                sums + group * (features + 1));
      }
    });
  }

  void measure_rows(Call& call, const GroupSums& task, double* squares) const override {
    const int64_t count = task.rows.size(0);
    const int64_t features = task.rows.size(1);
    const int64_t step = ceil_div(65536, features + 1);
    parallel_for(call, ceil_div(count, step), [&](int64_t part, int /*worker*/) {
      for (int64_t row = part * step; row < std::min(count, (part + 1) * step); ++row) {
        const int64_t group = address_of<int64_t>(task.labels)[row];
        squares[row] = 0;
        for_each_term(task, Run::along(task.rows, row * task.rows.stride(0)), features,
                      address_of<double>(task.about) + group * features,
                      [&](int64_t /*first*/, int64_t size, const double* terms) {
                        squares[row] += std::reduce(terms, terms + size);
                      });
      }
    });
  }
};

}  // namespace

const StepKernels& step_kernels() {
  static const Kernels kernels;
  return kernels;
}

}  // namespace gunwale::detail::cpu
