// Loops on all of a call's threads.
#pragma once

#include <functional>

#include "core/call.hpp"

namespace gunwale::detail {

/// Runs `body(task, worker)` for each task in [0, tasks), with `worker` below `call.threads()`.
/// The calling thread takes part and polls the call between tasks, so a task should take well under
/// a second, or else call `poll_task`. The first exception stops the loop and is rethrown once no
/// task is running.
void parallel_for(Call& call, int64_t tasks, const std::function<void(int64_t, int)>& body);

/// For a long task, on any thread: throws if its loop has been cancelled or has failed.
void poll_task();

}  // namespace gunwale::detail
