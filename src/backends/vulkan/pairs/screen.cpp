// The dispatches for a screen. After each block, settle.comp takes the measured pairs to the
// visitor, or else the host takes them to a rule.
#include "backends/shared/pairs/rounds.hpp"
#include "backends/shared/pairs/rules.hpp"
#include "backends/vulkan/pairs/filter.hpp"
#include "pairs/engine/mirror.hpp"

namespace gunwale::detail::vulkan {
namespace {

/// One invocation settles a query's share of a block, and must stay within lavapipe's loop limit.
constexpr int64_t kSettledColumns = 1024;

class ScreenWorker final : public PairWorker {
 public:
  ScreenWorker(const WorkerRequest& request, const epilogue::Screen& like)
      : loop_(request, 1 << 22, kSettledColumns) {
    Workspace& workspace = request.workspace;
    const TileShape block = loop_.block();
    const auto* keep = std::get_if<epilogue::Keep>(&like);
    const bool has_limits = keep != nullptr ? keep->k > 0 && keep->k <= Filter::kMostKept
                                            : std::holds_alternative<epilogue::List>(like);
    if (request.metric.has_matrix_form && has_limits && request.tile.columns >= 2 * kBlockRows)
      filter_.emplace(request, loop_, keep != nullptr ? keep->k : 0);
    keys_ = workspace.take(Dtype::int64, {block.pairs()});
    measured_ = workspace.take(Dtype::int32, {block.rows, ceil_div(block.columns, 32)});
    queries_ = workspace.take(Dtype::int64, {request.tile.rows, sizeof(Query) / 8});
    if (keep != nullptr) heaps_ = workspace.take(Dtype::int64, {request.tile.rows, keep->k, 2});
    if (!request.metric.problem.visits) return;
    reaches_ = Mirror(workspace, Dtype::int64, {request.tile.rows, 2});
    listed_ = workspace.take_host(Dtype::int32, {block.pairs()});
    listed_keys_ = workspace.take_host(Dtype::int64, {block.pairs()});
  }

  void run(Call& call, const PairTile& tile, const Epilogue& chosen) override {
    // From then on, whatever reads a bit clears it.
    if (!std::exchange(cleared_, true)) call.queue().clear(measured_);
    if (tile.is_first) call.queue().clear(queries_);
    std::visit([&](const auto& visitor) { visit(call, tile, visitor); },
               std::get<epilogue::Screen>(chosen));
  }

 private:
  void visit(Call& call, const PairTile& tile, const epilogue::Keep& keep) {
    const Launcher launch(call);
    PairArguments pairs = arguments(launch, tile, kKeep);
    pairs.k = keep.k;
    const int64_t step = loop_.block_within(launch).columns;
    const auto direct = [&](const PairArguments& some, int64_t start, int64_t total, int64_t seen) {
      Rounds{step, std::max<int64_t>(64, keep.k), seen}.for_each(
          total, [&](int64_t first, int64_t count) {
            loop_.run_columns(launch, some, start + first, count);
          });
    };
    if (filter_) filter_->run(call, tile, pairs, direct);
    const int64_t blocks = filter_ ? 0 : ceil_div(tile.base.count, step);
    const int64_t stride = scalar::scattering_step(blocks);
    for (int64_t visit = 0, block = 0; visit < blocks; ++visit, block = (block + stride) % blocks)
      direct(pairs, block * step, std::min(step, tile.base.count - block * step),
             tile.base.first + visit * step);
    if (!tile.is_last) return;
    pairs.epilogue = kSortKept;
    pairs.values = launch.view(keep.distances);
    pairs.indices = launch.address(keep.indices);
    pairs.rows = static_cast<int32_t>(tile.queries.count);
    pairs.columns = kSettledColumns;
    for (int64_t done = 0; done < keep.k; done += kSettledColumns) {
      launch.run_items({&shaders::settle}, pairs, pairs.rows,
                       (1 << 24) / std::min(keep.k, kSettledColumns));
    }
  }

  void visit(Call& call, const PairTile& tile, const epilogue::List& list) {
    const Launcher launch(call);
    PairArguments pairs = arguments(launch, tile, kList);
    const double key = list.limit * pairs.sign;
    pairs.limit = scalar::ordinal_of(key);
    pairs.rounded_limit = scalar::at_least<float>(key);
    pairs.counts = launch.address(list.cursors);
    pairs.indices = launch.address(list.indices);
    pairs.values = launch.view(list.distances);
    pairs.capacity = list.indices.defined() ? list.indices.numel() : 0;
    if (!filter_) return run_all(launch, pairs, 0, pairs.y.count);
    filter_->run(call, tile, pairs,
                 [&](const PairArguments& some, int64_t start, int64_t total, int64_t /*seen*/) {
                   run_all(launch, some, start, total);
                 });
  }

  void visit(Call& call, const PairTile& tile, const epilogue::Measure& chosen) const {
    const Launcher launch(call);
    PairArguments pairs = arguments(launch, tile, kMeasure);
    pairs.indices = launch.address(chosen.rows);
    pairs.limits = launch.address(chosen.limits);
    loop_.measure_rows(launch, pairs);
  }

  void visit(Call& call, const PairTile& tile, const epilogue::Count& count) const {
    const Launcher launch(call);
    PairArguments pairs = arguments(launch, tile, kCount);
    pairs.limits = launch.address(count.limits);
    pairs.counts = launch.address(count.closer);
    pairs.ties = launch.address(count.ties);
    run_all(launch, pairs, 0, pairs.y.count);
  }

  void visit(Call& call, const PairTile& tile, const epilogue::Visit& chosen) const {
    const Launcher launch(call);
    const PairRule& rule = *chosen.rule;
    PairArguments pairs = arguments(launch, tile, kVisit);
    pairs.limits = launch.address(reaches_.device());
    const Rounds rounds{loop_.block_within(launch).columns, rule.narrows() ? 64 : kUnlimited};
    rounds.for_each(tile.base.count, [&](int64_t first, int64_t count) {
      if (first == 0 || rule.narrows()) {
        auto* reaches = address_of<scalar::Candidate>(reaches_.host());
        for (int64_t row = 0; row < tile.queries.count; ++row)
          reaches[row] = {rule.reach(tile.queries.name(row)), 0};
        reaches_.upload(call, {tile.queries.count, 2});
      }
      loop_.run_columns(launch, pairs, first, count,
                        [&](const PairArguments& block) { apply(call, rule, tile, block); });
    });
  }

  void apply(Call& call, const PairRule& rule, const PairTile& tile,
             const PairArguments& block) const {
    const auto download = [&](const Tensor& to, const Tensor& from, int64_t first, int64_t count) {
      front_of(to, {count}).copy_from(from.slice(0, first, first + count), call.context());
    };
    const auto* listed = address_of<std::int32_t>(listed_);
    download(listed_, loop_.list(), kListHeader - 1, 1);
    const int64_t count = listed[0];
    download(listed_, loop_.list(), kListHeader, count);
    download(listed_keys_, keys_, 0, count);
    const auto* keys = address_of<uint64_t>(listed_keys_);
    for (int64_t i = 0; i < count; ++i) {
      rule.offer(tile.queries.name(block.row + listed[i] / block.columns),
                 tile.base.name(block.column + listed[i] % block.columns), keys[i]);
    }
    call.poll();
  }

  [[nodiscard]] PairArguments arguments(const Launcher& launch, const PairTile& tile,
                                        int32_t visitor) const {
    PairArguments pairs = loop_.arguments(launch, tile, visitor);
    pairs.self_rule = static_cast<int32_t>(tile.filter.self);
    pairs.skip_offsets = launch.address(tile.filter.offsets);
    pairs.skip_indices = launch.address(tile.filter.indices);
    pairs.keys = launch.address(keys_);
    pairs.measured = launch.address(measured_);
    pairs.queries = launch.address(queries_);
    pairs.heaps = launch.address(heaps_);
    return pairs;
  }

  void run_all(const Launcher& launch, const PairArguments& pairs, int64_t start,
               int64_t total) const {
    Rounds{loop_.block_within(launch).columns}.for_each(total, [&](int64_t first, int64_t count) {
      loop_.run_columns(launch, pairs, start + first, count);
    });
  }

  MainLoop loop_;
  std::optional<Filter> filter_;
  bool cleared_ = false;
  // See PairArguments.
  Tensor keys_;
  Tensor measured_;
  Tensor queries_;
  Tensor heaps_;
  // For a rule.
  Mirror reaches_;
  Tensor listed_;
  Tensor listed_keys_;
};

}  // namespace

std::unique_ptr<PairWorker> WorkerRequest::operator()(const epilogue::Screen& like) const {
  return std::make_unique<ScreenWorker>(*this, like);
}

}  // namespace gunwale::detail::vulkan
