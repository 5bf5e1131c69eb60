#pragma once

#include <pybind11/pybind11.h>

namespace hybrid::python {

// StageRunner, for compiled models whose shapes depend on data.
void bind_stages(pybind11::module_& module);

}  // namespace hybrid::python
