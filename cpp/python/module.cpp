// The module `hybrid_runtime`. Its stubs, in cpp/stubs, document it.
#include <pybind11/stl.h>

#include "arrays.h"
#include "call.h"
#include "inner_loops.h"
#include "model.h"
#include "replay.h"
#include "stages.h"

PYBIND11_MODULE(hybrid_runtime, module) {
  using namespace hybrid::python;
  using namespace py::literals;

  threads();  // reads the environment now, and reports a bad thread count at import
  bind_calls(module);
  bind_models(module);
  bind_stages(module);
  bind_inner_loops(module);
  bind_replays(module);
  module.def(
      "empty",
      [](std::vector<py::ssize_t> shape, const py::object& dtype) {
        return ArrayType(std::move(shape), py::dtype::from_args(dtype)).allocate();
      },
      "shape"_a, "dtype"_a);
  module.def("copy", &copy, "array"_a);
  module.def("idle_bytes", [] { return memory().idle_bytes(); });
  module.def("num_threads", [] { return threads().size(); });
  module.def("set_num_threads", [](int count) { threads().resize(count); }, "count"_a);
}
