#pragma once

#include "backends/cuda/runtime/runtime.hpp"
#include "pairs/gradient/kernels.hpp"

namespace gunwale::detail::cuda {

/// Whether a pass's pairs are matrices in its rows' dtype, whose offsets within a tile fit in 32
/// bits.
bool has_plain_pairs(const GradientPass& pass);

// gradient_product.cu
bool pulls_by_products(const Launcher& launch, const GradientPass& pass);
void add_pull_products(const Launcher& launch, const GradientPass& pass, const Tensor& scratch);

}  // namespace gunwale::detail::cuda
