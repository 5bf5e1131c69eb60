// The steps of a plan that are not generated code. None of them allocates.
#pragma once

#include <array>
#include <cstdint>

namespace hybrid::runtime {

// These mirror hybrid_codegen.plan.Routine, which lists each one's parameters and operands.
enum class Routine : int64_t { kArgSort, kCumulativeSum, kSuppress, kCallback, kFirstInOrder };
enum class Element : int64_t { kFloat32, kFloat64, kInt64 };

// A routine other than a callback. Its tasks are its rows.
struct RoutineCall {
  Routine routine;
  std::array<int64_t, 5> parameters;

  int64_t rows() const { return parameters[1]; }
  int64_t length() const { return parameters[2]; }
  int64_t count() const { return parameters[4]; }
  // How many threads the work is worth.
  int64_t threads() const;

  // What the calling thread passes to `run` as scratch. A worker passes its own.
  void* scratch_for_caller(void* const* operands) const;
  void run(void* const* operands, int64_t begin, int64_t end, void* scratch) const;
};

}  // namespace hybrid::runtime
