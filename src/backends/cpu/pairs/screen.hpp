// Turns blocks of sums into distances, neighbours and ranks.
#pragma once

#include "backends/cpu/pairs/kernels.hpp"

namespace gunwale::detail::cpu {

/// P is float or double. `fitted` must outlive the worker.
template <class P>
std::unique_ptr<TileWorker> make_worker(const FittedKernel<P>& fitted, Workspace& workspace,
                                        Task task, TileShape tile, int64_t k);

}  // namespace gunwale::detail::cpu
