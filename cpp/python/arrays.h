// NumPy arrays on pooled memory, and what else the bindings share.
#pragma once

#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>
#include <unistd.h>

#include <memory>
#include <vector>

#include "memory_pool.h"
#include "thread_pool.h"

namespace hybrid::python {

namespace py = pybind11;

// Neither is ever destroyed: arrays and daemon threads may outlive the module.
runtime::MemoryPool& memory();
runtime::ThreadPool& threads();

struct GiveBack {
  void operator()(runtime::MemoryPool::Block* block) const { memory().give_back(block); }
};
using Lease = std::unique_ptr<runtime::MemoryPool::Block, GiveBack>;

enum class Use { kArray, kArena };

// Raises MemoryError, saying how much was asked for.
Lease lease(size_t bytes, Use use = Use::kArray);

struct ArrayType {
  ArrayType(std::vector<py::ssize_t> shape, py::dtype dtype);

  py::array allocate() const;

  std::vector<py::ssize_t> shape;
  py::dtype dtype;
  size_t bytes;
};

py::array copy(const py::array& source);

// What a type's own slot returns for `work`: its result, or null with its exception raised in Python.
template <class Work>
PyObject* from_slot(Work work) {
  try {
    return work().release().ptr();
  } catch (const std::exception&) {
    // pybind11 turns an exception into Python's only as it leaves one of its own functions.
    return PyObject_CallNoArgs(py::cpp_function([thrown = std::current_exception()] { std::rethrow_exception(thrown); }).ptr());
  }
}

// Python ends a daemon thread at exit by unwinding it when it asks for the GIL. Our destructors need the GIL, so such
// a thread is parked instead.
template <class Acquire>
auto acquire_or_park(Acquire acquire) {
  try {
    return acquire();
  } catch (...) {
    for (;;) pause();
  }
}

template <class Work>
void without_gil(Work work) {
  struct Released {
    PyThreadState* state = PyEval_SaveThread();
    ~Released() {
      acquire_or_park([&] { PyEval_RestoreThread(state); });
    }
  } released;
  work();
}

template <class Work>
void with_gil(Work work) {
  struct Held {
    PyGILState_STATE state = acquire_or_park(PyGILState_Ensure);
    ~Held() { PyGILState_Release(state); }
  } held;
  work();
}

}  // namespace hybrid::python
