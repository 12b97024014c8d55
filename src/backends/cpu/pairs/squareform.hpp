#pragma once

#include "core/call.hpp"

namespace gunwale::detail::cpu {

/// See Backend.
void expand_condensed(Call& call, const Tensor& matrix, const Tensor& condensed);
void condense(Call& call, const Tensor& condensed, const Tensor& matrix);
int64_t find_asymmetry(Call& call, const Tensor& matrix);

}  // namespace gunwale::detail::cpu
