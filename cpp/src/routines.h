// The steps of a plan that are not generated code. None of them allocates.
#pragma once

#include <cstdint>

#include "thread_pool.h"

namespace hybrid::runtime {

// These mirror hybrid_codegen.plan.Routine, which lists each one's parameters and operands.
enum class Routine : int64_t { kArgSort, kCumulativeSum, kSuppress, kCallback };
enum class Element : int64_t { kFloat32, kFloat64, kInt64 };

void run_routine(Routine routine, const int64_t* parameters, void* const* operands, ThreadPool& pool);

}  // namespace hybrid::runtime
