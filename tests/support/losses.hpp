// Inputs and verdicts for the tests of the losses.
#pragma once

#include "parity/loss_reference.hpp"
#include "support/fixture.hpp"

namespace gunwale::test {

/// All four, or the three that Vulkan has.
std::vector<Dtype> floating_dtypes(Device device);

/// The placements that keep their tensors on the device that computes, as the losses need.
std::vector<Placement> resident(std::vector<Placement> placements);

/// Normal values on the host.
Tensor random_values(const Shape& shape, Dtype dtype, double spread = 1, double centre = 0);

/// One of every combination of a cross-entropy's options.
struct LossCase {
  static constexpr int kCount = 3 * 64;

  /// Draws the target, weights and upstream gradient on `device`.
  LossCase(int number, const Shape& logits, int class_axis, Dtype dtype, Device device);

  Tensor target;
  Tensor upstream;
  LossOptions options;
};

Verdict meets(const Tensor& got, const parity::Bounded& want);

}  // namespace gunwale::test
