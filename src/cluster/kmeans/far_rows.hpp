// The rows that empty clusters take.
#pragma once

#include "cluster/kmeans/task.hpp"

namespace gunwale::detail {

/// Up to `count` rows with some weight, farthest from their centres first, and then lowest first.
/// Rows that lie on their centres are left out. `reports` are those of `centres`.
std::vector<int64_t> farthest_rows(Call& call, const KmeansTask& task, KmeansRows& rows,
                                   const Centres& centres, Centres::Reports reports, int64_t count);

}  // namespace gunwale::detail
