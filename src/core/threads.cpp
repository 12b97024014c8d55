// How many threads a call uses unless it says.
#include <algorithm>
#include <atomic>
#include <cstdlib>

#include "core/platform.hpp"
#include "gunwale/context.hpp"

namespace gunwale {
namespace {

std::atomic<int> chosen{0};

/// The variable may list a number for each level of nesting, of which the first is ours.
int threads_from_environment() {
  const char* text = std::getenv("OMP_NUM_THREADS");  // NOLINT(concurrency-mt-unsafe)
  const long threads = text != nullptr ? std::strtol(text, nullptr, 10) : 0;
  return static_cast<int>(threads > 0 ? std::min<long>(threads, detail::usable_cores())
                                      : detail::usable_cores());
}

}  // namespace

int default_threads() {
  static const int usual = threads_from_environment();
  const int threads = chosen.load(std::memory_order_relaxed);
  return threads > 0 ? std::min(threads, detail::usable_cores()) : usual;
}

void set_default_threads(int threads) { chosen = threads; }

}  // namespace gunwale
