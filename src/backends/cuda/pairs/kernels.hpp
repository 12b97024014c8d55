// Chooses the GPU's kernels for a problem, and prepares rows for them.
#pragma once

#include "backends/cuda/pairs/views.hpp"
#include "pairs/kernels.hpp"

namespace gunwale::detail::cuda {

std::unique_ptr<DistanceKernels> make_kernels(const DistanceProblem& problem, Workspace& workspace);

/// The buffers of a RowsView.
struct CudaRows final : PreparedRows {
  Side side = Side::queries;
  int64_t slots = 0;
  Tensor working;
  Tensor floors;
  Tensor lengths;
  Tensor packed;
  Tensor marks;
  Tensor given;
  Tensor normalisers;
  /// The caller's rows: in place of `given` if they lie as it would, or for flat distances of all.
  Tensor source;
};

inline const Tensor& source_of(const PreparedRows& prepared) {
  return static_cast<const CudaRows&>(prepared).source;
}

inline RowsView view_of(const PreparedRows& prepared) {
  const auto& rows = static_cast<const CudaRows&>(prepared);
  return {rows.side,
          rows.batch,
          rows.count,
          rows.first,
          rows.slots,
          rows.working.raw_data(),
          rows.floors.raw_data(),
          rows.lengths.raw_data(),
          rows.packed.raw_data(),
          rows.marks.raw_data(),
          address_of<float>(rows.source.defined() ? rows.source : rows.given),
          address_of<scalar::Normaliser>(rows.normalisers)};
}

/// `metric` must outlive the worker.
std::unique_ptr<TileWorker> make_worker(const MetricView& metric, Form form, Workspace& workspace,
                                        Task task, TileShape tile, int64_t k);

}  // namespace gunwale::detail::cuda
