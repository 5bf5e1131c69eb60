#pragma once

#include <pybind11/pybind11.h>

namespace hybrid::python {

// Adds Plan and Call to the module.
void bind_calls(pybind11::module_& module);

}  // namespace hybrid::python
