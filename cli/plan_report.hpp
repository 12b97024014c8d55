// What `gunwale plan` prints.
#pragma once

#include "arguments.hpp"
#include "gunwale/plan.hpp"

namespace gunwale::cli {

struct PlanReport {
  Plan streamed;
  /// For the call that returns one array.
  Plan whole;
  std::int64_t array_peak_bytes = kUnlimited;
};

void print_plan(const Arguments& arguments, const PlanRequest& request, const PlanReport& report);

}  // namespace gunwale::cli
