#pragma once

#include <cstdlib>
#include <memory>

#include "model_file.h"
#include "shared_pool.h"

namespace hybrid::runtime {

// All that one run of a model writes to. It is sized for every signature at once, so nothing later allocates.
class Context {
 public:
  Context(std::shared_ptr<const LoadedModel> model, int threads);

  void set_threads(int threads);
  void seed(uint64_t value) { key_ = {value, 0}; }
  void select(const Signature& signature);
  void run();

  const Descriptor& descriptor() const { return model_->info().descriptor; }
  const Signature& signature() const { return *signature_; }
  void* buffer(hybrid_side side, size_t index) const { return start_ + offsets_[side][index]; }

 private:
  std::shared_ptr<const LoadedModel> model_;
  const Signature* signature_ = nullptr;
  std::unique_ptr<void, void (*)(void*)> memory_{nullptr, std::free};
  char* start_ = nullptr;  // the arena, then the inputs and outputs
  std::array<std::vector<size_t>, 2> offsets_;
  std::vector<void*> table_;
  std::vector<Kernel> kernels_;
  struct alignas(kAlignment) {
    uint64_t seed, counter;
  } key_{};
  Reservation reservation_;
};

}  // namespace hybrid::runtime
