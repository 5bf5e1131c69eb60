#include "context.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "failure.h"

namespace hybrid::runtime {
namespace {

template <class Items, class Measure>
size_t largest(const Items& items, Measure measure) {
  size_t most = 0;
  for (const auto& item : items) most = std::max<size_t>(most, measure(item));
  return most;
}

}  // namespace

Context::Context(std::shared_ptr<const LoadedModel> model, int threads)
    : model_(std::move(model)),
      selections_(descriptor().examples),
      arena_(largest(selections_, [](auto& example) { return example.arena_bytes; })),
      table_(largest(descriptor().signatures, [](auto& signature) { return signature.plan.table_size(); })),
      kernels_(largest(descriptor().signatures, [](auto& signature) { return signature.kernels.size(); })) {
  for (hybrid_side side : kSides) {
    for (size_t index = 0; index < signature().tensors[side].size(); ++index) {
      buffers_[side].emplace_back(largest(selections_, [&](auto& example) { return example.tensors[side][index].bytes; }));
    }
  }
  if (!signature().stages.empty()) {
    for (size_t number = 0; number < selections_.size(); ++number) runners_.emplace_back(*model_, number);
  }
  select(descriptor().examples[0]);
  set_threads(threads);
}

const Selection::Tensor& Context::tensor(hybrid_side side, size_t index) const {
  if (!comes_from_stages(side)) return selections_[selected_].tensors[side][index];
  if (stages_have_run_) return runners_[selected_].output(index);
  throw Failure(HYBRID_BAD_ARGUMENT, "the model's shapes depend on data, so take the output " +
                                         quote(signature().specs(side)[index].name) + " after a run that succeeded");
}

void* Context::buffer(hybrid_side side, size_t index) const {
  return comes_from_stages(side) ? runners_[selected_].output_data(index) : buffers_[side][index].data();
}

void Context::set_threads(int threads) { reservation_.set_threads(threads == 0 ? default_thread_count() : threads); }

void Context::make_room(const Selection& selection) {
  // All is allocated before anything is replaced, since any of it may fail.
  std::vector<std::pair<Buffer*, Buffer>> replacements;
  for (hybrid_side side : kSides) {
    for (size_t index = 0; index < buffers_[side].size(); ++index) {
      Buffer& buffer = buffers_[side][index];
      const size_t bytes = selection.tensors[side][index].bytes;
      if (bytes <= buffer.bytes()) continue;
      replacements.emplace_back(&buffer, buffer.successor(bytes));
      // What the caller has written stays, whether or not the tensor moves.
      if (side == HYBRID_INPUT) std::memcpy(replacements.back().second.data(), buffer.data(), tensor(side, index).bytes);
    }
  }
  outgrown_.reserve(outgrown_.size() + replacements.size());
  if (const size_t bytes = selection.arena_bytes; bytes > arena_.bytes()) arena_ = arena_.successor(bytes);
  for (auto& [buffer, larger] : replacements) outgrown_.push_back(std::exchange(*buffer, std::move(larger)));
}

bool Context::keeps_state(const Selection& selection) const {
  const std::vector<TensorSpec>& specs = descriptor().signatures[selection.signature].tensors[HYBRID_STATE];
  for (size_t index = 0; index < specs.size(); ++index) {
    const Shape &present = tensor(HYBRID_STATE, index).shape, &wanted = selection.tensors[HYBRID_STATE][index].shape;
    if (wanted == present) continue;
    if (!state_is_used_) return false;
    throw Failure(HYBRID_BAD_ARGUMENT, "the state " + quote(specs[index].name) + " is in use with the shape " +
                                           spell(present) + ", and these inputs need " + spell(wanted) + "; reset it first");
  }
  return true;
}

void Context::reset() {
  for (size_t index = 0; index < buffers_[HYBRID_STATE].size(); ++index) {
    std::memset(buffer(HYBRID_STATE, index), 0, tensor(HYBRID_STATE, index).bytes);
  }
  state_is_used_ = false;
}

void Context::select(const Selection& selection) {
  const bool state_stays = keeps_state(selection);
  make_room(selection);
  selected_ = selection.signature;
  // Each vector is assigned one of its own length, so none allocates or moves.
  selections_[selected_] = selection;
  if (!state_stays) reset();
  stages_have_run_ = false;

  const Signature& chosen = signature();
  threads_worth_ = chosen.plan.threads(selection.values.data());
  table_[0] = arena_.data();
  if (chosen.key_slot != kNoSlot) table_[chosen.key_slot] = &key_;
  for (hybrid_side side : kSides) {
    for (size_t index = 0; index < buffers_[side].size(); ++index) {
      if (const int64_t slot = chosen.tensors[side][index].slot; slot != kNoSlot) table_[slot] = buffer(side, index);
    }
  }
  for (const auto& [slot, block] : chosen.blocks) table_[slot] = model_->block(block);
  std::transform(chosen.kernels.begin(), chosen.kernels.end(), kernels_.begin(),
                 [&](int64_t number) { return model_->kernel(number); });
}

void Context::run_stages() {
  stages_have_run_ = false;
  stage_inputs_.clear();
  for (const Buffer& input : buffers_[HYBRID_INPUT]) stage_inputs_.push_back(input.data());
  runners_[selected_].run(selections_[selected_], stage_inputs_.data(), key_, reservation_.pool(), reservation_.threads());
  stages_have_run_ = true;
}

void Context::run() {
  if (!runners_.empty()) return run_stages();
  Team team(reservation_.pool(), std::min<int64_t>(reservation_.threads(), threads_worth_));
  signature().plan.run({table_.data(), selections_[selected_].values.data(), kernels_.data(), nullptr, team});
  key_.counter += signature().draws;
  state_is_used_ = true;
}

}  // namespace hybrid::runtime
