// A worker for each epilogue, all over the main loop of block_walk.hpp.
#pragma once

#include "backends/cpu/pairs/kernels.hpp"

namespace gunwale::detail::cpu {

/// P is float or double. `fitted` must outlive the worker.
template <class P>
struct WorkerRequest {
  const FittedKernel<P>& fitted;
  Workspace& workspace;
  TileShape tile;

  std::unique_ptr<PairWorker> operator()(const epilogue::Store& like) const;
  std::unique_ptr<PairWorker> operator()(const epilogue::Screen& like) const;
  std::unique_ptr<PairWorker> operator()(const epilogue::Fold& like) const;
  std::unique_ptr<PairWorker> operator()(const epilogue::Assign& like) const;
};

// flat.cpp, for searches that read the base where it is
bool suits_flat_kernels(const PairProblem& problem);
std::unique_ptr<PairKernels> make_flat_kernels(const PairProblem& problem);

}  // namespace gunwale::detail::cpu
