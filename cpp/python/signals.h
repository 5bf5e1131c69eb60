// Lets Ctrl-C, or any signal whose Python handler raises, end a plan that runs without the GIL.
#pragma once

#include <cstdint>

#include "plan.h"

namespace hybrid::python {

// Make one for each run. It throws pybind11::error_already_set with what the handler raised.
class SignalWatch final : public runtime::Watch {
 public:
  SignalWatch();
  void check() override;

 private:
  int64_t next_look_;  // in milliseconds
};

}  // namespace hybrid::python
