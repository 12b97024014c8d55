#include "backends/vulkan/pairs/main_loop.hpp"

#include "pairs/metric/scalar_formulas.hpp"

namespace gunwale::detail::vulkan {

constexpr std::array<uint32_t, kListHeader> kEmptyList{0, 1, 1, 0};

MainLoop::MainLoop(const WorkerRequest& request, int64_t most_pairs, int64_t most_columns)
    : metric_(request.metric),
      recipe_(metric_.problem.recipe),
      is_slow_(scalar::cost_of(recipe_) != Cost::plain),
      pitch_(metric_.problem.pitch()),
      exact_pass_(is_slow_ ? 128 : kPassFeatures) {
  // Even if every pair needs the exact shader, a dispatch stays near 10^11 operations.
  const int64_t most =
      std::min(most_pairs, (is_slow_ ? 1 << 26 : 1 << 30) / std::min(pitch_, exact_pass_));
  block_.columns = std::min({request.tile.columns, most_columns, most / 64});
  block_.rows = std::min(request.tile.rows, most / block_.columns / 64 * 64);
  block_.batch = std::min(request.tile.batch, most / (block_.rows * block_.columns));
  list_ = request.workspace.take(Dtype::int32, {kListHeader + block_.pairs()});
  if (pitch_ > exact_pass_) {
    const int64_t sums = recipe_.formula == Formula::contingency ? 2 : 1;
    carried_ = request.workspace.take(Dtype::int64, {block_.pairs(), sums, sizeof(WideSums) / 8});
  }
}

TileShape MainLoop::block_within(const Launcher& launch) const {
  const int64_t most = launch.max_groups() * kGroupSize;
  TileShape block = block_;
  block.columns = std::min(block.columns, most);
  block.rows = std::min(block.rows, most / block.columns);
  block.batch = std::min(block.batch, most / (block.rows * block.columns));
  return block;
}

PairArguments MainLoop::arguments(const Launcher& launch, const PairTile& tile,
                                  int32_t epilogue) const {
  const int64_t width = metric_.problem.width;
  PairArguments pairs{};
  pairs.x = view_of(launch, tile.queries);
  pairs.y = view_of(launch, tile.base);
  pairs.end_row = pairs.x.count;
  pairs.epilogue = epilogue;
  pairs.elements = 1;
  pairs.pitch = pitch_;
  pairs.p = bits_of(recipe_.p);
  pairs.divisor = bits_of(recipe_.divisor);
  pairs.root = recipe_.root ? 1 : 0;
  pairs.change = static_cast<int32_t>(recipe_.change);
  pairs.coefficient = static_cast<int32_t>(recipe_.coefficient);
  pairs.sign = static_cast<float>(recipe_.sign());
  pairs.margin = static_cast<float>(direct_margin<float>(recipe_, width));
  // See the floors of prepare_rows.comp.
  if (recipe_.change == RowChange::whiten) pairs.margin += 1.2e-6F;
  pairs.lowest = formula_constants<float>(recipe_, width).lowest > 0 ? kLeastSafeSum : 0;
  // NaN leaves an extreme exponent to the exact shader.
  const double p = recipe_.p > 1e-6 && recipe_.p < 1e6 ? recipe_.p : kNaN;
  split_exponent(p, pairs.power);
  split_exponent(1 / p, pairs.inverse_power);
  pairs.weights = launch.address(metric_.constants.weights);
  pairs.list = launch.address(list_);
  pairs.carried = launch.address(carried_);
  return pairs;
}

void MainLoop::run_columns(const Launcher& launch, PairArguments pairs, int64_t column,
                           int64_t count,
                           const std::function<void(const PairArguments&)>& settle) const {
  const int32_t held = is_slow_ ? 2 : 4;
  const int32_t sums = scalar::visit_formula<true>(recipe_, []<class F>(F) { return F::kSums; });
  const Kernel fast{&shaders::fast_pairs,
                    {static_cast<int32_t>(recipe_.formula), recipe_.takes_pairs() ? 1 : 0,
                     recipe_.is_angular() ? 1 : 0, held, sums}};
  const int64_t step = block_within(launch).rows;
  const bool upper_only = pairs.self_rule == static_cast<int32_t>(SelfRule::skip_up_to_same);
  pairs.column = column;
  pairs.columns = static_cast<int32_t>(count);
  for (; pairs.row < pairs.end_row; pairs.row += step) {
    if (upper_only && pairs.y.first + column + count <= pairs.x.first + pairs.row + 1) return;
    pairs.rows = static_cast<int32_t>(std::min(step, pairs.end_row - pairs.row));
    run_block(launch, pairs, fast,
              pairs.elements * ceil_div(pairs.rows, 16 * held) * ceil_div(count, 16 * held));
    if (settle) {
      settle(pairs);
    } else if (pairs.epilogue != kStore) {
      launch.run_items({&shaders::settle}, pairs, pairs.rows);
    }
  }
}

void MainLoop::measure_rows(const Launcher& launch, PairArguments pairs) const {
  for (pairs.row = 0; pairs.row < pairs.x.count; pairs.row += block_.rows) {
    pairs.rows = static_cast<int32_t>(std::min(block_.rows, pairs.x.count - pairs.row));
    for_passes(pairs, exact_pass_, [&] { launch.run_items(exact_kernel(), pairs, pairs.rows); });
  }
}

void MainLoop::measure_listed(const Launcher& launch, PairArguments pairs) const {
  for_passes(pairs, exact_pass_, [&] {
    launch.gpu().dispatch_indirect(exact_kernel(), Launcher::bytes_of(pairs), list_.raw_data());
  });
}

void MainLoop::empty_list(const Launcher& launch) const {
  launch.gpu().write(list_.raw_data(), kEmptyList);
}

Kernel MainLoop::exact_kernel() const {
  return {&shaders::exact_pairs,
          {static_cast<int32_t>(recipe_.formula), recipe_.takes_pairs() ? 1 : 0}};
}

void MainLoop::for_passes(PairArguments& pairs, int64_t step,
                          const std::function<void()>& pass) const {
  for (pairs.feature = 0; pairs.feature < pitch_; pairs.feature += step) {
    pairs.features = static_cast<int32_t>(std::min(step, pitch_ - pairs.feature));
    pass();
  }
}

/// The float32 shader in so many groups, then the exact one on the pairs that it lists.
void MainLoop::run_block(const Launcher& launch, PairArguments& pairs, const Kernel& fast,
                         int64_t groups) const {
  if (pitch_ <= exact_pass_ && groups <= launch.max_groups()) {
    // A GPU idles between submissions, so there is one where the arguments allow it.
    return for_passes(pairs, exact_pass_, [&] {
      launch.gpu().dispatch_chained(fast, groups, exact_kernel(), Launcher::bytes_of(pairs),
                                    list_.raw_data(), kEmptyList);
    });
  }
  empty_list(launch);
  for_passes(pairs, kPassFeatures, [&] { launch.run(fast, pairs, groups); });
  measure_listed(launch, pairs);
}

}  // namespace gunwale::detail::vulkan
