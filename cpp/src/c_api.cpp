#include <hybrid/c_api.h>

#include <algorithm>
#include <cstdio>

#include "context.h"
#include "failure.h"

using namespace hybrid::runtime;

struct hybrid_model {
  std::shared_ptr<const LoadedModel> loaded;

  const Descriptor& descriptor() const { return loaded->info().descriptor; }
};

struct hybrid_context : Context {
  using Context::Context;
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

template <class Iterator, class Format>
std::string join(Iterator first, Iterator last, const char* separator, Format format) {
  std::string text;
  for (Iterator next = first; next != last; ++next) text += (next == first ? "" : separator) + format(*next);
  return text;
}

const char* side_name(hybrid_side side) { return side == HYBRID_INPUT ? "input" : "output"; }

size_t find_tensor(const Descriptor& descriptor, hybrid_side side, const char* name) {
  required(name, "the name");
  const std::vector<TensorSpec>& tensors = descriptor.signatures[0].tensors.at(side);
  for (size_t index = 0; index < tensors.size(); ++index) {
    if (tensors[index].name == name) return index;
  }
  throw std::invalid_argument(std::string("there is no ") + side_name(side) + " named " + quote(name) +
                              "; the model has " +
                              join(tensors.begin(), tensors.end(), ", ", [](auto& spec) { return quote(spec.name); }));
}

hybrid_tensor view(const TensorSpec& spec) {
  const size_t bytes = spec.bytes, size = bytes / kDTypes[spec.dtype].bytes;
  return {spec.name.c_str(), spec.dtype, spec.shape.size(), spec.shape.data(), size, bytes, nullptr};
}

std::string name_and_shape(const hybrid_tensor& tensor) {
  const auto number = [](int64_t extent) { return std::to_string(extent); };
  return quote(tensor.name) + " (" + join(tensor.shape, tensor.shape + tensor.rank, ", ", number) + ")";
}

size_t find_signature(const Descriptor& descriptor, const hybrid_tensor* inputs, size_t count) {
  const std::vector<Signature>& signatures = descriptor.signatures;
  for (size_t number = 0; number < signatures.size(); ++number) {
    size_t matches = 0;
    for (const hybrid_tensor* input = inputs; input != inputs + count; ++input) {
      const auto& shape = signatures[number].tensors[HYBRID_INPUT][find_tensor(descriptor, HYBRID_INPUT, input->name)].shape;
      if (input->rank) required(input->shape, "an input's shape");
      matches += std::equal(shape.begin(), shape.end(), input->shape, input->shape + input->rank);
    }
    if (matches == count) return number;
  }
  const std::string known = join(signatures.begin(), signatures.end(), " or ", [](const Signature& signature) {
    const auto& specs = signature.tensors[HYBRID_INPUT];
    return join(specs.begin(), specs.end(), ", ", [](auto& spec) { return name_and_shape(view(spec)); });
  });
  throw std::invalid_argument("the model was not compiled for the shape " +
                              join(inputs, inputs + count, ", ", name_and_shape) + ", only for " + known);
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
  return model ? model->descriptor().signatures[0].tensors[side == HYBRID_OUTPUT].size() : 0;
}

hybrid_status hybrid_model_find_tensor(const hybrid_model* model, hybrid_side side, const char* name, size_t* index) {
  return guarded(
      [&] { *required(index, "the index's address") = find_tensor(required(model, "the model")->descriptor(), side, name); });
}

hybrid_status hybrid_model_tensor(const hybrid_model* model, size_t signature, hybrid_side side, size_t index,
                                  hybrid_tensor* tensor) {
  return guarded([&] {
    const Signature& chosen = item(required(model, "the model")->descriptor().signatures, signature, "signature");
    *required(tensor, "the tensor") = view(item(chosen.tensors.at(side), index, side_name(side)));
  });
}

hybrid_status hybrid_model_find_signature(const hybrid_model* model, const hybrid_tensor* inputs, size_t count,
                                          size_t* signature) {
  return guarded([&] {
    if (count) required(inputs, "the list of inputs");
    *required(signature, "the signature's address") =
        find_signature(required(model, "the model")->descriptor(), inputs, count);
  });
}

hybrid_status hybrid_context_create(const hybrid_model* model, int threads, hybrid_context** context) {
  return guarded([&] {
    *required(context, "the context's address") = nullptr;
    *context = new hybrid_context(required(model, "the model")->loaded, threads);
  });
}

void hybrid_context_free(hybrid_context* context) { delete context; }

hybrid_status hybrid_context_set_threads(hybrid_context* context, int threads) {
  return guarded([&] { required(context, "the context")->set_threads(threads); });
}

hybrid_status hybrid_context_seed(hybrid_context* context, uint64_t seed) {
  return guarded([&] { required(context, "the context")->seed(seed); });
}

hybrid_status hybrid_context_select(hybrid_context* context, size_t signature) {
  return guarded([&] {
    required(context, "the context");
    context->select(item(context->descriptor().signatures, signature, "signature"));
  });
}

hybrid_status hybrid_context_tensor(hybrid_context* context, hybrid_side side, size_t index, hybrid_tensor* tensor) {
  return guarded([&] {
    const Signature& signature = required(context, "the context")->signature();
    *required(tensor, "the tensor") = view(item(signature.tensors.at(side), index, side_name(side)));
    tensor->data = context->buffer(side, index);
  });
}

hybrid_status hybrid_context_run(hybrid_context* context) {
  return guarded([&] { required(context, "the context")->run(); });
}
