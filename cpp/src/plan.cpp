#include "plan.h"

#include <algorithm>

#include "failure.h"

namespace hybrid::runtime {
namespace {

constexpr int64_t kMaxSlots = 1 << 22;
constexpr int kMaxLoopDepth = 64;

// These mirror hybrid_codegen.plan.
enum Kind { kKernel, kHost, kLoop, kBoundedLoop, kKernelWithScratch, kCheck };

struct Arity {
  int64_t parameters;
  size_t operands;
};
constexpr Arity kRoutineArities[] = {{4, 2}, {3, 2}, {4, 5}, {1, 0}};

// Integer arithmetic, since an empty or reversed operand may point outside any object.
void* advance(void* pointer, uint64_t bytes) {
  return reinterpret_cast<void*>(reinterpret_cast<uintptr_t>(pointer) + bytes);
}

// 0 is the caller alone, 1 is any number of threads, and anything else is a limit.
int64_t read_threads(Words& words) {
  const int64_t word = words.take("a thread count");
  if (word == 0) return 1;
  return word == 1 ? kMaxThreads : word;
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
    switch (const int64_t kind = words.take("a step's kind", kKernel, kCheck)) {
      case kKernel:
      case kKernelWithScratch: steps.emplace_back(read_kernel(words, kind == kKernelWithScratch)); break;
      case kHost: steps.emplace_back(read_host(words)); break;
      case kCheck: steps.emplace_back(read_check(words)); break;
      default: steps.emplace_back(read_loop(words, depth, kind == kBoundedLoop));
    }
  }
  return steps;
}

Plan::KernelStep Plan::read_kernel(Words& words, bool has_scratch) {
  KernelStep step{words.take("a kernel number", 0, kernels_ - 1), words.take("a task count"), read_threads(words),
                  read_operands(words), {}};
  step.threads = std::clamp<int64_t>(step.tasks, 1, step.threads);
  most_threads_ = std::max(most_threads_, step.threads);
  if (has_scratch) {
    step.scratch = read_operand(words);
    words.take("a kernel's scratch size", 1, kMaxScratchBytes);
  }
  return step;
}

Plan::HostStep Plan::read_host(Words& words) {
  const int64_t number = words.take("a routine number", 0, std::size(kRoutineArities) - 1);
  const Arity arity = kRoutineArities[number];
  HostStep step{{static_cast<Routine>(number), {}}, {}};
  auto& [routine, parameters] = step.call;
  words.take("a routine's parameter count", arity.parameters, arity.parameters);
  if (routine == Routine::kCallback) {
    parameters[0] = words.take("a callback number", 0, callbacks_ - 1);
    step.operands = read_operands(words);
    return step;
  }
  const bool boxes = routine == Routine::kSuppress;
  parameters[0] = words.take("an element type", 0, static_cast<int64_t>(boxes ? Element::kFloat64 : Element::kInt64));
  parameters[1] = words.take("a row count");
  parameters[2] = words.take("a row length", 0, (boxes ? UINT32_MAX : INT64_MAX) / std::max<int64_t>(parameters[1], 1));
  if (arity.parameters == 4) parameters[3] = words.take("a routine's option", INT64_MIN);
  step.operands = read_operands(words);
  if (step.operands.size() != arity.operands) throw std::invalid_argument("a routine has the wrong number of operands");
  most_threads_ = std::max(most_threads_, step.call.threads());
  return step;
}

Plan::CheckStep Plan::read_check(Words& words) {
  return {words.take("an index count"), words.take("an extent"), words.take("an axis"), read_operand(words), words.text()};
}

Plan::LoopStep Plan::read_loop(Words& words, int depth, bool bounded) {
  LoopStep loop{words.take("an iteration count"), {}, {}, {}};
  if (bounded) loop.bound = Bound{read_operand(words), words.take("a loop's direction", 0, 1) == 1};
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

void* Plan::address(Operand operand, const Frame& frame) { return advance(frame.table[operand.slot], operand.offset); }

void* const* Plan::resolve(const std::vector<Operand>& operands, const Frame& frame) const {
  void** next = frame.table + slots_;
  for (const Operand& operand : operands) *next++ = address(operand, frame);
  return frame.table + slots_;
}

void Plan::run(const std::vector<Step>& steps, const Frame& frame) const {
  for (const Step& step : steps) run(step, frame);
}

void Plan::run(const Step& step, const Frame& frame) const {
  if (frame.watch) frame.watch->check();
  std::visit([&](const auto& known) { execute(known, frame); }, step);
}

void Plan::execute(const KernelStep& step, const Frame& frame) const {
  const Job job{frame.kernels[step.kernel], resolve(step.operands, frame), 0, step.tasks};
  if (frame.recorder) frame.recorder->begin();
  frame.team.run(job, step.threads, address(step.scratch, frame));
  if (frame.recorder) frame.recorder->end(step.tasks, step.threads);
}

void Plan::execute(const HostStep& step, const Frame& frame) const {
  void* const* operands = resolve(step.operands, frame);
  const RoutineCall& call = step.call;
  if (call.routine == Routine::kCallback) {
    // It may block, or run plans of its own.
    frame.team.dismiss();
    frame.callbacks[call.parameters[0]](operands, step.operands.size());
  } else {
    const auto rows = [&](int64_t begin, int64_t end, void* scratch) { call.run(operands, begin, end, scratch); };
    if (frame.recorder) frame.recorder->begin();
    frame.team.for_ranges(call.rows(), call.threads(), call.scratch_for_caller(operands), rows);
    if (frame.recorder) frame.recorder->end(call.rows(), call.threads());
  }
}

void Plan::execute(const CheckStep& step, const Frame& frame) const {
  const auto* first = static_cast<const int64_t*>(address(step.indices, frame));
  const auto* last = first + step.count;
  const auto* bad = std::find_if(first, last, [&](int64_t index) { return index < -step.extent || index >= step.extent; });
  if (bad == last) return;
  throw std::out_of_range("index " + std::to_string(*bad) + " is out of bounds for axis " + std::to_string(step.axis) +
                          " with size " + std::to_string(step.extent) +
                          (step.layer.empty() ? "" : ", in " + quote(step.layer)));
}

void Plan::execute(const LoopStep& step, const Frame& frame) const {
  const auto positions = [&] {
    if (!step.bound) return step.iterations;
    return std::clamp<int64_t>(*static_cast<const int64_t*>(address(step.bound->value, frame)), 0, step.iterations);
  };
  // A reverse loop meets the positions past its bound first.
  const bool reverse = step.bound && step.bound->reverse;
  int64_t iteration = reverse ? step.iterations - positions() : 0;
  for (; iteration < (reverse ? step.iterations : positions()); ++iteration) {
    for (const Cursor& cursor : step.cursors) {
      frame.table[cursor.slot] = advance(address(cursor.start, frame), static_cast<uint64_t>(iteration) * cursor.stride);
    }
    run(step.steps, frame);
  }
}

}  // namespace hybrid::runtime
