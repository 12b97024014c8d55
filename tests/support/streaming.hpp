// Sources and sinks over host memory that fail the test when an op breaks their contract.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>

#include "gunwale/gunwale.hpp"

namespace gunwale::test {

/// `before_read` may throw, to act as a failing file.
std::shared_ptr<RowSource> source_of(const Tensor& matrix, std::function<void()> before_read = {});

/// Each hands a sink to `call`, and returns all that was written to it.
Tensor collect_runs(bool sequential, const std::function<void(TileSink&)>& call);
Neighbors collect_neighbors(const std::function<void(NeighborSink&)>& call);
RadiusNeighbors collect_pairs(std::int64_t queries, const std::function<void(PairSink&)>& call);

/// Joins tiles, which must cover rows x columns once, in row-major order.
Tensor collect_tiles(CdistTiles tiles, std::int64_t rows, std::int64_t columns, Dtype dtype,
                     std::int64_t* tile_count = nullptr);

}  // namespace gunwale::test
