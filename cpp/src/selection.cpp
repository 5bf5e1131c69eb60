#include "selection.h"

#include <algorithm>
#include <optional>

#include "failure.h"

namespace hybrid::runtime {

std::string spell(const Shape& shape) {
  return "(" + join(shape, ", ", [](int64_t extent) { return std::to_string(extent); }) + ")";
}

namespace {

using runtime::spell;

std::string spell(const TensorSpec& spec) {
  const auto extent = [](const Axis& axis) {
    return axis.extent.is_computed ? printable(axis.name) : std::to_string(axis.extent.number);
  };
  return quote(spec.name) + " (" + join(spec.axes, ", ", extent) + ")";
}

void measure(Selection::Tensor& tensor, const TensorSpec& spec, const Formulas& formulas, const int64_t* values) {
  tensor.shape.clear();
  tensor.bytes = kDTypes[spec.dtype].bytes;
  for (const Axis& axis : spec.axes) tensor.shape.push_back(axis.extent.at(values));
  for (int64_t extent : tensor.shape) {
    if (extent < 0 || extent > kMaxBytes / std::max<int64_t>(tensor.bytes, 1)) {
      formulas.refuse(values, quote(spec.name) + " cannot have the shape " + spell(tensor.shape));
    }
    tensor.bytes *= extent;
  }
}

// If the size's own input is left open, another that has the size will do.
int64_t read_size(const Signature& signature, size_t size, const GivenShapes& shapes) {
  const std::vector<TensorSpec>& inputs = signature.tensors[HYBRID_INPUT];
  const SizeSource& source = signature.sizes[size];
  if (const Shape* shape = shapes[source.input]) return (*shape)[source.axis];
  for (size_t input = 0; input < inputs.size(); ++input) {
    for (size_t axis = 0; shapes[input] && axis < shapes[input]->size(); ++axis) {
      const Amount extent = inputs[input].axes[axis].extent;
      if (extent.is_computed && extent.number == static_cast<int64_t>(size)) return (*shapes[input])[axis];
    }
  }
  throw Failure(HYBRID_BAD_ARGUMENT, "the size " + quote(signature.plan.formulas().names()[size]) +
                                         " is unknown; give the shape of " + spell(inputs[source.input]) + " too");
}

[[noreturn]] void refuse_shapes(const std::vector<Signature>& signatures, const GivenShapes& shapes) {
  std::string given;
  for (size_t input = 0; input < shapes.size(); ++input) {
    if (!shapes[input]) continue;
    given += (given.empty() ? "" : ", ") + quote(signatures[0].tensors[HYBRID_INPUT][input].name) + " " + spell(*shapes[input]);
  }
  const std::string known = join(signatures, " or ", [](const Signature& signature) {
    return join(signature.tensors[HYBRID_INPUT], ", ", [](const TensorSpec& spec) { return spell(spec); });
  });
  throw Failure(HYBRID_BAD_ARGUMENT, "the model was not compiled for the shape " + given + ", only for " + known);
}

}  // namespace

void complete(Selection& selection, const Program& program) {
  const Formulas& formulas = program.plan.formulas();
  selection.values.resize(formulas.value_count());
  int64_t* values = selection.values.data();
  program.plan.evaluate(values);
  for (hybrid_side side : kSides) {
    const std::vector<TensorSpec>& specs = program.tensors[side];
    selection.tensors[side].resize(specs.size());
    for (size_t index = 0; index < specs.size(); ++index) measure(selection.tensors[side][index], specs[index], formulas, values);
  }
  selection.arena_bytes = program.arena_bytes.at(values);
  if (selection.arena_bytes < 0 || selection.arena_bytes > kMaxBytes) {
    formulas.refuse(values, "it cannot have " + std::to_string(selection.arena_bytes) + " bytes of working memory");
  }
}

Selection select_sizes(const std::vector<Signature>& signatures, size_t number, const std::vector<int64_t>& sizes) {
  Selection selection{number, sizes, {}, 0};
  complete(selection, signatures[number]);
  return selection;
}

bool may_fit(const Signature& signature, const GivenShapes& shapes) {
  const auto agree = [](const Axis& axis, int64_t extent) { return axis.extent.is_computed || axis.extent.number == extent; };
  const auto fits = [&](const TensorSpec& spec, const Shape* shape) {
    return !shape || std::equal(spec.axes.begin(), spec.axes.end(), shape->begin(), shape->end(), agree);
  };
  const std::vector<TensorSpec>& inputs = signature.tensors[HYBRID_INPUT];
  return std::equal(inputs.begin(), inputs.end(), shapes.begin(), shapes.end(), fits);
}

Selection select_shapes(const std::vector<Signature>& signatures, size_t number, const GivenShapes& shapes) {
  const Signature& signature = signatures[number];
  std::vector<int64_t> sizes;
  for (size_t size = 0; size < signature.sizes.size(); ++size) sizes.push_back(read_size(signature, size, shapes));
  Selection selection = select_sizes(signatures, number, sizes);
  for (size_t input = 0; input < shapes.size(); ++input) {
    const Shape& wanted = selection.tensors[HYBRID_INPUT][input].shape;
    if (!shapes[input] || *shapes[input] == wanted) continue;
    signature.plan.formulas().refuse(sizes.data(), "it needs " + spell(signature.tensors[HYBRID_INPUT][input]) +
                                                       " to be " + spell(wanted) + ", not " + spell(*shapes[input]));
  }
  return selection;
}

Selection select_shapes(const std::vector<Signature>& signatures, const GivenShapes& shapes) {
  std::optional<Failure> first_refusal;
  for (bool sizes_vary : {false, true}) {
    for (size_t number = 0; number < signatures.size(); ++number) {
      if (signatures[number].plan.formulas().sizes_vary() != sizes_vary || !may_fit(signatures[number], shapes)) continue;
      try {
        return select_shapes(signatures, number, shapes);
      } catch (const Failure& refusal) {
        if (!first_refusal) first_refusal = refusal;
      }
    }
  }
  if (first_refusal) throw *first_refusal;
  refuse_shapes(signatures, shapes);
}

}  // namespace hybrid::runtime
