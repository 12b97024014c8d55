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
  /// For a search among such rows, and for whitened ones, the working rows in float64.
  Tensor unrounded;
};

RowsView view_of(const Launcher& launch, const PreparedRows& prepared);

struct VulkanMetric {
  PairProblem problem;
  MetricConstants constants;
  /// For the matrix form; see FormArguments::fit.
  bool has_matrix_form = false;
  Tensor fit{};
};

/// A worker for each epilogue. `metric` must outlive it.
struct WorkerRequest {
  const VulkanMetric& metric;
  Workspace& workspace;
  TileShape tile;

  std::unique_ptr<PairWorker> operator()(const epilogue::Store& like) const;
  std::unique_ptr<PairWorker> operator()(const epilogue::Screen& like) const;
  std::unique_ptr<PairWorker> operator()(const epilogue::Fold& like) const;
  std::unique_ptr<PairWorker> operator()(const epilogue::Assign& like) const;
};

}  // namespace gunwale::detail::vulkan
