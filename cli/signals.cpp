#include "signals.hpp"

#include <atomic>
#include <csignal>
#include <initializer_list>

namespace gunwale::cli {
namespace {

std::atomic<int> caught_signal = 0;
static_assert(std::atomic<int>::is_always_lock_free, "a signal handler cannot take a lock");

void remember(int signal) { caught_signal = signal; }

}  // namespace

void install_signal_handlers() {
  for (const int signal : {SIGINT, SIGTERM, SIGHUP}) {
    struct sigaction action {};
    ::sigaction(signal, nullptr, &action);
    if (action.sa_handler == SIG_IGN) continue;  // as under nohup
    action.sa_handler = remember;
    action.sa_flags = 0;  // no SA_RESTART: a write that waits on a full pipe must return
    ::sigaction(signal, &action, nullptr);
  }
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
}

bool stop_requested() { return caught_signal != 0; }

void raise_caught_signal() {
  if (const int signal = caught_signal; signal != 0) {
    std::signal(signal, SIG_DFL);
    std::raise(signal);
  }
}

}  // namespace gunwale::cli
