// Turns signals into requests to stop, so that unfinished results are cleaned up.
#pragma once

namespace gunwale::cli {

/// Catches SIGINT, SIGTERM and SIGHUP. A closed
/// pipe and a file size limit become errors from `write`.
void install_signal_handlers();

bool stop_requested();

/// Ends the process by the signal that was caught, if any, so that a calling shell stops too.
void raise_caught_signal();

}  // namespace gunwale::cli
