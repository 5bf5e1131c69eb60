#include "context.h"

#include <sys/mman.h>

#include <algorithm>

namespace hybrid::runtime {
namespace {

size_t round_up(size_t value, size_t multiple) { return (value + multiple - 1) / multiple * multiple; }

}  // namespace

Context::Context(std::shared_ptr<const LoadedModel> model, int threads) : model_(std::move(model)) {
  const std::vector<Signature>& signatures = descriptor().signatures;
  const auto largest = [&](auto measure) {
    size_t most = 0;
    for (const Signature& signature : signatures) most = std::max<size_t>(most, measure(signature));
    return most;
  };
  size_t bytes = round_up(largest([](auto& signature) { return signature.arena_bytes; }), kAlignment);
  for (hybrid_side side : {HYBRID_INPUT, HYBRID_OUTPUT}) {
    for (size_t index = 0; index < signatures[0].tensors[side].size(); ++index) {
      offsets_[side].push_back(bytes);
      bytes += round_up(largest([&](auto& signature) { return signature.tensors[side][index].bytes; }), kAlignment);
      if (bytes > SIZE_MAX / 4) throw std::bad_alloc();
    }
  }
  const size_t alignment = bytes < kHugePage ? kAlignment : kHugePage;
  memory_.reset(std::calloc(bytes + alignment, 1));
  if (!memory_) throw std::bad_alloc();
  start_ = static_cast<char*>(memory_.get()) + -reinterpret_cast<uintptr_t>(memory_.get()) % alignment;
  if (alignment == kHugePage) madvise(start_, bytes, MADV_HUGEPAGE);

  table_.resize(largest([](auto& signature) { return signature.plan.table_size(); }));
  kernels_.resize(largest([](auto& signature) { return signature.kernels.size(); }));
  select(signatures[0]);
  set_threads(threads);
}

void Context::set_threads(int threads) { reservation_.set_threads(threads == 0 ? default_thread_count() : threads); }

void Context::select(const Signature& signature) {
  signature_ = &signature;
  table_[0] = start_;
  if (signature.key_slot != kNoSlot) table_[signature.key_slot] = &key_;
  for (hybrid_side side : {HYBRID_INPUT, HYBRID_OUTPUT}) {
    for (size_t index = 0; index < offsets_[side].size(); ++index) {
      if (const int64_t slot = signature.tensors[side][index].slot; slot != kNoSlot) table_[slot] = buffer(side, index);
    }
  }
  for (const auto& [slot, block] : signature.blocks) table_[slot] = model_->block(block);
  std::transform(signature.kernels.begin(), signature.kernels.end(), kernels_.begin(),
                 [&](int64_t number) { return model_->kernel(number); });
}

void Context::run() {
  Team team(reservation_.pool(), std::min<int64_t>(reservation_.threads(), signature_->plan.threads(nullptr)));
  signature_->plan.run({table_.data(), nullptr, kernels_.data(), nullptr, team});
  key_.counter += signature_->draws;
}

}  // namespace hybrid::runtime
