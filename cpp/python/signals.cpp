#include "signals.h"

#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <ctime>

#include "arrays.h"

namespace hybrid::python {
namespace {

constexpr int64_t kMillisecondsPerLook = 20;
// A look needs the GIL, which a busy Python thread is slow to give up. Looks then become rarer, to this share of the time.
constexpr int64_t kWorkPerWait = 50;
constexpr int64_t kLongestPause = 500;

// The coarse clock is one read of memory, so the shortest step can afford it.
int64_t milliseconds() {
  timespec now;
  clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
  return now.tv_sec * 1000 + now.tv_nsec / 1'000'000;
}

}  // namespace

SignalWatch::SignalWatch() : next_look_(milliseconds() + kMillisecondsPerLook) {}

void SignalWatch::check() {
  const int64_t start = milliseconds();
  if (start < next_look_) return;
  // Python runs handlers on the main thread alone.
  if (syscall(SYS_gettid) != getpid()) {
    next_look_ = INT64_MAX;
    return;
  }
  with_gil([] {
    if (PyErr_CheckSignals() < 0) throw py::error_already_set();
  });
  const int64_t end = milliseconds();
  next_look_ = end + std::clamp((end - start) * kWorkPerWait, kMillisecondsPerLook, kLongestPause);
}

}  // namespace hybrid::python
