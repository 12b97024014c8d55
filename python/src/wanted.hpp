// Which gradients of a linear layer Python asks for: of the input, the weight and the bias.
#pragma once

#include <tuple>

#include "gunwale/loss.hpp"

namespace gunwale::python {

using Wanted = std::tuple<bool, bool, bool>;

inline LinearNeeds needs_of(Wanted wanted) {
  return {std::get<0>(wanted), std::get<1>(wanted), std::get<2>(wanted)};
}

}  // namespace gunwale::python
