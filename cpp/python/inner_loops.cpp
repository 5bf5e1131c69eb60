#include "inner_loops.h"

#include <pybind11/numpy.h>
#include <pybind11/stl.h>

// Only the layout of a ufunc is needed, and none of NumPy's functions.
#define NPY_NO_DEPRECATED_API NPY_2_0_API_VERSION
#define NO_IMPORT_ARRAY
#define NO_IMPORT_UFUNC
#include <numpy/ndarraytypes.h>
#include <numpy/ufuncobject.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <optional>
#include <string>
#include <type_traits>

namespace hybrid::python {
namespace {

namespace py = pybind11;
using namespace py::literals;
using Found = std::optional<InnerLoop>;

template <class T>
T& at(char* start, intptr_t stride, intptr_t index) {
  return *reinterpret_cast<T*>(start + stride * index);
}

// A byte of NumPy's bool, which is true unless it is 0.
struct Truth {
  template <class T>
  explicit Truth(T value) : byte(value != 0) {}
  template <class T>
  explicit operator T() const { return byte != 0; }

  uint8_t byte;
};

template <class From, class To>
void convert_run(char* from, intptr_t from_stride, char* to, intptr_t to_stride, intptr_t count) {
  const auto run = [&](auto read_stride, auto write_stride) {
    for (intptr_t i = 0; i < count; ++i) at<To>(to, write_stride, i) = static_cast<To>(at<From>(from, read_stride, i));
  };
  // Strides that are constants let the compiler use vectors.
  constexpr std::integral_constant<intptr_t, sizeof(To)> dense;
  if (to_stride != dense) return run(from_stride, to_stride);
  if (from_stride == sizeof(From)) return run(std::integral_constant<intptr_t, sizeof(From)>(), dense);
  if (from_stride == 0) return void(std::fill_n(reinterpret_cast<To*>(to), count, static_cast<To>(at<From>(from, 0, 0))));
  run(from_stride, dense);
}

template <class From, class To>
void convert(char** operands, const intptr_t* extents, const intptr_t* strides, void*) {
  convert_run<From, To>(operands[0], strides[0], operands[1], strides[1], extents[0]);
}

template <class Bits>
void choose(char** operands, const intptr_t* extents, const intptr_t* strides, void*) {
  char *condition = operands[0], *chosen = operands[1], *otherwise = operands[2], *result = operands[3];
  const intptr_t count = extents[0], steps[] = {strides[0], strides[1], strides[2], strides[3]};
  for (intptr_t i = 0; i < count; ++i) {
    const Bits mask = -static_cast<Bits>(at<uint8_t>(condition, steps[0], i) != 0);  // a branch would be mispredicted
    at<Bits>(result, steps[3], i) = (at<Bits>(chosen, steps[1], i) & mask) | (at<Bits>(otherwise, steps[2], i) & ~mask);
  }
}

template <class Real>
void error_function(char** operands, const intptr_t* extents, const intptr_t* strides, void*) {
  for (intptr_t i = 0; i < extents[0]; ++i) {
    at<Real>(operands[1], strides[1], i) = std::erf(double{at<Real>(operands[0], strides[0], i)});
  }
}

// Adds float32 terms to float64 totals.
void add_widened(char** operands, const intptr_t* extents, const intptr_t* strides, void*) {
  char *terms = operands[0], *totals = operands[1];
  const intptr_t count = extents[0], term_stride = strides[0], total_stride = strides[1];
  if (total_stride == sizeof(double) && term_stride == sizeof(float)) {
    for (intptr_t i = 0; i < count; ++i) at<double>(totals, sizeof(double), i) += at<float>(terms, sizeof(float), i);
  } else if (total_stride) {
    for (intptr_t i = 0; i < count; ++i) at<double>(totals, total_stride, i) += at<float>(terms, term_stride, i);
  } else {
    constexpr int kLanes = 8;
    double lanes[kLanes] = {}, total = 0;
    intptr_t i = 0;
    for (; term_stride == sizeof(float) && i + kLanes <= count; i += kLanes) {
      for (int lane = 0; lane < kLanes; ++lane) lanes[lane] += reinterpret_cast<float*>(terms)[i + lane];
    }
    for (; i < count; ++i) total += at<float>(terms, term_stride, i);
    for (double lane : lanes) total += lane;
    at<double>(totals, 0, 0) += total;
  }
}

// The element of the first operand's core axis that the second operand names, clipped to that axis.
char* indexed(char** operands, const intptr_t* extents, const intptr_t* strides, intptr_t round) {
  const int64_t index = std::clamp<int64_t>(at<int64_t>(operands[1], strides[1], round), 0, extents[1] - 1);
  return operands[0] + round * strides[0] + index * strides[3];
}

template <class Bits>
void gather(char** operands, const intptr_t* extents, const intptr_t* strides, void*) {
  if (!strides[1]) {
    return convert_run<Bits, Bits>(indexed(operands, extents, strides, 0), strides[0], operands[2], strides[2], extents[0]);
  }
  for (intptr_t i = 0; i < extents[0]; ++i) {
    at<Bits>(operands[2], strides[2], i) = *reinterpret_cast<Bits*>(indexed(operands, extents, strides, i));
  }
}

template <class Real>
void scatter_add(char** operands, const intptr_t* extents, const intptr_t* strides, void*) {
  for (intptr_t i = 0; i < extents[0]; ++i) {
    *reinterpret_cast<Real*>(indexed(operands, extents, strides, i)) += at<Real>(operands[2], strides[2], i);
  }
}

// Each of these calls `find` with a null pointer to the type that stands for `dtype`, if there is one.

template <class Find>
Found for_bits(const py::dtype& dtype, Find find) {
  switch (dtype.itemsize()) {
    case 1: return find(static_cast<uint8_t*>(nullptr));
    case 2: return find(static_cast<uint16_t*>(nullptr));
    case 4: return find(static_cast<uint32_t*>(nullptr));
    case 8: return find(static_cast<uint64_t*>(nullptr));
    default: return {};
  }
}

template <class Find>
Found for_real(const py::dtype& dtype, Find find) {
  if (dtype.num() == NPY_FLOAT32) return find(static_cast<float*>(nullptr));
  if (dtype.num() == NPY_FLOAT64) return find(static_cast<double*>(nullptr));
  return {};
}

template <class Find>
Found for_number(const py::dtype& dtype, Find find) {
  if (dtype.num() == NPY_BOOL) return find(static_cast<Truth*>(nullptr));
  if (dtype.kind() == 'u') return for_bits(dtype, find);
  if (dtype.num() == NPY_INT8) return find(static_cast<int8_t*>(nullptr));
  if (dtype.num() == NPY_INT16) return find(static_cast<int16_t*>(nullptr));
  if (dtype.num() == NPY_INT32) return find(static_cast<int32_t*>(nullptr));
  if (dtype.kind() == 'i' && dtype.itemsize() == 8) return find(static_cast<int64_t*>(nullptr));
  return for_real(dtype, find);
}

template <class Pointer>
using Of = std::remove_pointer_t<Pointer>;

Found named_loop(const std::string& name, const py::dtype& dtype) {
  if (name == "copy") return for_bits(dtype, [](auto* x) { return InnerLoop{convert<Of<decltype(x)>, Of<decltype(x)>>}; });
  if (name == "select") return for_bits(dtype, [](auto* x) { return InnerLoop{choose<Of<decltype(x)>>}; });
  if (name == "gather") return for_bits(dtype, [](auto* x) { return InnerLoop{gather<Of<decltype(x)>>}; });
  if (name == "scatter_add") return for_real(dtype, [](auto* x) { return InnerLoop{scatter_add<Of<decltype(x)>>}; });
  if (name == "erf") return for_real(dtype, [](auto* x) { return InnerLoop{error_function<Of<decltype(x)>>}; });
  if (name == "add_widened") return dtype.num() == NPY_FLOAT32 ? Found({add_widened}) : Found();
  throw py::value_error("there is no loop called " + name);
}

Found cast_loop(const py::dtype& source, const py::dtype& target) {
  return for_number(source, [&](auto* from) {
    using From = Of<decltype(from)>;
    return for_number(target, [](auto* to) { return InnerLoop{convert<From, Of<decltype(to)>>}; });
  });
}

Found ufunc_loop(const py::object& object, const std::vector<py::dtype>& dtypes) {
  if (!py::isinstance(object, py::module_::import("numpy").attr("ufunc"))) throw py::type_error("expected a ufunc");
  const auto* ufunc = reinterpret_cast<const PyUFuncObject*>(object.ptr());
  for (int row = 0; row < ufunc->ntypes; ++row) {
    const char* types = ufunc->types + row * ufunc->nargs;
    const auto is_same = [](char number, const py::dtype& dtype) { return number == dtype.num(); };
    if (std::equal(types, types + ufunc->nargs, dtypes.begin(), dtypes.end(), is_same) && ufunc->functions[row]) {
      return InnerLoop{ufunc->functions[row], ufunc->data ? ufunc->data[row] : nullptr};
    }
  }
  return {};
}

}  // namespace

void bind_inner_loops(py::module_& module) {
  py::class_<InnerLoop>(module, "InnerLoop");
  module.def("named_loop", &named_loop, "name"_a, "dtype"_a);
  module.def("cast_loop", &cast_loop, "source"_a, "target"_a);
  module.def("ufunc_loop", &ufunc_loop, "ufunc"_a, "dtypes"_a);
}

}  // namespace hybrid::python
