// The output layers' passes over a tile of logits, which head_lines.comp makes.
#pragma once

#include "loss/heads/kernels.hpp"

namespace gunwale::detail::vulkan {

/// Runs the step for `count` lines from `first` on. False, with nothing done, for another kind of
/// step.
bool run_head_pass(Call& call, const HeadStep& step, int64_t first, int64_t count);

}  // namespace gunwale::detail::vulkan
