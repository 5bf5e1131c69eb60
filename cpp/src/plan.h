// The executor that the JIT and compiled models share. hybrid_codegen.plan describes the format.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <variant>
#include <vector>

#include "routines.h"
#include "thread_pool.h"
#include "words.h"

namespace hybrid::runtime {

constexpr size_t kAlignment = 64;
constexpr size_t kHugePage = 2 << 20;

using Callback = std::function<void(void* const* operands, size_t count)>;

// What one run works with.
struct Frame {
  void** table;  // Plan::table_size() pointers: the slots, then room for one step's operands
  const Kernel* kernels;
  const Callback* callbacks;
  ThreadPool& pool;
};

class Plan {
 public:
  // Throws std::invalid_argument unless `words` are exactly one plan over that many kernels and callbacks.
  Plan(Words words, int64_t kernels, int64_t callbacks);

  int64_t slots() const { return slots_; }
  size_t table_size() const { return slots_ + most_operands_; }
  size_t steps() const { return steps_.size(); }

  // Throws std::invalid_argument if a step uses a slot that is neither the arena, a cursor, nor among `filled`.
  void require_slots(const std::vector<int64_t>& filled) const;

  void run(const Frame& frame) const { run(steps_, frame); }
  void run_step(size_t index, const Frame& frame) const { run(steps_[index], frame); }

 private:
  struct Operand {
    int64_t slot, offset;
  };
  struct KernelStep {
    int64_t kernel, tasks;
    bool parallel;
    std::vector<Operand> operands;
  };
  struct HostStep {
    Routine routine;
    std::array<int64_t, 4> parameters;
    std::vector<Operand> operands;
  };
  struct Cursor {
    int64_t slot;
    Operand start;
    int64_t stride;
  };
  struct LoopStep;
  using Step = std::variant<KernelStep, HostStep, LoopStep>;
  struct LoopStep {
    int64_t iterations;
    std::vector<Cursor> cursors;
    std::vector<Step> steps;
  };

  std::vector<Step> read_block(Words& words, int depth);
  KernelStep read_kernel(Words& words);
  HostStep read_host(Words& words);
  LoopStep read_loop(Words& words, int depth);
  std::vector<Operand> read_operands(Words& words);
  Operand read_operand(Words& words);

  void run(const std::vector<Step>& steps, const Frame& frame) const;
  void run(const Step& step, const Frame& frame) const;
  void* const* resolve(const std::vector<Operand>& operands, const Frame& frame) const;

  int64_t kernels_, callbacks_, slots_;
  size_t most_operands_ = 0;
  std::vector<bool> from_caller_;  // by slot
  std::vector<Step> steps_;
};

}  // namespace hybrid::runtime
