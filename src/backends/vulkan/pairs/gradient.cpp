#include <bit>

#include "backends/vulkan/runtime/backend.hpp"
#include "backends/vulkan/runtime/launcher.hpp"
#include "core/fail.hpp"
#include "pairs/gradient/kernels.hpp"

namespace gunwale::detail::vulkan {
namespace {

/// Where a work group takes a whole row in one dispatch, that is within lavapipe's loop limit.
void require_short_rows(const Call& call, std::string_view whose, int64_t pitch) {
  constexpr int64_t kLongestRow = 1 << 21;
  if (pitch <= kLongestRow) return;
  fail<Unsupported>(call.op(), "on {} {} rows hold at most {} numbers, got {}",
                    to_string(call.device()), whose, kLongestRow, pitch);
}

void run_unit_rows(const Call& call, const Tensor& sums, const Tensor& rows,
                   const Tensor& lengths) {
  const int64_t pitch = rows.size(1);
  require_short_rows(call, "a cosine's", pitch);
  const Launcher launch(call);
  launch.run(
      {&shaders::unit_rows},
      UnitRowArguments{launch.address(rows), launch.address(lengths), launch.address(sums), pitch},
      rows.size(0), (1 << 27) / (pitch + 2048));
}

class VulkanGradients final : public GradientKernels {
 public:
  [[nodiscard]] int64_t scratch_elements(int64_t /*rows*/, int64_t /*pitch*/) const override {
    return 0;
  }

  void add(Call& call, const GradientPass& pass, const Tensor& /*scratch*/) const override {
    constexpr int64_t kOthersAtOnce = 16384;
    const Launcher launch(call);
    PullArguments args{};
    args.rows = launch.view(pass.rows);
    args.others = launch.view(pass.others);
    args.sums = launch.view(pass.sums);
    args.upstream = launch.view(pass.upstream);
    args.distances = launch.view(pass.distances);
    args.count = pass.rows.size(1);
    args.pitch = pass.rows.size(2);
    args.condensed_rows = pass.upstream.rank() == 1 ? args.count : 0;
    args.factor = static_cast<float>(pass.factor);
    split_exponent(std::clamp(pass.p - 1, -1.0, 1e9), args.power);
    // Elements that add to one matrix take turns.
    const int64_t together = pass.sums.stride(0) == 0 ? 1 : pass.rows.size(0);
    const int64_t groups = together * ceil_div(args.count, 16) * ceil_div(args.pitch, 64);
    const int64_t others = pass.others.size(1);
    for (args.element = 0; args.element < pass.rows.size(0); args.element += together) {
      for (args.first_other = 0; args.first_other < others; args.first_other += kOthersAtOnce) {
        args.other_count = static_cast<int32_t>(std::min(kOthersAtOnce, others - args.first_other));
        launch.run({&shaders::pulls, {static_cast<int32_t>(pass.slope)}}, args, groups,
                   (1 << 22) / (args.other_count + 16));
      }
    }
  }

  void add_neighbors(Call& call, const NeighborPass& pass) const override {
    const int64_t pitch = pass.queries.size(1);
    require_short_rows(call, "the", pitch);
    const Launcher launch(call);
    NeighborArguments args{};
    args.queries = launch.address(pass.queries);
    args.base = launch.address(pass.base);
    args.upstream = launch.address(pass.upstream);
    args.distances = launch.address(pass.distances);
    args.rows = launch.address(pass.rows);
    args.order = launch.address(pass.order);
    args.k = pass.rows.size(1);
    args.pitch = static_cast<int32_t>(pitch);
    args.lanes = std::min<int32_t>(kGroupSize, std::bit_ceil<uint32_t>(ceil_div(pitch, 32)));
    args.factor = static_cast<float>(pass.factor);
    const double p = pass.slope == Slope::powers ? std::clamp(pass.p, 1e-9, 1e9) : 2;
    split_exponent(p - 1, args.power);
    split_exponent(p, args.whole_power);
    split_exponent(1 / p, args.inverse_power);
    const auto run = [&](int32_t step, const Tensor& sums, int64_t items_each) {
      // One row may own all the pairs of a dispatch, and one invocation then loops over them.
      const int64_t at_once = std::min<int64_t>(16384, (1 << 27) / pitch);
      args.sums = launch.address(sums);
      for (args.first = 0; args.first < pass.rows.numel(); args.first += at_once) {
        args.count = static_cast<int32_t>(std::min(at_once, pass.rows.numel() - args.first));
        launch.run_items({&shaders::neighbor_pulls, {step, static_cast<int32_t>(pass.slope)}}, args,
                         args.count * items_each);
      }
    };
    if (reads_distances(pass.slope)) run(kMeasureNeighbors, {}, args.lanes);
    if (pass.query_sums.defined()) run(kPullQueries, pass.query_sums, pitch / 4);
    if (pass.base_sums.defined()) run(kPullBase, pass.base_sums, pitch / 4);
  }

  void normalize(Call& call, const Tensor& rows, const Tensor& lengths) const override {
    run_unit_rows(call, {}, rows, lengths);
  }

  void project(Call& call, const Tensor& sums, const Tensor& rows,
               const Tensor& lengths) const override {
    run_unit_rows(call, sums, rows, lengths);
  }
};

}  // namespace

const GradientKernels& gradient_kernels() {
  static const VulkanGradients kernels;
  return kernels;
}

}  // namespace gunwale::detail::vulkan
