#include "arrays.h"

#include <algorithm>
#include <cstring>

#include "team.h"

namespace hybrid::python {
namespace {

constexpr int64_t kCopyBytesPerThread = 128 << 10;
constexpr int64_t kCopyTaskBytes = 16 << 10;
constexpr uint64_t kHoldsObjects = 1;  // NumPy's NPY_ITEM_REFCOUNT

[[noreturn]] void raise_memory_error(const std::string& message) {
  PyErr_SetString(PyExc_MemoryError, message.c_str());
  throw py::error_already_set();
}

}  // namespace

runtime::MemoryPool& memory() {
  static auto* pool = new runtime::MemoryPool;
  return *pool;
}

runtime::ThreadPool& threads() {
  static auto* pool = new runtime::ThreadPool(runtime::default_thread_count());
  return *pool;
}

Lease lease(size_t bytes, Use use) {
  try {
    return Lease(use == Use::kArena ? memory().take_arena(bytes) : memory().take(bytes));
  } catch (const std::bad_alloc&) {
    raise_memory_error("cannot allocate " + std::to_string(bytes) + " bytes");
  }
}

ArrayType::ArrayType(std::vector<py::ssize_t> extents, py::dtype element)
    : shape(std::move(extents)), dtype(std::move(element)), bytes(dtype.itemsize()) {
  if (dtype.flags() & kHoldsObjects || bytes == 0) {
    throw py::type_error("cannot make an array of dtype " + std::string(py::str(dtype)));
  }
  for (py::ssize_t extent : shape) {
    if (extent < 0) throw py::value_error("a shape cannot hold the negative extent " + std::to_string(extent));
    if (__builtin_mul_overflow(bytes, extent, &bytes)) raise_memory_error("cannot allocate 2**64 bytes or more");
  }
}

py::array ArrayType::allocate() const {
  Lease block = lease(bytes);
  void* data = block->data;
  PyObject* capsule = PyCapsule_New(block.get(), nullptr, [](PyObject* self) {
    memory().give_back(static_cast<runtime::MemoryPool::Block*>(PyCapsule_GetPointer(self, nullptr)));
  });
  if (!capsule) throw py::error_already_set();
  block.release();
  auto owner = py::reinterpret_steal<py::object>(capsule);
  // py::array's constructor would copy the shape and make strides on the heap, which doubles a small call's cost.
  const auto& numpy = py::detail::npy_api::get();
  auto array = py::reinterpret_steal<py::array>(
      numpy.PyArray_NewFromDescr_(numpy.PyArray_Type_, dtype.inc_ref().ptr(), static_cast<int>(shape.size()),
                                  shape.data(), nullptr, data, py::detail::npy_api::NPY_ARRAY_WRITEABLE_, nullptr));
  if (!array || numpy.PyArray_SetBaseObject_(array.ptr(), owner.release().ptr()) < 0) throw py::error_already_set();
  return array;
}

py::array copy(const py::array& source) {
  py::array result = ArrayType({source.shape(), source.shape() + source.ndim()}, source.dtype()).allocate();
  const int64_t bytes = source.nbytes();
  const char* from = static_cast<const char*>(source.data());
  char* to = static_cast<char*>(result.mutable_data());
  if (!(source.flags() & py::array::c_style)) {
    result[py::ellipsis()] = source;
  } else if (bytes < 2 * kCopyBytesPerThread) {
    std::memcpy(to, from, bytes);
  } else {
    without_gil([&] {
      const int64_t tasks = (bytes + kCopyTaskBytes - 1) / kCopyTaskBytes, worth = bytes / kCopyBytesPerThread;
      runtime::Team(threads(), worth).for_ranges(tasks, worth, nullptr, [&](int64_t begin, int64_t end, void*) {
        const int64_t start = begin * kCopyTaskBytes;
        std::memcpy(to + start, from + start, std::min(bytes, end * kCopyTaskBytes) - start);
      });
    });
  }
  return result;
}

}  // namespace hybrid::python
