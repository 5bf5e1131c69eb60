// The measurements behind a profile and its estimate for other numbers of threads.
#pragma once

#include <cstdint>
#include <vector>

#include "plan.h"

namespace hybrid::python {

// The kernels and routines of one step that have the same tasks and worth. Only a loop has more than one.
struct SharedWork {
  int64_t tasks, threads;
  double count, seconds;  // in one run of the plan
};

struct StepTime {
  double seconds;  // the median
  std::vector<SharedWork> shared;
};

// Runs the plan `repeats` times. `shared` stays empty unless `itemize`, which slows short steps a little.
std::vector<StepTime> time_steps(const runtime::Plan& plan, runtime::Frame frame, int repeats, bool itemize);

// What it costs to start and end a step on two threads.
double barrier_seconds();

}  // namespace hybrid::python
