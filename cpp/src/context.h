#pragma once

#include <memory>

#include "buffer.h"
#include "model_file.h"
#include "shared_pool.h"
#include "stage_runner.h"

namespace hybrid::runtime {

// All that one run of a model writes to, and the state that the next goes on from. It starts with room for every
// signature's example, and only larger sizes make it grow.
class Context {
 public:
  Context(std::shared_ptr<const LoadedModel> model, int threads);

  void set_threads(int threads);
  void seed(uint64_t value) { key_ = {value, 0}; }
  // If it throws, nothing has changed.
  void select(const Selection& selection);
  void run();
  void reset();

  const Descriptor& descriptor() const { return model_->info().descriptor; }
  const Signature& signature() const { return descriptor().signatures[selected_]; }
  // Its shape keeps its address as long as the context lasts. Throws for an output of stages that have yet to run.
  const Selection::Tensor& tensor(hybrid_side side, size_t index) const;
  void* buffer(hybrid_side side, size_t index) const;

 private:
  bool comes_from_stages(hybrid_side side) const { return side == HYBRID_OUTPUT && !runners_.empty(); }
  void run_stages();
  void make_room(const Selection& selection);
  // Throws if the state is in use, and would be lost.
  bool keeps_state(const Selection& selection) const;

  std::shared_ptr<const LoadedModel> model_;
  std::vector<Selection> selections_;  // the latest of each signature
  size_t selected_ = 0;
  int64_t threads_worth_ = 1;
  Buffer arena_;
  BySide<Buffer> buffers_;
  bool state_is_used_ = false;
  std::vector<Buffer> outgrown_;  // callers may still point into these
  std::vector<void*> table_;
  std::vector<Kernel> kernels_;
  std::vector<StageRunner> runners_;  // by signature, if the model has stages
  std::vector<void*> stage_inputs_;
  bool stages_have_run_ = false;
  RandomKey key_{};
  Reservation reservation_;
};

}  // namespace hybrid::runtime
