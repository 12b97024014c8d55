#include "backends/vulkan/pairs/filter.hpp"

#include "backends/shared/pairs/search_order.hpp"

namespace gunwale::detail::vulkan {

Filter::Filter(const WorkerRequest& request, const MainLoop& loop, int64_t k)
    : loop_(loop),
      form_(request, loop.block().rows),
      slots_(std::min(loop.block().columns, k > 0 ? 30 + 3 * k : 64)),
      rows_(loop.block().pairs() / slots_ / loop.block().rows * loop.block().rows),
      counts_(request.workspace.take(Dtype::int32, {rows_})),
      columns_(request.workspace.take(Dtype::int32, {rows_, slots_})) {}

void Filter::run(Call& call, const PairTile& tile, const PairArguments& pairs,
                 const Direct& direct) {
  const Launcher launch(call);
  const bool keeps = pairs.epilogue == kKeep;
  const int64_t total = tile.base.count;
  const int64_t blocks = total / kBlockRows;
  // Limits tighten soonest if the blocks are far apart, but a list must come in order.
  const int64_t step = keeps && blocks > 0 ? scalar::scattering_step(blocks) : 1;
  form_.pack(launch, tile, step);
  const int64_t earlier = tile.is_first ? 0 : tile.base.first;
  const auto run_direct = [&](RowBand queries, RowBand base) {
    PairArguments part = pairs;
    part.row = queries.first;
    part.end_row = queries.first + queries.count;
    for (int64_t first = base.first, count = 0; first < base.first + base.count; first += count) {
      const int64_t block = first / kBlockRows;
      count = std::min(base.first + base.count, (block + 1) * kBlockRows) - first;
      direct(part, block < blocks ? block * step % blocks * kBlockRows + first % kBlockRows : first,
             count, earlier + first);
    }
  };
  const int64_t at_once = std::min(rows_, launch.max_groups() * kGroupSize / slots_);
  for (RowBand queries{0, 0}; (queries.first += queries.count) < tile.queries.count;) {
    queries.count = std::min(std::max<int64_t>(at_once, 1), tile.queries.count - queries.first);
    // A round that is as long as all before it leaves about k pairs for each query. Rounds shrink
    // when slots run out, and at their shortest give way to the main loop for ever longer.
    int64_t longest = keeps ? total : 4 * kBlockRows;
    int64_t pause = 0;
    for (RowBand base{0, 0}; (base.first += base.count) < total;) {
      const int64_t seen = keeps ? std::max(earlier + base.first, pairs.k + 6) : total;
      base.count = std::min({seen, longest, total - base.first});
      const std::vector<RowBand> bands =
          at_once > 0 ? run_round(call, pairs, queries, base) : std::vector{queries};
      for (const RowBand band : bands) run_direct(band, base);
      const bool mostly_fits = std::ssize(bands) * 2 * loop_.block().rows <= queries.count;
      pause = mostly_fits || base.count > kBlockRows ? 0 : 2 * pause + base.count;
      longest = mostly_fits ? std::max(longest, 2 * base.count)
                            : std::max<int64_t>(kBlockRows, base.count / 4);
      const RowBand paused{base.first + base.count,
                           std::min(pause, total - base.first - base.count)};
      run_direct(queries, paused);
      base.count += paused.count;
      call.poll();
    }
  }
}

std::vector<RowBand> Filter::run_round(Call& call, PairArguments pairs, RowBand queries,
                                       RowBand base) const {
  const Launcher launch(call);
  ProductArguments product = form_.product(launch, queries, base);
  FormArguments form = form_.arguments(launch, queries);
  pairs.slot_counts = product.slot_counts = form.slot_counts = launch.address(counts_);
  pairs.slot_columns = product.slot_columns = form.slot_columns = launch.address(columns_);
  pairs.columns = pairs.slots = product.slots = form.slots = static_cast<int32_t>(slots_);
  pairs.row = queries.first;
  pairs.rows = static_cast<int32_t>(queries.count);
  form.queries = pairs.queries + queries.first * sizeof(Query);
  form.k = pairs.k;
  form.limit = pairs.rounded_limit;
  form.first_column = base.first;
  launch.run_brief({&shaders::matrix_form, {kBoundQueries}}, form, queries.count);
  run_product(launch, kFilter, product);
  launch.run_brief({&shaders::matrix_form, {kListSlots}}, form, queries.count);
  loop_.empty_list(launch);
  form.list = pairs.list;
  launch.run_brief({&shaders::matrix_form, {kListSlots}}, form, queries.count);
  loop_.measure_listed(launch, pairs);
  launch.run_items({&shaders::settle}, pairs, queries.count);
  return form_.unsettled(call, queries);
}

}  // namespace gunwale::detail::vulkan
