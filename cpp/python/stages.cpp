#include "stages.h"

#include <pybind11/stl.h>

#include <cstring>

#include "arrays.h"
#include "signals.h"
#include "stage_runner.h"

namespace hybrid::python {
namespace {

using namespace py::literals;
using namespace runtime;

class BoundRunner {
 public:
  BoundRunner(const LoadedModel& model, size_t signature)
      : signatures_(model.info().descriptor.signatures), number_(signature), runner_(model, signature) {}

  py::list run(const std::vector<py::array>& inputs, const std::vector<int64_t>& sizes, std::pair<int64_t, int64_t> key) {
    const Signature& signature = signatures_[number_];
    if (sizes.size() != signature.sizes.size()) throw py::value_error("the signature has other sizes");
    const Selection selection = select_sizes(signatures_, number_, sizes);
    const std::vector<void*> addresses = addresses_of(inputs, selection.tensors[HYBRID_INPUT]);
    RandomKey start{static_cast<uint64_t>(key.first), static_cast<uint64_t>(key.second)};
    SignalWatch signals;
    without_gil([&] { runner_.run(selection, addresses.data(), start, threads(), kMaxThreads, &signals); });

    py::list outputs;
    for (const TensorSpec& spec : signature.specs(HYBRID_OUTPUT)) {
      const Selection::Tensor& tensor = runner_.output(outputs.size());
      py::array array = ArrayType({tensor.shape.begin(), tensor.shape.end()}, py::dtype(kDTypes[spec.dtype].name)).allocate();
      if (tensor.bytes) std::memcpy(array.mutable_data(), runner_.output_data(outputs.size()), tensor.bytes);
      outputs.append(array);
    }
    return outputs;
  }

 private:
  static std::vector<void*> addresses_of(const std::vector<py::array>& arrays, const std::vector<Selection::Tensor>& wanted) {
    if (arrays.size() != wanted.size()) throw py::value_error("the signature has other inputs");
    std::vector<void*> addresses;
    for (const py::array& array : arrays) {
      if (!(array.flags() & py::array::c_style) || array.nbytes() != wanted[addresses.size()].bytes) {
        throw py::value_error("input " + std::to_string(addresses.size()) + " is not a C-contiguous array of its size");
      }
      addresses.push_back(const_cast<void*>(array.data()));
    }
    return addresses;
  }

  const std::vector<Signature>& signatures_;
  size_t number_;
  StageRunner runner_;
};

}  // namespace

void bind_stages(py::module_& module) {
  py::class_<BoundRunner>(module, "StageRunner")
      .def(py::init<const LoadedModel&, size_t>(), "model"_a, "signature"_a, py::keep_alive<1, 2>())
      .def("run", &BoundRunner::run, "inputs"_a, "sizes"_a, "key"_a);
}

}  // namespace hybrid::python
