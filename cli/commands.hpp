// Each command returns when it is done, or throws.
#pragma once

#include "arguments.hpp"

namespace gunwale::cli {

/// cdist, pdist, knn and radius.
void run_compute(const Arguments& arguments);
void run_plan(const Arguments& arguments);
void run_devices(const Arguments& arguments);

}  // namespace gunwale::cli
