// Chooses the GPU's kernels for a problem, and prepares rows for them.
#pragma once

#include "backends/cuda/pairs/views.hpp"
#include "backends/cuda/runtime/backend.hpp"
#include "pairs/kernels.hpp"

namespace gunwale::detail::cuda {

/// The buffers of a RowsView.
struct CudaRows final : PreparedRows {
  Side side = Side::queries;
  int64_t slots = 0;
  /// How often the buffers have been filled.
  int64_t loads = 0;
  /// `room`, or the caller's rows if it would only hold a copy of them.
  Tensor working;
  Tensor room;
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
          address_of<scalar::Normaliser>(rows.normalisers),
          address_of<int64_t>(rows.ids)};
}

/// A worker for each epilogue. `metric` must outlive it.
struct WorkerRequest {
  const MetricView& metric;
  Form form;
  Dtype precision;
  Workspace& workspace;
  TileShape tile;
  /// As in PairProblem.
  bool visits;

  std::unique_ptr<PairWorker> operator()(const epilogue::Store& like) const;
  std::unique_ptr<PairWorker> operator()(const epilogue::Screen& like) const;
  std::unique_ptr<PairWorker> operator()(const epilogue::Fold& like) const;
  std::unique_ptr<PairWorker> operator()(const epilogue::Assign& like) const;
};

}  // namespace gunwale::detail::cuda
