// Runs a matrix product in the faster of two tiers: on cooperative matrices, or in plain float32.
#pragma once

#include "backends/vulkan/runtime/launcher.hpp"

namespace gunwale::detail::vulkan {

/// What cooperative matrices may lose in a sum of about 64 terms, as a share of their summed
/// magnitudes. Vulkan promises nothing, so a device that is seen to lose more gets the plain tier.
inline constexpr double kCooperativeError = 0x1p-19;

/// Whether products of aligned float16 factors run on cooperative matrices.
bool is_cooperative(const Launcher& launch);

/// For `elements` of the batch.
void run_product(const Launcher& launch, int32_t epilogue, const ProductArguments& args,
                 int64_t elements = 1);

}  // namespace gunwale::detail::vulkan
