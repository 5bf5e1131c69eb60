#include "model.h"

#include <pybind11/numpy.h>
#include <pybind11/stl.h>

#include "amounts.h"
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

py::list decode_all(const std::vector<std::string>& texts) {
  py::list decoded;
  for (const std::string& text : texts) decoded.append(decode(text));
  return decoded;
}

py::tuple named_shape(const TensorSpec& spec) {
  py::list shape;
  for (const Axis& axis : spec.axes) shape.append(axis.extent.is_computed ? decode(axis.name) : py::cast(axis.extent));
  return shape;
}

std::vector<Amount> extents(const TensorSpec& spec) {
  std::vector<Amount> amounts;
  for (const Axis& axis : spec.axes) amounts.push_back(axis.extent);
  return amounts;
}

py::list example_sizes(const Signature& signature) {
  py::list sizes;
  for (size_t size = 0; size < signature.sizes.size(); ++size) {
    sizes.append(py::make_tuple(decode(signature.plan.formulas().names()[size]), signature.sizes[size].example));
  }
  return sizes;
}

std::optional<std::vector<int64_t>> sizes_for(const LoadedModel& model, size_t number, const std::vector<Shape>& shapes) {
  const std::vector<Signature>& signatures = model.info().descriptor.signatures;
  GivenShapes given;
  for (const Shape& shape : shapes) given.push_back(&shape);
  if (!may_fit(signatures.at(number), given)) return std::nullopt;
  std::vector<int64_t> values = select_shapes(signatures, number, given).values;
  values.resize(signatures[number].sizes.size());
  return values;
}

std::vector<Shape> state_shapes(const LoadedModel& model, size_t number, const std::vector<int64_t>& sizes) {
  const std::vector<Signature>& signatures = model.info().descriptor.signatures;
  if (sizes.size() != signatures.at(number).sizes.size()) throw py::value_error("the signature has other sizes");
  const Selection selection = select_sizes(signatures, number, sizes);
  std::vector<Shape> shapes;
  for (const Selection::Tensor& tensor : selection.tensors[HYBRID_STATE]) shapes.push_back(tensor.shape);
  return shapes;
}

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
      .def_property_readonly("shape", &named_shape)
      .def_property_readonly("extents", &extents)
      .def_readonly("slot", &TensorSpec::slot);
  py::class_<Question>(module, "Question")
      .def_property_readonly("node", [](const Question& question) { return decode(question.node); })
      .def_property_readonly("expected", [](const Question& question) { return decode(question.expected); });
  py::class_<Stage>(module, "Stage")
      .def_readonly("draws", &Stage::draws)
      .def_readonly("kernels", &Stage::kernels)
      .def_readonly("questions", &Stage::questions)
      .def_property_readonly("requirements", [](const Stage& stage) { return decode_all(stage.plan.formulas().requirements()); });
  py::class_<Signature>(module, "Signature")
      .def_readonly("stages", &Signature::stages)
      .def_property_readonly("inputs", [](const Signature& signature) { return signature.tensors[HYBRID_INPUT]; })
      .def_property_readonly("outputs", [](const Signature& signature) { return signature.specs(HYBRID_OUTPUT); })
      .def_property_readonly("states", [](const Signature& signature) { return signature.tensors[HYBRID_STATE]; })
      .def_readonly("committed_steps", &Signature::committed_steps)
      .def_readonly("arena_bytes", &Signature::arena_bytes)
      .def_readonly("key_slot", &Signature::key_slot)
      .def_readonly("draws", &Signature::draws)
      .def_readonly("blocks", &Signature::blocks)
      .def_readonly("kernels", &Signature::kernels)
      .def_readonly("plan", &Signature::plan_words)
      .def_property_readonly("sizes", &example_sizes)
      .def_property_readonly("requirements",
                             [](const Signature& signature) { return decode_all(signature.plan.formulas().requirements()); });
  py::class_<Selection>(module, "Selection").def_readonly("arena_bytes", &Selection::arena_bytes);
  py::class_<ModelInfo>(module, "ModelInfo")
      .def_readonly("format", &ModelInfo::format)
      .def_property_readonly("architecture", [](const ModelInfo& info) { return architecture_name(info.machine); })
      .def_property_readonly("target", [](const ModelInfo& info) { return decode(info.descriptor.target); })
      .def_property_readonly("features", [](const ModelInfo& info) { return decode_all(info.descriptor.features); })
      .def_property_readonly("precisions", [](const ModelInfo& info) { return decode_all(info.precisions); })
      .def_property_readonly("kernel_count", [](const ModelInfo& info) { return info.descriptor.kernel_count; })
      .def_property_readonly("block_bytes", [](const ModelInfo& info) { return info.descriptor.block_bytes; })
      .def_property_readonly("signatures", [](const ModelInfo& info) { return info.descriptor.signatures; })
      .def_property_readonly("examples", [](const ModelInfo& info) { return info.descriptor.examples; });
  py::class_<LoadedModel>(module, "LoadedModel")
      .def(py::init<const std::string&>(), "path"_a)
      .def_property_readonly("info", &LoadedModel::info)
      .def("sizes_for", &sizes_for, "signature"_a, "shapes"_a)
      .def("state_shapes", &state_shapes, "signature"_a, "sizes"_a)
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
