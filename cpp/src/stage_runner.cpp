#include "stage_runner.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "failure.h"

namespace hybrid::runtime {
namespace {

void require_equal(int64_t bytes, int64_t wanted, size_t stage) {
  if (bytes == wanted) return;
  throw Failure(HYBRID_BAD_MODEL, "the model is damaged: an array of stage " + std::to_string(stage + 1) + " has " +
                                      std::to_string(bytes) + " bytes, not " + std::to_string(wanted));
}

bool lacks_room(const Buffer& buffer, size_t bytes) { return !buffer.data() || bytes > buffer.bytes(); }

}  // namespace

StageRunner::StageRunner(const LoadedModel& model, size_t signature)
    : model_(model), signature_(model.info().descriptor.signatures.at(signature)), results_(signature_.stages.size()) {
  if (results_.empty()) throw std::invalid_argument("the signature has no stages");
}

void StageRunner::run(const Selection& selection, void* const* inputs, RandomKey& key, ThreadPool& pool, int64_t threads,
                      Watch* watch) {
  RandomKey next = key;
  sizes_.assign(selection.values.begin(), selection.values.begin() + signature_.sizes.size());
  for (size_t number = 0; number < results_.size(); ++number) {
    const Stage& stage = signature_.stages[number];
    measure(number);
    make_room(number);
    fill_slots(number, selection, inputs);
    if (stage.key_slot != kNoSlot) table_[stage.key_slot] = &next;
    const int64_t* values = results_[number].selection.values.data();
    Team team(pool, std::min(threads, stage.plan.threads(values)));
    stage.plan.run({table_.data(), values, kernels_.data(), nullptr, team, watch});
    next.counter += stage.draws;
    read_answers(number);
  }
  key = next;
}

void StageRunner::measure(size_t number) {
  const Stage& stage = signature_.stages[number];
  Selection& selection = results_[number].selection;
  selection.values.assign(sizes_.begin(), sizes_.end());
  try {
    complete(selection, stage);
  } catch (const Failure& refusal) {
    throw Failure(refusal.status, refusal.what() + name_finders(number));
  }
}

// Which node gave each of the sizes that were found before this stage.
std::string StageRunner::name_finders(size_t number) const {
  const std::vector<std::string>& names = signature_.stages[number].plan.formulas().names();
  std::string text;
  size_t size = signature_.sizes.size();
  for (size_t earlier = 0; earlier < number; ++earlier) {
    for (const Question& question : signature_.stages[earlier].questions) {
      for (const Question::Element& element : question.elements) {
        if (!element.is_size || size >= names.size()) continue;
        text += "; " + printable(names[size++]) + " comes from the data at node " + quote(question.node);
      }
    }
  }
  return text;
}

void StageRunner::make_room(size_t number) {
  auto& [selection, buffers] = results_[number];
  if (lacks_room(arena_, selection.arena_bytes)) arena_ = arena_.successor(selection.arena_bytes);
  buffers.resize(selection.tensors[HYBRID_OUTPUT].size());
  for (size_t index = 0; index < buffers.size(); ++index) {
    const int64_t bytes = selection.tensors[HYBRID_OUTPUT][index].bytes;
    if (!lacks_room(buffers[index], bytes)) continue;
    Buffer larger = buffers[index].successor(bytes);
    // Callers may still point into the model's outputs.
    if (number + 1 == results_.size()) outgrown_.push_back(std::move(buffers[index]));
    buffers[index] = std::move(larger);
  }
}

void StageRunner::fill_slots(size_t number, const Selection& selection, void* const* inputs) {
  const Stage& stage = signature_.stages[number];
  const Results& own = results_[number];
  table_.resize(stage.plan.table_size());
  table_[0] = arena_.data();

  size_t position = 0;
  const auto give = [&](const Selection::Tensor& tensor, void* data) {
    require_equal(tensor.bytes, own.selection.tensors[HYBRID_INPUT][position].bytes, number);
    if (const int64_t slot = stage.tensors[HYBRID_INPUT][position++].slot; slot != kNoSlot) table_[slot] = data;
  };
  for (const Selection::Tensor& tensor : selection.tensors[HYBRID_INPUT]) give(tensor, *inputs++);
  for (const auto& [earlier, output] : stage.reads) {
    give(results_[earlier].selection.tensors[HYBRID_OUTPUT][output], results_[earlier].buffers[output].data());
  }

  for (size_t index = 0; index < own.buffers.size(); ++index) {
    table_[stage.tensors[HYBRID_OUTPUT][index].slot] = own.buffers[index].data();
  }
  for (const auto& [slot, block] : stage.blocks) table_[slot] = model_.block(block);
  kernels_.clear();
  for (int64_t kernel : stage.kernels) kernels_.push_back(model_.kernel(kernel));
}

void StageRunner::read_answers(size_t number) {
  const Stage& stage = signature_.stages[number];
  const auto& [selection, buffers] = results_[number];
  for (size_t index = 0; index < stage.questions.size(); ++index) {
    const Question& question = stage.questions[index];
    const int64_t width = kDTypes[stage.tensors[HYBRID_OUTPUT][index].dtype].bytes;
    require_equal(selection.tensors[HYBRID_OUTPUT][index].bytes, width * question.elements.size(), number);
    const char* next = static_cast<const char*>(buffers[index].data());
    for (const Question::Element& element : question.elements) {
      int64_t bits = 0;
      std::memcpy(&bits, std::exchange(next, next + width), width);
      if (bits < element.lowest || bits > element.highest) {
        throw Failure(HYBRID_BAD_ARGUMENT, "the model was compiled for data that gives the node " + quote(question.node) +
                                               " " + printable(question.expected) + ", and this data does not");
      }
      if (element.is_size) sizes_.push_back(bits);
    }
  }
}

}  // namespace hybrid::runtime
