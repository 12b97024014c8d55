// The dispatches for the epilogues that take every distance: store and fold.
#include "backends/shared/pairs/staged_fold.hpp"
#include "backends/vulkan/pairs/main_loop.hpp"
#include "backends/vulkan/pairs/matrix_form.hpp"

namespace gunwale::detail::vulkan {
namespace {

class StoreWorker final : public PairWorker {
 public:
  explicit StoreWorker(const WorkerRequest& request) : loop_(request, 1 << 23, kUnlimited) {
    if (request.metric.has_matrix_form) form_.emplace(request, loop_.block().rows);
  }

  void run(Call& call, const PairTile& tile, const Epilogue& chosen) override {
    const auto& store = std::get<epilogue::Store>(chosen);
    const Launcher launch(call);
    PairArguments pairs = loop_.arguments(launch, tile, kStore);
    pairs.values = launch.view(store.values);
    pairs.condensed_rows = store.condensed_rows;
    if (store.upper_only) pairs.self_rule = static_cast<int32_t>(SelfRule::skip_up_to_same);
    if (!form_ || store.condensed_rows > 0 || store.upper_only || store.values.is_neg())
      return run_direct(launch, tile, pairs);
    const RowBand rows{0, tile.queries.count};
    form_->pack(launch, tile);
    ProductArguments product = form_->product(launch, rows, {0, tile.base.count});
    product.result = pairs.values;
    run_product(launch, kDistances, product);
    pairs.repairs = 1;
    for (const RowBand band : form_->unsettled(call, rows)) {
      pairs.row = band.first;
      pairs.end_row = band.first + band.count;
      run_direct(launch, tile, pairs);
    }
  }

 private:
  void run_direct(const Launcher& launch, const PairTile& tile, PairArguments pairs) const {
    const TileShape block = loop_.block_within(launch);
    for (pairs.element = 0; pairs.element < tile.queries.batch; pairs.element += block.batch) {
      pairs.elements =
          static_cast<int32_t>(std::min(block.batch, tile.queries.batch - pairs.element));
      for (int64_t column = 0; column < pairs.y.count; column += block.columns) {
        loop_.run_columns(launch, pairs, column, std::min(block.columns, pairs.y.count - column));
      }
    }
  }

  MainLoop loop_;
  std::optional<MatrixForm> form_;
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
