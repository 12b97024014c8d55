// What the cases of the losses and of the output layers share.
#pragma once

#include "parity/case.hpp"
#include "parity/loss_reference.hpp"

namespace gunwale::parity {

inline LinearLogits linear_logits(const Invocation& call) {
  return {call.tensor("input"), call.tensor("linear_weight"), call.tensor("bias")};
}

/// The references take tensors, and derive their bounds from the dtype.
inline Invocation on_host(const Cell& cell, const Arguments& arguments) {
  Invocation call{cell.op, "", arguments};
  for (const Argument& argument : arguments) {
    for (const Array& array : argument.arrays) {
      call.tensors[argument.name] = {to_tensor(array).to(array.dtype)};
    }
  }
  return call;
}

inline Expected expected(const Bounded& bounded, Dtype dtype, const Shape& shape) {
  return {Array(dtype, shape, {bounded.values.begin(), bounded.values.end()}),
          {bounded.errors.begin(), bounded.errors.end()}};
}

}  // namespace gunwale::parity
