// Runs a signature whose shapes depend on data: one plan after another, each at the sizes that those before it found.
#pragma once

#include <vector>

#include "buffer.h"
#include "model_file.h"

namespace hybrid::runtime {

// It owns all that the stages write, and allocates only when one needs more room than it has had.
class StageRunner {
 public:
  // The model must outlive it.
  StageRunner(const LoadedModel& model, size_t signature);

  // `inputs` have the shapes of `selection`. The key moves on if the run succeeds.
  // Throws Failure for data that the stages were not compiled for.
  void run(const Selection& selection, void* const* inputs, RandomKey& key, ThreadPool& pool, int64_t threads,
           Watch* watch = nullptr);

  // Both are for the time after a run that succeeded. Memory that an output has outgrown stays valid.
  const Selection::Tensor& output(size_t index) const { return results_.back().selection.tensors[HYBRID_OUTPUT][index]; }
  void* output_data(size_t index) const { return results_.back().buffers[index].data(); }

 private:
  struct Results {
    Selection selection;
    std::vector<Buffer> buffers;  // by output
  };

  void measure(size_t number);
  void make_room(size_t number);
  void fill_slots(size_t number, const Selection& selection, void* const* inputs);
  void read_answers(size_t number);
  std::string name_finders(size_t number) const;

  const LoadedModel& model_;
  const Signature& signature_;
  std::vector<Results> results_;  // by stage
  std::vector<int64_t> sizes_;    // those of the inputs, and then those found so far
  Buffer arena_;
  std::vector<Buffer> outgrown_;
  std::vector<void*> table_;
  std::vector<Kernel> kernels_;
};

}  // namespace hybrid::runtime
