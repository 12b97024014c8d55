// What the distance kernels and their workers share.
#pragma once

#include "backends/vulkan/runtime/launcher.hpp"
#include "pairs/kernels.hpp"

namespace gunwale::detail::vulkan {

struct VulkanRows final : PreparedRows {
  /// batch x count x pitch in float32, and a RowMark for each row.
  Tensor working;
  Tensor marks;
  /// RowSums, for a metric that changes its rows.
  Tensor sums;
  /// For a search among such rows, the working rows in float64.
  Tensor unrounded;
};

struct VulkanMetric {
  DistanceProblem problem;
  MetricConstants constants;
};

std::unique_ptr<TileWorker> make_worker(const VulkanMetric& metric, Workspace& workspace, Task task,
                                        TileShape tile, int64_t k);

}  // namespace gunwale::detail::vulkan
