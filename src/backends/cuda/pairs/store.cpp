// The launches for the epilogues that take every distance: store and fold.
#include "backends/cuda/pairs/kernels.hpp"
#include "backends/cuda/pairs/launches.hpp"
#include "backends/shared/pairs/staged_fold.hpp"

namespace gunwale::detail::cuda {
namespace {

class StoreWorker final : public PairWorker {
 public:
  explicit StoreWorker(const WorkerRequest& request)
      : metric_(request.metric), form_(request.form) {
    if (!packs_rows(form_)) return;
    const TileShape tile = request.tile;
    flags_ = request.workspace.take(
        Dtype::int32, {round_up(tile.rows, kTileRows) / 32, ceil_div(tile.columns, kPanel)});
  }

  void run(Call& call, const PairTile& tile, const Epilogue& chosen) override {
    const auto& store = std::get<epilogue::Store>(chosen);
    const PreparedRows& x = tile.queries;
    const PreparedRows& y = tile.base;
    const Tensor& values = store.values;
    const bool condensed = store.condensed_rows > 0;
    const OutputView out{values.raw_data(),
                         values.dtype(),
                         store.upper_only,
                         condensed ? 0 : values.stride(0),
                         condensed ? 0 : values.stride(1),
                         values.stride(-1),
                         store.condensed_rows,
                         x.first,
                         y.first};
    const Launcher launch(call);
    if (form_ == Form::flat)
      return flat_distances(launch, metric_, source_of(x), source_of(y), out);
    if (form_ == Form::direct) {
      const auto run = metric_.wide ? Direct<double>::distances : Direct<float>::distances;
      return run(launch, metric_, view_of(x), view_of(y), out);
    }
    auto* flags = address_of<std::uint32_t>(flags_);
    (form_ == Form::split ? split_distances : matrix_distances)(launch, metric_, view_of(x),
                                                                view_of(y), out, flags);
    const auto repair = metric_.wide ? Direct<double>::repair : Direct<float>::repair;
    repair(launch, metric_, view_of(x), view_of(y), out, flags);
  }

 private:
  const MetricView& metric_;
  Form form_;
  /// Of the pairs to repair.
  Tensor flags_;
};

}  // namespace

std::unique_ptr<PairWorker> WorkerRequest::operator()(const epilogue::Store& /*like*/) const {
  return std::make_unique<StoreWorker>(*this);
}

std::unique_ptr<PairWorker> WorkerRequest::operator()(const epilogue::Fold& /*like*/) const {
  return std::make_unique<StagedFold>(std::make_unique<StoreWorker>(*this),
                                      workspace.take(precision, {tile.pairs()}), add_by_group);
}

}  // namespace gunwale::detail::cuda
