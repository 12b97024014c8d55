// Distances that a step writes at the device's home, on their way into a result.
#pragma once

#include "backends/shared/steps.hpp"
#include "core/layout.hpp"
#include "pairs/engine/job.hpp"

namespace gunwale::detail {

/// Each of the two buffers has 8 bytes for a distance.
struct HomeDistances {
  const Job& job;
  Tensor written;
  Tensor spare;

  [[nodiscard]] step::Distances target() const {
    return {written.raw_data(), job.result_dtype == Dtype::float64, job.metric.recipe.sign()};
  }

  /// In the result's type. As in any search, a half result is the float32 one rounded once.
  [[nodiscard]] Tensor rounded(const Shape& shape) const {
    if (item_size(job.result_dtype) > 2) return front_of(written, shape, job.result_dtype);
    Tensor halves = front_of(spare, shape, job.result_dtype);
    halves.copy_from(front_of(written, shape, Dtype::float32), job.context);
    return halves;
  }
};

}  // namespace gunwale::detail
