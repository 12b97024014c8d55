// A GPU's fold: the main loop stores a tile, and a second kernel adds its rows up in order. Blocks
// that added their own pairs would do so in no fixed order.
#pragma once

#include "core/layout.hpp"
#include "pairs/kernels.hpp"

namespace gunwale::detail {

/// Adds queries x count `values` to `sums`, where `groups` has those count base rows' groups.
using AddByGroup = void (*)(Call& call, const Tensor& values, const Tensor& groups,
                            const Tensor& sums);

class StagedFold final : public PairWorker {
 public:
  StagedFold(std::unique_ptr<PairWorker> store, Tensor staging, AddByGroup add)
      : store_(std::move(store)), staging_(std::move(staging)), add_(add) {}

  void run(Call& call, const PairTile& tile, const Epilogue& chosen) override {
    const auto& fold = std::get<epilogue::Fold>(chosen);
    const PreparedRows& base = tile.base;
    const Tensor values = front_of(staging_, {1, tile.queries.count, base.count});
    store_->run(call, tile, epilogue::Store{values});
    add_(call, values.select(0, 0), fold.groups.slice(0, base.first, base.first + base.count),
         fold.sums);
  }

 private:
  std::unique_ptr<PairWorker> store_;
  Tensor staging_;
  AddByGroup add_;
};

}  // namespace gunwale::detail
