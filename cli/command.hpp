// The entry of the command, for its executable and for the Python package's launcher.
#pragma once

/// Returns the exit status. It takes over the process's signals.
extern "C" [[gnu::visibility("default")]] int gunwale_main(int argc, const char* const* argv);
