// Leaving and entering the interpreter.
//
// The library calls back into Python while it holds locks of its own, so every binding that may
// wait for one of those locks gives up the GIL first.
#pragma once

#include <chrono>
#include <memory>
#include <thread>

#include "bindings.hpp"

namespace gunwale::python {

/// At exit, Python before 3.14 unwinds a daemon thread that asks for the GIL, and unwinding through
/// a destructor aborts the process. Such a thread sleeps here instead, as it does from 3.14 on.
template <class Enter>
void enter_or_sleep(Enter enter) {
  try {
    enter();
  } catch (...) {
    while (true) {
      std::this_thread::sleep_for(std::chrono::hours(1));
    }
  }
}

class GilReleased {
 public:
  GilReleased() : state_(PyEval_SaveThread()) {}
  ~GilReleased() {
    enter_or_sleep([this] { PyEval_RestoreThread(state_); });
  }
  GilReleased(const GilReleased&) = delete;
  GilReleased& operator=(const GilReleased&) = delete;

 private:
  PyThreadState* state_;
};

class GilHeld {
 public:
  GilHeld() {
    enter_or_sleep([this] { state_ = PyGILState_Ensure(); });
  }
  ~GilHeld() { PyGILState_Release(state_); }
  GilHeld(const GilHeld&) = delete;
  GilHeld& operator=(const GilHeld&) = delete;

 private:
  PyGILState_STATE state_{};
};

using WithoutGil = nb::call_guard<GilReleased>;

template <class Function, class... Arguments>
auto without_gil(Function function, const Arguments&... arguments) {
  const GilReleased released;
  return function(arguments...);
}

/// A reference to `object` that any thread may copy and drop, with or without the GIL.
inline std::shared_ptr<PyObject> share(nb::handle object) {
  return {object.inc_ref().ptr(), [](PyObject* held) {
            if (Py_IsInitialized() != 0) {
              const GilHeld gil;
              Py_DECREF(held);
            }
          }};
}

}  // namespace gunwale::python
