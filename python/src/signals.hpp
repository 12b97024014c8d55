// Lets Python interrupt a call that has given up the GIL.
#pragma once

#include <chrono>

#include "gil.hpp"
#include "gunwale/context.hpp"

namespace gunwale::python {

/// Says yes at most ten times a second, first a tenth of a second after it is made, so that short
/// calls never wait for the GIL.
class Throttle {
 public:
  bool due() {
    const Clock::time_point now = Clock::now();
    if (now < next_) {
      return false;
    }
    next_ = now + kPeriod;
    return true;
  }

 private:
  using Clock = std::chrono::steady_clock;
  static constexpr std::chrono::milliseconds kPeriod{100};
  Clock::time_point next_ = Clock::now() + kPeriod;
};

/// Runs Python's signal handlers; what they raise, KeyboardInterrupt above all, ends the call.
inline void watch_signals(Context& context) {
  context.cancelled = [throttle = Throttle()]() mutable {
    if (throttle.due()) {
      const GilHeld gil;
      if (PyErr_CheckSignals() != 0) {
        throw nb::python_error();
      }
    }
    return false;
  };
}

}  // namespace gunwale::python
