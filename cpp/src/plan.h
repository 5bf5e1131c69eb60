// The executor that the JIT and compiled models share. hybrid_codegen.plan describes the format.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "formulas.h"
#include "routines.h"
#include "team.h"
#include "words.h"

namespace hybrid::runtime {

constexpr size_t kAlignment = 64;
constexpr size_t kHugePage = 2 << 20;

using Callback = std::function<void(void* const* operands, size_t count)>;

// Is asked before each step whether the run should go on, and throws if not.
class Watch {
 public:
  virtual void check() = 0;

 protected:
  ~Watch() = default;
};

// Is told when a kernel or a routine begins and ends, and how it may be shared out.
class Recorder {
 public:
  virtual void begin() = 0;
  virtual void end(int64_t tasks, int64_t threads) = 0;

 protected:
  ~Recorder() = default;
};

// What one run works with.
struct Frame {
  void** table;  // Plan::table_size() pointers: the slots, then room for what one step is given
  const int64_t* values;  // from Plan::evaluate, where sizes vary
  const Kernel* kernels;
  const Callback* callbacks;
  Team& team;
  Watch* watch = nullptr;
  Recorder* recorder = nullptr;
};

class Plan {
 public:
  // Throws std::invalid_argument unless `words` are exactly one plan over that many kernels and callbacks.
  Plan(Words words, int64_t kernels, int64_t callbacks);

  int64_t slots() const { return slots_; }
  size_t table_size() const { return slots_ + most_operands_ + 1; }
  size_t steps() const { return steps_.size(); }
  const Formulas& formulas() const { return formulas_; }

  // Fills in formulas().value_count() values, which start with the sizes. Throws Failure for sizes that it cannot take.
  void evaluate(int64_t* values) const;
  // The most threads that any step is worth.
  int64_t threads(const int64_t* values) const { return formulas_.sizes_vary() ? count_threads(values) : most_threads_; }

  // Throws std::invalid_argument if a step uses a slot that is neither the arena, a cursor, nor among `filled`.
  void require_slots(const std::vector<int64_t>& filled) const;

  // Both throw std::out_of_range for an index that a step refuses.
  void run(const Frame& frame) const { run(steps_, frame); }
  void run_step(size_t index, const Frame& frame) const { run(steps_[index], frame); }

 private:
  struct Operand {
    int64_t slot;
    Amount offset;
  };
  struct Work {
    Amount tasks, worth;

    int64_t threads(const int64_t* values) const;
  };
  struct KernelStep {
    int64_t kernel;
    Work work;
    std::vector<Operand> operands;
    Operand scratch;
  };
  struct HostCall {
    Routine routine;
    std::array<Amount, 5> parameters;

    RoutineCall at(const int64_t* values) const;
  };
  struct HostStep {
    HostCall call;
    std::vector<Operand> operands;
  };
  struct CheckStep {
    Amount count, extent;
    int64_t axis;
    Operand indices;
    std::string layer;
  };
  struct Bound {
    Operand value;
    bool reverse;
  };
  struct Cursor {
    int64_t slot;
    Operand start;
    Amount stride;
  };
  struct LoopStep;
  using Step = std::variant<KernelStep, HostStep, CheckStep, LoopStep>;
  struct LoopStep {
    Amount iterations;
    std::vector<Cursor> cursors;
    std::vector<Step> steps;
    std::optional<Bound> bound;
  };

  std::vector<Step> read_block(Words& words, int depth);
  KernelStep read_kernel(Words& words, bool has_scratch);
  HostStep read_host(Words& words);
  CheckStep read_check(Words& words);
  LoopStep read_loop(Words& words, int depth, bool bounded);
  std::vector<Operand> read_operands(Words& words);
  Operand read_operand(Words& words);
  Amount read_threads(Words& words);
  Amount read_literal(Words& words, const char* what, int64_t lowest, int64_t highest);
  int64_t count_threads(const int64_t* values) const;

  void run(const std::vector<Step>& steps, const Frame& frame) const;
  void run(const Step& step, const Frame& frame) const;
  void execute(const KernelStep& step, const Frame& frame) const;
  void execute(const HostStep& step, const Frame& frame) const;
  void execute(const CheckStep& step, const Frame& frame) const;
  void execute(const LoopStep& step, const Frame& frame) const;
  static void* address(Operand operand, const Frame& frame);
  void** resolve(const std::vector<Operand>& operands, const Frame& frame) const;

  Formulas formulas_;
  int64_t kernels_, callbacks_, slots_;
  size_t most_operands_ = 0;
  int64_t most_threads_ = 1;  // for fixed shapes. Where sizes vary, each run goes through these two
  std::vector<Work> works_;
  std::vector<HostCall> routines_;
  std::vector<bool> from_caller_;  // by slot
  std::vector<Step> steps_;
};

}  // namespace hybrid::runtime
