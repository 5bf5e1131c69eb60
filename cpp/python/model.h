#pragma once

#include <pybind11/pybind11.h>

namespace hybrid::python {

// Adds the reading and loading of compiled models to the module.
void bind_models(pybind11::module_& module);

}  // namespace hybrid::python
