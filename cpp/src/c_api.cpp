#include <hybrid/c_api.h>

#include <algorithm>
#include <cstdio>

#include "context.h"
#include "failure.h"
#include "numbering.h"

using namespace hybrid::runtime;

struct hybrid_model {
  std::shared_ptr<const LoadedModel> loaded;
  std::shared_ptr<Numbering> numbering = std::make_shared<Numbering>(descriptor());

  const Descriptor& descriptor() const { return loaded->info().descriptor; }
};

struct hybrid_context : Context {
  hybrid_context(const hybrid_model& model, int threads) : Context(model.loaded, threads), numbering(model.numbering) {}

  std::shared_ptr<const Numbering> numbering;
};

namespace {

// A fixed buffer, so that running out of memory can be reported too.
thread_local char last_error[2048];

hybrid_status fail(hybrid_status status, const char* message) {
  std::snprintf(last_error, sizeof last_error, "%s", message);
  return status;
}

// No exception crosses the C ABI.
template <class Body>
hybrid_status guarded(Body body) {
  try {
    body();
    return HYBRID_OK;
  } catch (const Failure& failure) {
    return fail(failure.status, failure.what());
  } catch (const std::bad_alloc&) {
    return fail(HYBRID_OUT_OF_MEMORY, "there is not enough memory for the model");
  } catch (const std::exception& error) {
    return fail(HYBRID_BAD_ARGUMENT, error.what());
  }
}

template <class T>
T* required(T* pointer, const char* name) {
  if (!pointer) throw std::invalid_argument(std::string(name) + " is null");
  return pointer;
}

template <class T>
const T& item(const std::vector<T>& items, size_t index, const char* kind) {
  if (index < items.size()) return items[index];
  throw std::invalid_argument(std::string("there is no ") + kind + " " + std::to_string(index) + "; the model has " +
                              std::to_string(items.size()));
}

const char* side_name(hybrid_side side) { return side == HYBRID_INPUT ? "input" : side == HYBRID_STATE ? "state" : "output"; }

size_t find_tensor(const Descriptor& descriptor, hybrid_side side, const char* name) {
  required(name, "the name");
  const std::vector<TensorSpec>& tensors = descriptor.signatures[0].specs(side);
  for (size_t index = 0; index < tensors.size(); ++index) {
    if (tensors[index].name == name) return index;
  }
  throw std::invalid_argument(std::string("there is no ") + side_name(side) + " named " + quote(name) +
                              "; the model has " +
                              (tensors.empty() ? "none" : join(tensors, ", ", [](auto& spec) { return quote(spec.name); })));
}

hybrid_tensor view(const TensorSpec& spec, const Selection::Tensor& tensor, void* data) {
  const size_t bytes = tensor.bytes, size = bytes / kDTypes[spec.dtype].bytes;
  return {spec.name.c_str(), spec.dtype, tensor.shape.size(), tensor.shape.data(), size, bytes, data};
}

const TensorSpec& spec_of(const Signature& signature, hybrid_side side, size_t index) {
  return item(signature.specs(side), index, side_name(side));
}

Selection find_selection(const Descriptor& descriptor, const hybrid_tensor* inputs, size_t count) {
  if (count) required(inputs, "the list of inputs");
  std::vector<Shape> shapes(count);
  GivenShapes given(descriptor.signatures[0].tensors[HYBRID_INPUT].size());
  for (size_t index = 0; index < count; ++index) {
    const hybrid_tensor& input = inputs[index];
    const Shape*& entry = given[find_tensor(descriptor, HYBRID_INPUT, input.name)];
    if (input.rank) shapes[index].assign(required(input.shape, "an input's shape"), input.shape + input.rank);
    if (entry && *entry != shapes[index]) throw std::invalid_argument("two shapes are given for " + quote(input.name));
    entry = &shapes[index];
  }
  return select_shapes(descriptor.signatures, given);
}

}  // namespace

const char* hybrid_last_error(void) { return last_error; }

const char* hybrid_dtype_name(hybrid_dtype dtype) {
  return static_cast<size_t>(dtype) < std::size(kDTypes) ? kDTypes[dtype].name : "unknown";
}

hybrid_status hybrid_model_load(const char* path, hybrid_model** model) {
  return guarded([&] {
    *required(model, "the model's address") = nullptr;
    *model = new hybrid_model{std::make_shared<LoadedModel>(required(path, "the path"))};
  });
}

void hybrid_model_free(hybrid_model* model) { delete model; }

const char* hybrid_model_target(const hybrid_model* model) { return model ? model->descriptor().target.c_str() : ""; }

size_t hybrid_model_signature_count(const hybrid_model* model) {
  return model ? model->descriptor().signatures.size() : 0;
}

size_t hybrid_model_tensor_count(const hybrid_model* model, hybrid_side side) {
  const bool is_known = model && static_cast<size_t>(side) < std::size(kSides);
  return is_known ? model->descriptor().signatures[0].specs(side).size() : 0;
}

hybrid_status hybrid_model_find_tensor(const hybrid_model* model, hybrid_side side, const char* name, size_t* index) {
  return guarded(
      [&] { *required(index, "the index's address") = find_tensor(required(model, "the model")->descriptor(), side, name); });
}

hybrid_status hybrid_model_tensor(const hybrid_model* model, size_t signature, hybrid_side side, size_t index,
                                  hybrid_tensor* tensor) {
  return guarded([&] {
    const Selection& selection = required(model, "the model")->numbering->at(signature);
    const Signature& chosen = model->descriptor().signatures[selection.signature];
    const TensorSpec& spec = spec_of(chosen, side, index);
    if (side == HYBRID_OUTPUT && !chosen.stages.empty()) {
      throw std::invalid_argument("the model's shapes depend on data, so take the output " + quote(spec.name) +
                                  " from a context, after a run");
    }
    *required(tensor, "the tensor") = view(spec, selection.tensors[side][index], nullptr);
  });
}

hybrid_status hybrid_model_tensor_rank(const hybrid_model* model, size_t signature, hybrid_side side, size_t index,
                                       size_t* rank) {
  return guarded([&] {
    const Selection& selection = required(model, "the model")->numbering->at(signature);
    const TensorSpec& spec = spec_of(model->descriptor().signatures[selection.signature], side, index);
    *required(rank, "the rank's address") = spec.axes.size();
  });
}

hybrid_status hybrid_model_axis_name(const hybrid_model* model, size_t signature, hybrid_side side, size_t index,
                                     size_t axis, const char** name) {
  return guarded([&] {
    const Selection& selection = required(model, "the model")->numbering->at(signature);
    const TensorSpec& spec = spec_of(model->descriptor().signatures[selection.signature], side, index);
    if (axis >= spec.axes.size()) throw std::invalid_argument(quote(spec.name) + " has no axis " + std::to_string(axis));
    *required(name, "the name's address") = spec.axes[axis].name.c_str();
  });
}

hybrid_status hybrid_model_find_signature(const hybrid_model* model, const hybrid_tensor* inputs, size_t count,
                                          size_t* signature) {
  return guarded([&] {
    required(model, "the model");
    required(signature, "the signature's address");
    *signature = model->numbering->number_of(find_selection(model->descriptor(), inputs, count));
  });
}

hybrid_status hybrid_context_create(const hybrid_model* model, int threads, hybrid_context** context) {
  return guarded([&] {
    *required(context, "the context's address") = nullptr;
    *context = new hybrid_context(*required(model, "the model"), threads);
  });
}

void hybrid_context_free(hybrid_context* context) { delete context; }

hybrid_status hybrid_context_set_threads(hybrid_context* context, int threads) {
  return guarded([&] { required(context, "the context")->set_threads(threads); });
}

hybrid_status hybrid_context_seed(hybrid_context* context, uint64_t seed) {
  return guarded([&] { required(context, "the context")->seed(seed); });
}

hybrid_status hybrid_context_reset(hybrid_context* context) {
  return guarded([&] { required(context, "the context")->reset(); });
}

hybrid_status hybrid_context_select(hybrid_context* context, size_t signature) {
  return guarded([&] {
    const Selection& known = required(context, "the context")->numbering->at(signature);
    if (signature == known.signature) return context->select(known);
    context->select(select_sizes(context->descriptor().signatures, known.signature, known.values));
  });
}

hybrid_status hybrid_context_select_shapes(hybrid_context* context, const hybrid_tensor* inputs, size_t count) {
  return guarded([&] {
    required(context, "the context");
    context->select(find_selection(context->descriptor(), inputs, count));
  });
}

hybrid_status hybrid_context_tensor(hybrid_context* context, hybrid_side side, size_t index, hybrid_tensor* tensor) {
  return guarded([&] {
    const TensorSpec& spec = spec_of(required(context, "the context")->signature(), side, index);
    const Selection::Tensor& measured = context->tensor(side, index);  // before the buffer, which may not exist yet
    *required(tensor, "the tensor") = view(spec, measured, context->buffer(side, index));
  });
}

hybrid_status hybrid_context_run(hybrid_context* context) {
  return guarded([&] { required(context, "the context")->run(); });
}
