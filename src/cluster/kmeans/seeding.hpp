// The first centres of a k-means.
#pragma once

#include "cluster/kmeans/task.hpp"

namespace gunwale::detail {

/// k x features, on the host. They depend on the rows, their weights and the seed alone.
Tensor choose_centres(Call& call, const KmeansTask& task, KmeansRows& rows);

/// What that holds at most, besides the scratch of its inner calls.
struct SeedingBytes {
  int64_t at_home;
  int64_t on_host;
};
SeedingBytes seeding_bytes(const KmeansTask& task);

}  // namespace gunwale::detail
