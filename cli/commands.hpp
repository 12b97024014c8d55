// Each command returns when it is done, or throws.
#pragma once

#include "arguments.hpp"

namespace gunwale::cli {

/// A run that stopped or failed; the message says how to go on.
class Unfinished : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// cdist, pdist, knn and radius.
void run_compute(const Arguments& arguments);
/// duplicates and cluster.
void run_group(const Arguments& arguments);
void run_plan(const Arguments& arguments);
void run_index(const Arguments& arguments);
void run_devices(const Arguments& arguments);
void run_parity(const Arguments& arguments);

}  // namespace gunwale::cli
