// Runs a model made by `hybrid-tools compile`.
//
//   hybrid::Model model("./lenet.so");
//   float* pixels = model.input("data").data<float>();
//   model.run();
//   const float* scores = model.output(0).data<float>();
//
// A compiled model is native code: load only files that you would run as programs.
#pragma once

#include <hybrid/c_api.h>

#include <algorithm>
#include <memory>
#include <stdexcept>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

namespace hybrid {

using Shape = std::vector<int64_t>;

// An element of a float16 tensor.
struct Half {
  uint16_t bits;
};

class Error : public std::runtime_error {
 public:
  Error(hybrid_status status, const std::string& message) : std::runtime_error(message), status_(status) {}
  hybrid_status status() const noexcept { return status_; }

 private:
  hybrid_status status_;
};

namespace detail {

inline void check(hybrid_status status) {
  if (status != HYBRID_OK) throw Error(status, hybrid_last_error());
}

inline std::string format(const Shape& shape) {
  std::string text;
  for (int64_t extent : shape) text += (text.empty() ? "" : ", ") + std::to_string(extent);
  return "(" + text + ")";
}

template <class T>
constexpr hybrid_dtype dtype_of() {
  constexpr bool is_integer = std::is_integral_v<T> && std::is_signed_v<T>;
  constexpr bool is_unsigned = std::is_integral_v<T> && std::is_unsigned_v<T>;
  if constexpr (std::is_same_v<T, float>) return HYBRID_FLOAT32;
  else if constexpr (std::is_same_v<T, double>) return HYBRID_FLOAT64;
  else if constexpr (std::is_same_v<T, Half>) return HYBRID_FLOAT16;
  else if constexpr (std::is_same_v<T, uint8_t>) return HYBRID_UINT8;
  else if constexpr (std::is_same_v<T, int8_t>) return HYBRID_INT8;
  else if constexpr (is_integer && sizeof(T) == 2) return HYBRID_INT16;
  else if constexpr (is_integer && sizeof(T) == 4) return HYBRID_INT32;
  else if constexpr (is_integer && sizeof(T) == 8) return HYBRID_INT64;
  else if constexpr (is_unsigned && sizeof(T) == 2) return HYBRID_UINT16;
  else if constexpr (is_unsigned && sizeof(T) == 4) return HYBRID_UINT32;
  else if constexpr (is_unsigned && sizeof(T) == 8) return HYBRID_UINT64;
  else {
    static_assert(std::is_same_v<T, bool>, "tensors hold float, double, Half, bool, or integers from int8_t to uint64_t");
    return HYBRID_BOOL;
  }
}

}  // namespace detail

// A view of one of a context's dense row-major buffers, which it keeps alive. Take it again after `select`:
// an old one stays safe to touch, but has the old shape, and a run may no longer use its memory.
// If the model's shapes depend on data, an output exists only after a run: take it again after each.
class Tensor {
 public:
  std::string name() const { return view_.name; }
  hybrid_dtype dtype() const { return view_.dtype; }
  const Shape& shape() const& { return shape_; }
  Shape shape() && { return shape_; }
  size_t size() const { return view_.size; }  // in elements
  size_t bytes() const { return view_.bytes; }

  // Throws unless T is the element type.
  template <class T>
  T* data() const {
    constexpr hybrid_dtype wanted = detail::dtype_of<std::remove_cv_t<T>>();
    if (wanted != dtype()) refuse("dtype", hybrid_dtype_name(dtype()), hybrid_dtype_name(wanted));
    return static_cast<T*>(view_.data);
  }

  // For code that handles any dtype.
  void* raw_data() const { return view_.data; }

  // Throws unless the element type and the shape are this tensor's.
  template <class T>
  void copy_from(const T* values, const Shape& extents) const {
    if (extents != shape()) refuse("shape", detail::format(shape()), detail::format(extents));
    std::copy_n(values, size(), data<T>());
  }

 private:
  friend class Context;

  Tensor(const hybrid_tensor& view, std::shared_ptr<hybrid_context> owner)
      : view_(view), shape_(view.shape, view.shape + view.rank), owner_(std::move(owner)) {}

  [[noreturn]] void refuse(const char* what, const std::string& actual, const std::string& given) const {
    throw Error(HYBRID_BAD_ARGUMENT, "'" + name() + "' has " + what + " " + actual + ", not " + given);
  }

  hybrid_tensor view_;
  Shape shape_;
  std::shared_ptr<hybrid_context> owner_;
};

// The buffers of one run at a time, and the state between runs. Each thread that shares a model, and each conversation
// with one that has state, takes its own from Model::context.
class Context {
 public:
  Context(Context&&) = default;
  Context& operator=(Context&&) = default;

  size_t num_inputs() const { return hybrid_model_tensor_count(model_.get(), HYBRID_INPUT); }
  size_t num_outputs() const { return hybrid_model_tensor_count(model_.get(), HYBRID_OUTPUT); }
  Tensor input(size_t index) const { return tensor(HYBRID_INPUT, index); }
  Tensor output(size_t index) const { return tensor(HYBRID_OUTPUT, index); }
  Tensor input(const std::string& name) const { return input(find(HYBRID_INPUT, name)); }
  Tensor output(const std::string& name) const { return output(find(HYBRID_OUTPUT, name)); }

  // State, such as a cache of keys and values, starts as zeros. It may be read and written between runs.
  size_t num_states() const { return hybrid_model_tensor_count(model_.get(), HYBRID_STATE); }
  Tensor state(size_t index) const { return tensor(HYBRID_STATE, index); }
  Tensor state(const std::string& name) const { return state(find(HYBRID_STATE, name)); }
  void reset() { detail::check(hybrid_context_reset(context_.get())); }

  // Computes the outputs from the inputs, which it leaves as they are, and updates the state unless it throws.
  // It allocates nothing, unless shapes depend on data and need more room than they have had.
  void run() { detail::check(hybrid_context_run(context_.get())); }

  // A signature is one set of input shapes that the model was compiled for. The first is selected at the start.
  // Where sizes vary, its number selects those of the example that it was compiled from.
  size_t num_signatures() const { return hybrid_model_signature_count(model_.get()); }
  void select(size_t signature) { detail::check(hybrid_context_select(context_.get(), signature)); }

  // Selects these input shapes: `select({{"data", {8, 3, 224, 224}}})`. It changes nothing if it throws.
  // After a run, shapes that would change those of the state need a `reset` first.
  void select(const std::vector<std::pair<std::string, Shape>>& shapes) {
    std::vector<hybrid_tensor> inputs;
    for (const auto& [name, shape] : shapes) {
      inputs.push_back({name.c_str(), HYBRID_FLOAT32, shape.size(), shape.data(), 0, 0, nullptr});
    }
    detail::check(hybrid_context_select_shapes(context_.get(), inputs.data(), inputs.size()));
  }

  // For each axis, "" if its extent is fixed. Otherwise a size's name or a formula in those, such as "height // 2".
  std::vector<std::string> input_axes(size_t index, size_t signature = 0) const {
    return axes(signature, HYBRID_INPUT, index);
  }
  std::vector<std::string> output_axes(size_t index, size_t signature = 0) const {
    return axes(signature, HYBRID_OUTPUT, index);
  }

  // The count includes the caller. 0 means HYBRID_NUM_THREADS, else OMP_NUM_THREADS, else the usable CPUs.
  // It is a limit: contexts that run at once share the process's workers.
  void set_threads(int threads) { detail::check(hybrid_context_set_threads(context_.get(), threads)); }

  // Restarts the random numbers of a model that draws any.
  void seed(uint64_t value) { detail::check(hybrid_context_seed(context_.get(), value)); }

 private:
  friend class Model;

  Context(std::shared_ptr<hybrid_model> model, int threads) : model_(std::move(model)) {
    hybrid_context* context = nullptr;
    detail::check(hybrid_context_create(model_.get(), threads, &context));
    context_.reset(context, hybrid_context_free);
  }

  size_t find(hybrid_side side, const std::string& name) const {
    size_t index = 0;
    detail::check(hybrid_model_find_tensor(model_.get(), side, name.c_str(), &index));
    return index;
  }

  Tensor tensor(hybrid_side side, size_t index) const {
    hybrid_tensor view{};
    detail::check(hybrid_context_tensor(context_.get(), side, index, &view));
    return {view, context_};
  }

  std::vector<std::string> axes(size_t signature, hybrid_side side, size_t index) const {
    size_t rank = 0;
    detail::check(hybrid_model_tensor_rank(model_.get(), signature, side, index, &rank));
    std::vector<const char*> names(rank);
    for (size_t axis = 0; axis < rank; ++axis) {
      detail::check(hybrid_model_axis_name(model_.get(), signature, side, index, axis, &names[axis]));
    }
    return {names.begin(), names.end()};
  }

  std::shared_ptr<hybrid_model> model_;
  std::shared_ptr<hybrid_context> context_;
};

// A loaded model, with a context of its own.
class Model : public Context {
 public:
  explicit Model(const std::string& path, int threads = 0) : Context(load(path), threads) {}

  // Another context on the same code and weights. Any thread may ask for one, and it may outlive this object.
  Context context(int threads = 1) const { return {model_, threads}; }

  std::string target() const { return hybrid_model_target(model_.get()); }

 private:
  static std::shared_ptr<hybrid_model> load(const std::string& path) {
    hybrid_model* model = nullptr;
    detail::check(hybrid_model_load(path.c_str(), &model));
    return {model, hybrid_model_free};
  }
};

}  // namespace hybrid
