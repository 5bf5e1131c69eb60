#include "replay.h"

#include <pybind11/stl.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <map>
#include <tuple>
#include <variant>

#include "arrays.h"
#include "inner_loops.h"

namespace hybrid::python {
namespace {

using namespace py::literals;
using Numpy = py::detail::npy_api;

constexpr size_t kMaxOperands = 4;
constexpr size_t kLine = 64;
// Along a shorter axis, calling a loop costs more than vectors save.
constexpr intptr_t kShortAxis = 12;
// Rounds of all loops, from which other threads may run meanwhile.
constexpr intptr_t kRoundsWorthReleasing = 1 << 14;
// Up to here, a call's table of slots and its temporaries lie on the stack.
constexpr size_t kStackBytes = 8 << 10;
constexpr int kPlain = Numpy::NPY_ARRAY_C_CONTIGUOUS_ | Numpy::NPY_ARRAY_ALIGNED_;

size_t whole_lines(size_t bytes) { return (bytes + kLine - 1) / kLine * kLine; }

char* address(py::handle array) { return py::detail::array_proxy(array.ptr())->data; }

ArrayType type_of(const py::array& array) { return {{array.shape(), array.shape() + array.ndim()}, array.dtype()}; }

// From NumPy, which is quicker than the pool for small arrays.
py::object new_array(const ArrayType& type) {
  const Numpy& numpy = Numpy::get();
  PyObject* array = numpy.PyArray_NewFromDescr_(numpy.PyArray_Type_, type.dtype.inc_ref().ptr(),
                                                static_cast<int>(type.shape.size()), type.shape.data(), nullptr, nullptr,
                                                0, nullptr);
  if (!array) throw py::error_already_set();
  return py::reinterpret_steal<py::object>(array);
}

// An array that must have this type, or a copy of it if it is strided or not aligned.
py::object dense(py::handle object, const ArrayType& type) {
  const Numpy& numpy = Numpy::get();
  const auto* array = py::detail::array_proxy(object.ptr());
  const bool fits = numpy.PyArray_Check_(object.ptr()) &&
                    (array->descr == type.dtype.ptr() || numpy.PyArray_EquivTypes_(array->descr, type.dtype.ptr())) &&
                    std::equal(type.shape.begin(), type.shape.end(), array->dimensions, array->dimensions + array->nd);
  if (!fits) {
    throw py::value_error(py::str("expected a {} array of shape {}").format(type.dtype, py::tuple(py::cast(type.shape))));
  }
  if ((array->flags & kPlain) != kPlain) return copy(py::reinterpret_borrow<py::array>(object));
  return py::reinterpret_borrow<py::object>(object);
}

struct Place {
  char* in(const uintptr_t* slots) const { return reinterpret_cast<char*>(slots[slot] + offset); }

  size_t slot;
  uintptr_t offset;
};

struct Axis {
  intptr_t extent = 1;
  std::array<intptr_t, kMaxOperands> strides{};

  bool continues_into(const Axis& inner) const {
    const auto follows = [&](intptr_t outer, intptr_t stride) { return outer == stride * inner.extent; };
    return std::equal(strides.begin(), strides.end(), inner.strides.begin(), follows);
  }
};

// The loop, its operands, how many of the last axes of each it walks itself, and the extents that it is told of those.
using WrittenLoop = std::tuple<InnerLoop, std::vector<py::array>, std::vector<int>, std::vector<intptr_t>>;
// The function, and its operands followed by its result.
using WrittenCallback = std::tuple<py::function, std::vector<py::array>>;
using Written = std::variant<WrittenLoop, WrittenCallback>;

// The axes over which the operands broadcast, as few as can be, with the one for the inner loop last.
std::vector<Axis> common_axes(const std::vector<py::array>& operands, const std::vector<int>& core_ranks) {
  std::vector<Axis> axes(1);
  for (size_t index = 0; index < operands.size(); ++index) {
    const py::ssize_t rank = operands[index].ndim() - core_ranks[index];
    if (rank < 0 || core_ranks[index] < 0) throw py::value_error("an operand lacks its core axes");
    if (static_cast<size_t>(rank) > axes.size()) axes.insert(axes.begin(), rank - axes.size(), Axis());
    for (py::ssize_t position = 0; position < rank; ++position) {
      Axis& axis = axes[axes.size() - rank + position];
      const intptr_t extent = operands[index].shape(position);
      if (extent == 1) continue;
      if (axis.extent != 1 && axis.extent != extent) throw py::value_error("the operands do not broadcast");
      axis.extent = extent;
      axis.strides[index] = operands[index].strides(position);
    }
  }
  std::vector<Axis> joined;
  for (const Axis& axis : axes) {
    if (axis.extent == 1) continue;
    if (!joined.empty() && joined.back().continues_into(axis)) {
      joined.back() = {joined.back().extent * axis.extent, axis.strides};
    } else {
      joined.push_back(axis);
    }
  }
  if (joined.empty()) {
    // NumPy's loops take a stride of 0 for a scalar, for which `power` has shortcuts with other special cases.
    Axis& only = joined.emplace_back();
    for (size_t index = 0; index < operands.size(); ++index) {
      only.strides[index] = operands[index].ndim() ? operands[index].itemsize() : 0;
    }
  }
  if (joined.back().extent < kShortAxis) {
    const auto longest = std::max_element(joined.begin(), joined.end(), [](auto& a, auto& b) { return a.extent < b.extent; });
    std::rotate(longest, longest + 1, joined.end());
  }
  return joined;
}

struct LoopStep {
  using Pointers = std::array<char*, kMaxOperands>;

  void run(const uintptr_t* slots) const {
    Pointers pointers{};
    for (size_t index = 0; index < places.size(); ++index) pointers[index] = places[index].in(slots);
    walk(0, pointers);
  }

  // By value, since some of NumPy's loops advance the pointers that they are given.
  void walk(size_t depth, Pointers pointers) const {
    if (depth == outer.size()) return loop.function(pointers.data(), extents.data(), strides.data(), loop.data);
    const Axis& axis = outer[depth];
    for (intptr_t round = 0; round < axis.extent; ++round) {
      Pointers moved;
      for (size_t index = 0; index < kMaxOperands; ++index) moved[index] = pointers[index] + round * axis.strides[index];
      walk(depth + 1, moved);
    }
  }

  InnerLoop loop;
  std::vector<Place> places;
  std::vector<Axis> outer;
  std::vector<intptr_t> extents, strides;
};

struct CallbackStep {
  // The function gets copies, since a traceback may keep them for longer than the run.
  void run(const uintptr_t* slots) const {
    const py::tuple operands(places.size() - 1);
    for (size_t index = 0; index < operands.size(); ++index) {
      const py::object operand = new_array(types[index]);
      std::memcpy(address(operand), places[index].in(slots), types[index].bytes);
      operands[index] = operand;
    }
    PyObject* returned = acquire_or_park([&] { return PyObject_CallObject(function.ptr(), operands.ptr()); });
    if (!returned) throw py::error_already_set();
    const py::object result = dense(py::reinterpret_steal<py::object>(returned), types.back());
    std::memcpy(places.back().in(slots), address(result), types.back().bytes);
  }

  py::function function;
  std::vector<Place> places;
  std::vector<ArrayType> types;
};

// Its slots are the inputs, the outputs, the temporaries as one, and address 0 for the constants.
class Replay {
 public:
  Replay(const std::vector<py::array>& inputs, const std::vector<py::array>& outputs,
         const std::vector<py::array>& temporaries, const std::vector<Written>& steps) {
    for (const py::array& array : inputs) inputs_.push_back(type_of(array));
    for (const py::array& array : outputs) outputs_.push_back(type_of(array));
    StandIns stand_ins;
    const auto stand_in = [&](const py::array& array, Place place) {
      const auto start = reinterpret_cast<uintptr_t>(array.data());
      stand_ins[start + array.nbytes()] = {start, place};
    };
    for (size_t index = 0; index < inputs.size(); ++index) stand_in(inputs[index], {index, 0});
    for (size_t index = 0; index < outputs.size(); ++index) stand_in(outputs[index], {inputs.size() + index, 0});
    for (const py::array& array : temporaries) {
      stand_in(array, {temporary_slot(), temporary_bytes_});
      temporary_bytes_ += whole_lines(array.nbytes());
    }
    for (const Written& step : steps) std::visit([&](const auto& written) { add(written, stand_ins); }, step);
  }

  py::list operator()(py::handle inputs) const {
    // A list of its own keeps the arrays alive, whatever another thread does to the caller's.
    const auto given = py::reinterpret_steal<py::list>(PySequence_List(inputs.ptr()));
    if (!given) throw py::error_already_set();
    if (given.size() != inputs_.size()) {
      throw py::value_error("expected " + std::to_string(inputs_.size()) + " inputs, not " + std::to_string(given.size()));
    }
    const size_t table_bytes = whole_lines((temporary_slot() + 2) * sizeof(uintptr_t));
    alignas(kLine) uintptr_t stack[kStackBytes / sizeof(uintptr_t)];
    const size_t bytes = table_bytes + temporary_bytes_;
    const Lease leased = bytes > kStackBytes ? lease(bytes, Use::kArena) : nullptr;
    uintptr_t* slots = leased ? static_cast<uintptr_t*>(leased->data) : stack;
    slots[temporary_slot()] = reinterpret_cast<uintptr_t>(slots) + table_bytes;
    slots[temporary_slot() + 1] = 0;
    for (size_t index = 0; index < inputs_.size(); ++index) {
      const py::object input = dense(PyList_GET_ITEM(given.ptr(), index), inputs_[index]);
      slots[index] = reinterpret_cast<uintptr_t>(address(input));
      given[index] = input;
    }
    py::list results(outputs_.size());
    for (size_t index = 0; index < outputs_.size(); ++index) {
      py::object result = new_array(outputs_[index]);
      slots[inputs_.size() + index] = reinterpret_cast<uintptr_t>(address(result));
      PyList_SET_ITEM(results.ptr(), index, result.release().ptr());
    }
    const auto run = [&] {
      for (const auto& step : steps_) std::visit([&](const auto& either) { either.run(slots); }, step);
    };
    calls_back_ || rounds_ < kRoundsWorthReleasing ? run() : without_gil(run);
    if (PyErr_Occurred()) throw py::error_already_set();  // NumPy's product may have run out of memory
    return results;
  }

 private:
  using StandIns = std::map<uintptr_t, std::pair<uintptr_t, Place>>;  // by the address of its end: its start and place

  size_t temporary_slot() const { return inputs_.size() + outputs_.size(); }

  void add(const WrittenCallback& written, const StandIns& stand_ins) {
    const auto& [function, arrays] = written;
    CallbackStep step{function, {}, {}};
    for (const py::array& array : arrays) {
      if (!(array.flags() & py::array::c_style)) throw py::value_error("a callback's arrays must be C-contiguous");
      step.places.push_back(place_of(array, stand_ins));
      step.types.push_back(type_of(array));
    }
    if (arrays.empty()) throw py::value_error("a callback needs an array for its result");
    steps_.emplace_back(std::move(step));
    calls_back_ = true;
  }

  void add(const WrittenLoop& written, const StandIns& stand_ins) {
    const auto& [loop, operands, core_ranks, core_extents] = written;
    if (operands.size() > kMaxOperands || core_ranks.size() != operands.size()) {
      throw py::value_error("a step takes up to four operands, and a core rank for each");
    }
    LoopStep step{loop, {}, common_axes(operands, core_ranks), {}, {}};
    intptr_t rounds = 1;
    for (const Axis& axis : step.outer) rounds *= axis.extent;
    rounds_ += rounds;
    const Axis inner = step.outer.back();
    step.outer.pop_back();
    step.extents = {inner.extent};
    step.extents.insert(step.extents.end(), core_extents.begin(), core_extents.end());
    step.strides.assign(inner.strides.begin(), inner.strides.begin() + operands.size());
    for (size_t index = 0; index < operands.size(); ++index) {
      const py::ssize_t* end = operands[index].strides() + operands[index].ndim();
      step.strides.insert(step.strides.end(), end - core_ranks[index], end);
      step.places.push_back(place_of(operands[index], stand_ins));
    }
    steps_.emplace_back(std::move(step));
  }

  Place place_of(const py::array& view, const StandIns& stand_ins) {
    const auto first = reinterpret_cast<uintptr_t>(address(view));
    if (const auto found = stand_ins.upper_bound(first); found != stand_ins.end()) {
      const auto& [start, place] = found->second;
      if (start <= first) return {place.slot, place.offset + (first - start)};
    }
    constants_.push_back(view);
    return {temporary_slot() + 1, first};
  }

  std::vector<ArrayType> inputs_, outputs_;
  std::vector<py::array> constants_;
  std::vector<std::variant<LoopStep, CallbackStep>> steps_;
  size_t temporary_bytes_ = 0;
  intptr_t rounds_ = 0;
  bool calls_back_ = false;
};

PyObject* call_slot(PyObject* self, PyObject* arguments, PyObject* keywords) {
  static const char* names[] = {"inputs", nullptr};
  PyObject* inputs = nullptr;
  if (!PyArg_ParseTupleAndKeywords(arguments, keywords, "O:Replay", const_cast<char**>(names), &inputs)) return nullptr;
  return from_slot([&] { return py::handle(self).cast<const Replay&>()(inputs); });
}

}  // namespace

void bind_replays(py::module_& module) {
  using Arrays = const std::vector<py::array>&;
  py::class_<Replay>(module, "Replay", py::custom_type_setup([](PyHeapTypeObject* type) { type->ht_type.tp_call = call_slot; }))
      .def(py::init<Arrays, Arrays, Arrays, const std::vector<Written>&>(), "inputs"_a, "outputs"_a, "temporaries"_a,
           "steps"_a);
}

}  // namespace hybrid::python
