// Loops along one axis of strided operands: those inside NumPy's ufuncs, and more with the same signature.
#pragma once

#include <pybind11/pybind11.h>

#include <cstdint>

namespace hybrid::python {

// `extents` has the count of rounds and then the core's extents. `strides` has one for each operand, in bytes, and then
// those of the operands' core axes. None needs the GIL.
struct InnerLoop {
  using Function = void (*)(char** operands, const intptr_t* extents, const intptr_t* strides, void* data);

  Function function;
  void* data = nullptr;
};

void bind_inner_loops(pybind11::module_& module);

}  // namespace hybrid::python
