// The launches behind the GPU's LossKernels, whose comments describe them.
#pragma once

#include "backends/cuda/runtime/runtime.hpp"
#include "loss/heads/kernels.hpp"

namespace gunwale::detail::cuda {

/// Throws the bad target that a deferred check has found on the queue's device, if there is one.
void throw_deferred_target(const DeviceQueue& queue);

const HeadKernels& head_kernels();
/// Null unless the device is a Hopper, and this build has its kernels.
const FusedKernels* fused_kernels(Device device);

// Kernels over all logits, in loss_rows.cu.
void summarise_rows(const Launcher& launch, const LossRows& rows, const Tensor& summaries);
void gradient_rows(const Launcher& launch, const LossRows& rows, const RowPulls& pulls,
                   const Tensor& out);
void softmax_rows(const Launcher& launch, const Tensor& out, const Tensor& x, bool logarithm);
void softmax_backward_rows(const Launcher& launch, const Tensor& out, const Tensor& upstream,
                           const Tensor& output, bool logarithm);

// The same for the rows that language models have, in loss_plain.cu. They return false, and do
// nothing, for any others.
bool summarise_plain_rows(const Launcher& launch, const LossRows& rows, const Tensor& summaries);
bool gradient_plain_rows(const Launcher& launch, const LossRows& rows, const RowPulls& pulls,
                         const Tensor& out);

}  // namespace gunwale::detail::cuda
