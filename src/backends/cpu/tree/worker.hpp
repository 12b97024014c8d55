// The screen through a k-d tree, which is built over each tile of the base.
#pragma once

#include "backends/cpu/pairs/kernels.hpp"

namespace gunwale::detail::cpu {

/// For any visitor but Measure and Count. T is also the type of working rows.
template <class T>
std::unique_ptr<PairWorker> make_tree_worker(const FittedKernel<T>& fitted, Workspace& workspace,
                                             TileShape tile, const Epilogue& like);

}  // namespace gunwale::detail::cpu
