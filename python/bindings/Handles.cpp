// A daemon thread may be in the core when the interpreter ends. Two things must
// then not happen to it: the process destroys the globals of LLVM or of a
// driver under it, or Python before 3.14 unwinds it through our frames when it
// asks for the GIL again.

#include "Handles.h"

#include <atomic>
#include <exception>
#include <pthread.h>
#include <unistd.h>

namespace mla::python {

static std::atomic<int> callsInCore = 0;

/// The thread may also be in one of the PyTorch functions that we call, such as
/// torch.empty, whose frames answer that unwinding with std::terminate.
static void sleepInsteadOfTerminating() {
  static const pthread_t finalizer = pthread_self();
  static const std::terminate_handler previous = std::set_terminate([] {
    if (!Py_IsInitialized() && !std::current_exception() &&
        !pthread_equal(pthread_self(), finalizer))
      while (true)
        pause();
    previous();
  });
}

void prepareForExit() {
  py::module_::import("atexit").attr("register")(
      py::cpp_function(sleepInsteadOfTerminating));
  pthread_atfork(nullptr, nullptr, [] { callsInCore = 0; });
  // This runs last in the interpreter's end, when no further call can start.
  Py_AtExit([] {
    while (callsInCore > 0)
      usleep(1000);
  });
}

InCore::InCore() {
  ++callsInCore;
  state = PyEval_SaveThread();
}

InCore::~InCore() noexcept(false) {
  --callsInCore;
  struct SleepIfUnwound {
    ~SleepIfUnwound() {
      while (!hasReturned)
        pause();
    }
    volatile bool hasReturned = false;
  } guard;
  PyEval_RestoreThread(state);
  guard.hasReturned = true;
}

} // namespace mla::python
