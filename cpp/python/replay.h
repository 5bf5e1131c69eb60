// Runs a list of strided loops, which were written down on stand-in arrays, on other arrays.
#pragma once

#include <pybind11/pybind11.h>

namespace hybrid::python {

void bind_replays(pybind11::module_& module);

}  // namespace hybrid::python
