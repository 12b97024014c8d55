#include "loss/heads/run.hpp"

namespace gunwale::detail {

HeadRun::HeadRun(Workspace& workspace, const LinearJob& job, TileShape tile)
    : LinearRun(workspace, job, tile), heads_(losses_.heads()) {
  if (job.pass != LinearPass::forward) pulls_ = take_structs<RowPull>(workspace, strip_);
}

Aims HeadRun::aims(LogitTile tile) const {
  return {address_of<int64_t>(common_.rows(tile.row, tile.rows).indices),
          job_.loss.rule.ignore_index, tile.row};
}

FusedTile HeadRun::fused_tile(LogitTile tile) const {
  return {job_.loss.rule, layer_.hidden(tile), layer_.weight(tile), layer_.bias(tile),
          aims(tile),     tile.column,         layer_.room()};
}

loss::WideArray HeadRun::upstream_of(LogitTile tile) const {
  return loss::WideArray::of(common_.pulls(tile.row, tile.rows, {}).upstream);
}

void HeadRun::summarise(Call& call, const Tensor& logits, Aims aims, int64_t first_class,
                        TokenSummary* summaries) const {
  for_lines(call, logits, [&]<class T>(T) {
    return loss::Summarise<T>{job_.loss.rule, loss::Lines<T>::of(logits), aims, first_class,
                              summaries};
  });
}

void HeadRun::summarise(Call& call, LogitTile tile, TokenSummary* of_rows, TokenSummary* of_columns,
                        int64_t columns) const {
  if (job_.fused != nullptr)
    return job_.fused->summarise(call, fused_tile(tile), of_rows, of_columns, columns);
  const Tensor logits = layer_.logits(call, tile, scratch_);
  summarise(call, logits, aims(tile), tile.column, of_rows);
  if (columns > 0)
    summarise(call, logits.slice(1, 0, columns).transpose(0, 1), {.first_row = tile.column},
              tile.row, of_columns);
}

void HeadRun::fit_scale(Call& call, LogitTile tile, const RowPull* of_columns) const {
  if (job_.logits.hidden.dtype() != Dtype::float16) return;
  const int64_t columns = of_columns != nullptr ? tile.columns : 0;
  heads_.run(call, {loss::FitScale{pulls(), tile.rows, of_columns, columns, common_.totals()}}, 1,
             {tile.rows + columns});
}

void HeadRun::find_slopes(Call& call, LogitTile tile, const RowPull* of_columns) const {
  if (job_.fused != nullptr) {
    job_.fused->slopes(call, fused_tile(tile), pulls(), of_columns, slopes_of(tile));
  } else {
    fit_scale(call, tile, of_columns);
    const Tensor logits = layer_.logits(call, tile, scratch_);
    for_lines(call, logits, [&]<class T>(T) {
      return loss::Slopes<T>{job_.loss.rule, loss::Lines<T>::of(logits), pulls(), of_columns,
                             slope_tile(tile)};
    });
  }
  write_targets(call, tile);
}

void HeadRun::write_targets(Call& call, LogitTile tile) const {
  for_rows(call, tile.rows,
           {loss::WriteTargets{aims(tile), tile.column, tile.columns, pulls(), slope_tile(tile)}});
}

}  // namespace gunwale::detail
