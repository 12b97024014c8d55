// The modules as plain loops in long double. Each gives the output, the gradients by the input and
// by each parameter, and then the buffers, with the bounds of docs/reference/modules.md.
#pragma once

#include <vector>

#include "parity/case.hpp"
#include "parity/loss_reference.hpp"

namespace gunwale::parity {

/// `parameters` are the weight, and the bias if there is one.
std::vector<Expected> linear(const Array& x, const std::vector<Array>& parameters,
                             const Array& upstream);

struct Normalization {
  /// BatchNorm1d, or else LayerNorm.
  bool by_batch;
  bool training;
  /// The channels, or the elements of the normalised shape.
  int64_t features;
  Real eps;
  /// The share of the running statistics that this batch takes.
  Real momentum = 0;
  /// In the module's order.
  std::vector<Array> parameters{};
  std::vector<Array> buffers{};
};

std::vector<Expected> normalize(const Normalization& module, const Array& x, const Array& upstream);

std::vector<Expected> log_softmax(const Array& x, int axis, const Array& upstream);

/// The output and then the gradient along axis 0, under any one mask that drops about `p` of the
/// elements, or of the channels in alpha dropout. No element of `upstream` may be 0.
Expected dropout(const Array& x, const Array& upstream, Real p, bool alpha_by_channel);

Expected shaped_like(const Array& model, const Bounded& bounded);

}  // namespace gunwale::parity
