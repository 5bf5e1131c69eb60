#include "model.h"

#include <pybind11/numpy.h>
#include <pybind11/stl.h>

#include "cpu.h"
#include "failure.h"
#include "model_file.h"

namespace hybrid::python {
namespace {

namespace py = pybind11;
using namespace py::literals;
using namespace runtime;

// Paths and names need not be valid UTF-8.
py::object decode(const std::string& text) { return py::bytes(text).attr("decode")("utf-8", "backslashreplace"); }

void translate(std::exception_ptr thrown) {
  try {
    if (thrown) std::rethrow_exception(thrown);
  } catch (const Failure& failure) {
    const py::object message = decode(failure.what());
    if (failure.error_number) {
      PyErr_SetObject(PyExc_OSError, py::make_tuple(failure.error_number, message).ptr());
    } else {
      PyErr_SetObject(PyExc_ValueError, message.ptr());
    }
  }
}

}  // namespace

void bind_models(py::module_& module) {
  py::register_local_exception_translator(translate);
  py::class_<TensorSpec>(module, "TensorSpec")
      .def_property_readonly("name", [](const TensorSpec& spec) { return decode(spec.name); })
      .def_property_readonly("dtype", [](const TensorSpec& spec) { return kDTypes[spec.dtype].name; })
      .def_property_readonly("shape", [](const TensorSpec& spec) { return py::tuple(py::cast(spec.shape)); })
      .def_readonly("nbytes", &TensorSpec::bytes)
      .def_readonly("slot", &TensorSpec::slot);
  py::class_<Signature>(module, "Signature")
      .def_property_readonly("inputs", [](const Signature& signature) { return signature.tensors[HYBRID_INPUT]; })
      .def_property_readonly("outputs", [](const Signature& signature) { return signature.tensors[HYBRID_OUTPUT]; })
      .def_readonly("arena_bytes", &Signature::arena_bytes)
      .def_readonly("key_slot", &Signature::key_slot)
      .def_readonly("draws", &Signature::draws)
      .def_readonly("blocks", &Signature::blocks)
      .def_readonly("kernels", &Signature::kernels)
      .def_readonly("plan", &Signature::plan_words);
  py::class_<ModelInfo>(module, "ModelInfo")
      .def_readonly("format", &ModelInfo::format)
      .def_property_readonly("architecture", [](const ModelInfo& info) { return architecture_name(info.machine); })
      .def_property_readonly("target", [](const ModelInfo& info) { return decode(info.descriptor.target); })
      .def_property_readonly("features",
                             [](const ModelInfo& info) {
                               py::list names;
                               for (const std::string& name : info.descriptor.features) names.append(decode(name));
                               return names;
                             })
      .def_property_readonly("kernel_count", [](const ModelInfo& info) { return info.descriptor.kernel_count; })
      .def_property_readonly("block_bytes", [](const ModelInfo& info) { return info.descriptor.block_bytes; })
      .def_property_readonly("signatures", [](const ModelInfo& info) { return info.descriptor.signatures; });
  py::class_<LoadedModel>(module, "LoadedModel")
      .def(py::init<const std::string&>(), "path"_a)
      .def_property_readonly("info", &LoadedModel::info)
      .def("kernel",
           [](const LoadedModel& model, size_t number) {
             if (number >= static_cast<size_t>(model.info().descriptor.kernel_count)) throw py::index_error();
             return reinterpret_cast<uintptr_t>(model.kernel(number));
           })
      .def("block", [](py::handle self, size_t number) {
        const auto& model = self.cast<const LoadedModel&>();
        const int64_t bytes = model.info().descriptor.block_bytes.at(number);
        py::array block(bytes, static_cast<const uint8_t*>(model.block(number)), self);
        block.attr("setflags")("write"_a = false);
        return block;
      });
  module.def("describe_model", &describe_model, "path"_a);
  module.def("seal_model", &seal_model, "path"_a);
  module.attr("MODEL_FORMAT") = kModelFormat;
}

}  // namespace hybrid::python
