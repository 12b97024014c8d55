// The dispatches for the epilogues that take every distance: store and fold.
#include "backends/shared/pairs/staged_fold.hpp"
#include "backends/vulkan/pairs/main_loop.hpp"

namespace gunwale::detail::vulkan {
namespace {

class StoreWorker final : public PairWorker {
 public:
  explicit StoreWorker(const WorkerRequest& request) : loop_(request, 1 << 23, kUnlimited) {}

  void run(Call& call, const PairTile& tile, const Epilogue& chosen) override {
    const auto& store = std::get<epilogue::Store>(chosen);
    const Launcher launch(call);
    PairArguments pairs = loop_.arguments(launch, tile, kStore);
    pairs.values = launch.view(store.values);
    pairs.condensed_rows = store.condensed_rows;
    if (store.upper_only) pairs.self_rule = static_cast<int32_t>(SelfRule::skip_up_to_same);
    const TileShape block = loop_.block_within(launch);
    for (pairs.element = 0; pairs.element < tile.queries.batch; pairs.element += block.batch) {
      pairs.elements =
          static_cast<int32_t>(std::min(block.batch, tile.queries.batch - pairs.element));
      for (int64_t column = 0; column < pairs.y.count; column += block.columns) {
        loop_.run_columns(launch, pairs, column, std::min(block.columns, pairs.y.count - column));
      }
    }
  }

 private:
  MainLoop loop_;
};

void add_by_group(Call& call, const Tensor& values, const Tensor& groups, const Tensor& sums) {
  const Launcher launch(call);
  FoldArguments args{
      launch.view(values), launch.view(sums), launch.address(groups), values.size(0), 0, 0};
  for (; args.first < values.size(1); args.first = args.end) {
    args.end = std::min(values.size(1), args.first + kPassFeatures);
    launch.run_items({&shaders::fold}, args, args.rows);
  }
}

}  // namespace

std::unique_ptr<PairWorker> WorkerRequest::operator()(const epilogue::Store& /*like*/) const {
  return std::make_unique<StoreWorker>(*this);
}

std::unique_ptr<PairWorker> WorkerRequest::operator()(const epilogue::Fold& /*like*/) const {
  return std::make_unique<StagedFold>(std::make_unique<StoreWorker>(*this),
                                      workspace.take(Dtype::float32, {tile.pairs()}), add_by_group);
}

}  // namespace gunwale::detail::vulkan
