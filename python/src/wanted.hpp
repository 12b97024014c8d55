// Reads a loss's options as Python gives them.
#pragma once

#include <string>
#include <tuple>

#include "gunwale/error.hpp"
#include "gunwale/loss.hpp"

namespace gunwale::python {

/// The gradients of a linear layer that are asked for: of the input, the weight and the bias.
using Wanted = std::tuple<bool, bool, bool>;

inline LinearNeeds needs_of(Wanted wanted) {
  return {std::get<0>(wanted), std::get<1>(wanted), std::get<2>(wanted)};
}

/// `parse(name)`, with errors that name the op.
template <class Choice>
Choice choice_of(std::string_view op, Choice (*parse)(std::string_view), std::string_view name) {
  try {
    return parse(name);
  } catch (const InvalidArgument& error) {
    throw InvalidArgument(std::string(op) + ": " + error.what());
  }
}

}  // namespace gunwale::python
