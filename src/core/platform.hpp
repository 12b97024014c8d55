// What the core asks of the operating system about this machine.
#pragma once

#include <string>

#include "core/arithmetic.hpp"

namespace gunwale::detail {

/// Cores that this process may run on, within its affinity mask and its cgroup's quota.
int usable_cores();
std::string processor_name();
int64_t total_host_memory();
/// Bytes that can be touched without the process being killed: an overcommitted allocation
/// succeeds, so this is checked first.
int64_t available_host_memory();
/// Changes in the child of a fork.
int64_t process_id();

}  // namespace gunwale::detail
