#include "plan.h"

#include <algorithm>

namespace hybrid::runtime {
namespace {

constexpr int64_t kMaxSlots = 1 << 22;
constexpr int kMaxLoopDepth = 64;

struct Arity {
  int64_t parameters;
  size_t operands;
};
constexpr Arity kRoutineArities[] = {{4, 2}, {3, 2}, {4, 5}, {1, 0}};

// Integer arithmetic, since an empty or reversed operand may point outside any object.
void* advance(void* pointer, uint64_t bytes) {
  return reinterpret_cast<void*>(reinterpret_cast<uintptr_t>(pointer) + bytes);
}

}  // namespace

Plan::Plan(Words words, int64_t kernels, int64_t callbacks)
    : kernels_(kernels), callbacks_(callbacks), slots_(words.take("the slot count", 1, kMaxSlots)), from_caller_(slots_) {
  steps_ = read_block(words, 0);
  words.finish();
}

std::vector<Plan::Step> Plan::read_block(Words& words, int depth) {
  if (depth > kMaxLoopDepth) throw std::invalid_argument("loops are nested too deeply");
  std::vector<Step> steps;
  for (int64_t left = words.count("a step count"); left > 0; --left) {
    switch (words.take("a step's kind", 0, 2)) {
      case 0: steps.emplace_back(read_kernel(words)); break;
      case 1: steps.emplace_back(read_host(words)); break;
      default: steps.emplace_back(read_loop(words, depth));
    }
  }
  return steps;
}

Plan::KernelStep Plan::read_kernel(Words& words) {
  return {words.take("a kernel number", 0, kernels_ - 1), words.take("a task count"),
          words.take("a parallel flag", 0, 1) == 1, read_operands(words)};
}

Plan::HostStep Plan::read_host(Words& words) {
  const int64_t number = words.take("a routine number", 0, std::size(kRoutineArities) - 1);
  const Arity arity = kRoutineArities[number];
  HostStep step{static_cast<Routine>(number), {}, {}};
  words.take("a routine's parameter count", arity.parameters, arity.parameters);
  if (step.routine == Routine::kCallback) {
    step.parameters[0] = words.take("a callback number", 0, callbacks_ - 1);
    step.operands = read_operands(words);
    return step;
  }
  const bool boxes = step.routine == Routine::kSuppress;
  step.parameters[0] = words.take("an element type", 0, static_cast<int64_t>(boxes ? Element::kFloat64 : Element::kInt64));
  step.parameters[1] = words.take("a row count");
  step.parameters[2] = words.take("a row length", 0, (boxes ? UINT32_MAX : INT64_MAX) / std::max<int64_t>(step.parameters[1], 1));
  if (arity.parameters == 4) step.parameters[3] = words.take("a routine's option", INT64_MIN);
  step.operands = read_operands(words);
  if (step.operands.size() != arity.operands) throw std::invalid_argument("a routine has the wrong number of operands");
  return step;
}

Plan::LoopStep Plan::read_loop(Words& words, int depth) {
  LoopStep loop{words.take("an iteration count"), {}, {}};
  for (int64_t left = words.count("a cursor count"); left > 0; --left) {
    loop.cursors.push_back(
        {words.take("a cursor's slot", 1, slots_ - 1), read_operand(words), words.take("a stride", INT64_MIN)});
  }
  loop.steps = read_block(words, depth + 1);
  for (const Cursor& cursor : loop.cursors) from_caller_[cursor.slot] = false;
  return loop;
}

std::vector<Plan::Operand> Plan::read_operands(Words& words) {
  std::vector<Operand> operands(words.count("an operand count"));
  for (Operand& operand : operands) operand = read_operand(words);
  most_operands_ = std::max(most_operands_, operands.size());
  return operands;
}

Plan::Operand Plan::read_operand(Words& words) {
  const Operand operand{words.take("an operand's slot", 0, slots_ - 1), words.take("an offset", INT64_MIN)};
  from_caller_[operand.slot] = operand.slot != 0;
  return operand;
}

void Plan::require_slots(const std::vector<int64_t>& filled) const {
  std::vector<bool> missing = from_caller_;
  for (int64_t slot : filled) {
    if (slot < 1 || slot >= slots_) throw std::invalid_argument("slot " + std::to_string(slot) + " is out of range");
    missing[slot] = false;
  }
  if (const auto first = std::find(missing.begin(), missing.end(), true); first != missing.end()) {
    throw std::invalid_argument("nothing fills slot " + std::to_string(first - missing.begin()));
  }
}

void* const* Plan::resolve(const std::vector<Operand>& operands, const Frame& frame) const {
  void** address = frame.table + slots_;
  for (const Operand& operand : operands) *address++ = advance(frame.table[operand.slot], operand.offset);
  return frame.table + slots_;
}

void Plan::run(const std::vector<Step>& steps, const Frame& frame) const {
  for (const Step& step : steps) run(step, frame);
}

void Plan::run(const Step& step, const Frame& frame) const {
  if (const auto* call = std::get_if<KernelStep>(&step)) {
    const Kernel kernel = frame.kernels[call->kernel];
    void* const* operands = resolve(call->operands, frame);
    if (call->parallel) {
      frame.pool.run(kernel, operands, call->tasks);
    } else if (call->tasks > 0) {
      kernel(operands, 0, call->tasks);
    }
  } else if (const auto* host = std::get_if<HostStep>(&step)) {
    void* const* operands = resolve(host->operands, frame);
    if (host->routine == Routine::kCallback) {
      frame.callbacks[host->parameters[0]](operands, host->operands.size());
    } else {
      run_routine(host->routine, host->parameters.data(), operands, frame.pool);
    }
  } else {
    const auto& loop = std::get<LoopStep>(step);
    for (uint64_t iteration = 0; iteration < static_cast<uint64_t>(loop.iterations); ++iteration) {
      for (const Cursor& cursor : loop.cursors) {
        frame.table[cursor.slot] = advance(frame.table[cursor.start.slot], cursor.start.offset + iteration * cursor.stride);
      }
      run(loop.steps, frame);
    }
  }
}

}  // namespace hybrid::runtime
