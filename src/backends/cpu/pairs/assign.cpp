// The assignment: each query keeps the two least bounds that it meets.
#include "backends/cpu/pairs/block_walk.hpp"
#include "backends/cpu/pairs/bytes/byte_walks.hpp"
#include "backends/cpu/pairs/workers.hpp"
#include "backends/shared/pairs/search_order.hpp"

namespace gunwale::detail::cpu {
namespace {

using scalar::Leader;

template <class P>
class AssignWorker final : public PairWorker {
 public:
  AssignWorker(const FittedKernel<P>& fitted, Workspace& workspace, TileShape tile)
      : fitted_(fitted),
        walk_(fitted, workspace, tile),
        leaders_(workspace.take(Dtype::int64, {tile.rows, sizeof(Leader) / 8})),
        bytes_(make_byte_rows(fitted.problem, fitted.working_dtype, workspace, tile)) {}

  void run(Call& call, const PairTile& tile, const Epilogue& chosen) override {
    const auto assignment = scalar::Assignment::of(std::get<epilogue::Assign>(chosen));
    auto* leaders = address_of<Leader>(leaders_);
    const bool is_scaled = fitted_.spec.matrix_form;
    const auto squared = [&](double bound) {
      return is_scaled ? bound : scalar::scaled_square(bound, 1, fitted_.problem.recipe);
    };
    const auto merge = [&](int64_t row, Leader found, int64_t first, int64_t count) {
      found.row += tile.base.first + first;
      Leader& leader = leaders[row];
      if (tile.is_first && first == 0) leader = {};
      leader.merge(found);
      if (!tile.is_last || first + count < tile.base.count) return;
      assignment.decide(row, leader, is_scaled ? fitted_.scale : 1, squared);
    };
    const auto merge_all = [&](int64_t row, const Leader& found) {
      merge(row, found, 0, tile.base.count);
    };
    if (bytes_ && is_scaled && bytes_->start(call, tile, fitted_.scale) &&
        lead_by_bytes(call, *bytes_, tile, merge_all))
      return;
    // A row meets the blocks in order.
    walk_.run(call, own(tile.queries), own(tile.base), {}, [&](const BlockRow<P>& line) {
      merge(line.row,
            fitted_.kernel->lead_row(line.block, line.row_in_block, line.marks, line.open),
            line.first_column, line.block.columns);
    });
  }

 private:
  const FittedKernel<P>& fitted_;
  BlockWalk<P> walk_;
  Tensor leaders_;
  std::unique_ptr<ByteRows> bytes_;
};

}  // namespace

template <class P>
std::unique_ptr<PairWorker> WorkerRequest<P>::operator()(const epilogue::Assign& /*like*/) const {
  return std::make_unique<AssignWorker<P>>(fitted, workspace, tile);
}

template std::unique_ptr<PairWorker> WorkerRequest<float>::operator()(
    const epilogue::Assign&) const;
template std::unique_ptr<PairWorker> WorkerRequest<double>::operator()(
    const epilogue::Assign&) const;

}  // namespace gunwale::detail::cpu
