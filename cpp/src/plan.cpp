#include "plan.h"

#include <algorithm>

#include "failure.h"

namespace hybrid::runtime {
namespace {

constexpr int64_t kMaxSlots = 1 << 22;
constexpr int kMaxLoopDepth = 64;
// Mirrors hybrid_ir.CheckIndex.CACHE.
constexpr int64_t kCacheAxis = -1;

// These mirror hybrid_codegen.plan.
enum Kind { kKernel, kHost, kLoop, kBoundedLoop, kKernelWithScratch, kCheck };

struct Arity {
  int64_t parameters;
  size_t operands;
};
constexpr Arity kRoutineArities[] = {{4, 2}, {3, 2}, {4, 5}, {1, 0}, {5, 3}};

// Integer arithmetic, since an empty or reversed operand may point outside any object.
void* advance(void* pointer, uint64_t bytes) {
  return reinterpret_cast<void*>(reinterpret_cast<uintptr_t>(pointer) + bytes);
}

// The positions of boxes are 32 bits wide.
int64_t longest_row(Routine routine, int64_t rows) {
  return (routine == Routine::kSuppress ? UINT32_MAX : INT64_MAX) / std::max<int64_t>(rows, 1);
}

std::string refusal(int64_t index, int64_t axis, int64_t extent) {
  const std::string size = std::to_string(extent);
  if (axis != kCacheAxis) {
    return "index " + std::to_string(index) + " is out of bounds for axis " + std::to_string(axis) + " with size " + size;
  }
  if (index < 0) return "the length of a cache is negative";
  return "a cache of capacity " + size + " cannot hold " + std::to_string(static_cast<uint64_t>(index) + 1) + " positions";
}

}  // namespace

Plan::Plan(Words words, int64_t kernels, int64_t callbacks) : kernels_(kernels), callbacks_(callbacks) {
  if (words.take_if(0)) formulas_ = Formulas(words);
  slots_ = words.take("the slot count", 1, kMaxSlots);
  from_caller_.resize(slots_);
  steps_ = read_block(words, 0);
  words.finish();
  if (!formulas_.sizes_vary()) {
    most_threads_ = count_threads(nullptr);
    works_ = std::vector<Work>();
  }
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
  KernelStep step{words.take("a kernel number", 0, kernels_ - 1),
                  {formulas_.read_amount(words, "a task count"), read_threads(words)},
                  read_operands(words),
                  {}};
  works_.push_back(step.work);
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
    parameters[0] = read_literal(words, "a callback number", 0, callbacks_ - 1);
    step.operands = read_operands(words);
    return step;
  }
  const Element last_type = routine == Routine::kSuppress ? Element::kFloat64 : Element::kInt64;
  parameters[0] = read_literal(words, "an element type", 0, static_cast<int64_t>(last_type));
  const Amount rows = parameters[1] = formulas_.read_amount(words, "a row count");
  parameters[2] = formulas_.read_amount(words, "a row length", 0, longest_row(routine, rows.is_computed ? 1 : rows.number));
  if (arity.parameters >= 4) parameters[3] = read_literal(words, "a routine's option", INT64_MIN, INT64_MAX);
  if (arity.parameters == 5) {
    const Amount length = parameters[2];
    parameters[4] = formulas_.read_amount(words, "a count of positions", 0, length.is_computed ? INT64_MAX : length.number);
  }
  step.operands = read_operands(words);
  if (step.operands.size() != arity.operands) throw std::invalid_argument("a routine has the wrong number of operands");
  routines_.push_back(step.call);
  return step;
}

Plan::CheckStep Plan::read_check(Words& words) {
  return {formulas_.read_amount(words, "an index count"), formulas_.read_amount(words, "an extent"),
          words.take("an axis", kCacheAxis), read_operand(words), words.text()};
}

Plan::LoopStep Plan::read_loop(Words& words, int depth, bool bounded) {
  LoopStep loop{formulas_.read_amount(words, "an iteration count"), {}, {}, {}};
  if (bounded) loop.bound = Bound{read_operand(words), words.take("a loop's direction", 0, 1) == 1};
  for (int64_t left = words.count("a cursor count"); left > 0; --left) {
    loop.cursors.push_back({words.take("a cursor's slot", 1, slots_ - 1), read_operand(words),
                            formulas_.read_amount(words, "a stride", INT64_MIN)});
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
  const Operand operand{words.take("an operand's slot", 0, slots_ - 1),
                        formulas_.read_amount(words, "an offset", INT64_MIN)};
  from_caller_[operand.slot] = operand.slot != 0;
  return operand;
}

Amount Plan::read_threads(Words& words) {
  if (formulas_.sizes_vary()) return formulas_.read_amount(words, "a thread count", INT64_MIN);
  // 0 is the caller alone, 1 is any number of threads, and anything else is a limit.
  const int64_t word = words.take("a thread count");
  return {word == 1 ? kMaxThreads : word};
}

Amount Plan::read_literal(Words& words, const char* what, int64_t lowest, int64_t highest) {
  const Amount amount = formulas_.read_amount(words, what, lowest, highest);
  if (amount.is_computed) throw std::invalid_argument(std::string(what) + " cannot depend on the sizes");
  return amount;
}

int64_t Plan::Work::threads(const int64_t* values) const {
  return std::max<int64_t>(std::min(tasks.at(values), worth.at(values)), 1);
}

RoutineCall Plan::HostCall::at(const int64_t* values) const {
  const auto& [type, rows, length, option, count] = parameters;
  return {routine, {type.number, rows.at(values), length.at(values), option.number, count.at(values)}};
}

void Plan::evaluate(int64_t* values) const {
  formulas_.evaluate(values);
  for (const HostCall& routine : routines_) {
    const RoutineCall call = routine.at(values);
    if (call.length() > longest_row(call.routine, call.rows())) {
      formulas_.refuse(values, std::to_string(call.rows()) + " rows of " + std::to_string(call.length()) +
                                   " are too many for one step");
    }
    if (call.count() > call.length()) {
      formulas_.refuse(values, "a row of " + std::to_string(call.length()) + " has no " + std::to_string(call.count()) +
                                   " first elements");
    }
  }
}

int64_t Plan::count_threads(const int64_t* values) const {
  int64_t most = 1;
  for (const Work& work : works_) most = std::max(most, work.threads(values));
  for (const HostCall& routine : routines_) most = std::max(most, routine.at(values).threads());
  return most;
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

void* Plan::address(Operand operand, const Frame& frame) {
  return advance(frame.table[operand.slot], operand.offset.at(frame.values));
}

void** Plan::resolve(const std::vector<Operand>& operands, const Frame& frame) const {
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
  const int64_t tasks = step.work.tasks.at(frame.values), threads = step.work.threads(frame.values);
  void** operands = resolve(step.operands, frame);
  operands[step.operands.size()] = const_cast<int64_t*>(frame.values);
  if (frame.recorder) frame.recorder->begin();
  frame.team.run({frame.kernels[step.kernel], operands, 0, tasks}, threads, address(step.scratch, frame));
  if (frame.recorder) frame.recorder->end(tasks, threads);
}

void Plan::execute(const HostStep& step, const Frame& frame) const {
  void* const* operands = resolve(step.operands, frame);
  const RoutineCall call = step.call.at(frame.values);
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
  const auto* last = first + step.count.at(frame.values);
  const int64_t extent = step.extent.at(frame.values);
  const auto* bad = std::find_if(first, last, [&](int64_t index) { return index < -extent || index >= extent; });
  if (bad == last) return;
  throw std::out_of_range(refusal(*bad, step.axis, extent) + (step.layer.empty() ? "" : ", in " + quote(step.layer)));
}

void Plan::execute(const LoopStep& step, const Frame& frame) const {
  const int64_t iterations = step.iterations.at(frame.values);
  const auto positions = [&] {
    if (!step.bound) return iterations;
    return std::clamp<int64_t>(*static_cast<const int64_t*>(address(step.bound->value, frame)), 0, iterations);
  };
  // A reverse loop meets the positions past its bound first.
  const bool reverse = step.bound && step.bound->reverse;
  int64_t iteration = reverse ? iterations - positions() : 0;
  for (; iteration < (reverse ? iterations : positions()); ++iteration) {
    for (const Cursor& cursor : step.cursors) {
      const uint64_t bytes = static_cast<uint64_t>(iteration) * cursor.stride.at(frame.values);
      frame.table[cursor.slot] = advance(address(cursor.start, frame), bytes);
    }
    run(step.steps, frame);
  }
}

}  // namespace hybrid::runtime
