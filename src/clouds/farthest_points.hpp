#pragma once

#include "gunwale/plan.hpp"

namespace gunwale::detail {

Plan plan_farthest_points(const PlanRequest& request, const DistanceOptions& options);

}  // namespace gunwale::detail
