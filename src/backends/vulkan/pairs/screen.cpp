// The order of dispatches for each task. A tile is cut into blocks. In each, a float32 shader
// settles the pairs that it can and lists the rest, and an exact one measures those. The list has
// room for every pair of a block, so it cannot overflow and the host never waits to learn its
// length.
#include "backends/shared/pairs/search_order.hpp"
#include "backends/vulkan/pairs/kernels.hpp"

namespace gunwale::detail::vulkan {
namespace {

static_assert(kProducts == static_cast<int>(Formula::products) &&
              kPowers == static_cast<int>(Formula::powers) &&
              kJensenShannon == static_cast<int>(Formula::jensenshannon) &&
              kSkipUpToSame == static_cast<int>(SelfRule::skip_up_to_same));

/// One invocation settles a query's share of a block, and must stay within lavapipe's loop limit.
constexpr int64_t kSearchColumns = 1024;

const VulkanRows& own(const PreparedRows& rows) { return static_cast<const VulkanRows&>(rows); }

/// Exact arithmetic loops for each feature's root, quotient or logarithm.
bool is_heavy(const MetricRecipe& recipe) {
  return recipe.takes_pairs() || recipe.formula == Formula::powers ||
         recipe.formula == Formula::canberra || recipe.formula == Formula::jensenshannon;
}

class Worker final : public TileWorker {
 public:
  Worker(const VulkanMetric& metric, Workspace& workspace, Task task, TileShape tile, int64_t k)
      : metric_(metric),
        recipe_(metric.problem.recipe),
        pitch_(metric.problem.pitch()),
        exact_pass_(is_heavy(recipe_) ? 128 : kPassFeatures),
        k_(k) {
    // Even if every pair needs the exact shader, a dispatch stays near 10^11 operations.
    const int64_t most =
        std::min<int64_t>(task == Task::distances ? 1 << 23 : 1 << 22,
                          (is_heavy(recipe_) ? 1 << 26 : 1 << 30) / std::min(pitch_, exact_pass_));
    block_.columns = std::min(tile.columns, task == Task::distances ? most / 64 : kSearchColumns);
    block_.rows = std::min(tile.rows, most / block_.columns / 64 * 64);
    block_.batch = std::min(tile.batch, most / (block_.rows * block_.columns));
    list_ = workspace.take(Dtype::int32, {kListHeader + block_.pairs()});
    if (pitch_ > exact_pass_) {
      carried_ = workspace.take(Dtype::int64, {block_.pairs(), sizeof(WideSums) / 8});
    }
    if (task == Task::distances) return;
    keys_ = workspace.take(Dtype::int64, {block_.pairs()});
    measured_ = workspace.take(Dtype::int32, {block_.rows, ceil_div(block_.columns, 32)});
    queries_ = workspace.take(Dtype::int64, {tile.rows, sizeof(Query) / 8});
    if (task == Task::nearest) heaps_ = workspace.take(Dtype::int64, {tile.rows, k, 2});
  }

  void distances(Call& call, const PreparedRows& x, const PreparedRows& y,
                 const OutputTile& out) override {
    const Launcher launch(call);
    PairArguments pairs = arguments(launch, kDistances, x, y);
    pairs.values = launch.view(out.values);
    pairs.condensed_rows = out.condensed_rows;
    pairs.self_rule = out.upper_only ? kSkipUpToSame : 0;
    const TileShape block = block_within(launch);
    for (pairs.element = 0; pairs.element < x.batch; pairs.element += block.batch) {
      pairs.elements = static_cast<int32_t>(std::min(block.batch, x.batch - pairs.element));
      for (int64_t column = 0; column < y.count; column += block.columns) {
        run_columns(launch, pairs, column, std::min(block.columns, y.count - column));
      }
    }
  }

  void offer_nearest(Call& call, const SearchTile& tile) override {
    const Launcher launch(call);
    const PairArguments pairs = search_arguments(launch, kNearest, tile);
    if (tile.base.first == 0) call.queue().clear(queries_);
    const int64_t step = block_within(launch).columns;
    const int64_t blocks = ceil_div(tile.base.count, step);
    const int64_t stride = scalar::scattering_step(blocks);
    int64_t seen = tile.base.first;
    for (int64_t visit = 0, block = 0; visit < blocks; ++visit, block = (block + stride) % blocks) {
      const int64_t end = std::min(tile.base.count, (block + 1) * step);
      // With the limit from n rows, the next 3n list about 3k pairs for each query.
      for (int64_t column = block * step; column < end;) {
        const int64_t count = std::min(end - column, std::max({int64_t{64}, k_, 3 * seen}));
        run_columns(launch, pairs, column, count);
        column += count;
        seen += count;
      }
    }
  }

  void finish_nearest(Call& call, const Tensor& distances, const Tensor& indices) override {
    const Launcher launch(call);
    PairArguments pairs = metric_arguments(launch, kSortNearest);
    pairs.values = launch.view(distances);
    pairs.indices = launch.address(indices);
    pairs.rows = static_cast<int32_t>(indices.numel() / k_);
    pairs.columns = kSearchColumns;
    for (int64_t done = 0; done < k_; done += kSearchColumns) {
      launch.run_items({&shaders::settle}, pairs, pairs.rows,
                       (1 << 24) / std::min(k_, kSearchColumns));
    }
  }

  void collect_within(Call& call, const SearchTile& tile, double radius, const Tensor& cursors,
                      const Tensor& indices, const Tensor& distances) override {
    const Launcher launch(call);
    PairArguments pairs = search_arguments(launch, kWithin, tile);
    const double key = radius * recipe_.sign();
    pairs.radius = scalar::ordinal_of(key);
    pairs.rounded_radius = scalar::at_least<float>(key);
    pairs.counts = launch.address(cursors);
    pairs.indices = launch.address(indices);
    pairs.values = launch.view(distances);
    pairs.capacity = indices.defined() ? indices.numel() : 0;
    run_all(launch, pairs);
  }

  void measure_targets(Call& call, const SearchTile& tile, const Tensor& targets) override {
    const Launcher launch(call);
    PairArguments pairs = search_arguments(launch, kTargets, tile);
    pairs.targets = launch.address(targets);
    for (pairs.row = 0; pairs.row < tile.queries.count; pairs.row += block_.rows) {
      pairs.rows = static_cast<int32_t>(std::min(block_.rows, tile.queries.count - pairs.row));
      for_passes(pairs, exact_pass_, [&] { launch.run_items(exact_kernel(), pairs, pairs.rows); });
    }
  }

  void count_ranks(Call& call, const SearchTile& tile, const Tensor& targets, const Tensor& closer,
                   const Tensor& ties) override {
    const Launcher launch(call);
    PairArguments pairs = search_arguments(launch, kRanks, tile);
    pairs.targets = launch.address(targets);
    pairs.counts = launch.address(closer);
    pairs.ties = launch.address(ties);
    run_all(launch, pairs);
  }

 private:
  /// The exact shader's one dispatch must cover a whole block.
  [[nodiscard]] TileShape block_within(const Launcher& launch) const {
    const int64_t most = launch.max_groups() * kGroupSize;
    TileShape block = block_;
    block.columns = std::min(block.columns, most);
    block.rows = std::min(block.rows, most / block.columns);
    block.batch = std::min(block.batch, most / (block.rows * block.columns));
    return block;
  }

  [[nodiscard]] Kernel exact_kernel() const {
    return {&shaders::exact_pairs,
            {static_cast<int32_t>(recipe_.formula), recipe_.takes_pairs() ? 1 : 0}};
  }

  [[nodiscard]] PairArguments metric_arguments(const Launcher& launch, int32_t task) const {
    PairArguments pairs{};
    pairs.task = task;
    pairs.elements = 1;
    pairs.pitch = pitch_;
    pairs.k = k_;
    pairs.p = bits_of(recipe_.p);
    pairs.divisor = bits_of(recipe_.divisor);
    pairs.root = recipe_.root ? 1 : 0;
    pairs.sign = static_cast<float>(recipe_.sign());
    pairs.margin = static_cast<float>(direct_margin<float>(recipe_, metric_.problem.width));
    // NaN leaves an extreme exponent to the exact shader.
    const double p = recipe_.p > 1e-6 && recipe_.p < 1e6 ? recipe_.p : kNaN;
    split_exponent(p, pairs.power);
    split_exponent(1 / p, pairs.inverse_power);
    pairs.weights = launch.address(metric_.constants.weights);
    pairs.list = launch.address(list_);
    pairs.carried = launch.address(carried_);
    pairs.keys = launch.address(keys_);
    pairs.measured = launch.address(measured_);
    pairs.queries = launch.address(queries_);
    pairs.heaps = launch.address(heaps_);
    return pairs;
  }

  [[nodiscard]] PairArguments arguments(const Launcher& launch, int32_t task, const PreparedRows& x,
                                        const PreparedRows& y) const {
    const auto view = [&](const VulkanRows& rows) {
      return RowsView{launch.address(rows.working), launch.address(rows.marks),
                      launch.address(rows.unrounded), rows.count, rows.first};
    };
    PairArguments pairs = metric_arguments(launch, task);
    pairs.x = view(own(x));
    pairs.y = view(own(y));
    return pairs;
  }

  PairArguments search_arguments(const Launcher& launch, int32_t task, const SearchTile& tile) {
    // From then on, whatever reads a bit clears it.
    if (!std::exchange(cleared_, true))
      launch.gpu().clear(measured_.raw_data(), measured_.nbytes());
    PairArguments pairs = arguments(launch, task, tile.queries, tile.base);
    pairs.self_rule = static_cast<int32_t>(tile.skipped.self);
    pairs.skip_offsets = launch.address(tile.skipped.offsets);
    pairs.skip_indices = launch.address(tile.skipped.indices);
    return pairs;
  }

  void for_passes(PairArguments& pairs, int64_t step, const std::function<void()>& pass) const {
    for (pairs.feature = 0; pairs.feature < pitch_; pairs.feature += step) {
      pairs.features = static_cast<int32_t>(std::min(step, pitch_ - pairs.feature));
      pass();
    }
  }

  void run_all(const Launcher& launch, const PairArguments& pairs) const {
    const int64_t step = block_within(launch).columns;
    for (int64_t column = 0; column < pairs.y.count; column += step) {
      run_columns(launch, pairs, column, std::min(step, pairs.y.count - column));
    }
  }

  /// The float32 shader in so many groups, then the exact one on the pairs that it lists.
  void run_block(const Launcher& launch, PairArguments& pairs, const Kernel& fast,
                 int64_t groups) const {
    constexpr std::array<uint32_t, kListHeader> kEmptyList{0, 1, 1, 0};
    if (pitch_ <= exact_pass_ && groups <= launch.max_groups()) {
      // A GPU idles between submissions, so there is one where the arguments allow it.
      return for_passes(pairs, exact_pass_, [&] {
        launch.gpu().dispatch_chained(fast, groups, exact_kernel(), Launcher::bytes_of(pairs),
                                      list_.raw_data(), kEmptyList);
      });
    }
    launch.gpu().write(list_.raw_data(), kEmptyList);
    for_passes(pairs, kPassFeatures, [&] { launch.run(fast, pairs, groups); });
    for_passes(pairs, exact_pass_, [&] {
      launch.gpu().dispatch_indirect(exact_kernel(), Launcher::bytes_of(pairs), list_.raw_data());
    });
  }

  /// Every row of x against `count` rows of y.
  void run_columns(const Launcher& launch, PairArguments pairs, int64_t column,
                   int64_t count) const {
    const int32_t formula =
        recipe_.is_angular() ? kUnitSquares : static_cast<int32_t>(recipe_.formula);
    const Kernel fast{&shaders::fast_pairs, {formula, recipe_.takes_pairs() ? 1 : 0}};
    const int64_t side = is_heavy(recipe_) ? 32 : 64;
    const int64_t step = block_within(launch).rows;
    pairs.column = column;
    pairs.columns = static_cast<int32_t>(count);
    for (pairs.row = 0; pairs.row < pairs.x.count; pairs.row += step) {
      const bool below_diagonal = pairs.y.first + column + count <= pairs.x.first + pairs.row + 1;
      if (pairs.self_rule == kSkipUpToSame && below_diagonal) return;
      pairs.rows = static_cast<int32_t>(std::min(step, pairs.x.count - pairs.row));
      run_block(launch, pairs, fast,
                pairs.elements * ceil_div(pairs.rows, side) * ceil_div(count, side));
      if (pairs.task != kDistances) launch.run_items({&shaders::settle}, pairs, pairs.rows);
    }
  }

  const VulkanMetric& metric_;
  MetricRecipe recipe_;
  int64_t pitch_;
  int64_t exact_pass_;
  int64_t k_;
  TileShape block_;
  bool cleared_ = false;
  // See PairArguments.
  Tensor list_;
  Tensor carried_;
  Tensor keys_;
  Tensor measured_;
  Tensor queries_;
  Tensor heaps_;
};

}  // namespace

std::unique_ptr<TileWorker> make_worker(const VulkanMetric& metric, Workspace& workspace, Task task,
                                        TileShape tile, int64_t k) {
  return std::make_unique<Worker>(metric, workspace, task, tile, k);
}

}  // namespace gunwale::detail::vulkan
