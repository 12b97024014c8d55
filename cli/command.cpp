// The gunwale command: runs one action, and turns what it throws into a message and a status.
#include "command.hpp"

#include <exception>
#include <new>

#include "commands.hpp"
#include "report.hpp"
#include "signals.hpp"

namespace gunwale::cli {
namespace {

constexpr int kDone = 0;
constexpr int kFailed = 1;
constexpr int kWrongUsage = 2;

void run(const Arguments& arguments) {
  switch (arguments.action) {
    case Action::print: return print(arguments.text);
    case Action::compute: return run_compute(arguments);
    case Action::group: return run_group(arguments);
    case Action::plan: return run_plan(arguments);
    case Action::index: return run_index(arguments);
    case Action::devices: return run_devices(arguments);
    case Action::parity: return run_parity(arguments);
  }
}

int exit_status(int argc, const char* const* argv) {
  try {
    run(parse_arguments(argc, argv));
    return kDone;
  } catch (const io::ClosedPipe&) {
    return kDone;  // the reader has all that it wants
  } catch (const UsageError& error) {
    print_message(std::string(error.what()) + "\nRun with --help for the usage.");
    return kWrongUsage;
  } catch (const std::bad_alloc&) {
    print_message("out of memory; try a smaller --memory");
  } catch (const Unfinished& error) {
    print_message(error.what());
  } catch (const std::exception& error) {
    print_message(stop_requested() ? "interrupted; no result was saved" : error.what());
  }
  return kFailed;
}

}  // namespace
}  // namespace gunwale::cli

int gunwale_main(int argc, const char* const* argv) {
  gunwale::cli::install_signal_handlers();
  const int status = gunwale::cli::exit_status(argc, argv);
  gunwale::cli::raise_caught_signal();
  return status;
}
