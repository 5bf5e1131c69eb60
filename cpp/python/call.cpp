#include "call.h"

#include <pybind11/stl.h>

#include <algorithm>
#include <chrono>
#include <map>
#include <optional>
#include <tuple>

#include "amounts.h"
#include "arrays.h"
#include "failure.h"
#include "plan.h"
#include "signals.h"
#include "timing.h"

namespace hybrid::python {
namespace {

using namespace py::literals;
using runtime::Amount;

constexpr int64_t kUnusedSlot = -1;

runtime::Callback as_callback(py::object function) {
  return [function = std::move(function)](void* const* operands, size_t count) {
    with_gil([&] {
      py::list addresses(count);
      for (size_t index = 0; index < count; ++index) addresses[index] = reinterpret_cast<uintptr_t>(operands[index]);
      PyObject* result = acquire_or_park([&] { return PyObject_CallOneArg(function.ptr(), addresses.ptr()); });
      if (!result) throw py::error_already_set();
      Py_DECREF(result);
    });
  };
}

// A plan with the code that it calls.
struct LinkedPlan {
  LinkedPlan(const std::vector<int64_t>& words, const std::vector<uintptr_t>& addresses,
             const std::vector<py::object>& functions, py::object owner, size_t committed_steps)
      : plan({words.data(), words.size()}, addresses.size(), functions.size()),
        first_committed(plan.steps() - std::min(committed_steps, plan.steps())),
        keep(std::move(owner)) {
    for (uintptr_t address : addresses) {
      if (!address) throw py::value_error("a kernel's address is null");
      kernels.push_back(reinterpret_cast<runtime::Kernel>(address));
    }
    for (const py::object& function : functions) callbacks.push_back(as_callback(function));
  }

  template <class AfterStep>
  void run(runtime::Frame frame, AfterStep after_step) const {
    for (size_t step = 0; step < plan.steps(); ++step) {
      if (step == first_committed) frame.watch = nullptr;
      plan.run_step(step, frame);
      after_step();
    }
  }

  runtime::Plan plan;
  size_t first_committed;  // from this step on, signals wait
  std::vector<runtime::Kernel> kernels;
  std::vector<runtime::Callback> callbacks;
  py::object keep;
};

enum class Role { kInput, kBound, kOutput, kArena };

// The address of a C-contiguous array of the wanted size, if one is given. An arena may be larger.
void* address_of(py::handle object, std::optional<size_t> wanted_bytes, Role role, size_t index) {
  const auto subject = [&] {
    constexpr const char* kNames[] = {"input ", "bound array ", "output "};
    return role == Role::kArena ? "the arena" : kNames[static_cast<int>(role)] + std::to_string(index);
  };
  if (!py::isinstance<py::array>(object)) {
    throw py::type_error(subject() + " must be a NumPy array, not " + Py_TYPE(object.ptr())->tp_name);
  }
  const auto array = py::reinterpret_borrow<py::array>(object);
  const size_t found = array.nbytes(), bytes = wanted_bytes.value_or(found);
  if (!(array.flags() & py::array::c_style)) throw py::value_error(subject() + " is not C-contiguous");
  if (role == Role::kArena ? found < bytes : found != bytes) {
    throw py::value_error(subject() + " has " + std::to_string(found) + " bytes, not " + std::to_string(bytes));
  }
  if (role >= Role::kOutput && !array.writeable()) throw py::value_error(subject() + " is read-only");
  if (role == Role::kArena && bytes && reinterpret_cast<uintptr_t>(array.data()) % runtime::kAlignment) {
    throw py::value_error("the arena is not aligned to 64 bytes");
  }
  return const_cast<void*>(array.data());
}

// A tuple keeps the arrays alive even if another thread changes the caller's list during the run.
py::tuple snapshot(py::handle sequence, size_t expected, const char* what) {
  auto items = py::reinterpret_steal<py::tuple>(PySequence_Tuple(sequence.ptr()));
  if (!items) throw py::error_already_set();
  if (items.size() != expected) {
    throw py::value_error("expected " + std::to_string(expected) + what + ", not " + std::to_string(items.size()));
  }
  return items;
}

int64_t read_size(py::handle size, const std::string& name) {
  if (!PyIndex_Check(size.ptr())) {
    throw py::type_error("the size " + runtime::quote(name) + " must be an integer, not " + Py_TYPE(size.ptr())->tp_name);
  }
  int overflow = 0;
  const int64_t value = PyLong_AsLongLongAndOverflow(size.ptr(), &overflow);
  if (overflow) throw py::value_error("the size " + runtime::quote(name) + " is too large to count in 64 bits");
  if (value == -1 && PyErr_Occurred()) throw py::error_already_set();
  return value;
}

using Input = std::pair<int64_t, std::optional<Amount>>;  // slot and bytes

struct Output {
  int64_t slot;
  std::vector<Amount> shape;
  py::dtype dtype;
  std::optional<ArrayType> fixed_type;  // saves a small call the time to make it

  ArrayType type_at(const int64_t* values) const {
    std::vector<py::ssize_t> extents(shape.size());
    std::transform(shape.begin(), shape.end(), extents.begin(), [&](Amount extent) { return extent.at(values); });
    return {std::move(extents), dtype};
  }
};

class Call {
 public:
  Call(std::shared_ptr<LinkedPlan> linked, Amount arena_bytes, std::vector<Input> inputs,
       const std::vector<std::tuple<int64_t, std::vector<Amount>, py::object>>& outputs,
       const std::vector<std::pair<int64_t, py::object>>& bound)
      : linked_(std::move(linked)), arena_bytes_(arena_bytes), inputs_(std::move(inputs)), slots_(linked_->plan.slots()) {
    admit(arena_bytes, "the arena's size");
    std::vector<int64_t> filled;
    for (const auto& [slot, bytes] : inputs_) {
      if (bytes) admit(*bytes, "an input's size");
      if (slot != kUnusedSlot) filled.push_back(slot);
    }
    for (const auto& [slot, shape, dtype] : outputs) {
      filled.push_back(slot);
      for (Amount extent : shape) admit(extent, "an output's extent");
      Output& output = outputs_.emplace_back(Output{slot, shape, py::dtype::from_args(dtype), {}});
      const bool varies = std::any_of(shape.begin(), shape.end(), [](Amount extent) { return extent.is_computed; });
      if (!varies) output.fixed_type = output.type_at(nullptr);
    }
    for (const auto& [slot, array] : bound) filled.push_back(slot);
    linked_->plan.require_slots(filled);
    for (const auto& [slot, array] : bound) {
      slots_[slot] = address_of(array, std::nullopt, Role::kBound, bound_.size());
      bound_.push_back(array);
    }
  }

  py::list operator()(py::handle inputs, py::handle sizes, py::handle arena, py::handle into) const {
    return with_frame(inputs, sizes, arena, into, false, [&](const runtime::Frame& frame) { linked_->run(frame, [] {}); });
  }

  // An ordinary call that also gives the nanoseconds of each step.
  std::pair<py::list, std::vector<int64_t>> timed(py::handle inputs, py::handle sizes, py::handle arena,
                                                  py::handle into) const {
    using Clock = std::chrono::steady_clock;
    std::vector<int64_t> times;
    times.reserve(linked_->plan.steps());
    py::list results = with_frame(inputs, sizes, arena, into, false, [&](const runtime::Frame& frame) {
      Clock::time_point last = Clock::now();
      linked_->run(frame, [&] {
        const Clock::time_point now = Clock::now();
        times.push_back(std::chrono::nanoseconds(now - last).count());
        last = now;
      });
    });
    return {std::move(results), std::move(times)};
  }

  std::vector<StepTime> profile(py::handle inputs, int repeats, bool alone, py::handle sizes) const {
    if (repeats < 1) throw py::value_error("repeats must be at least 1, not " + std::to_string(repeats));
    std::vector<StepTime> times;
    with_frame(inputs, sizes, py::none(), py::none(), alone,
               [&](const runtime::Frame& frame) { times = time_steps(linked_->plan, frame, repeats, alone); });
    return times;
  }

 private:
  // Checks an amount that counts something, as far as that can be done before a run.
  void admit(Amount amount, const char* what) {
    if (amount.number < 0 || (amount.is_computed && amount.number >= linked_->plan.formulas().results())) {
      throw py::value_error(std::string(what) + (amount.is_computed ? " is a value that the plan lacks: " : " is negative: ") +
                            std::to_string(amount.number));
    }
    if (amount.is_computed) counts_.emplace(amount.number, what);
  }

  void evaluate(py::handle sizes, int64_t* values) const {
    const runtime::Formulas& formulas = linked_->plan.formulas();
    const py::tuple given = snapshot(sizes, formulas.names().size(), " sizes");
    for (size_t index = 0; index < given.size(); ++index) {
      values[index] = read_size(PyTuple_GET_ITEM(given.ptr(), index), formulas.names()[index]);
    }
    linked_->plan.evaluate(values);
    for (const auto& [number, what] : counts_) {
      if (values[number] < 0) formulas.refuse(values, std::string(what) + " is negative: " + std::to_string(values[number]));
    }
  }

  // Fills the slots, runs `work` without the GIL, and returns the outputs.
  template <class Work>
  py::list with_frame(py::handle inputs, py::handle sizes, py::handle arena, py::handle into, bool alone, Work work) const {
    const runtime::Plan& plan = linked_->plan;
    const Lease table_block = lease(plan.table_size() * sizeof(void*) + plan.formulas().value_count() * sizeof(int64_t));
    void** table = static_cast<void**>(table_block->data);
    auto* values = reinterpret_cast<int64_t*>(table + plan.table_size());
    if (plan.formulas().sizes_vary()) evaluate(sizes, values);
    std::copy(slots_.begin(), slots_.end(), table);

    const py::tuple given = snapshot(inputs, inputs_.size(), " inputs");
    for (size_t index = 0; index < inputs_.size(); ++index) {
      const auto& [slot, amount] = inputs_[index];
      if (slot == kUnusedSlot) continue;
      const auto bytes = amount ? std::optional<size_t>(amount->at(values)) : std::nullopt;
      table[slot] = address_of(PyTuple_GET_ITEM(given.ptr(), index), bytes, Role::kInput, index);
    }

    const py::object targets = into.is_none() ? py::object() : snapshot(into, outputs_.size(), " items in `into`");
    py::list results(outputs_.size());
    for (size_t index = 0; index < outputs_.size(); ++index) {
      const Output& output = outputs_[index];
      std::optional<ArrayType> computed;
      const ArrayType& type = output.fixed_type ? *output.fixed_type : computed.emplace(output.type_at(values));
      const py::handle target = targets ? PyTuple_GET_ITEM(targets.ptr(), index) : Py_None;
      py::object result = target.is_none() ? type.allocate() : py::reinterpret_borrow<py::object>(target);
      table[output.slot] = address_of(result, type.bytes, Role::kOutput, index);
      PyList_SET_ITEM(results.ptr(), index, result.release().ptr());
    }

    const size_t arena_bytes = arena_bytes_.at(values);
    const Lease leased = arena.is_none() ? lease(arena_bytes, Use::kArena) : nullptr;
    table[0] = leased ? leased->data : address_of(arena, arena_bytes, Role::kArena, 0);
    SignalWatch signals;
    without_gil([&] {
      // The team ends first, so that it holds no workers while this thread waits for the GIL.
      runtime::Team team(threads(), alone ? 1 : plan.threads(values));
      work(runtime::Frame{table, values, linked_->kernels.data(), linked_->callbacks.data(), team, &signals});
    });
    return results;
  }

  std::shared_ptr<LinkedPlan> linked_;
  Amount arena_bytes_;
  std::vector<Input> inputs_;
  std::vector<Output> outputs_;
  std::map<int64_t, const char*> counts_;  // the values that those use, and for what
  std::vector<void*> slots_;  // with the bound arrays filled in
  std::vector<py::object> bound_;
};

// The type's own slot, since pybind11's dispatch would be a large part of a small call.
PyObject* call_slot(PyObject* self, PyObject* arguments, PyObject* keywords) {
  static const char* names[] = {"inputs", "sizes", "arena", "into", nullptr};
  PyObject *inputs = nullptr, *sizes = nullptr, *arena = Py_None, *into = Py_None;
  if (!PyArg_ParseTupleAndKeywords(arguments, keywords, "O|OOO:Call", const_cast<char**>(names), &inputs, &sizes, &arena,
                                   &into)) {
    return nullptr;
  }
  return from_slot([&] {
    const py::tuple no_sizes;
    return py::handle(self).cast<const Call&>()(inputs, sizes ? sizes : no_sizes.ptr(), arena, into);
  });
}

}  // namespace

void bind_calls(py::module_& module) {
  py::class_<LinkedPlan, std::shared_ptr<LinkedPlan>>(module, "Plan")
      .def(py::init<const std::vector<int64_t>&, const std::vector<uintptr_t>&, const std::vector<py::object>&,
                    py::object, size_t>(),
           "words"_a, "kernels"_a, "callbacks"_a, "keep"_a, "committed_steps"_a = 0);
  py::class_<Call>(module, "Call", py::custom_type_setup([](PyHeapTypeObject* type) { type->ht_type.tp_call = call_slot; }))
      .def(py::init<std::shared_ptr<LinkedPlan>, Amount, std::vector<Input>,
                    const std::vector<std::tuple<int64_t, std::vector<Amount>, py::object>>&,
                    const std::vector<std::pair<int64_t, py::object>>&>(),
           "plan"_a.none(false), "arena_bytes"_a, "inputs"_a, "outputs"_a, "bound"_a)
      .def("timed", &Call::timed, "inputs"_a, "sizes"_a = py::tuple(), "arena"_a = py::none(), "into"_a = py::none())
      .def("profile", &Call::profile, "inputs"_a, "repeats"_a, "alone"_a = false, "sizes"_a = py::tuple());
  py::class_<SharedWork>(module, "SharedWork")
      .def_readonly("tasks", &SharedWork::tasks)
      .def_readonly("threads", &SharedWork::threads)
      .def_readonly("count", &SharedWork::count)
      .def_readonly("seconds", &SharedWork::seconds);
  py::class_<StepTime>(module, "StepTime")
      .def_readonly("seconds", &StepTime::seconds)
      .def_readonly("shared", &StepTime::shared);
  module.def("barrier_seconds", &barrier_seconds);
}

}  // namespace hybrid::python
